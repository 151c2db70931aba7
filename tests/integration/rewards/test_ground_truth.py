"""On synthetic data, the model recovers the ground truth and reports no spurious change."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from benchmarks.datasets import reward_scenarios
from benchmarks.datasets.reward_scenarios import (
    FAST_CONFIG,
    assign_single_cluster,
    compute_curve_error_kw,
    compute_response_kw,
    generate_soft_optimal_season,
)
from benchmarks.datasets.soft_optimal import ChangePointReward
from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.curves import ReferenceConditions
from meterhouse.ml.rewards.evaluation import compare_seasons
from meterhouse.ml.rewards.exact_fit import ExactFit
from meterhouse.ml.rewards.inference import estimate_sum
from meterhouse.ml.rewards.training import fit_season, train_group_model
from meterhouse.ml.synthetic.reference_data import generate_smooth_noise
from meterhouse.ml.synthetic.scenario import HOUSEHOLD_TYPES, SUMMERS


def compute_tables(models):
    return compare_seasons(models, FAST_CONFIG).tables


def compute_verdicts(models):
    return compute_tables(models)["behaviour_shifts"]["verdict"].to_list()


@pytest.mark.parametrize("seed", [11, 12])
def test_fit_recovers_change_point_reward(seed):
    reward, config = ChangePointReward(), RewardConfig(seed=seed)
    season = generate_soft_optimal_season(reward, 600, seed)
    tables = compare_seasons([reward_scenarios.fit_single_cluster(season, config)], config).tables
    curve = tables["reward_curves"]
    assert compute_curve_error_kw(curve, reward) <= 0.02
    assert compute_curve_error_kw(curve, reward, "empirical_kw") > 0.03
    assert (curve["optimal_kw"] != curve["exact_kw"]).all()

    maxima = tables["reward_surfaces"].filter(pl.col("utci_c").is_in([20, 34]), reward=0)
    assert maxima["kw"].to_list() == pytest.approx([0.5, 0.74], abs=0.08)


def test_fit_recovers_thermostat_heat_response(scenario):
    curves = compute_tables(scenario.models)["reward_curves"]
    for cluster_id, household_type in enumerate(HOUSEHOLD_TYPES[:2]):
        households = scenario.dataset.households.filter(household_type=household_type.name)
        for season_index, season in enumerate(SUMMERS):
            expected = reward_scenarios.compute_true_response_kw(households, season_index)
            actual = compute_response_kw(curves.filter(cluster_id=cluster_id, season=season.name))
            assert actual == pytest.approx(expected, rel=0.2)


def test_afternoon_peak_is_not_attributed_to_heat(scenario):
    households = scenario.dataset.households.filter(~pl.col("has_ac"), peak_hour=13)
    model = fit_season(scenario.seasons[1], assign_single_cluster(households), FAST_CONFIG)
    curve = compute_tables([model])["reward_curves"]
    assert compute_response_kw(curve, "empirical_kw") > 0.08
    assert abs(compute_response_kw(curve)) < 0.02


def test_verdicts_match_ground_truth(scenario):
    first, second, third = scenario.models
    assert compute_verdicts([first, second, third]) == ["persistent", "transient", "negligible"]
    assert compute_verdicts([first, second]) == ["changed", "changed", "negligible"]
    # In this order, the transient cluster's change is in the last season.
    assert compute_verdicts([first, third, second])[1] == "emerging"


def test_null_datasets_have_no_false_positives():
    results = []
    for seed in (21, 22):
        dataset = reward_scenarios.generate_summers(
            seed=seed, household_count=120, responses=reward_scenarios.NO_RESPONSES
        )
        members = reward_scenarios.assign_true_clusters(dataset)
        seasons = reward_scenarios.build_train_seasons(dataset)
        models = [fit_season(season, members, FAST_CONFIG) for season in seasons]
        results.append(compute_tables(models))
    shifts, responses = (
        pl.concat(tables[table_name] for tables in results)
        for table_name in ("behaviour_shifts", "heat_responses")
    )
    assert set(shifts["verdict"]) <= {"negligible", "inconclusive"}
    covers_zero = (responses["change_kw_low"] <= 0) & (responses["change_kw_high"] >= 0)
    assert covers_zero.count() == 12
    assert covers_zero.mean() >= 0.8


def test_common_daily_noise_widens_interval(single_thread):
    season = generate_soft_optimal_season(ChangePointReward(), 100, seed=0)
    panel = reward_scenarios.build_single_panel(season, FAST_CONFIG)
    day_count = len(panel.times) // BLOCKS_PER_DAY

    def estimate_response(seed, noise_std):
        noise = noise_std * generate_smooth_noise(np.random.default_rng(seed), (day_count,), 0.5)
        noisy_panel = replace(panel, kw=panel.kw * np.exp(noise).repeat(BLOCKS_PER_DAY))
        model, _ = train_group_model(ExactFit.from_panel(noisy_panel, FAST_CONFIG), FAST_CONFIG)
        conditions = ReferenceConditions.from_models([model])
        return estimate_sum(conditions.compute_heat_response(model, 22, 32))

    estimates = [estimate_response(seed, noise_std=0.1) for seed in range(10)]
    mean_standard_error = np.mean([estimate.standard_error for estimate in estimates])
    empirical_std = np.std([estimate.value for estimate in estimates], ddof=1)
    assert mean_standard_error > 2 * estimate_response(0, noise_std=0).standard_error
    assert mean_standard_error == pytest.approx(empirical_std, rel=0.6)


def test_attrition_is_not_reported_as_change(scenario):
    households, (reference, _, last) = scenario.dataset.households, scenario.seasons
    uncooled_ids = households.filter(~pl.col("has_ac"))["meter_id"].implode()
    last = replace(last, blocks=last.blocks.filter(pl.col("meter_id").is_in(uncooled_ids)))
    members = assign_single_cluster(households)
    models = [fit_season(season, members, FAST_CONFIG) for season in (reference, last)]
    before, after = compute_tables(models)["heat_responses"].iter_rows(named=True)
    assert before["response_kw"] - after["response_kw"] > 0.15
    assert after["change_kw_low"] < 0 < after["change_kw_high"]
    assert after["change_kw_high"] - after["change_kw_low"] < 0.2
