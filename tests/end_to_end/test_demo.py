"""The demo through the CLI, and incremental runs on it."""

import os
import re
import shutil
from datetime import timedelta

import polars as pl
import pytest

from benchmarks.support.browser import open_page
from benchmarks.support.paths import REPOSITORY
from tests.support.studies import (
    get_error_code,
    query_rows,
    read_model_directories,
    run_cli,
    write_files,
)

STUDY_NAME = "Émile's study [1]"
PUBLIC_COLUMNS = {
    "clean.meter_hourly": "meter_id, commodity, hour_utc, consumption, coverage",
    "clean.rejected_readings": "source_file, meter_id, reason",
    "clean.utci_hourly": "area_id, hour_utc, utci_c, stress_category, basis",
    "clean.income": "area_id, year, bracket, share, mean_income",
    "clean.mobility": "area_id, date, retail_recreation_pct, transit_pct",
    "results.cooling": "meter_id, season, has_ac, threshold_c, slope_kwh_per_day_per_c",
    "results.clusters": "meter_id, cluster_id, subcluster_id",
    "results.reward_curves": "cluster_id, subcluster_id, season, utci_c, optimal_kw, "
    "optimal_kw_low, optimal_kw_high, empirical_kw, observations",
    "results.behaviour_shifts": "cluster_id, subcluster_id, verdict",
    "results.counterfactual_hourly": "scope, scope_id, building_class, commodity, hour_utc, "
    "observed, expected, expected_low, expected_high",
    "results.impacts": "scope, scope_id, building_class, commodity, period, meters, "
    "change_total, change_pct, change_pct_low, change_pct_high",
    "results.severity_daily": "area_id, date, label_level, predicted_level",
}

# Every Python process of the run loads this, and logs each address that it resolves or contacts.
NETWORK_AUDIT_HOOK = """
import os, sys

def log_socket_event(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        with open(os.path.join(os.path.dirname(__file__), "network.log"), "a") as log:
            print(event, arguments, file=log)

sys.addaudithook(log_socket_event)
"""

# Every Python process of the run logs its imported modules at exit.
MODULE_LOG_HOOK = """
import atexit, os, sys

log = os.path.join(os.path.dirname(__file__), "modules.log")
atexit.register(lambda: print(*sys.modules, file=open(log, "a"), flush=True))
"""


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    directory = write_files(
        tmp_path_factory.mktemp("demo"), {"hooks/sitecustomize.py": NETWORK_AUDIT_HOOK}
    )
    (directory / "home").mkdir()
    paths = os.pathsep.join([str(directory / "hooks"), str(REPOSITORY)])
    environment = os.environ | {"PYTHONPATH": paths, "HOME": str(directory / "home")}
    result = run_cli("demo", STUDY_NAME, cwd=directory, env=environment)
    assert result.returncode == 0, result.stderr
    return directory, result


@pytest.fixture(scope="module")
def demo_study(first_run):
    return first_run[0] / STUDY_NAME


@pytest.fixture
def demo_copy(demo_study, tmp_path):
    return shutil.copytree(demo_study, tmp_path / "copy")


@pytest.mark.parametrize(("table", "columns"), PUBLIC_COLUMNS.items())
def test_public_table_has_values_in_every_column(demo_study, table, columns):
    (counts,) = query_rows(
        demo_study, f"select count(columns(*)) from (select {columns} from {table})"
    )
    assert all(counts)


def test_output_has_findings_and_result_locations(first_run):
    output = first_run[1].stdout
    for text in ("SIMULATED", "persistent", "lockdown", "report.html", "meterhouse sql"):
        assert text in output
    assert "Warning" not in first_run[1].stderr


def test_run_opens_no_socket_and_writes_only_inside_the_study(first_run):
    directory = first_run[0]
    assert not (directory / "hooks/network.log").exists()
    assert not list((directory / "home").iterdir())
    assert {path.name for path in directory.iterdir()} == {"hooks", "home", STUDY_NAME}


def test_verdicts_match_the_ground_truth(demo_study):
    rows = query_rows(
        demo_study,
        """
        select mode(truth.response), any_value(shifts.verdict), count(*)
        from read_csv(?) as truth
        join results.clusters using (meter_id)
        join results.behaviour_shifts as shifts using (cluster_id)
        where shifts.subcluster_id is null
        group by cluster_id
        """,
        str(demo_study / "simulated/planted_truth.csv"),
    )
    assert sorted(expected for expected, _, _ in rows) == ["negligible", "persistent", "transient"]
    assert all(expected == verdict for expected, verdict, _ in rows)


def test_lockdown_effects_are_recovered(demo_study):
    changes = query_rows(
        demo_study,
        "select building_class, change_pct_low, change_pct_high from results.impacts "
        "where scope = 'study' and commodity = 'electricity' and period = 'lockdown'",
    )
    bounds = {name: (low, high) for name, low, high in changes}
    assert bounds["residential"][0] > 5
    assert bounds["commercial"][1] < -25
    april_query = (
        "select avg(predicted_level) from results.severity_daily where date::text like '2020-04%'"
    )
    assert query_rows(demo_study, april_query)[0][0] > 4


