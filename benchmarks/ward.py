"""Exact Ward linkage, compared with fastcluster's linkage_vector. Times are CPU seconds."""

import argparse
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.support.paths import REPOSITORY
from meterhouse.ml.clustering.ward import compute_ward_linkage

DIMENSION, CLUSTER_COUNT = 40, 11
PEER_PYTHON = REPOSITORY / ".venv-peers" / "clustering" / "bin" / "python"
PEER_SCRIPT = """
import time, fastcluster, numpy as np
points = np.load("points.npy")
start_time = time.process_time()
linkage = fastcluster.linkage_vector(points, "ward")
np.savez("result.npz", seconds=time.process_time() - start_time, linkage=linkage)
"""


def run_peer(points: np.ndarray) -> tuple[float, np.ndarray]:
    """Return fastcluster's CPU seconds and linkage matrix, from its separate environment."""
    with TemporaryDirectory() as directory:
        np.save(Path(directory, "points.npy"), points)
        subprocess.run([PEER_PYTHON, "-c", PEER_SCRIPT], cwd=directory, check=True)
        result = np.load(Path(directory, "result.npz"))
        return float(result["seconds"]), result["linkage"]


def main(household_counts: list[int]) -> None:
    print("households  meterhouse, s  fastcluster, s  speed-up  same linkage")
    for household_count in household_counts:
        rng = np.random.default_rng(0)
        centroids = rng.standard_normal((CLUSTER_COUNT, DIMENSION))
        labels = rng.integers(CLUSTER_COUNT, size=household_count)
        points = centroids[labels] + rng.standard_normal((household_count, DIMENSION))
        start_time = time.process_time()
        linkage = compute_ward_linkage(points)
        seconds = time.process_time() - start_time
        peer_seconds, peer_linkage = run_peer(points)
        is_same_linkage = np.allclose(linkage, peer_linkage, rtol=1e-9)
        print(
            f"{household_count:10}  {seconds:13.2f}  {peer_seconds:14.2f}  "
            f"{peer_seconds / seconds:7.1f}x  {is_same_linkage}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--homes", dest="household_counts", type=int, nargs="+", default=[20_000, 100_000]
    )
    with threadpool_limits(1):
        main(parser.parse_args().household_counts)
