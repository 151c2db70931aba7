"""Which stages are refitted, reused or stale, on a small study with one summer."""

import re
import shutil
from datetime import timedelta

import polars as pl
import pytest

import meterhouse
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.scenario import SUMMERS, Scenario
from meterhouse.ml.synthetic.source_files import write_source_files
from meterhouse.orchestration.cli.demo import SOURCES_TOML
from tests.support.dagster_runs import (
    list_stale_stages_in_dagster,
    materialize_assets,
    read_row_count_in_dagster,
)
from tests.support.studies import (
    FAST_REWARDS_CONFIG,
    copy_dbt_parse_cache,
    get_error_code,
    query_rows,
    read_model_directories,
    run_cli,
    write_files,
)

SEASON = SUMMERS[0]
STUDY_TOML = (
    f"{SOURCES_TOML}[seasons]\nsummer = [{SEASON.start}, {SEASON.end}]\n{FAST_REWARDS_CONFIG}"
)
SHORT_BASELINE_TOML = "[counterfactual]\nbaseline = [2021-05-01, 2021-05-31]\n"
HOLDOUT_QUERY = "select distinct test from results.reward_scores order by all"
CORRECTION = {
    "simulated/homes/3-correction.csv": "meter_id,timestamp,value\n"
    "sim-home-000001,2021-06-15 12:00,9\n"
}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """Run with a failing counterfactual. The last day's readings are withheld in night.parquet."""
    directory = tmp_path_factory.mktemp("stages")
    scenario = Scenario(household_count=45, start=SEASON.start, end=SEASON.end + timedelta(days=15))
    write_source_files(SyntheticDataset(scenario), directory / "simulated")
    for corrections_file in directory.glob("simulated/homes/*.csv"):
        corrections_file.unlink()
    (export_file,) = directory.glob("simulated/homes/*.parquet")
    rows = pl.read_parquet(export_file)
    is_last_day = pl.col("timestamp") > pl.max("timestamp") - timedelta(days=1)
    rows.remove(is_last_day).write_parquet(export_file)
    rows.filter(is_last_day).write_parquet(directory / "night.parquet")
    copy_dbt_parse_cache(write_files(directory, {"study.toml": STUDY_TOML + SHORT_BASELINE_TOML}))
    return directory, run_cli("run", directory)


@pytest.fixture(scope="module")
def current_study(first_run, tmp_path_factory):
    directory = shutil.copytree(first_run[0], tmp_path_factory.mktemp("current") / "study")
    result = run_cli("run", write_files(directory, {"study.toml": STUDY_TOML}))
    assert result.returncode == 0, result.stderr
    return directory


@pytest.fixture
def study(current_study, tmp_path):
    """A copy of the study in which no stage is stale."""
    return meterhouse.open_study(shutil.copytree(current_study, tmp_path / "study")).paths.directory


def assert_stale_stages(study, expected):
    """Assert that `status`, results.stages, the UI and the report show `expected` as stale."""
    statuses = meterhouse.open_study(study).get_status()
    assert {name for name, status in statuses.items() if status.is_stale} == expected
    published = query_rows(study, "select stage from results.stages where is_stale")
    assert {name for (name,) in published} == expected
    assert list_stale_stages_in_dagster(study) == expected
    report = (study / "report.html").read_text(encoding="utf-8")
    sections = re.findall(r'<section id="(\w+)"(.*?)</section>', report, re.DOTALL)
    marked = {name for name, html in sections if name in statuses and "out of date" in html.lower()}
    assert marked == {name for name in expected if statuses[name].status == "done"}


def list_cluster_ids(study, table):
    return query_rows(study, f"select distinct cluster_id from results.{table} order by all")


def test_failed_stage_blocks_only_its_descendants(first_run):
    study, result = first_run
    assert (result.returncode, get_error_code(result)) == (2, "baseline_too_short")
    assert query_rows(study, "select stage, status, is_stale from results.stages") == [
        *((stage, "done", False) for stage in ("warehouse", "cooling", "clusters", "rewards")),
        ("counterfactual", "failed", True),
        ("severity", "not_run", True),
    ]
    assert query_rows(study, HOLDOUT_QUERY) == [("held_out_homes",)]
    assert_stale_stages(study, {"counterfactual", "severity"})


def test_weeks_after_a_season_are_scored_with_the_stored_rewards(study):
    models = read_model_directories(study)
    (study / "night.parquet").rename(study / "simulated/homes/3-night.parquet")
    assert run_cli("run", study, "--stage", "rewards").returncode == 0
    assert query_rows(study, HOLDOUT_QUERY) == [("held_out_homes",), ("weeks_after",)]
    assert read_model_directories(study) == models


def test_refresh_after_a_launchpad_trial_restores_consistent_cluster_ids(study):
    cluster_ids, models = list_cluster_ids(study, "clusters"), read_model_directories(study)
    assert_stale_stages(study, set())

    trial = materialize_assets(study, ["results.clusters"], clusters={"settings": "count = 4"})
    assert trial.success
    assert len(list_cluster_ids(study, "clusters")) == 4 != len(cluster_ids)
    assert_stale_stages(study, {"clusters", "rewards", "counterfactual", "severity"})
    ((profile_count,),) = query_rows(study, "select count(*) from results.cluster_profiles")
    assert read_row_count_in_dagster(study, "results.cluster_profiles") == profile_count

    assert materialize_assets(study, []).success
    assert list_cluster_ids(study, "clusters") == cluster_ids
    assert list_cluster_ids(study, "behaviour_shifts") == cluster_ids
    assert read_model_directories(study) == models
    assert_stale_stages(study, set())


@pytest.mark.slow
def test_results_computed_from_a_trial_are_recomputed_by_the_next_refresh(study):
    cluster_ids, models = list_cluster_ids(study, "clusters"), read_model_directories(study)
    assert materialize_assets(study, [], clusters={"count": 3}).success
    assert len(list_cluster_ids(study, "behaviour_shifts")) == 3 != len(cluster_ids)

    assert materialize_assets(study, ["results.clusters"]).success
    assert_stale_stages(study, {"rewards", "counterfactual", "severity"})
    assert materialize_assets(study, []).success
    assert list_cluster_ids(study, "behaviour_shifts") == cluster_ids
    assert read_model_directories(study) == models
    assert_stale_stages(study, set())


def test_partial_materializations_keep_staleness_consistent(study):
    models, model_stages = (
        read_model_directories(study),
        {"clusters", "rewards", "counterfactual", "severity"},
    )
    assert materialize_assets(write_files(study, CORRECTION), ["landed.readings"]).success
    assert_stale_stages(study, {"warehouse", "cooling", *model_stages})

    assert materialize_assets(study, ["clean.meters"]).success
    assert_stale_stages(study, {"cooling", *model_stages})
    ((rejected_count,),) = query_rows(study, "select count(*) from clean.rejected_readings")
    assert read_row_count_in_dagster(study, "clean.rejected_readings") == rejected_count

    assert materialize_assets(study, ["results.cooling_seasons"]).success
    assert_stale_stages(study, model_stages)
    assert read_model_directories(study)["cooling"] != models["cooling"]
