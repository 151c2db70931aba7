"""Timing of every feature of one study, through the CLI, Python, SQL and the web UI."""

import re
import tempfile
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import dagster as dg
import polars as pl

import meterhouse
from benchmarks.support.browser import open_page
from benchmarks.support.paths import REPOSITORY
from benchmarks.support.printing import print_table
from benchmarks.support.processes import (
    METERHOUSE_COMMAND,
    measure_command,
    measure_median_seconds,
    record_duration,
)
from benchmarks.support.ui_timing import start_timed_ui
from meterhouse import Study

type Measurements = dict[str, float]
"""Seconds, unless the key names another unit."""


def time_features(study_directory: Path) -> Measurements:
    """Time the first run of a new study, and every feature after it."""
    study = meterhouse.open_study(study_directory)
    measurements = _time_first_run(study) | _time_commands(study) | _time_queries(study)
    with open_page("data:text/html,") as session, record_duration("open the report", measurements):
        session.page.goto(study.paths.report.as_uri())
    is_simulated = study.read_table("results.stages")["is_simulated"].all()
    if is_simulated:
        _add_one_day(study)
        measurements["run, a night out of season"] = _time_command(study, "run")
    with start_timed_ui(study_directory) as (durations, time_refresh):
        measurements |= durations | {"UI: refresh, nothing new": time_refresh()}
        if is_simulated:
            _add_one_day(study)
            measurements["UI: refresh, a night out of season"] = time_refresh()
    return measurements


def print_comparison(title: str, measurements_by_study: dict[str, Measurements]) -> None:
    rows = [
        (study_name, name, value)
        for study_name, measurements in measurements_by_study.items()
        for name, value in measurements.items()
    ]
    frame = pl.DataFrame(rows, ["study", "measurement", "value"], orient="row")
    print_table(title, frame.pivot("study", index="measurement"))


def _time_command(study: Study, name: str, *arguments: str) -> float:
    command = [*METERHOUSE_COMMAND, name, str(study.paths.directory), *arguments]
    return measure_command(command).seconds


def _time_first_run(study: Study) -> Measurements:
    paths = study.paths
    usage = measure_command([*METERHOUSE_COMMAND, "run", str(paths.directory)])
    stage_names, step_seconds = list(study.get_status()), defaultdict[str, float](float)
    with dg.DagsterInstance.from_config(str(paths.dagster_home)) as instance:
        for step in instance.get_run_step_stats(instance.get_run_ids()[0]):
            name = step.step_key if step.step_key in (*stage_names, "report") else "landing"
            step_seconds[name] += (step.end_time or 0) - (step.start_time or 0)
    stored_files = [paths.warehouse, *filter(Path.is_file, paths.store_directory.rglob("*"))]
    return {
        "readings, millions": study.read_table("results.deliveries")["readings"].sum() / 1e6,
        "first run": usage.seconds,
        "- start-up, dbt's parse, Dagster": usage.seconds - sum(step_seconds.values()),
        **{f"- {name}": step_seconds[name] for name in ("landing", *stage_names)},
        "- publishing and the report": step_seconds["report"],
        "memory, GB": usage.peak_gb,
        "stored, GB": sum(file.stat().st_size for file in stored_files) / 1e9,
        "report, MB": paths.report.stat().st_size / 1e6,
    }


def _time_commands(study: Study) -> Measurements:
    with tempfile.TemporaryDirectory() as export_directory:
        commands = {
            "run, nothing new": ["run"],
            "status": ["status"],
            "export to DuckDB": ["export", f"{export_directory}/results.duckdb"],
            "export to CSV": ["export", f"{export_directory}/results", "--format", "csv"],
            "export to xlsx": ["export", f"{export_directory}/results.xlsx"],
        }
        if study.get_status()["rewards"].status == "done":
            commands |= {"whatif": ["whatif"], "tune, two trials": ["tune", "--trials", "2"]}
        return {name: _time_command(study, *arguments) for name, arguments in commands.items()}


def _time_queries(study: Study) -> Measurements:
    """Time queries through the Python API, each on a new connection."""
    meter_id = study.query("select max(meter_id) from clean.meter_quality").item()
    queries_markdown = (REPOSITORY / "docs/queries.md").read_text(encoding="utf-8")
    documented_queries = re.findall(r"```sql\n(.*?)```", queries_markdown, re.DOTALL)

    def time_query(sql: str, *parameters: str) -> float:
        return measure_median_seconds(lambda: study.query(sql, parameters), 3)

    return {
        "SQL: slowest of the manual's": max(map(time_query, documented_queries)),
        "SQL: one meter's hours": time_query(
            "from clean.meter_hourly where meter_id = ?", meter_id
        ),
        "SQL: all hours, summed by hour": time_query(
            "select hour_utc, sum(consumption) from clean.meter_hourly group by all"
        ),
    }


def _add_one_day(study: Study) -> None:
    """Append a copy of the last day's household readings and weather, one day later."""
    directory, day = study.paths.directory, timedelta(days=1)
    last_hour = study.query("select max(hour_utc) from clean.meter_hourly").item()
    readings = study.query(
        "select meter_id, hour_utc + $1 as timestamp, consumption as value "
        "from clean.meter_hourly where hour_utc > $2 and meter_id like 'sim-home%'",
        [day, last_hour - day],
    )
    readings.write_csv(directory / f"simulated/homes/3-night-{last_hour + day:%F}.csv")
    weather_file = directory / "simulated/weather.parquet"
    weather = pl.read_parquet(weather_file)
    last_day = weather.filter(pl.col("timestamp") > pl.max("timestamp") - day)
    next_day = last_day.with_columns(pl.col("timestamp") + day)
    pl.concat([weather, next_day]).write_parquet(weather_file)
