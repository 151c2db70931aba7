import polars as pl
import pytest

from meterhouse.orchestration.report.privacy import build_series_labels


def build_area_series(names, is_suppressed=False):
    return pl.DataFrame(
        {
            "scope": "area",
            "scope_id": names,
            "daily_consumption": 9.0,
            "is_suppressed": is_suppressed,
        }
    )


@pytest.mark.parametrize(
    ("area_id", "meter_id", "meter_area_id", "is_redacted"),
    [
        ("feeder10006414a", "10006414", "elsewhere", True),
        ("Site B7", "b7", "elsewhere", True),
        ("Site B77", "b7", "elsewhere", False),
        ("Plot12", "12", "Plot12", True),
        ("Plot 112", "12", "Plot 112", False),
        ("20121", "20121", "20121", True),
        ("20121", "20121", "elsewhere", False),
    ],
)
def test_name_is_redacted_if_it_contains_a_meter_id(area_id, meter_id, meter_area_id, is_redacted):
    memberships = pl.DataFrame({"meter_id": [meter_id], "scope_id": [meter_area_id]})
    labels = build_series_labels(build_area_series([area_id]), memberships)
    assert labels.to_list() == ["Unnamed area 1" if is_redacted else area_id]


def test_suppressed_series_do_not_change_the_numbers_of_visible_ones():
    series = build_area_series(["a1", "b2"], is_suppressed=[True, False])
    memberships = pl.DataFrame({"meter_id": ["a1", "b2"], "scope_id": ["a1", "b2"]})
    assert build_series_labels(series, memberships).to_list() == [
        "Unnamed area 2",
        "Unnamed area 1",
    ]
