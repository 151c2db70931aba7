"""The block that `meterhouse inspect` prints is valid TOML, and ingests the file."""

import tomllib
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meterhouse.orchestration.ingest.schema_inference.inferred_config import InferredConfig
from tests.support.studies import expect_error, write_files
from tests.unit.ingest.helpers import filter_valid_rows, ingest_block, run_inspect


def inspect_content(directory, content, name="export.csv", **options):
    return run_inspect(write_files(directory, {name: content}) / name, **options)


def extract_warnings(output):
    return " ".join(line for line in output.splitlines() if line.startswith("# CHECK"))


def build_daily_csv(header, cells, prefix="a,"):
    return "\n".join([header, *(f"{prefix}2021-03-{day},{cells}" for day in (14, 15))])


HALF_HOURS = [f"{minute // 60:02}:{minute % 60:02}" for minute in range(30, 1441, 30)]
# Each case is the file's content, the expected options and the expected sum of values.
LAYOUT_CASES = {
    "standard_columns": (
        "meter_id,timestamp,value\na,2021-03-14T00:00Z,1\nb,2021-03-14T00:00Z,2",
        {},
        3,
    ),
    "title_rows": (
        "Report;March\n\nZeit;Verbrauch (Wh)\n14.03.2021 00:00;1,5\n14.03.2021 00:15;2,5",
        {"unit": "Wh", "decimal": ","},
        4,
    ),
    "date_and_time_columns": (
        "Site,Date,End time,Start time,kW\n007,14/03/2021,00:30,00:00,1\n"
        "007,14/03/2021,01:00,00:30,2",
        {"unit": "kW", "stamp": "start", "date_order": "day_first"},
        3,
    ),
    "interval_columns_by_time": (
        build_daily_csv("NMI,Date," + ",".join(HALF_HOURS), ",".join("1" * 48)),
        {"layout": "interval_columns", "stamp": "end"},
        96,
    ),
    "interval_columns_by_number": (
        build_daily_csv(
            "POD,Date," + ",".join(f"H{hour}" for hour in range(1, 25)), ",".join("1" * 24)
        ),
        {"layout": "interval_columns"},
        48,
    ),
    "meter_columns": (
        build_daily_csv("date,meter_1,meter_2,Total", "1,2,3", ""),
        {"layout": "meter_columns", "meters": ["meter_1", "meter_2"]},
        6,
    ),
    "date_component_columns": (
        "year,month,day,hour,kwh\n" + "".join(f"2021,3,14,{hour},1\n" for hour in range(24)),
        {"interval_minutes": 60, "first_period": 0},
        24,
    ),
    "cumulative_register": (
        "serial,time,reading\n"
        + "".join(f"m,2021-03-14 0{hour}:00,10{hour}\n" for hour in range(8)),
        {"cumulative": True},
        828,
    ),
    "channel_column": (
        "id,time,direction,kwh\nm,2021-03-14 00:00,Import,1\nm,2021-03-14 00:00,Export,2",
        {"exports": ["Export"]},
        3,
    ),
    "mixed_units": (
        "meter,time,value,unit\na,2021-03-14 00:00,1,MWh\nb,2021-03-14 00:00,2,kWh",
        {"unit": "MWh", "where": {"unit": "MWh"}},
        1,
    ),
    "unrecognised_meter_header": (
        "where,time,kwh\n"
        + "".join(f"{meter_id},2021-03-14 0{hour}:00,1\n" for meter_id in "ab" for hour in (1, 2)),
        {"columns": {"timestamp": "time", "meter_id": "where", "value": "kwh"}},
        4,
    ),
}


@pytest.mark.parametrize("case_name", LAYOUT_CASES)
def test_inferred_config_ingests_layout(tmp_path, case_name):
    content, expected_options, expected_total = LAYOUT_CASES[case_name]
    output, options = inspect_content(tmp_path, content)
    assert expected_options.items() <= options.items()
    rows = filter_valid_rows(ingest_block(tmp_path, "readings", output))
    assert rows["value"].sum() == expected_total
    assert rows["stamp"].dt.month().unique().to_list() == [3]


