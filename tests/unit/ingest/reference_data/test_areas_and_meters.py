"""Area and meter tables: column selection, codes, totals, footnotes and crosswalks."""

import pytest

from tests.support.studies import expect_error
from tests.unit.ingest.helpers import index_area_values, ingest_file

ZIP_TRACT_CSV = "ZIP,TRACT,RES_RATIO\n501,1001000100,0.75\n501,1001000200,0.25\n"


def test_variables_option_selects_columns(tmp_path):
    content = "CAP;Comune;Istat;GVI mean\n00118;Roma;58091;17,5\n"
    options = 'columns = { area_id = "CAP", gvi = "GVI mean" }\nvariables = "gvi"'
    rows = ingest_file(tmp_path, "areas", content, options)
    assert index_area_values(rows) == {("00118", "gvi"): 17.5}


def test_fips_codes_formatted_as_numbers_are_restored(tmp_path):
    content = 'FIPS,E_TOTPOP,RPL_THEMES\n"1,001,000,100",5,0.5\n1001000200.0,5,0.5\n'
    rows = ingest_file(tmp_path, "areas", content, 'format = "svi"')
    assert set(rows["area_id"]) == {"01001000100", "01001000200"}


def test_total_row_is_rejected(tmp_path):
    with expect_error("double_counted_total", 'line 3: "Total" is a total'):
        ingest_file(tmp_path, "areas", "area_id,people\na,1\nTotal,1\n")
    with expect_error("double_counted_total", 'line 4: "Total" is the sum'):
        ingest_file(tmp_path, "meters", "meter_id,occupants\na,1\nb,2\nTotal,3\n")


@pytest.mark.parametrize(
    ("source_name", "content"),
    [
        ("meters", "meter_id,area_id,occupants\nMain hall,x,2\nm2,,\n"),
        ("areas", "area_id,gvi\nSan Remo,1\n"),
        ("weather", "timestamp,temperature_c\n2021-06-13 23:00,20\n2021-06-14 00:00,\n"),
    ],
)
def test_footnotes_are_skipped(tmp_path, source_name, content):
    footnotes = '\nSource: billing system,\n"Exported on 3 May, 2024"\n'
    expected = ingest_file(tmp_path, source_name, content)
    assert expected["line"].max() == content.count("\n")
    assert ingest_file(tmp_path, source_name, content + footnotes).equals(expected)


def test_header_only_file_lands_no_meters(tmp_path):
    assert ingest_file(tmp_path, "meters", "meter_id,occupants\n").is_empty()


def test_last_line_that_could_be_a_meter_id_is_never_skipped(tmp_path):
    def ingest_meter_ids(lines):
        rows = ingest_file(tmp_path, "meters", f"meter_id\n{lines}", 'area_id = "x"')
        return set(rows["meter_id"])

    assert ingest_meter_ids("Hall 1\nHall 2") == {"Hall 1", "Hall 2"}
    assert ingest_meter_ids("Hall 1\nm2\nHall 3") == {"Hall 1", "m2", "Hall 3"}
    with expect_error("invalid_id", 'line 3: "Source: billing" could be a meter id or a footnote'):
        ingest_meter_ids("m1\nSource: billing")


def test_currency_column_is_rejected_instead_of_ignored(tmp_path):
    with expect_error("invalid_number", 'line 2: income is "$5"'):
        ingest_file(tmp_path, "areas", "area_id,gvi,income\na,1,$5\n")


@pytest.mark.parametrize(
    ("options", "crosswalk", "code", "message"),
    [
        (
            'counts = ["people"]',
            ZIP_TRACT_CSV,
            "invalid_crosswalk",
            "ZIP-TRACT crosswalk cannot split",
        ),
        ("", ZIP_TRACT_CSV, "invalid_config", "sums counts and averages rates"),
        (
            'variables = "people"',
            ZIP_TRACT_CSV.replace("1001", "2002"),
            "invalid_crosswalk",
            "no area_id is a tract",
        ),
        (
            'variables = "people"',
            ZIP_TRACT_CSV.replace("0.75", "75"),
            "invalid_crosswalk",
            "hud.csv, line 2: RES_RATIO",
        ),
        ('variables = "absent"', ZIP_TRACT_CSV, "missing_column", 'no column "absent"'),
    ],
)
def test_incompatible_crosswalk_is_rejected(tmp_path, options, crosswalk, code, message):
    content, options = "area_id,people\n01001000100,5\n", f'crosswalk = "hud.csv"\n{options}'
    with expect_error(code, message):
        ingest_file(tmp_path, "areas", content, options, auxiliary_files={"hud.csv": crosswalk})
