"""The warming scenario, and the decomposition of a change into weather and behaviour."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets import reward_scenarios
from meterhouse.ml.rewards.warming import compute_warming_scenario
from meterhouse.ml.synthetic.model_inputs import build_season_dataset
from meterhouse.ml.synthetic.scenario import SUMMERS

WARMING_C = 2.0


@pytest.fixture(scope="module")
def predictions(scenario):
    return compute_warming_scenario(scenario.models, scenario.seasons, scenario.members, WARMING_C)


def compute_suburban_daily_kwh(dataset, season):
    households = dataset.households.filter(household_type="suburban").select("meter_id")
    days = build_season_dataset(dataset, season).days.collect()
    return days.join(households, on="meter_id")["kwh"].mean()


def test_warming_effect_matches_thermostat_ground_truth(scenario, predictions):
    dataset, season = scenario.dataset, SUMMERS[0]
    hours = dataset.weather.join(dataset.calendar, on="hour_utc").filter(
        pl.col("local_date").is_between(season.start, season.end)
    )
    households = dataset.households.filter(household_type="suburban")
    excess_c = pl.col("utci_c") - pl.col("cooling_from_utci_c")
    extra_kw = ((excess_c + WARMING_C).clip(0) - excess_c.clip(0)) * pl.col("cooling_kw_per_c")
    expected_extra_kwh = 24 * households.join(hours, on="area_id").select(extra_kw.mean()).item()
    expected_extra_peak_kw = WARMING_C * households["cooling_kw_per_c"].mean()

    row = predictions.filter(cluster_id=0, season=season.name).row(0, named=True)
    assert row["daily_kwh"] == pytest.approx(compute_suburban_daily_kwh(dataset, season), rel=0.03)
    assert row["extra_daily_kwh"] == pytest.approx(expected_extra_kwh, rel=0.2)
    assert row["extra_peak_kw"] == pytest.approx(expected_extra_peak_kw, rel=0.4)
    assert predictions.filter(cluster_id=2)["extra_daily_kwh"].abs().max() < 0.2


def test_change_decomposes_into_weather_and_behaviour(scenario, predictions):
    changes = predictions.drop_nulls("change_daily_kwh")
    assert len(changes) == 6
    np.testing.assert_allclose(
        changes["weather_daily_kwh"] + changes["behaviour_daily_kwh"], changes["change_daily_kwh"]
    )

    # The control has the same households and weather, and no response. The decomposition averages
    # over the weather of both seasons, so the match is approximate.
    control = reward_scenarios.generate_summers(
        seed=scenario.dataset.scenario.seed, responses=reward_scenarios.NO_RESPONSES
    )
    treated_kwh = compute_suburban_daily_kwh(scenario.dataset, SUMMERS[1])
    control_kwh = compute_suburban_daily_kwh(control, SUMMERS[1])
    row = changes.filter(cluster_id=0, season=SUMMERS[1].name).row(0, named=True)
    assert row["behaviour_daily_kwh"] == pytest.approx(treated_kwh - control_kwh, rel=0.3)
    assert row["weather_daily_kwh_low"] > 0


def test_weather_outside_training_range_is_flagged(scenario):
    models, seasons = scenario.models[1:2], scenario.seasons[1:2]
    unchanged, extreme = (
        compute_warming_scenario(models, seasons, scenario.members, warming_c)
        for warming_c in (0.0, 10.0)
    )
    assert unchanged["extra_daily_kwh"].abs().max() == pytest.approx(0, abs=1e-6)
    assert not (unchanged["is_extrapolated"] | unchanged["is_peak_extrapolated"]).any()
    assert extreme["is_extrapolated"].all()
    assert extreme["is_peak_extrapolated"][0]


def test_large_group_uses_weather_of_sampled_households(small_season):
    config = reward_scenarios.FAST_CONFIG.model_copy(update={"max_homes": 12})
    model = reward_scenarios.fit_single_cluster(small_season, config)
    (group_model,) = model.group_models.values()
    is_sampled = pl.col("meter_id").is_in(group_model.households["meter_id"].implode())
    weather = small_season.weather_blocks
    hot_weather = weather.with_columns(pl.col("utci_c") + 10, area_id=pl.lit("hot"))
    two_area_season = replace(
        small_season,
        households=small_season.households.with_columns(
            area_id=pl.when(is_sampled).then("area_id").otherwise(pl.lit("hot"))
        ),
        weather_blocks=pl.concat([weather, hot_weather]),
    )
    members = reward_scenarios.assign_single_cluster(small_season.households)
    expected, actual = (
        compute_warming_scenario([model], [season], members, WARMING_C)
        for season in (small_season, two_area_season)
    )
    assert_frame_equal(actual, expected)
    assert actual["homes"].item() == 24
