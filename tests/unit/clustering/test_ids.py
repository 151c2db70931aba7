import tarfile

import numpy as np
import polars as pl

from benchmarks.support.paths import REPOSITORY
from meterhouse.ml.clustering.model import MEMBER_SCHEMA, IdHistory
from meterhouse.ml.clustering.training import assign_group_ids
from tests.support.studies import expect_error

FORMAT_1_ARCHIVE = REPOSITORY / "tests" / "fixtures" / "format_1_study.tar.xz"


def test_matching_group_keeps_its_id_and_retired_id_is_not_reused():
    meter_ids = pl.Series([f"m{index}" for index in range(12)])
    previous_ids = pl.DataFrame({"meter_id": meter_ids, "id": [5] * 4 + [2] * 8})
    labels, sort_keys = np.repeat([2, 0, 1], 4), np.array([9, 1, 5])
    ids = assign_group_ids(meter_ids, labels, sort_keys, previous_ids, max_issued_id=6)
    assert ids.tolist() == [8, 7, 5]


def test_id_history_reads_model_saved_by_release_0_1_0(tmp_path):
    with tarfile.open(FORMAT_1_ARCHIVE) as archive:
        model_files = (entry for entry in archive if "/model-clusters-" in entry.name)
        archive.extractall(tmp_path, model_files, filter="data")
    [model_directory] = tmp_path.glob(".meterhouse/files/model-clusters-*")
    history = IdHistory.load(model_directory)
    assert history.max_subcluster_ids == {1: 1, 2: 1}
    assert history.members.schema == MEMBER_SCHEMA
    assert history.members.row(1) == ("sim-home-000001", 2, 1)
    sizes = history.members.group_by("cluster_id", "subcluster_id").len().sort("cluster_id")
    assert sizes.rows() == [(1, 1, 5), (2, 1, 7)]


def test_id_history_raises_for_directory_without_model(tmp_path):
    with expect_error("model_not_found", str(tmp_path), "members.parquet"):
        IdHistory.load(tmp_path)
