"""The three examples, through the command that the README gives, on the real data."""

import subprocess

import pytest

from benchmarks.support.paths import DATA_DIRECTORY, REPOSITORY
from tests.support.studies import copy_dbt_parse_cache, query_rows, requires_real_data

pytestmark = [requires_real_data, pytest.mark.slow]


def run_example(name, build_directory):
    copy_dbt_parse_cache(build_directory / name)
    command = ["make", f"example-{name}", f"DATA={DATA_DIRECTORY}", f"BUILD={build_directory}"]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return build_directory / name, result.stderr


def test_new_york_drops_in_april_2020(tmp_path):
    study, log = run_example("us_cities", tmp_path)
    ((change, high),) = query_rows(
        study,
        "select change_pct, change_pct_high from results.impacts "
        "where scope_id = 'new_york' and period = '2020-04'",
    )
    assert change == pytest.approx(-14.2, abs=2)  # Ruan et al., Joule 2020
    assert high < 0
    assert "skipped: add [seasons] to study.toml" in log


def test_cambridge_produces_counterfactuals_and_severity(tmp_path):
    study, _ = run_example("cambridge", tmp_path)
    lockdown = "select max(change_pct_high) from results.impacts where period = 'first_lockdown'"
    assert query_rows(study, lockdown)[0][0] < -10
    ((day_count, predicted_count, april_level),) = query_rows(
        study,
        "select count(*), count(predicted_level), "
        "avg(predicted_level) filter (where date::text like '2020-04%') "
        "from results.severity_daily",
    )
    assert day_count == predicted_count == 1096
    assert april_level > 3


def test_sydney_produces_clusters_and_curves_for_two_summers(tmp_path):
    study, _ = run_example("sydney_homes", tmp_path)
    ((household_count, cluster_count),) = query_rows(
        study, "select count(*), max(cluster_id) from results.clusters"
    )
    assert household_count > 90 and cluster_count == 3
    assert query_rows(
        study, "select distinct season from results.reward_curves where optimal_kw > 0 order by 1"
    ) == [("summer_2013",), ("summer_2014",)]
