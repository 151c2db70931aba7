import pytest

from meterhouse.ml.severity.config import SeverityConfig
from tests.support.studies import expect_error

RULE = {"commodities": ["hot_water"], "side": "supply", "hour_group": "peak", "action": "Boost."}


@pytest.mark.parametrize(
    ("overrides", "message_part"),
    [
        ({"storage_c": 55}, "storage_c: should be greater than or equal to 60"),
        ({"circulation_c": 45}, "circulation_c: should be greater than or equal to 50"),
        ({"action": "Turn the tank down to 45 °C."}, "Legionella"),
        ({"action": "Set back to 110F overnight."}, "Legionella"),
        ({"action": "Lower by 20 degrees.", "commodities": ["gas", "hot_water"]}, "Legionella"),
        ({"from_level": 3, "to_level": 2}, "from_level (3) is greater than to_level (2)"),
    ],
)
def test_rule_with_unsafe_temperature_or_empty_level_range_is_rejected(overrides, message_part):
    with expect_error("invalid_config", "rules[1]", message_part):
        SeverityConfig.parse_values({"rules": [RULE | overrides]}, "[severity]")
