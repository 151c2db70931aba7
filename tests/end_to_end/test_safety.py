"""Crash recovery and concurrency, with real processes."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys

import duckdb
import pytest

from meterhouse.ml.core.fault_injection import FAULT_POINT_VARIABLE
from tests.support.studies import (
    CLI_COMMAND,
    build_study,
    get_error_code,
    query_rows,
    run_cli,
    write_files,
)

TOTAL_QUERY = "select sum(consumption) from clean.meter_hourly"
FAULT_POINTS = (
    "before_dagster_home_rename",
    "after_file_landed",
    "before_manifest_commit",
    "during_dbt_build",  # dbt outlives the killed process
    "before_database_replace",
)


def build_day_csv(day, value):
    rows = (f"m,2021-{day} {hour:02d}:00,{value}\n" for hour in range(24))
    return "meter_id,timestamp,value\n" + "".join(rows)


@pytest.fixture(scope="module")
def shared_study(tmp_path_factory):
    files = {
        "study.toml": 'timezone = "UTC"\n[[readings]]\npath = "in/*.csv"\n',
        "in/0.csv": build_day_csv("01-14", 1),
        "in/1.csv": build_day_csv("06-14", 1),
    }
    return build_study(write_files(tmp_path_factory.mktemp("shared"), files))


@pytest.fixture
def study(shared_study, tmp_path):
    """A study with 48 kWh published, and a pending correction that makes it 72."""
    directory = shutil.copytree(shared_study, tmp_path / "a [1] 'é'")
    assert run_cli("sql", directory, TOTAL_QUERY).stdout.split()[-1] == "48.0"
    return write_files(directory, {"in/2.csv": build_day_csv("06-14", 2)})


def start_run(study, **options):
    command = [*CLI_COMMAND, "run", str(study), "--stage", "warehouse"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, text=True, **options)


def test_kill_at_each_fault_point_keeps_the_results_and_the_next_run_completes(study):
    for fault_point in FAULT_POINTS:
        process = start_run(study, env=os.environ | {FAULT_POINT_VARIABLE: fault_point})
        assert process.wait() == -signal.SIGKILL, fault_point
        assert query_rows(study, TOTAL_QUERY) == [(48,)]
    assert run_cli("run", study, "--stage", "warehouse").returncode == 0
    assert query_rows(study, TOTAL_QUERY) == [(72,)]


def test_full_disk_keeps_the_results_and_the_next_run_completes(study):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    result = run_cli("run", study, "--stage", "warehouse", preexec_fn=limit_file_size)
    assert (result.returncode, get_error_code(result)) == (1, "disk_full")
    assert "Traceback" not in result.stderr
    assert query_rows(study, TOTAL_QUERY) == [(48,)]
    assert query_rows(build_study(study), TOTAL_QUERY) == [(72,)]


@pytest.mark.slow
def test_concurrent_runs_are_serialized_and_an_open_reader_is_isolated(study):
    with duckdb.connect(str(study / "warehouse.duckdb"), read_only=True) as reader:
        processes = [start_run(study, stderr=subprocess.PIPE) for _ in range(2)]
        logs = [process.communicate()[1] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], logs
        assert sorted("up to date" in log for log in logs) == [False, True]
        assert reader.sql(TOTAL_QUERY).fetchall() == [(48,)]
    assert query_rows(study, TOTAL_QUERY) == [(72,)]


@pytest.mark.slow
def test_read_write_connection_neither_blocks_a_run_nor_corrupts_the_new_file(study):
    (study / "warehouse.duckdb").chmod(0o644)
    script = (
        "import duckdb, sys; database = duckdb.connect(sys.argv[1]); "
        "database.sql('create table extra as select 1'); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, study / "warehouse.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        build_study(study)
        writer.kill()
    assert query_rows(study, TOTAL_QUERY) == [(72,)]
    assert list(study.glob(".meterhouse/orphaned-*.wal"))


def test_unreadable_file_fails_the_run_and_publishes_nothing(study):
    published = (study / "warehouse.duckdb").read_bytes()
    write_files(study, {"in/3.csv": build_day_csv("06-15", 1) + "m,2021-06-16 00:00,1,5\n"})
    result = run_cli("run", study)
    assert (result.returncode, get_error_code(result)) == (2, "malformed_file")
    assert "in/3.csv, line 26: " in result.stderr
    assert "Traceback" not in result.stderr
    assert (study / "warehouse.duckdb").read_bytes() == published
    assert re.search(r"warehouse +failed", run_cli("status", study).stdout)
    (study / "in/3.csv").unlink()
    assert run_cli("run", study, "--stage", "warehouse").returncode == 0
    assert query_rows(study, "select status from results.stages limit 1") == [("done",)]


def test_failed_reconciliation_blocks_publishing(study):
    manifest_file = study / ".meterhouse/manifest.json"
    manifest = json.loads(manifest_file.read_text())
    manifest["file_versions"][0]["statistics"]["row_count"] += 1  # simulates a lost row
    manifest_file.write_text(json.dumps(manifest))
    result = run_cli("run", study)
    assert (result.returncode, get_error_code(result)) == (1, "warehouse_check_failed")
    assert "every_row_is_used_or_rejected" in result.stderr
    assert query_rows(study, TOTAL_QUERY) == [(48,)]


def test_moved_study_is_readable_from_any_working_directory(study, tmp_path):
    moved = study.rename(tmp_path / "elsewhere")
    assert run_cli("status", moved, cwd="/").returncode == 0
    assert query_rows(moved, TOTAL_QUERY) == [(48,)]


def test_published_file_is_read_only_and_in_the_oldest_storage_format(shared_study):
    assert not (shared_study / "warehouse.duckdb").stat().st_mode & 0o222
    query = "select tags['storage_version'] from duckdb_databases() where path is not null"
    assert query_rows(shared_study, query) == [("v1.0.0+",)]


def test_store_of_a_newer_release_is_rejected_and_unmodified(study):
    manifest_file = study / ".meterhouse/manifest.json"
    text = json.dumps(json.loads(manifest_file.read_text()) | {"format_version": 99})
    manifest_file.write_text(text)
    result = run_cli("run", study)
    assert (result.returncode, get_error_code(result)) == (2, "store_format_too_new")
    assert manifest_file.read_text() == text
