from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score

from benchmarks.datasets.clustering_runs import (
    build_cooling_table,
    run_clustering,
    select_households,
)
from benchmarks.datasets.clustering_scenarios import (
    SCENARIOS,
    ClusteringScenario,
    HouseholdType,
    generate_season,
    score_scenario,
)
from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.estimator import evaluate_cluster_model
from meterhouse.ml.clustering.model import ClusterModel


def fit_members(data, **parameters):
    return run_clustering([data], **parameters)[0].members


@pytest.mark.parametrize(("household_count", "area_variable_count"), [(60, 0), (200, 5)])
@pytest.mark.parametrize("scenario_name", SCENARIOS)
def test_selected_count_recovers_true_types(scenario_name, household_count, area_variable_count):
    assert score_scenario(scenario_name, household_count, area_variable_count) >= 0.9


@pytest.mark.parametrize(
    "scenario_name", ["timing", "level", "weak or strong cooling", "level by timing"]
)
def test_explicit_count_recovers_true_types(scenario_name):
    assert score_scenario(scenario_name, 100, area_variable_count=5, use_true_count=True) >= 0.9


def test_afternoon_and_evening_peaks_form_subclusters():
    data, true_types = generate_season(
        SCENARIOS["afternoon or evening"], 100, area_variable_count=5
    )
    members = fit_members(data)
    assert set(members["cluster_id"]) == {1}
    assert adjusted_rand_score(members["subcluster_id"], true_types) >= 0.9


def test_random_price_determines_clusters_only_with_paper_balance():
    data, _ = generate_season(SCENARIOS["one type"], 100, area_variable_count=1)
    data = replace(data, areas=data.areas.clear())
    has_high_price = data.households["price_per_kwh"] > 0.25
    for paper_balance, expected_score in ((True, 1), (False, 0)):
        members = fit_members(data, count=2, paper_balance=paper_balance)
        score = adjusted_rand_score(members["cluster_id"], has_high_price)
        assert score == pytest.approx(expected_score, abs=0.1)


@pytest.mark.parametrize("scenario_name", ["timing", "weak or strong cooling"])
def test_loaded_model_assigns_new_households_without_area_variables(scenario_name, tmp_path):
    scenario = SCENARIOS[scenario_name]
    data, true_types = generate_season(scenario, 120)
    config = ClusterConfig(count=len(scenario.household_types))
    train = select_households(data, data.households["meter_id"][30:])
    fitted_model, _ = run_clustering([train], count=config.count)
    fitted_model.save(tmp_path)
    cooling = build_cooling_table([data])
    expected, actual = (
        evaluate_cluster_model(model, [data], cooling, config).tables["clusters"]
        for model in (fitted_model, ClusterModel.load(tmp_path))
    )
    assert_frame_equal(actual, expected)
    assert actual["is_newcomer"].sum() == 30
    assert adjusted_rand_score(actual["cluster_id"], true_types) >= 0.9


def test_imputation_does_not_bias_heat_response():
    data, true_types = generate_season(SCENARIOS["cooling or none"], 120)
    is_gap = pl.col("meter_id").str.contains("[05]$") & (pl.col("local_date").dt.day() % 2 == 0)
    members = fit_members(replace(data, blocks=data.blocks.filter(~is_gap)))
    assert adjusted_rand_score(members["cluster_id"], true_types) >= 0.9


def test_rare_type_does_not_form_cluster_below_min_size():
    household_types = (*[HouseholdType()] * 15, HouseholdType(1, cooling_slope=0.3))
    data, _ = generate_season(ClusteringScenario(household_types), 96)
    for count in (None, 2):
        sizes = np.bincount(fit_members(data, count=count)["cluster_id"])[1:]
        assert sizes.min() >= 10
