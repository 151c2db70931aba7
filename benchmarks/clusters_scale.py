"""CPU time and peak memory of cooling and clusters, for one 92-day summer at national scale.

The synthetic readings are written to Parquet first. The stages then run in a separate process.
"""

import argparse
import dataclasses
import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from sklearn.metrics import adjusted_rand_score

from benchmarks.datasets.clustering_runs import build_cooling_table
from benchmarks.datasets.synthetic_summers import START_DATE
from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.estimator import evaluate_cluster_model
from meterhouse.ml.clustering.tables import CLUSTERS
from meterhouse.ml.clustering.training import fit_cluster_model
from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_season_dataset
from meterhouse.ml.synthetic.scenario import SUMMERS, Scenario

SUMMER = SUMMERS[0]


def create_dataset(household_count: int) -> SyntheticDataset:
    scenario = Scenario(
        household_count=household_count,
        areas_per_type=100,
        start=START_DATE,
        end=SUMMER.end,
        summers_only=True,
    )
    return SyntheticDataset(scenario)


def write_readings(household_count: int, directory: Path) -> None:
    """Write daily and four-hourly readings to `directory`, as days-N and blocks-N.parquet."""
    dates = pl.date_range(SUMMER.start, SUMMER.end, eager=True).to_frame("local_date")
    block_numbers = pl.DataFrame({"block": range(BLOCKS_PER_DAY)})
    for index, hours in enumerate(create_dataset(household_count).generate_household_readings()):
        # The season has no clock change, so every four rows are one time block.
        kw = hours["consumption"].to_numpy().reshape(-1, BLOCKS_PER_DAY, 4).mean(axis=2)
        meters = hours.select("meter_id").gather_every(24 * len(dates))
        days = meters.join(dates, how="cross", maintain_order="left_right")
        days.with_columns(kwh=4 * kw.sum(axis=1)).write_parquet(directory / f"days-{index}.parquet")
        blocks = days.join(block_numbers, how="cross", maintain_order="left_right")
        blocks.with_columns(kw=kw.ravel()).write_parquet(directory / f"blocks-{index}.parquet")


@contextmanager
def measure_step(step_name: str) -> Iterator[None]:
    """Print the CPU time of the block, and the peak memory of the process so far."""
    start_time = time.process_time()
    yield
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{step_name:8}  {time.process_time() - start_time:11.1f}  {peak_gb:15.2f}", flush=True)


def run_stages(household_count: int, directory: Path) -> None:
    """Run cooling and clusters on the readings in `directory`."""
    ground_truth = create_dataset(household_count).households
    # Areas and weather are independent of the household count.
    data = dataclasses.replace(
        build_season_dataset(create_dataset(1), SUMMER),
        households=ground_truth.select(
            "meter_id", "area_id", price_per_kwh=pl.lit(None, pl.Float64)
        ),
        days=pl.scan_parquet(directory / "days-*.parquet"),
        blocks=pl.scan_parquet(directory / "blocks-*.parquet"),
    )
    config = ClusterConfig()
    print("step      CPU seconds  peak so far, GB")
    with measure_step("cooling"):
        cooling = build_cooling_table([data])
    with measure_step("fit"):
        model = fit_cluster_model([data], cooling, config)
    with measure_step("evaluate"):
        result = evaluate_cluster_model(model, [data], cooling, config)
    assigned = result.tables[CLUSTERS.name].join(ground_truth, "meter_id")
    score = adjusted_rand_score(assigned["cluster_id"], assigned["household_type"])
    print(
        f"{len(assigned):,} households in {assigned['cluster_id'].n_unique()} clusters, "
        f"adjusted Rand index {score:.3f}"
    )


def main(household_count: int) -> None:
    spawn_context = multiprocessing.get_context("spawn")
    with (
        TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, spawn_context, max_tasks_per_child=1) as executor,
    ):
        for task in (write_readings, run_stages):
            executor.submit(task, household_count, Path(directory)).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--homes", dest="household_count", type=int, default=150_000)
    main(parser.parse_args().household_count)
