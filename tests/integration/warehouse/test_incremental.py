"""Incremental builds on late, corrected and repeated files give the tables of one full build."""

import os
import random
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from datetime import datetime, timedelta

import polars as pl
import pytest
from pytest import approx

from benchmarks.support.paths import REPOSITORY
from meterhouse.ml.core.fault_injection import FAULT_POINT_VARIABLE
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.table_store import TableStore, read_manifest
from meterhouse.orchestration.warehouse import batch_readings, partition_planner
from tests.support.dbt_projects import copy_builtin_project, replace_text
from tests.support.studies import (
    build_study,
    copy_dbt_parse_cache,
    expect_error,
    query_rows,
    run_cli,
    write_files,
)

STUDY_TOML = """
timezone = "Europe/Rome"
readings = [
  { path = "input/*.csv", clock = "UTC" },
  { path = "registers/*.csv", clock = "UTC", cumulative = true },
]
"""
UTC_STUDY_TOML = 'timezone = "UTC"\n[[readings]]\npath = "input/*.csv"\n'
START = datetime(2021, 9, 20)  # the range includes a month boundary and a DST transition
DAY_COUNT = 55
COMPARED_TABLES = (
    "clean.meter_hourly",
    "clean.rejected_readings",
    "clean.meters",
    "marts.meter_4hourly",
    "marts.meter_daily",
    "results.data_quality",
)
BUILD_IN_SINGLE_PARTITION_BATCHES = """
import pathlib, sys
from meterhouse.orchestration.warehouse import partition_planner
from tests.support import studies
partition_planner.MAX_BATCH_WEIGHT = 1
studies.copy_dbt_parse_cache = lambda study_directory: None
studies.build_study(pathlib.Path(sys.argv[1]))
"""


