"""The Smart Meter Texas reader, on synthetic files."""

from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from tests.support.studies import expect_error
from tests.unit.ingest.helpers import add_utc_column, ingest_file, sum_by_series

HEADER = (
    "ESIID,USAGE_DATE,REVISION_DATE,USAGE_START_TIME,USAGE_END_TIME,USAGE_KWH,"
    "ESTIMATED_ACTUAL,CONSUMPTION_SURPLUSGENERATION"
)


def build_line(start, end, value, revised_at="11/08/2021 06:00:00", channel="Consumption"):
    return f"'0101,11/07/2021,{revised_at},{start},{end},{value},A,{channel}"


def ingest_lines(directory, *lines, options=""):
    content, options = "\n".join([HEADER, *lines]), f'format = "smart_meter_texas"\n{options}'
    return add_utc_column(ingest_file(directory, "readings", content, options))


@pytest.mark.parametrize(
    "reorder",
    [list, lambda lines: lines[::-1], lambda lines: lines * 2],
    ids=["oldest_first", "newest_first", "duplicated"],
)
def test_repeated_autumn_hour_maps_to_two_utc_hours(tmp_path, reorder):
    times = ["01:00", "01:15", "01:30", "01:45", "02:00", "01:15", "01:30", "01:45", "02:00"]
    lines = [build_line(start, end, index) for index, (start, end) in enumerate(pairwise(times))]
    rows = ingest_lines(tmp_path, *reorder(lines))
    assert set(rows.select("utc", "value").rows()) == {
        (datetime(2021, 11, 7, 6) + timedelta(minutes=15 * index), index) for index in range(8)
    }


def test_surplus_is_export_and_latest_revision_is_selected(tmp_path):
    rows = ingest_lines(
        tmp_path,
        build_line("23:45", "00:00", 2, revised_at="11/20/2021 06:00:00"),
        build_line("23:45", "00:00", 1),
        build_line("23:45", "00:00", 5, channel="Surplus Generation"),
    )
    assert sum_by_series(rows) == {("0101", "electricity"): 2, ("0101", "electricity_export"): 5}
    assert rows.filter(problem="not_selected")["line"].to_list() == [3]


def test_calorific_value_is_rejected(tmp_path):
    with expect_error("invalid_config", "only for gas"):
        ingest_lines(tmp_path, build_line("10:00", "10:15", 1), options="kwh_per_m3 = 10.7")


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        (build_line("10:00", "10:15", 1, channel="Net"), "invalid_value", 'line 2: "Net" is not'),
        (
            build_line("10:00", "10:30", 1),
            "unsupported_interval",
            "line 2: the interval from 2021-11-07 10:00",
        ),
        (
            build_line("ten", "10:15", 1),
            "invalid_timestamp",
            "line 2: USAGE_DATE or USAGE_START_TIME",
        ),
    ],
)
def test_invalid_row_error_names_line(tmp_path, line, code, message):
    with expect_error(code, message):
        ingest_lines(tmp_path, line)
