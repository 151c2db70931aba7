import json
from datetime import date

import pytest

from meterhouse.ml.counterfactual.config import CounterfactualConfig
from tests.support.studies import expect_error

DATE_IN_BASELINE, DATE_AFTER_BASELINE = date(2019, 6, 1), date(2020, 6, 1)
DEFAULT_VALUES = {
    "baseline": (date(2018, 1, 1), date(2019, 12, 31)),
    "phases": {"shock": (date(2020, 3, 1), date(2020, 5, 31))},
}


def parse_config(**overrides):
    return CounterfactualConfig.parse_values(DEFAULT_VALUES | overrides, "[counterfactual]")


def serialize_fit_parameters(**overrides):
    return json.dumps(parse_config(**overrides).dump_fit_parameters())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"baseline": (DATE_AFTER_BASELINE, DATE_IN_BASELINE)}, "write [2019-06-01, 2020-06-01]"),
        (
            {"closures": [(DATE_AFTER_BASELINE, DATE_IN_BASELINE)]},
            "a closure ends before it starts",
        ),
        ({"phases": {"early": (DATE_IN_BASELINE, DATE_AFTER_BASELINE)}}, "start the phase later"),
        ({"phases": {"2020-06": (DATE_AFTER_BASELINE, DATE_AFTER_BASELINE)}}, "rename it"),
    ],
)
def test_invalid_date_range_error_names_the_fix(overrides, message):
    with expect_error("invalid_config", message):
        parse_config(**overrides)


@pytest.mark.parametrize(
    "overrides", [{"phases": {}}, {"closures": [DATE_AFTER_BASELINE]}, {"max_nmbe_pct": 1}]
)
def test_fit_parameters_exclude_scoring_settings(overrides):
    assert serialize_fit_parameters(**overrides) == serialize_fit_parameters()


@pytest.mark.parametrize(
    "overrides",
    [
        {"closures": [DATE_IN_BASELINE]},
        {"comparison": {"attribute": "tariff", "value": "flat"}},
        {"trim_share": 0.05},
    ],
)
def test_fit_parameters_include_training_settings(overrides):
    assert serialize_fit_parameters(**overrides) != serialize_fit_parameters()