def generate_readings(rng, intervals_by_meter):
    """Return a few days of half the meters' readings, with gaps, duplicates and conflicts."""
    rows = []
    for meter_id in rng.sample(sorted(intervals_by_meter), len(intervals_by_meter) // 2):
        interval_minutes = intervals_by_meter[meter_id]
        start = START + timedelta(days=rng.randrange(DAY_COUNT - 12))
        for index in range(rng.randint(2, 12) * 1440 // interval_minutes):
            row = meter_id, start + timedelta(minutes=index * interval_minutes), rng.randint(0, 3)
            draw = rng.random()
            rows += [row] * (0 if draw < 0.02 else 2 if draw < 0.04 else 1)
            rows += [(*row[:2], 9)] * (draw > 0.99)
    rng.shuffle(rows)
    return rows


def generate_register_reads(rng):
    first_hour = rng.randrange(24 * (DAY_COUNT - 12))
    hours = (hour for hour in range(first_hour, first_hour + 24 * 12) if rng.random() < 0.3)
    return [
        ("register", START + timedelta(hours=hour), hour % 400 * (rng.random() > 0.03))
        for hour in hours
    ]


def list_day_readings(month, value=1, meter_ids="a"):
    """Return the hourly readings of the 15th of `month`, which affect only its partition."""
    hours = [datetime(2021, month, 15, hour) for hour in range(24)]
    return [(meter_id, hour, value) for meter_id in meter_ids for hour in hours]


def format_csv(rows):
    lines = (f"{meter_id},{timestamp},{value}\n" for meter_id, timestamp, value in rows)
    return "meter_id,timestamp,value\n" + "".join(lines)


def compute_expected_hours(rows_by_file):
    """Return the hourly totals from a naive reference implementation of the cleaning rules."""
    latest_values = {}
    for rows in rows_by_file:
        values_by_key = defaultdict(set)
        for meter_id, timestamp, value in rows:
            values_by_key[meter_id, timestamp].add(value)
        latest_values |= {
            key: values.pop() for key, values in values_by_key.items() if len(values) == 1
        }
    totals = defaultdict(float)
    for (meter_id, timestamp), value in latest_values.items():
        totals[meter_id, timestamp.replace(minute=0)] += value
    return totals


@pytest.mark.parametrize(
    ("seed", "max_scans"),
    [pytest.param(1, 99, marks=pytest.mark.slow), (2, 0)],
    ids=["scan", "repartition"],
)
def test_incremental_builds_equal_full_build(tmp_path, monkeypatch, seed, max_scans):
    rng = random.Random(seed)
    intervals_by_meter = {f"m{index}": rng.choice([15, 30, 60]) for index in range(30)}
    rows_by_file = [generate_readings(rng, intervals_by_meter) for _ in range(7)]
    rows_by_file.insert(6, rows_by_file[0])
    rows_by_file.append([(*row[:2], 5) for row in rows_by_file[1][:2]])  # corrects two rows
    file_sets = [
        {f"input/{index}.csv": format_csv(rows)} for index, rows in enumerate(rows_by_file)
    ]
    for index, files in enumerate(file_sets[:-1]):
        files[f"registers/{index}.csv"] = format_csv(generate_register_reads(rng))

    full = write_files(tmp_path / "full", {"study.toml": STUDY_TOML})
    for files in file_sets:
        write_files(full, files)
    build_study(full)

    # Small enough to split months into several partitions, and the build into several batches.
    monkeypatch.setattr(partition_planner, "MAX_PARTITION_WEIGHT", 6_000)
    monkeypatch.setattr(partition_planner, "MAX_BATCH_WEIGHT", 75_000)
    monkeypatch.setattr(batch_readings, "MAX_SCANS_PER_MONTH", max_scans)
    monkeypatch.setattr(batch_readings, "MAX_OPEN_FILES", 2)
    incremental = write_files(tmp_path / "incremental", {"study.toml": STUDY_TOML})
    for new_file_sets in (file_sets[:4], file_sets[4:-1], file_sets[-1:]):
        old_partitions = read_manifest(StudyPaths(incremental)).partitions
        for files in new_file_sets:
            write_files(incremental, files)
        build_study(incremental)
        # Deleting an input file does not remove its rows.
        (incremental / next(iter(new_file_sets[-1]))).unlink()

    for table in COMPARED_TABLES:
        sql = f"from {table} order by all"
        assert query_rows(incremental, sql) == query_rows(full, sql)
    new_partitions = read_manifest(StudyPaths(incremental)).partitions
    rebuilt = [name for name in new_partitions if new_partitions[name] != old_partitions.get(name)]
    assert 0 < len(rebuilt) < len(new_partitions) / 3
    rows = query_rows(full, "select meter_id, hour_utc, consumption from clean.meter_hourly")
    assert len({(meter_id, hour) for meter_id, hour, _ in rows}) == len(rows)
    actual = {(meter_id, hour): value for meter_id, hour, value in rows if meter_id != "register"}
    assert actual == approx(compute_expected_hours(rows_by_file))


def test_killed_build_resumes_after_last_committed_batch(tmp_path, monkeypatch):
    rows = [row for month in (1, 4, 7) for row in list_day_readings(month, meter_ids="ab")]
    files = {"study.toml": UTC_STUDY_TOML, "input/1.csv": format_csv(rows)}
    study = write_files(tmp_path / "study", files)
    copy_dbt_parse_cache(study)
    process = subprocess.run(
        [sys.executable, "-c", BUILD_IN_SINGLE_PARTITION_BATCHES, study],
        cwd=REPOSITORY,
        env=os.environ | {FAULT_POINT_VARIABLE: "after_warehouse_batch"},
    )
    assert process.returncode == -signal.SIGKILL
    assert not (study / "warehouse.duckdb").exists()
    pending = read_manifest(StudyPaths(study)).pending_partitions
    assert list(pending) == ["2021-01/00-64"]
    killed_study = shutil.copytree(study, tmp_path / "killed")

    monkeypatch.setattr(partition_planner, "MAX_BATCH_WEIGHT", 1)
    build_study(study)
    assert query_rows(study, "select sum(consumption) from clean.meter_hourly") == [(len(rows),)]
    partitions = read_manifest(StudyPaths(study)).partitions
    assert len(partitions) == 3
    assert partitions["2021-01/00-64"] == pending["2021-01/00-64"]

    assert run_cli("erase", killed_study, "a").returncode == 0
    frames = [pl.read_parquet(file) for file in killed_study.glob(".meterhouse/files/*.parquet")]
    meter_id_columns = (frame["meter_id"] for frame in frames if "meter_id" in frame)
    assert {meter_id for column in meter_id_columns for meter_id in column} == {"b"}


def test_unpartitioned_model_and_table_level_test_read_all_history(tmp_path, monkeypatch):
    project_files = {
        "models/marts/total.sql": "select sum(consumption) as kwh from {{ ref('meter_hourly') }}",
        "tests/starts_in_january.sql": """
            select 1 from {{ ref('meter_daily') }} having month(min(local_date)) <> 1""",
    }
    write_files(copy_builtin_project(tmp_path / "project", monkeypatch), project_files)
    study = write_files(tmp_path / "study", {"study.toml": UTC_STUDY_TOML})
    build_study(write_files(study, {"input/1.csv": format_csv(list_day_readings(1))}))
    assert query_rows(study, "from marts.total") == [(24,)]
    old_partitions = read_manifest(StudyPaths(study)).partitions

    build_study(write_files(study, {"input/2.csv": format_csv(list_day_readings(4))}))
    assert query_rows(study, "from marts.total") == [(48,)]
    assert (
        read_manifest(StudyPaths(study)).partitions["2021-01/00-64"]
        == old_partitions["2021-01/00-64"]
    )


def test_unpartitioned_model_cannot_read_batch_relation(tmp_path, monkeypatch):
    model = "select sum(consumption) as kwh from {{ ref('int_meter_hours') }}"
    project_directory = copy_builtin_project(tmp_path / "project", monkeypatch)
    write_files(project_directory, {"models/marts/total.sql": model})
    files = {"study.toml": UTC_STUDY_TOML, "input/1.csv": format_csv(list_day_readings(1))}
    with expect_error("dbt_build_failed", "models/marts/total.sql", "one batch"):
        build_study(write_files(tmp_path / "study", files))


def test_row_level_tests_cover_every_stored_row(tmp_path, monkeypatch):
    monkeypatch.setattr(partition_planner, "MAX_BATCH_WEIGHT", 1)
    rows = list_day_readings(1, value=7) + list_day_readings(4)
    files = {"study.toml": UTC_STUDY_TOML, "input/1.csv": format_csv(rows)}
    study = build_study(write_files(tmp_path / "study", files))
    stored = read_manifest(StudyPaths(study))

    # The stricter definition fails only in January, which is stored and is not the last batch.
    project_directory = copy_builtin_project(tmp_path / "project", monkeypatch)
    replace_text(
        project_directory / "models/clean/_meters.yml", "isfinite(consumption)", "consumption < 5"
    )
    with expect_error("warehouse_check_failed", "hours_have_a_value_and_coverage: 24 invalid hour"):
        build_study(study)
    manifest = read_manifest(StudyPaths(study))
    assert (manifest.stages, manifest.partitions) == (stored.stages, stored.partitions)
    assert manifest.pending_partitions == {}  # so a resumed build cannot skip the failed batch


@pytest.mark.slow
def test_nightly_build_does_not_scan_stored_series(tmp_path):
    files = {"study.toml": UTC_STUDY_TOML, "input/1.csv": format_csv(list_day_readings(1))}
    study = build_study(write_files(tmp_path, files))
    store = TableStore(StudyPaths(study))
    # Zeroing the data pages, and keeping the footer, makes any scan of the rows fail.
    for table in ("clean.meter_hourly", "marts.meter_4hourly", "marts.meter_daily"):
        (file,) = store.manifest.partitions["2021-01/00-64"].files[table]
        content = (store.directory / file).read_bytes()
        footer_start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        (store.directory / file).write_bytes(
            content[:4].ljust(footer_start, b"\0") + content[footer_start:]
        )
    build_study(write_files(study, {"input/2.csv": format_csv(list_day_readings(4))}))
    assert query_rows(study, "select readings from clean.meter_quality") == [(48,)]
