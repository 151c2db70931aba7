from collections import Counter
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from meterhouse.ml.core.dataset_loader import load_consumption
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.counterfactual.config import CounterfactualConfig
from meterhouse.ml.severity.dataset import SeverityDataset
from meterhouse.ml.severity.estimator import SeverityClassifier
from meterhouse.ml.synthetic.reference_data import build_calendar
from meterhouse.ml.synthetic.scenario import Scenario
from meterhouse.orchestration.defs.severity import severity
from tests.support.studies import expect_error

BASELINE = (date(2020, 2, 2), date(2020, 2, 4))
LAST_READING_DATE = date(2020, 2, 7)


@pytest.fixture
def frames():
    """Return warehouse tables whose hours have every combination of validity conditions."""
    calendar = build_calendar(Scenario(start=date(2020, 2, 1), end=date(2020, 2, 8)))
    meters = pl.DataFrame(
        {"meter_id": ["a", "b", "c"], "commodity": ["gas", "hot_water", "hot_water_heat"]}
    )
    hours = meters.join(calendar.select("hour_utc", "local_date"), how="cross")
    rng = np.random.default_rng(0)
    hours = hours.with_columns(
        consumption=pl.Series(rng.choice([1.0, 2.0, np.nan], len(hours)), nan_to_null=True),
        coverage=rng.choice([0.5, 0.51, 1.0], len(hours)),
        interval_minutes=rng.choice([30, 60, 61], len(hours)),
        is_shutdown=rng.random(len(hours)) < 0.2,
    )
    counterfactual = calendar.with_columns(
        scope=pl.lit("area"),
        scope_id=pl.lit("north"),
        commodity=pl.lit("gas"),
        building_class=pl.lit("residential"),
        meters=1,
        observed=1.0,
        expected=1.0,
        expected_low=0.5,
        expected_high=1.5,
    )
    return {
        "clean.calendar": calendar.with_columns(block=pl.col("local_hour") // 4),
        "clean.hot_water_hourly": hours.filter(pl.col("commodity") != "gas").select(
            pl.exclude("commodity", "consumption"), volume_m3=pl.col("consumption") / 10
        ),
        "clean.meter_hourly": hours,
        "clean.meter_quality": meters.with_columns(
            first_date=date(2020, 2, 1), last_date=LAST_READING_DATE
        ),
        "clean.meters": meters.select(
            "meter_id",
            area_id=pl.lit("north"),
            building_class=pl.lit("residential"),
            building_type=None,
            is_household=False,
            occupants=2,
        ),
        "clean.severity_labels": pl.DataFrame(
            schema={"area_id": pl.String, "date": pl.Date, "label_level": pl.Int8}
        ),
        "results.counterfactual_backtest": counterfactual.filter(
            pl.col("local_date").is_between(*BASELINE)
        ),
        "results.counterfactual_hourly": counterfactual.filter(
            pl.col("local_date").is_between(BASELINE[1], LAST_READING_DATE, closed="right")
        ),
        # Only `load_consumption` reads the remaining tables.
        "clean.meter_attributes": meters.clear(),
        "clean.prices": pl.DataFrame(),
        "clean.weather_hourly": calendar.select("hour_utc", area_id=pl.lit("north"), is_filled=0),
        "internal.day_digests": hours.with_columns(digest=0),
        "marts.area_variables": pl.DataFrame({"area_id": "north", "variable": "gvi", "year": 2020}),
        "marts.meter_daily": hours,
    }


def build_table_set(frames, scanned_names):
    """Return a TableSet over `frames` that appends each scanned table name to `scanned_names`."""

    def scan_table(name, start_date, end_date):
        scanned_names.append(name)
        return frames[name].lazy()

    counterfactual_config = CounterfactualConfig(baseline=BASELINE)
    return TableSet(scan_table, {"counterfactual": counterfactual_config, "mobility": ()})


def test_fit_and_evaluate_scan_each_declared_input_once(frames):
    scanned_names = []
    dataset = build_table_set(frames, scanned_names)
    SeverityClassifier().fit(dataset).evaluate(dataset)
    assert Counter(scanned_names) == dict.fromkeys(severity.inputs, 1)


def test_predict_uses_its_argument_instead_of_training_inputs(frames):
    train = build_table_set(frames, [])
    hourly = frames["results.counterfactual_hourly"].with_columns(observed=2.0)
    doubled = build_table_set(frames | {"results.counterfactual_hourly": hourly}, [])
    estimator = SeverityClassifier().fit(train)
    assert estimator.evaluate(doubled).tables["severity_daily"]["departure"].to_list() == [2] * 3
    assert estimator.predict(train)["departure"].to_list() == [0] * 3


def test_missing_mobility_source_gives_notice_and_no_checks(frames):
    dataset = build_table_set(frames, [])
    result = SeverityClassifier().fit(dataset).evaluate(dataset)
    assert result.checks == {}
    assert "add [[mobility]]" in result.notices[-1]


def test_meter_hours_and_calendar_match_shared_loader(frames):
    dataset = build_table_set(frames, [])
    actual = SeverityDataset.from_tables(dataset)
    expected = load_consumption(dataset, BASELINE[0], date.max, income_year=2020)
    assert_frame_equal(actual.meter_hours, expected.hours, check_row_order=False)
    assert_frame_equal(actual.calendar.drop("is_closure", "block"), expected.calendar)


def test_empty_hourly_counterfactual_raises_missing_input(frames):
    frames["results.counterfactual_hourly"] = frames["results.counterfactual_hourly"].clear()
    with expect_error("missing_hourly_counterfactual", "add hourly readings"):
        SeverityClassifier().fit(build_table_set(frames, []))
