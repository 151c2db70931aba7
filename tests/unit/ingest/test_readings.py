"""Each variant of a readings file lands the canonical file's rows, or raises a specific error."""

import gzip
import io
import zipfile
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.config.readings import ReadingsConfig
from meterhouse.orchestration.ingest.parsers import limits
from meterhouse.orchestration.ingest.parsers.numbers import parse_formatted_number
from meterhouse.orchestration.ingest.parsers.timestamps import parse_timestamps
from tests.support.studies import expect_error
from tests.unit.ingest.helpers import ingest_file, sum_by_series

HEADER = "meter_id,timestamp,value\n"
CANONICAL_CSV = HEADER + "007,2021-06-13 23:00,0.5\n007,2021-06-14 00:00,1234.25\n"
FIRST_DAY = date(2021, 6, 13)
EXPECTED_ROWS = [("007", datetime(2021, 6, 13, 23), 0.5), ("007", datetime(2021, 6, 14), 1234.25)]
METER_COLUMNS_LAYOUT = 'layout = "meter_columns"\n'


def ingest_readings(directory, content, options="", name="r.csv"):
    return ingest_file(directory, "readings", content, options, name)


def replace_timestamps(first, second):
    return CANONICAL_CSV.replace("2021-06-13 23:00", first).replace("2021-06-14 00:00", second)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace("\n", "\r"),
        CANONICAL_CSV.replace(",", ";").replace(".", ","),
        CANONICAL_CSV.replace(",", ";").replace("0.5", "0,5").replace("1234.25", "1.234,25"),
        CANONICAL_CSV.replace(",", "\t"),
        CANONICAL_CSV.replace(",", " , "),
        CANONICAL_CSV.replace("\n", ",\n"),
        CANONICAL_CSV.replace("1234.25", '"1,234.25"'),
        CANONICAL_CSV.replace("1234.25", "1\u00a0234.25"),
        CANONICAL_CSV.replace("007", "'007"),
        CANONICAL_CSV.replace(HEADER, "Meter ID,TIMESTAMP, Value\n"),
        'sep=,\nReadings for "June\n\n' + CANONICAL_CSV.replace("\n0", "\n\n,,\n0"),
        replace_timestamps("13/06/2021 23:00", "14/06/2021 0:00"),
        replace_timestamps("6/13/21 11:00 PM", "6/14/21 12:00 AM"),
        replace_timestamps("13.06.2021 23.00", "14.06.2021"),
        replace_timestamps("13-Jun-21 23:00:00", '"June 14, 2021 00:00"'),
        replace_timestamps("202106132300", "20210614T000000"),
        replace_timestamps("2021061323", "2021061400"),
        replace_timestamps("44360.958333", "44361"),
        replace_timestamps("44360 23:00", "44361 00:00"),
        replace_timestamps("1623625200", "1623628800000"),
        replace_timestamps("2021-06-13T23:00:02.5", "2021-06-13 23:59:59"),
    ],
)
def test_format_variant_lands_canonical_rows(tmp_path, content):
    rows = ingest_readings(tmp_path, content)
    assert rows.select("meter_id", "stamp", "value").rows() == EXPECTED_ROWS
    assert rows["problem"].null_count() == 2


@pytest.mark.parametrize(
    ("content", "code", "message_parts", "fix"),
    [
        (
            replace_timestamps("01/02/2021 00:00", "01/02/2021 01:00"),
            "ambiguous_date_order",
            ["line 2", "date_order"],
            'date_order = "day_first"',
        ),
        (
            replace_timestamps("21-06-13 23:00", "21-06-14 00:00"),
            "ambiguous_timestamp",
            ["timestamp_format"],
            'timestamp_format = "%y-%m-%d %H:%M"',
        ),
        (
            HEADER + 'm,2021-06-13 23:00,"1,234"\n',
            "ambiguous_decimal_separator",
            ["line 2", "decimals or thousands"],
            'decimal = ","',
        ),
        (
            "meter_id;timestamp;value\nm;2021-06-13 23:00;1.234\n",
            "ambiguous_decimal_separator",
            ["decimals or thousands"],
            'decimal = "."',
        ),
        (
            replace_timestamps("2021-06-13 23:00", "2021-06-13 24:00"),
            "ambiguous_timestamp",
            ["line 3", 'stamp = "end"'],
            'stamp = "end"',
        ),
        (
            CANONICAL_CSV.replace("007", "è").encode("cp1252"),
            "invalid_encoding",
            ["line 2", "UTF-8"],
            'encoding = "cp1252"',
        ),
        (CANONICAL_CSV.encode("utf-16"), "invalid_encoding", ["UTF-8"], 'encoding = "utf-16"'),
        (
            CANONICAL_CSV.replace("value", "kWh"),
            "missing_column",
            ["no column named value", "kWh"],
            'columns = { value = "kWh" }',
        ),
        (
            CANONICAL_CSV.replace("value", "value,unit").replace("5\n", "5,Wh\n"),
            "invalid_unit",
            ['line 2: column unit is "Wh"'],
            'unit = "Wh"',
        ),
        (
            HEADER + "".join(f"m,2021-0{month}-01,1\n" for month in (1, 2, 3)),
            "unsupported_interval",
            ["monthly"],
            "interval_minutes = 1440",
        ),
    ],
)
def test_ambiguous_file_is_rejected_until_option_is_set(
    tmp_path, content, code, message_parts, fix
):
    with expect_error(code, "r.csv", *message_parts):
        ingest_readings(tmp_path, content)
    assert ingest_readings(tmp_path, content, fix)["problem"].is_null().all()