def test_inferred_config_ingests_typed_parquet(tmp_path):
    timestamps = [datetime(2021, 3, 14, hour) for hour in (1, 2)]
    frame = pl.DataFrame({"customer": 12, "ts": timestamps, "kwh": [0.5, 2.0]})
    frame = frame.with_columns(pl.col("ts").dt.replace_time_zone("UTC"))
    frame.write_parquet(tmp_path / "a.parquet")
    output, _ = run_inspect(tmp_path / "a.parquet")
    assert "no UTC offset" not in extract_warnings(output)
    assert "# clock" not in output
    rows = ingest_block(tmp_path, "readings", output)
    assert rows["meter_id", "stamp"].rows() == [("12", timestamp) for timestamp in timestamps]


def test_ambiguous_options_are_commented_out_with_warnings(tmp_path):
    output, options = inspect_content(tmp_path, 'meter,time,value\na,01/02/2021 10:00,"1,234"\n')
    for expected_warning in (
        "unit is not stated",
        "no UTC offset",
        '"start" or the "end"',
        "month first",
        "thousands",
    ):
        assert expected_warning in extract_warnings(output)
    assert not {"date_order", "decimal", "clock"} & set(options)
    with expect_error("ambiguous_date_order", "date_order"):
        ingest_block(tmp_path, "readings", output)
    for option in ('date_order = "day_first"', 'decimal = "."'):
        output = output.replace(f"# {option}", option)
    rows = ingest_block(tmp_path, "readings", output)
    assert rows["stamp", "value"].rows() == [(datetime(2021, 2, 1, 10), 1234)]


def test_two_digit_year_offers_timestamp_formats(tmp_path):
    output, _ = inspect_content(tmp_path, "meter,time,value\na,21-06-13 10:00,1\n")
    assert '# timestamp_format = "%y-%m-%d %H:%M"' in output


def test_special_characters_in_names_are_escaped(tmp_path):
    header = 'kWh"]\\ # \x1b[2J'
    text = 'meter,time,"{}"\n"a\n[x]",2021-03-14 10:00,5\n'.format(header.replace('"', '""'))
    output, options = inspect_content(
        tmp_path, text.encode("cp1252"), 'it\'s "[1]".csv', encoding="cp1252"
    )
    assert options["columns"]["value"] == header
    assert "\x1b" not in output
    assert ingest_block(tmp_path, "readings", output)["value"].to_list() == [5]


@settings(derandomize=True, max_examples=100)
@given(st.text())
def test_arbitrary_text_round_trips_through_toml(text):
    inferred = InferredConfig()
    inferred.add_observation(text)
    inferred.set_option("where", {text: [text]}, f"{text}\nunit = 1")
    inferred.add_choice("sheet", [text], text)
    assert tomllib.loads(str(inferred)) == {"readings": [{"where": {text: [text]}}]}


@pytest.mark.parametrize(
    ("content", "code", "message"),
    [
        ("", "empty_file", "the file is empty"),
        ("a,b\n", "empty_file", "a header and no rows"),
        ("a,b\nx,1\n", "missing_column", "contains recognisable dates"),
        ("2021-03-14,1\n2021-03-15,2\n", "missing_column", "line 1: the first row contains a date"),
        (b"\xff\xfe\x00a", "invalid_encoding", "not UTF-8"),
    ],
)
def test_unrecognised_file_error_names_file_and_cause(tmp_path, content, code, message):
    with expect_error(code, "export.csv", message):
        inspect_content(tmp_path, content)


def test_nonexistent_file_or_encoding_is_rejected(tmp_path):
    with expect_error("unreadable_file", "absent.csv", "cannot be opened"):
        run_inspect(tmp_path / "absent.csv")
    with expect_error("invalid_argument", '"utf-9" is not an encoding'):
        run_inspect(tmp_path / "absent.csv", encoding="utf-9")


def test_path_inside_study_is_relative(tmp_path):
    write_files(tmp_path, {"study.toml": ""})
    output, _ = inspect_content(tmp_path, "meter_id,timestamp,value\nm,2021-06-14,1\n", "raw/a.csv")
    assert 'path = "raw/a.csv"' in output
