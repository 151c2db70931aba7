"""Named meter formats and schema inference, on real exports."""

import re
from collections import defaultdict
from datetime import timedelta

import pytest

from benchmarks.support.paths import DATA_DIRECTORY
from tests.support.studies import requires_real_data
from tests.unit.ingest.helpers import (
    add_utc_column,
    filter_valid_rows,
    ingest_block,
    ingest_file,
    run_inspect,
    sum_by_series,
)

pytestmark = requires_real_data

EXPORTS_DIRECTORY = DATA_DIRECTORY / "exports"


def test_green_button_xml_applies_multiplier(tmp_path):
    path = EXPORTS_DIRECTORY / "green_button_pge_espi.xml"
    milliwatt_hours = sum(map(int, re.findall(r">(\d+)</ns0:value>", path.read_text())))
    rows = ingest_file(tmp_path, "readings", path, 'format = "green_button_xml"')
    assert sum_by_series(rows) == {("1000004", "electricity"): pytest.approx(milliwatt_hours / 1e6)}
    assert len(filter_valid_rows(rows)) == 49


def test_green_button_csv_total_equals_sum_of_cells(tmp_path):
    path = EXPORTS_DIRECTORY / "green_button_pge.csv"
    expected = sum(map(float, re.findall(r",([\d.]+),kWh", path.read_text())))
    rows = ingest_file(tmp_path, "readings", path, 'format = "green_button_csv"')
    assert sum_by_series(rows) == {("0000000002", "electricity"): pytest.approx(expected)}
    assert (len(filter_valid_rows(rows)), set(rows["interval_minutes"])) == (6600, {60})


@pytest.mark.parametrize("name", ["nem12_month_solar", "nem12_quality_flags_spec_example"])
def test_nem12_totals_equal_sum_of_cells(tmp_path, name):
    path, expected = EXPORTS_DIRECTORY / f"{name}.csv", defaultdict(float)
    for cells in (line.split(",") for line in path.read_text().splitlines()):
        if cells[0] == "200":
            series = cells[1], "electricity" + "_export" * (cells[4] == "B1")
            value_count = 1440 // int(cells[8])
        elif cells[0] == "300":
            expected[series] += sum(map(float, cells[2 : 2 + value_count]))
    rows = ingest_file(tmp_path, "readings", path, 'format = "nem12"')
    assert sum_by_series(rows) == pytest.approx(dict(expected))
    assert len(filter_valid_rows(rows)) == len(rows)


def test_smart_meter_texas_is_contiguous_across_both_clock_changes(tmp_path):
    path = EXPORTS_DIRECTORY / "smart_meter_texas.csv.gz"
    rows = add_utc_column(ingest_file(tmp_path, "readings", path, 'format = "smart_meter_texas"'))
    valid_rows = filter_valid_rows(rows)
    assert sum_by_series(rows) == {("10000000000000001", "electricity"): 6825.137}
    assert (len(valid_rows), len(rows)) == (30_720, 30_724)
    assert set(valid_rows["utc"].diff().drop_nulls()) == {timedelta(minutes=15)}


@pytest.mark.parametrize(
    ("pattern", "expected_options", "meter_count", "expected_total"),
    [
        ("exports/green_button_pge.csv", {"format": "green_button_csv"}, 1, 5024.28),
        ("exports/*.xml", {"format": "green_button_xml"}, 1, None),
        ("exports/nem12_month*", {"format": "nem12"}, 1, None),
        ("exports/nem12_quality*", {"format": "nem12"}, 1, None),
        ("exports/smart*", {"format": "smart_meter_texas"}, 1, 6825.137),
        ("exports/spain*", {"unit": "kWh", "decimal": ",", "first_period": 1}, 1, 472.931),
        ("ercot/*2020*", {"stamp": "end", "date_order": "month_first"}, 8, None),
        ("water*/Inflow*", {"unit": "L/s", "commodity": "water"}, 10, None),
        ("us_cities/los*", {"columns": {"timestamp": "date_time", "value": "load"}}, 1, None),
        ("cambridge/b70/gas/2020*", {"unit": "kWh", "commodity": "gas"}, 1, None),
        (
            "london*/daily/block_1.*",
            {"columns": {"timestamp": "day", "meter_id": "LCLid", "value": "energy_sum"}},
            50,
            None,
        ),
        ("sydney*/readings_part4*", {"unit": "kWh"}, 8, None),
        ("sydney*/readings_wide*", {"layout": "meter_columns"}, 11, None),
    ],
)
def test_inferred_config_ingests_readings(
    tmp_path, pattern, expected_options, meter_count, expected_total
):
    output, options = run_inspect(next(DATA_DIRECTORY.glob(pattern)))
    assert expected_options.items() <= options.items()
    rows = ingest_block(tmp_path, "readings", output)
    assert set(rows["problem"]) <= {None, "missing_value"}
    assert rows["meter_id"].n_unique() == meter_count
    assert expected_total is None or rows["value"].sum() == pytest.approx(expected_total)


@pytest.mark.parametrize(
    ("pattern", "source_name"),
    [("weather/*W11m*", "weather"), ("mobility/GB*", "mobility"), ("income*/*subcom*", "income")],
)
def test_inferred_config_ingests_reference_format(tmp_path, pattern, source_name):
    output, _ = run_inspect(next(DATA_DIRECTORY.glob(pattern)))
    assert len(ingest_block(tmp_path, source_name, output)) > 100
