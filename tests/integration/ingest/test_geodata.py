"""Aggregation of NetCDF grids and rasters over polygons, on synthetic files."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from tests.integration.ingest.geodata_builders import (
    build_geojson,
    build_geotiff,
    build_netcdf,
    requires_geo_extra,
)
from tests.support.studies import expect_error
from tests.unit.ingest.helpers import index_area_values, ingest_file, ingest_weather

pytestmark = [
    requires_geo_extra,
    pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rasterio"),
]

POLYGONS_OPTION = 'polygons = "areas.geojson"\n'
CLASSES_OPTION = "classes = { 1 = 1950, 5 = 2016 }\n"


def test_grid_mean_is_weighted_by_overlap_and_ignores_nan_cells(tmp_path):
    grid = build_netcdf(
        (350, 351),
        t2m=[[[300, 300], [290, 294]], [[300, 300], [290, np.nan]]],
        u10=[[[3, -3], [3, -3]]] * 2,
        v10=[[[4]]] * 2,
    )
    polygons = build_geojson(
        large=(-10.25, -0.2, -9.25, 0.2), small=(-10, 1, -9.99, 1.01), outside=(5, 5, 6, 6)
    )
    rows = ingest_weather(
        tmp_path,
        "netcdf",
        grid,
        POLYGONS_OPTION,
        name="era5.nc",
        auxiliary_files={"areas.geojson": polygons},
    )
    assert rows["area_id"].to_list() == ["large", "large", "small", "small"]
    assert (rows["temperature_c"] + 273.15).to_list() == pytest.approx([291, 290, 300, 300])
    assert rows["wind_speed_ms"].to_list() == pytest.approx([5] * 4)


@pytest.mark.parametrize("is_daily_accumulation", [False, True])
def test_accumulated_radiation_converts_to_hourly_irradiance(tmp_path, is_daily_accumulation):
    irradiance = np.r_[0, np.maximum(0, 300 * np.sin((np.arange(24) - 6) * np.pi / 12))]
    radiation = 3600 * (irradiance.cumsum() if is_daily_accumulation else irradiance)
    grid = build_netcdf(ssrd=radiation[:, None, None])
    rows = ingest_weather(tmp_path, "netcdf", grid, name="era5.nc")
    rows = rows.drop_nulls("irradiance_wm2").filter(pl.col("utc") >= datetime(2021, 7, 1))
    assert rows["irradiance_wm2"].to_list() == pytest.approx(irradiance[1:])


def test_era5_heat_without_polygons_averages_whole_grid(tmp_path):
    grid = build_netcdf(utci=[[[303.15]]], mrt=[[[323.15]]])
    rows = ingest_weather(tmp_path, "netcdf", grid, name="heat.nc")
    actual = rows["area_id", "utci_c", "mean_radiant_temperature_c"].row(0)
    assert actual == pytest.approx((None, 30, 50))


def test_invalid_netcdf_is_rejected(tmp_path):
    with expect_error("unreadable_file", "cannot be read as NetCDF"):
        ingest_weather(tmp_path, "netcdf", "PK", name="heat.nc")


def ingest_raster(directory, options, **bounding_boxes):
    raster = build_geotiff([[1, 5, 0], [1, 255, 5]])
    options = f'format = "raster"\nvariable = "built"\n{POLYGONS_OPTION}{options}'
    polygons = {"areas.geojson": build_geojson(**bounding_boxes)}
    return ingest_file(directory, "areas", raster, options, "age.tif", polygons)


def test_raster_classes_are_decoded_and_small_area_uses_touched_cell(tmp_path):
    rows = ingest_raster(
        tmp_path,
        CLASSES_OPTION + "missing = 0",
        large=(0, 0, 3, 2),
        small=(2.1, 0.1, 2.2, 0.2),
        outside=(8, 8, 9, 9),
    )
    assert index_area_values(rows) == {("large", "built"): 1983, ("small", "built"): 2016}


@pytest.mark.parametrize(
    ("options", "bounds", "code", "message"),
    [
        (CLASSES_OPTION, (0, 0, 3, 2), "invalid_value", "a cell has the value 0"),
        ("", (2, 0, 4, 2), "invalid_geodata", "covers only 50% of area a"),
        (
            'polygon_id = "zip"',
            (0, 0, 3, 2),
            "missing_column",
            'areas.geojson: the file has no field "zip"',
        ),
    ],
)
def test_invalid_raster_input_is_rejected(tmp_path, options, bounds, code, message):
    with expect_error(code, message):
        ingest_raster(tmp_path, options, a=bounds)
