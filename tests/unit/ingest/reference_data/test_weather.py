"""Weather tables and station formats, on synthetic files."""

import sys
from datetime import datetime

import pytest

from tests.support.studies import expect_error
from tests.unit.ingest.helpers import ingest_file, ingest_weather


def test_isd_nulls_missing_and_suspect_values_and_reads_calm_as_zero(tmp_path):
    content = """STATION,DATE,WND,TMP,DEW
1,2020-01-01T00:00:00,"999,9,C,9999,1","-0015,1","+9999,9"
1,2020-01-01T01:00:00,"999,9,9,9999,9","+0500,3","+0010,5"
"""
    rows = ingest_weather(tmp_path, "noaa_isd", content)
    assert rows["temperature_c", "dew_point_c", "wind_speed_ms"].rows() == [
        (-1.5, None, 0),
        (None, 1, None),
    ]
    two_stations = content.replace("1,2020-01-01T01", "2,2020-01-01T01")
    mapping = 'columns = { area_id = "STATION" }'
    with expect_error("invalid_location", "line 3: 2 is a second location", mapping):
        ingest_weather(tmp_path, "noaa_isd", two_stations)
    rows = ingest_weather(tmp_path, "noaa_isd", two_stations, mapping)
    assert rows["area_id"].to_list() == ["1", "2"]


def build_epw(*timestamps):
    lines = (
        f"{timestamp},0,?,20,99.9,999,0,0,0,0,9999,0,0,0,0,0,0,0,999" for timestamp in timestamps
    )
    return "\n".join(["LOCATION,A,B,C,D,1,0,0,5.5,0", "DATA PERIODS,1,1", *lines])


def test_epw_is_hour_ending_and_nulls_missing_values(tmp_path):
    row = ingest_weather(tmp_path, "epw", build_epw("2019,7,31,24")).row(0, named=True)
    assert (row["utc"], row["temperature_c"]) == (datetime(2019, 7, 31, 17, 30), 20)
    assert {row[name] for name in ("dew_point_c", "irradiance_wm2", "wind_speed_ms")} == {None}


def test_epw_typical_year_is_rejected(tmp_path):
    with expect_error("unsupported_content", "line 4: ", "typical meteorological year"):
        ingest_weather(tmp_path, "epw", build_epw("2019,7,31,24", "2004,8,1,1"))


def test_open_meteo_shifts_irradiance_and_separates_locations(tmp_path):
    content = """location_id,latitude,longitude,utc_offset_seconds
0,1,1,0
1,2,2,3600

location_id,time,temperature_2m (°C),wind_speed_10m (kn),shortwave_radiation (W/m²)
0,2020-06-01T11:00,9,1,1
1,2020-06-01T11:00,20,36,500
1,2020-06-01T12:00,21,NaN,600

location_id,time,temperature_2m_max (°C)
1,2020-06-01,30
"""
    with expect_error("invalid_location", "line 7: 1 is a second location"):
        ingest_weather(tmp_path, "open_meteo", content)
    rows = ingest_weather(tmp_path, "open_meteo", content, 'where = { location_id = "1" }')
    hour_values = rows.filter(utc=datetime(2020, 6, 1, 10)).max()
    actual = hour_values["temperature_c", "wind_speed_ms", "irradiance_wm2"].row(0)
    assert actual == pytest.approx((20, 18.52, 600))


def test_table_with_unmapped_locations_is_rejected(tmp_path):
    lines = [f"2020-01-01 {hour}:00,{city},{city}" for hour in range(24) for city in (1, 2)]
    with expect_error("conflicting_rows", "several temperatures"):
        ingest_file(tmp_path, "weather", "\n".join(["timestamp,city,temperature_c", *lines]))


def test_missing_geo_extra_error_names_library_and_extra(tmp_path, monkeypatch):
    module_name = "meterhouse.orchestration.ingest.reference_data.netcdf"
    monkeypatch.delitem(sys.modules, module_name, raising=False)
    monkeypatch.setitem(sys.modules, "shapely", None)
    with expect_error("missing_extra", "requires shapely", ".[geo]"):
        ingest_weather(tmp_path, "netcdf", "unused", name="era5.nc")
