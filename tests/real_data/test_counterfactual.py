"""Counterfactual estimates for four US cities."""

from datetime import date

import polars as pl
import pytest

from benchmarks.datasets.counterfactual_scenarios import BASELINE, fit_and_score, get_row
from benchmarks.datasets.public_consumption import CITY_TIMEZONES, load_city
from meterhouse.ml.counterfactual.tables import HOURLY, IMPACTS
from tests.support.studies import requires_real_data

pytestmark = requires_real_data


def test_new_york_spring_2020_matches_published_changes():
    result = fit_and_score(load_city("new_york", BASELINE[0], date(2020, 5, 31)), grain="hourly")
    for month, published_pct in {"2020-04": -14.2, "2020-05": -14.9}.items():
        change_pct = get_row(result, IMPACTS, period=month)["change_pct"]
        assert change_pct == pytest.approx(published_pct, abs=2)


def test_intervals_have_nominal_coverage_in_year_without_shock():
    baseline = BASELINE[0], date(2018, 12, 31)
    results = [
        fit_and_score(load_city(city_name, *BASELINE), baseline=baseline, grain="hourly")
        for city_name in CITY_TIMEZONES
    ]
    hours, months = (
        pl.concat(result.tables[table.name] for result in results) for table in (HOURLY, IMPACTS)
    )
    is_covered = pl.col("observed").is_between("expected_low", "expected_high")
    assert 0.85 <= hours.select(is_covered.mean()).item() <= 0.96
    assert (months["change_pct_low"] * months["change_pct_high"] < 0).mean() >= 0.8
