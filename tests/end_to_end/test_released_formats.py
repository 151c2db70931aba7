"""A study stored by release 0.1.0 (format 1) opens and refreshes without loss."""

from datetime import datetime

import polars as pl
import pytest

from tests.support.format_1 import extract_format_1_study, read_manifest_json
from tests.support.studies import copy_dbt_parse_cache, query_rows, run_cli

ERASED_METER = "sim-home-000012"
HOURLY_QUERY = "from clean.meter_hourly order by all"
FILE_VERSIONS_QUERY = "select source, position, path, content from results.deliveries order by all"


def read_stored_rows(study, table_name):
    """Read a table from the files that the release wrote, without meterhouse's storage code."""
    manifest = read_manifest_json(study)
    table_groups = [stage["tables"] for stage in manifest["stages"].values()] + [
        manifest["summaries"]
    ]
    files = next(tables[table_name]["files"] for tables in table_groups if table_name in tables)
    for partition in manifest["partitions"].values():
        files += partition["files"].get(table_name, [])
    return pl.read_parquet([study / ".meterhouse" / file for file in files])


@pytest.fixture(scope="module")
def original_study(tmp_path_factory):
    return extract_format_1_study(tmp_path_factory.mktemp("original"))


@pytest.fixture(scope="module")
def refreshed_study(tmp_path_factory):
    study = extract_format_1_study(tmp_path_factory.mktemp("refreshed"))
    copy_dbt_parse_cache(study)
    result = run_cli("run", study)
    assert result.returncode == 0, result.stderr
    assert "settings" not in result.stderr  # no notice of changed source settings
    return study


def test_stored_results_are_queryable_before_a_refresh(original_study, tmp_path):
    study = extract_format_1_study(tmp_path)
    assert run_cli("status", study).returncode == 0
    for stage in read_manifest_json(original_study)["stages"].values():
        for name, table in stage["tables"].items():
            if not name.startswith("internal."):
                assert query_rows(study, f"select count(*) from {name}") == [(table["rows"],)], name


def test_refresh_completes_every_stage(refreshed_study):
    status_query = "select distinct status, is_stale from results.stages"
    assert query_rows(refreshed_study, status_query) == [("done", False)]


def test_refresh_preserves_readings_of_deleted_source_files(original_study, refreshed_study):
    assert not (refreshed_study / "raw/readings/1-history.parquet").exists()
    expected = read_stored_rows(original_study, "clean.meter_hourly")
    assert len(expected) > 100_000
    assert query_rows(refreshed_study, HOURLY_QUERY) == sorted(expected.rows())
    file_versions = read_stored_rows(original_study, "results.deliveries").drop("readings")
    assert query_rows(refreshed_study, FILE_VERSIONS_QUERY) == sorted(file_versions.rows())


def test_refresh_preserves_the_correction_withdrawal_and_erasure(original_study, refreshed_study):
    reading_query = "select consumption from clean.meter_hourly where meter_id = ? and hour_utc = ?"
    assert query_rows(
        refreshed_study, reading_query, "sim-home-000001", datetime(2020, 1, 15, 12)
    ) == [(7.5,)]
    assert (refreshed_study / "raw/readings/4-mistake.csv").exists()
    assert query_rows(refreshed_study, "select max(consumption) < 999 from clean.meter_hourly") == [
        (True,)
    ]
    assert (
        ERASED_METER in pl.read_parquet(refreshed_study / "raw/readings/2-june.parquet")["meter_id"]
    )
    for table in ("clean.meter_hourly", "clean.meters", "results.clusters"):
        assert query_rows(refreshed_study, f"from {table} where meter_id = ?", ERASED_METER) == []
    assert (
        read_manifest_json(refreshed_study)["erased_meter_hashes"]
        == read_manifest_json(original_study)["erased"]
    )


def test_refresh_preserves_cluster_ids_and_run_history(original_study, refreshed_study):
    clusters = read_stored_rows(original_study, "results.clusters").select("meter_id", "cluster_id")
    actual = query_rows(
        refreshed_study, "select meter_id, cluster_id from results.clusters order by all"
    )
    assert actual == sorted(clusters.rows())
    runs = read_stored_rows(original_study, "results.runs").select("stage", "finished_at").rows()
    assert set(runs) < set(
        query_rows(refreshed_study, "select stage, finished_at from results.runs")
    )
