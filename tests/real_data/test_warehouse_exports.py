"""Real meter exports and published UTCI values, through ingestion and dbt."""

from datetime import datetime

import polars as pl
import pytest

from benchmarks.support.paths import DATA_DIRECTORY
from tests.support.studies import build_study, query_rows, requires_real_data, write_files
from tests.support.utci import load_reference_weather

pytestmark = requires_real_data

EXPORT_CONFIGS = {
    "smart_meter_texas.csv.gz": 'format = "smart_meter_texas"',
    "green_button_pge.csv": 'format = "green_button_csv"\nclock = "America/Los_Angeles"',
    "green_button_pge_espi.xml": 'format = "green_button_xml"',
    "nem12_month_solar.csv": 'format = "nem12"',
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    toml = 'timezone = "UTC"\nweather = [{ path = "weather.csv" }]\n' + "".join(
        f'[[readings]]\npath = "{DATA_DIRECTORY}/exports/{name}"\n{source_config}\n'
        for name, source_config in EXPORT_CONFIGS.items()
    )
    timestamps = pl.lit(datetime(2021, 1, 1)) + pl.duration(hours=pl.int_range(pl.len()))
    weather = load_reference_weather().drop("expected").with_columns(timestamp=timestamps)
    files = {"study.toml": toml, "weather.csv": weather.write_csv()}
    return build_study(write_files(tmp_path_factory.mktemp("exports"), files))


def test_utci_matches_reference_values(study):
    rows = query_rows(study, "select utci_c, basis from clean.utci_hourly order by hour_utc")
    actual, basis = zip(*rows, strict=True)
    assert actual == pytest.approx(load_reference_weather()["expected"].to_list(), abs=0.1)
    assert set(basis) == {"computed"}


def test_named_formats_give_complete_hourly_series(study):
    sql = """select meter_id, round(sum(consumption), 3), min(coverage),
        count(*) = date_diff('hour', min(hour_utc), max(hour_utc)) + 1
        from clean.meter_hourly group by all order by all"""
    assert query_rows(study, sql) == [
        ("0000000002", 5024.28, 1, True),
        ("10000000000000001", 6825.137, 1, True),
        ("1000004", 60.657, 1, True),
        ("NMI1234567", 270.738, 1, True),
    ]
    sql = "select round(sum(consumption), 3), min(hour_utc) from clean.export_hourly"
    assert query_rows(study, sql) == [(589.172, datetime(2023, 2, 28, 14))]
