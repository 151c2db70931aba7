"""The NEM12 reader, on synthetic files."""

from datetime import datetime

import pytest

from meterhouse.orchestration.ingest.meter_formats import nem12
from tests.support.studies import expect_error
from tests.unit.ingest.helpers import add_utc_column, filter_valid_rows, ingest_file, sum_by_series

IMPORT_SERIES, EXPORT_SERIES = ("N1", "electricity"), ("N1", "electricity_export")


def build_channel(suffix, configuration=None, unit="kWh", interval_minutes=30, nmi="N1"):
    return f"200,{nmi},{configuration or suffix},1,{suffix},N1,M1,{unit},{interval_minutes},"


def build_day(value, value_count=48, quality="A", updated_at="20230302010000", date="20230301"):
    return f"300,{date},{','.join([str(value)] * value_count)},{quality},,,{updated_at},"


def ingest_records(directory, *records, options="", end_record="900"):
    content = "\n".join(["100,NEM12,202303020100,FROM,TO", *records, end_record])
    return ingest_file(directory, "readings", content, f'format = "nem12"\n{options}')


def test_day_starts_at_midnight_utc_plus_10(tmp_path):
    rows = add_utc_column(ingest_records(tmp_path, build_channel("E1", unit="WH"), build_day(500)))
    assert rows["utc", "interval_minutes", "value"].row(0) == (datetime(2023, 2, 28, 14), 30, 0.5)


def test_channels_are_summed_and_reactive_energy_is_not_selected(tmp_path):
    configuration = "E1E2B1Q1"
    rows = ingest_records(
        tmp_path,
        *(build_channel("E1", configuration), build_day(1), build_day(1)),
        *(build_channel("E2", configuration, interval_minutes=15), build_day(0.5, 96)),
        *(build_channel("B1", configuration), build_day(3)),
        *(build_channel("Q1", configuration, "kVArh"), build_day(7)),
    )
    assert sum_by_series(rows) == {IMPORT_SERIES: 96, EXPORT_SERIES: 144}
    assert set(filter_valid_rows(rows)["interval_minutes"]) == {30}
    assert sorted(rows.filter(problem="not_selected")["value"]) == [1] * 48 + [7] * 48


def test_latest_update_is_selected_regardless_of_record_order(tmp_path):
    records = build_channel("E1"), build_day(2, updated_at="20230305000000"), build_day(1)
    assert sum_by_series(ingest_records(tmp_path, *records)) == {IMPORT_SERIES: 96}


def test_null_quality_is_missing_and_excludes_other_channel(tmp_path):
    rows = ingest_records(
        tmp_path,
        *(build_channel("E1", "E1E2"), build_day(1), build_day(1, date="20230302")),
        *(build_channel("E2", "E1E2"), build_day(0, quality="V"), "400,1,8,N,,", "400,9,48,A,,"),
        build_day(0, quality="N", date="20230302"),
    )
    assert sum_by_series(rows) == {IMPORT_SERIES: 40}
    assert len(rows.filter(problem="missing_value")) == 8 + 48


def test_incomplete_channel_set_requires_suffix_filter(tmp_path):
    records = build_channel("E2", "E1E2"), build_day(1)
    with expect_error("unsupported_content", "line 3: N1 has the channels E1E2"):
        ingest_records(tmp_path, *records)
    rows = ingest_records(tmp_path, *records, options='where = { suffix = "E2" }')
    assert sum_by_series(rows) == {IMPORT_SERIES: 48}


@pytest.mark.parametrize(
    ("records", "code", "message"),
    [
        (
            [build_channel("E1"), build_day(1, 47)],
            "malformed_file",
            "line 3: the 300 record must have 48",
        ),
        (
            [build_channel("E1"), build_day(1, 96)],
            "malformed_file",
            "line 3: the 300 record must have 48",
        ),
        ([build_channel("E1"), build_day("x")], "invalid_number", 'line 3: value is "x"'),
        (
            [build_channel("E1"), build_day(1, date="20231301")],
            "invalid_timestamp",
            'line 3: "20231301" is not a date',
        ),
        (
            [build_day(1)],
            "malformed_file",
            'line 2: "300,20230301,1,1,1,1,1,1,1,1,1" is not a NEM12 record, or is out of order',
        ),
        (
            [build_channel("E1", unit="kVArh"), build_day(1)],
            "invalid_unit",
            'line 3: electricity cannot be in "kvarh"',
        ),
        ([build_channel("Q1"), build_day(1)], "unsupported_content", "no E or B channel"),
        (
            [build_channel("E1"), build_day(1), build_day(2), build_channel("E2"), build_day(1)],
            "conflicting_rows",
            "line 4: an earlier record",
        ),
    ],
)
def test_invalid_record_error_names_line(tmp_path, records, code, message):
    with expect_error(code, message):
        ingest_records(tmp_path, *records)


def test_truncated_file_is_rejected(tmp_path):
    with expect_error("truncated_file", "expected end record 900 after line 3"):
        ingest_records(tmp_path, build_channel("E1"), build_day(1), end_record="")


def test_channels_are_summed_regardless_of_batch_size(tmp_path, monkeypatch):
    monkeypatch.setattr(nem12, "RECORDS_PER_BATCH", 2)
    records = [
        record
        for suffix in ("E1", "E2")
        for nmi in "ABC"
        for record in (build_channel(suffix, "E1E2", nmi=nmi), build_day(1))
    ]
    expected = {(nmi, "electricity"): 96 for nmi in "ABC"}
    assert sum_by_series(ingest_records(tmp_path, *records)) == expected


def test_meter_id_override_is_rejected_for_two_meters(tmp_path):
    records = build_channel("E1"), build_day(1), build_channel("E1", nmi="N2"), build_day(1)
    with expect_error("invalid_id", "line 5: meter N2"):
        ingest_records(tmp_path, *records, options='meter_id = "main"')