@pytest.mark.parametrize(
    ("name", "content", "code", "message"),
    [
        ("r.csv", "", "empty_file", "empty"),
        (
            "r.csv",
            CANONICAL_CSV + "007,2021-06-14 01:00,1,5\n",
            "malformed_file",
            "line 4: the row has more cells",
        ),
        (
            "r.csv",
            CANONICAL_CSV + '007,"2021-06-14 01:00,1\n007,2021-06-14 02:00,1\n',
            "malformed_file",
            "line 4: a quote",
        ),
        (
            "r.csv",
            replace_timestamps("13/06/2021 23:00", "06/14/2021 00:00"),
            "ambiguous_date_order",
            "has the day first",
        ),
        (
            "r.csv",
            replace_timestamps("noon", "night"),
            "unparsable_rows",
            'line 2: most rows cannot be parsed. On this line, "noon"',
        ),
        (
            "r.csv",
            CANONICAL_CSV.replace("0.5", '"0,5"'),
            "ambiguous_decimal_separator",
            "decimal point and",
        ),
        (
            "r.csv",
            replace_timestamps("2021-06-13 23:00:00", "2021-06-13 23:00:10"),
            "unsupported_interval",
            "less than a minute",
        ),
        ("r.csv", CANONICAL_CSV.replace("007", "1.04437E+16"), "invalid_id", "rounded a meter id"),
        (
            "r.csv",
            CANONICAL_CSV.replace("value", "value,value"),
            "duplicate_column",
            "2 columns are named",
        ),
        (
            "r.csv",
            (CANONICAL_CSV * 60).encode() + b"\xff,2021-06-14 01:00,1\n",
            "invalid_encoding",
            "line 181: the file is not UTF-8",
        ),
        (
            "r.csv.gz",
            gzip.compress(CANONICAL_CSV.encode(), mtime=0)[:-12],
            "truncated_file",
            "truncated",
        ),
        ("r.parquet", CANONICAL_CSV, "unreadable_file", "cannot be read"),
        ("r.xlsx", CANONICAL_CSV, "unreadable_file", "not a readable workbook"),
    ],
)
def test_invalid_file_error_names_file_line_and_cause(tmp_path, name, content, code, message):
    with expect_error(code, message) as exc_info:
        ingest_readings(tmp_path, content, name=name)
    assert str(exc_info.value).startswith(name)


def test_where_filter_that_matches_no_row_is_rejected(tmp_path):
    with expect_error("no_rows_selected", "`where`"):
        ingest_readings(tmp_path, CANONICAL_CSV, 'where = { meter_id = "008" }')


def test_compressed_file_over_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MIN_DECOMPRESSED_LIMIT_BYTES", 1_000)
    with expect_error("file_too_large", "decompresses to more than"):
        ingest_readings(tmp_path, gzip.compress(b"0" * 10_000_000), name="r.csv.gz")


def test_workbook_over_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_XLSX_BYTES", 1_000)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/sheet1.xml", "0" * 2_000)
    with expect_error("file_too_large", "limit for xlsx"):
        ingest_readings(tmp_path, buffer.getvalue(), name="r.xlsx")