def test_results_are_marked_as_simulated_and_current(demo_study):
    assert query_rows(demo_study, "select distinct is_simulated from results.impacts") == [(True,)]
    assert query_rows(demo_study, "select distinct status, is_stale from results.stages") == [
        ("done", False)
    ]


def test_report_opens_offline_and_names_no_meter(demo_study):
    with open_page(demo_study / "report.html") as session:
        assert "simulated" in session.page.inner_text("body").lower()
        assert (session.errors, session.requests) == ([], [])
    assert "sim-home" not in (demo_study / "report.html").read_text(encoding="utf-8")


def test_documented_queries_return_rows(demo_study):
    page = (REPOSITORY / "docs/queries.md").read_text(encoding="utf-8")
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert len(queries) >= 10
    for sql in queries:
        assert query_rows(demo_study, sql), sql


def test_run_without_changes_imports_no_learner_and_publishes_nothing(demo_study, tmp_path):
    original_inode = (demo_study / "warehouse.duckdb").stat().st_ino
    write_files(tmp_path, {"sitecustomize.py": MODULE_LOG_HOOK})
    paths = os.pathsep.join([str(tmp_path), str(REPOSITORY)])
    result = run_cli("run", demo_study, env=os.environ | {"PYTHONPATH": paths})
    modules = set((tmp_path / "modules.log").read_text().split())
    assert "dagster" in modules
    assert not {"dbt.adapters.duckdb", "torch", "lightgbm", "scipy"} & modules
    assert result.stderr.count("up to date") == 6
    assert (demo_study / "warehouse.duckdb").stat().st_ino == original_inode


@pytest.mark.slow
def test_whatif_adds_most_energy_in_clusters_that_cool(demo_study):
    header, *rows = (line.split(",") for line in run_cli("whatif", demo_study).stdout.splitlines())
    records = [dict(zip(header, row, strict=True)) for row in rows]
    cluster_rows = [
        row for row in records if not row["subcluster_id"] and row["season"] == "summer_2021"
    ]
    extra_daily_kwh = sorted(float(row["extra_daily_kwh"]) for row in cluster_rows)
    assert extra_daily_kwh[-1] > 5 * abs(extra_daily_kwh[0])


@pytest.mark.slow
def test_new_day_is_scored_with_the_stored_models(demo_study, demo_copy):
    rows = (
        f"sim-home-{index:06d},2023-08-01 {hour:02d}:00,0.4\n"
        for index in range(240)
        for hour in range(22)
    )
    write_files(
        demo_copy, {"simulated/homes/3-night.csv": "meter_id,timestamp,value\n" + "".join(rows)}
    )
    weather = pl.read_parquet(demo_copy / "simulated/weather.parquet", glob=False)
    last_day = weather.filter(pl.col("timestamp") > pl.max("timestamp") - timedelta(days=1))
    next_day = last_day.with_columns(pl.col("timestamp") + timedelta(days=1))
    pl.concat([weather, next_day]).write_parquet(demo_copy / "simulated/weather.parquet")
    result = run_cli("run", demo_copy)
    assert result.returncode == 0, result.stderr
    assert read_model_directories(demo_copy) == read_model_directories(demo_study)
    assert result.stderr.count("reused its results") == 3
    assert query_rows(demo_copy, "select max(date)::text from results.severity_daily") == [
        ("2023-08-01",)
    ]
    for table in ("clusters", "reward_curves"):
        query = f"from results.{table} order by all"
        assert query_rows(demo_copy, query) == query_rows(demo_study, query)


@pytest.mark.slow
def test_failed_stage_is_marked_and_keeps_its_previous_tables(demo_study, demo_copy):
    valid_toml = (demo_copy / "study.toml").read_text()
    write_files(
        demo_copy, {"study.toml": valid_toml.replace("[2018-01-01, 2019", "[2019-11-01, 2019")}
    )
    failed_run = run_cli("run", demo_copy)
    assert (failed_run.returncode, get_error_code(failed_run)) == (2, "baseline_too_short")
    assert re.search(r"rewards +up to date", failed_run.stderr)
    stale_query = "select stage, status from results.stages where is_stale"
    assert query_rows(demo_copy, stale_query) == [
        ("counterfactual", "failed"),
        ("severity", "done"),
    ]
    assert query_rows(demo_copy, "from results.impacts") == query_rows(
        demo_study, "from results.impacts"
    )

    second_run = run_cli("run", write_files(demo_copy, {"study.toml": valid_toml}))
    assert (second_run.returncode, second_run.stderr.count("up to date")) == (0, 6)
    assert query_rows(demo_copy, "select distinct status, is_stale from results.stages") == [
        ("done", False)
    ]
