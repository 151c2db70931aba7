"""Builders of small GeoJSON, NetCDF and GeoTIFF files."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

requires_geo_extra = pytest.mark.skipif(
    not find_spec("rasterio"), reason="the geo extra is not installed"
)


def build_geojson(**bounding_boxes):
    """Return a rectangle for each area id, from its (west, south, east, north) bounds."""
    features = [
        {
            "type": "Feature",
            "properties": {"area_id": area_id},
            "geometry": {
                "type": "Polygon",
                "coordinates": [
                    [[west, south], [east, south], [east, north], [west, north], [west, south]]
                ],
            },
        }
        for area_id, (west, south, east, north) in bounding_boxes.items()
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def build_netcdf(longitudes=(10, 11), latitudes=(1, 0), **variables):
    """Return an hourly grid from 2021-07-01. `variables` broadcast to (time, lat, lon)."""
    import xarray

    hour_count = len(next(iter(variables.values())))
    shape = (hour_count, len(latitudes), len(longitudes))
    dimensions = ("valid_time", "latitude", "longitude")
    times = np.datetime64("2021-07-01T00", "ns") + np.arange(hour_count) * np.timedelta64(1, "h")
    grid = xarray.Dataset(
        {
            name: (dimensions, np.broadcast_to(np.array(values, float), shape))
            for name, values in variables.items()
        },
        dict(zip(dimensions, (times, list(latitudes), list(longitudes)), strict=True)),
    )
    return bytes(grid.to_netcdf(engine="h5netcdf"))


def build_geotiff(cells):
    """Return a raster of one-degree cells with its north-west corner at 0 E, 2 N. Nodata is 255."""
    import rasterio

    cells = np.array(cells, "uint8")
    georeference = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 0, 0, -1, 2)}
    with rasterio.MemoryFile() as file:
        with file.open(
            "GTiff", *cells.shape[::-1], 1, dtype="uint8", nodata=255, **georeference
        ) as raster:
            raster.write(cells, 1)
        return file.read()