def test_total_column_is_detected_by_header(tmp_path):
    content = "timestamp,a,b,Total\n2021-06-13 23:00,1,2,3\n"
    with expect_error("double_counted_total", "count the other columns twice"):
        ingest_readings(tmp_path, content, METER_COLUMNS_LAYOUT)
    rows = ingest_readings(tmp_path, content, METER_COLUMNS_LAYOUT + 'meters = ["a", "b"]')
    assert rows["value"].sum() == 3


def test_total_column_is_detected_by_values(tmp_path):
    lines = (f"2021-06-13 {hour:02d}:00,{hour},{hour**2},{hour + hour**2}\n" for hour in range(24))
    with expect_error("double_counted_total", '"grid" is a total'):
        ingest_readings(tmp_path, "timestamp,a,b,grid\n" + "".join(lines), METER_COLUMNS_LAYOUT)


def test_where_column_is_not_a_meter_column(tmp_path):
    content = "timestamp,version,a,b\n2021-06-13 23:00,2,1,4\n2021-06-13 23:00,1,1,3\n"
    rows = ingest_readings(tmp_path, content, METER_COLUMNS_LAYOUT + 'where = { version = "2" }')
    assert sum_by_series(rows) == {("a", None): 1, ("b", None): 4}


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (
            [
                ["meter_id", "day", "time", "value"],
                ["a", FIRST_DAY, 23 / 24, 1],
                ["a", FIRST_DAY, 1.0, 2],
            ],
            'columns = { timestamp = ["day", "time"] }',
        ),
        (
            [["meter_id", "timestamp", 23 / 24, 1.0], ["a", FIRST_DAY, 1, 2]],
            'layout = "interval_columns"',
        ),
    ],
)
def test_workbook_times_stored_as_day_fractions_are_parsed(tmp_path, cells, options):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "d/m/yy"}) as workbook:
        sheet, time_format = workbook.add_worksheet(), workbook.add_format({"num_format": "[h]:mm"})
        for row_index, row in enumerate(cells):
            for column_index, cell in enumerate(row):
                cell_format = time_format if isinstance(cell, float) else None
                sheet.write(row_index, column_index, cell, cell_format)
    rows = ingest_readings(tmp_path, buffer.getvalue(), f'stamp = "end"\n{options}', "r.xlsx")
    assert rows["stamp", "value"].rows() == [(EXPECTED_ROWS[0][1], 1), (EXPECTED_ROWS[1][1], 2)]


def test_header_unit_that_contradicts_default_requires_explicit_unit(tmp_path):
    content = CANONICAL_CSV.replace("value", "Load (MW)")
    mapping = 'columns = { value = "Load (MW)" }\n'
    with expect_error("invalid_unit", "line 1: the header has the unit MW", 'unit = "MW"'):
        ingest_readings(tmp_path, content, mapping)
    assert len(ingest_readings(tmp_path, content, mapping + 'unit = "MW"')) == 2


def test_partial_clock_change_day_requires_period_numbering(tmp_path):
    content = "meter_id,timestamp,hour,value\nm,2021-10-31,24,1\n"
    options = 'clock = "Europe/Rome"\ncolumns = { period = "hour" }\n'
    with expect_error("ambiguous_timestamp", "line 2: the file has only part", "period_numbering"):
        ingest_readings(tmp_path, content, options)
    rows = ingest_readings(tmp_path, content, options + 'period_numbering = "elapsed"')
    assert rows.select("stamp", "minutes_after").rows() == [(datetime(2021, 10, 31), 23 * 60)]


def test_header_only_file_lands_no_rows(tmp_path):
    assert ingest_readings(tmp_path, HEADER).is_empty()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%Y%m%d%H%M", "%a %d %B %Y %H:%M"]),
)
def test_timestamps_round_trip_or_are_rejected_as_ambiguous(timestamps, timestamp_format):
    texts = [timestamp.strftime(timestamp_format) for timestamp in timestamps]
    try:
        parsed = parse_timestamps(
            pl.DataFrame({"timestamp": texts, "line": 1}), ReadingsConfig(path="r")
        )
    except UserError as error:
        assert error.code == "ambiguous_date_order"
        assert max(timestamp.day for timestamp in timestamps) <= 12
    else:
        expected = [timestamp.replace(second=0, microsecond=0) for timestamp in timestamps]
        assert parsed["stamp"].to_list() == expected


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(-(10**10), 10**10), st.sampled_from([",.", ".,", " ,", "'."]))
def test_numbers_round_trip_with_any_separators(hundredths, separators):
    text = f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", separators))
    assert pl.select(parse_formatted_number(pl.lit(text), separators[1])).item() == hundredths / 100
