from dataclasses import replace

import polars as pl
import pytest

from meterhouse.ml.severity import tables
from meterhouse.ml.severity.config import SeverityConfig
from meterhouse.ml.severity.patterns import compute_patterns, suggest_actions
from meterhouse.ml.synthetic.generator import HOT_WATER_M3_PER_PERSON_DAY


@pytest.fixture
def patterns(result):
    return result.tables[tables.PATTERNS.name]


def test_patterns_recover_ground_truth_morning_peak(patterns):
    mornings = patterns.filter(pl.col("local_hour") < 14).sort("mean_use")
    peak_hours = dict(mornings.group_by("level").agg(pl.last("local_hour")).rows())
    # The ground truth is 07:00 without lockdown, and 09:00 at full lockdown.
    assert {level: peak_hours[level] for level in (0, 3, 5)} == {0: 7, 3: 8, 5: 9}


def test_hot_water_is_normalised_per_occupant(patterns):
    assert set(patterns["per"]) == {"occupant"}
    night = patterns.filter(level=0, local_hour=1).row(0, named=True)
    assert night["mean_use"] == pytest.approx(0.42 * HOT_WATER_M3_PER_PERSON_DAY / 24, rel=0.05)
    assert night["sd_use"] / night["mean_use"] == pytest.approx(0.16, abs=0.02)
    evening_change_pct = patterns.filter(level=5, local_hour=20)["change_pct"].item()
    assert evening_change_pct == pytest.approx(0.87 * 15, abs=5)


def test_hot_water_without_occupants_is_normalised_per_meter(scenario, model, patterns):
    meters = scenario.meters.with_columns(occupants=pl.lit(None, pl.Int64))
    actual = replace(scenario, meters=meters).evaluate(model).tables[tables.PATTERNS.name]
    assert set(actual["per"]) == {"meter"}
    assert len(actual) == len(patterns)


def test_areas_are_weighted_by_meter_count(scenario):
    large_area = scenario.hourly.with_columns(
        commodity=pl.lit("gas"), meters=99, observed=1.0, expected=1.0
    )
    small_area = large_area.with_columns(scope_id=pl.lit("small"), meters=1, observed=11.0)
    hourly = pl.concat([large_area, small_area])
    levels = hourly.select(area_id="scope_id", date="local_date", level=pl.lit(0, pl.Int8)).unique()
    patterns = compute_patterns(levels, replace(scenario, hourly=hourly), seed=0)
    noon = patterns.filter(commodity="gas", local_hour=12)
    expected = pytest.approx((1.1, 0.99**0.5, 10))
    assert noon.select("mean_use", "sd_use", "change_pct").row(0) == expected


def test_peak_hour_group_shifts_with_level(patterns):
    rows = patterns.select("level", "local_hour", "hour_group").rows()
    hour_groups = {(level, hour): hour_group for level, hour, hour_group in rows}
    assert hour_groups[0, 6] == hour_groups[0, 20] == hour_groups[5, 10] == "peak"
    assert "peak" not in (hour_groups[5, 6], hour_groups[0, 10])
    assert hour_groups[0, 2] == hour_groups[5, 2] == "low"


def test_default_actions_cover_every_side_and_meet_temperature_limits(result):
    actions = result.tables[tables.ACTIONS.name]
    assert set(actions.filter(level=4)["side"]) == {"supply", "distribution", "demand"}
    assert (actions["storage_c"] >= 60).all(ignore_nulls=False)
    assert (actions["circulation_c"] >= 50).all(ignore_nulls=False)


def test_configured_rules_replace_default_rules(patterns):
    rule = {"side": "supply", "hour_group": "peak", "action": "Boost."}
    rules = [
        rule | {"commodities": ["hot_water"], "from_level": 4, "storage_c": 65},
        rule | {"commodities": ["gas"]},
    ]
    actions = suggest_actions(patterns, SeverityConfig(rules=rules))
    assert actions.select("level", "action", "storage_c").rows() == [
        (4, "Boost.", 65),
        (5, "Boost.", 65),
    ]
    assert 9 in actions["local_hours"][1]
