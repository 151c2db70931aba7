"""A study with inputs for only some stages completes, and reports what is missing."""

import re
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tests.support.studies import copy_dbt_parse_cache, query_rows, run_cli, write_files

pytestmark = pytest.mark.slow

STUDY_TOML = """
timezone = "UTC"
readings = [{ path = "daily.csv" }]
weather = [{ path = "weather.csv" }]
seasons = { summer_2019 = [2019-06-01, 2019-08-31], spring_2020 = [2020-03-01, 2020-05-31] }
counterfactual = { baseline = [2019-01-01, 2019-12-31], phases.shock = [2020-03-01, 2020-04-30] }
"""


@pytest.fixture(scope="module")
def daily_run(tmp_path_factory):
    """Run daily readings to April 2020, 20% lower from March. Weather ends on 10 March."""
    directory, rng = tmp_path_factory.mktemp("daily"), np.random.default_rng(0)
    days = pl.date_range(date(2019, 1, 1), date(2020, 4, 20), eager=True)
    temperature = 15 - 10 * np.cos(np.arange(len(days)) / 58) + rng.normal(0, 3, len(days))
    consumption = (10 + (temperature - 20).clip(0)) * np.where(days >= date(2020, 3, 1), 0.8, 1)
    meters = [
        pl.DataFrame(
            {
                "meter_id": f"m{index}",
                "timestamp": days,
                "value": consumption + rng.normal(0, 0.5, len(days)),
            }
        )
        for index in range(12)
    ]
    outlier = meters[0].head(1).with_columns(timestamp=date(2021, 4, 20))
    pl.concat([*meters, outlier]).write_csv(directory / "daily.csv")
    hours = pl.datetime_range(
        days[0], datetime(2020, 3, 11), timedelta(hours=1), closed="left", eager=True
    )
    weather = {"timestamp": hours, "temperature_c": temperature.repeat(24)[: len(hours)]}
    pl.DataFrame(weather).write_csv(directory / "weather.csv")
    copy_dbt_parse_cache(write_files(directory, {"study.toml": STUDY_TOML}))
    return directory, run_cli("run", directory)


def test_daily_readings_run_the_stages_that_need_no_finer_interval(daily_run):
    study, result = daily_run
    assert result.returncode == 0, result.stderr
    assert (study / "report.html").exists()
    completed_stages = query_rows(study, "select stage from results.stages where status = 'done'")
    assert completed_stages == [("warehouse",), ("cooling",), ("counterfactual",)]
    assert re.search(r"clusters +skipped: add .*readings", result.stderr)
    assert query_rows(
        study,
        "select has_ac, count(*) from results.cooling where season = 'summer_2019' group by 1",
    ) == [(True, 12)]


def test_partially_scored_phase_is_flagged(daily_run):
    study, result = daily_run
    ((change,),) = query_rows(
        study, "select change_pct from results.impacts where scope = 'study' and period = 'shock'"
    )
    assert change == pytest.approx(-20, abs=3)
    assert "It rests on 10 days" in result.stdout
    assert "Days after 2020-03-10 are not scored" in result.stdout
    assert "Covers part of the period" in (study / "report.html").read_text(encoding="utf-8")


def test_outlier_date_does_not_complete_a_provisional_season(daily_run):
    seasons = query_rows(daily_run[0], "select season, is_provisional from results.cooling_seasons")
    assert seasons == [("summer_2019", False), ("spring_2020", True)]
