"""Zonal statistics of a GeoTIFF, such as built surface or building age. Needs the geo extra."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
import rasterio
import rasterio.errors
import rasterio.features
import shapely

from meterhouse.orchestration.config.reference_data import AreasConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile
from meterhouse.orchestration.ingest.reference_data.polygons import read_polygons

STATISTICS: dict[str, Callable[[np.ndarray], float]] = {
    "mean": np.mean,
    "sum": np.sum,
    "median": np.median,
    "std": np.std,
    "p10": partial(np.percentile, q=10),
    "p90": partial(np.percentile, q=90),
}
MIN_COVERAGE = 0.99


def compute_zonal_statistics(file: InputFile, config: AreasConfig) -> pl.DataFrame:
    """Return one row for each polygon in `config.polygons` and each of `config.statistics`."""
    assert config.polygons
    try:
        with rasterio.open(file.path, driver="GTiff") as raster:
            if raster.crs is None or raster.count != 1:
                message = "the raster must have one band and a coordinate reference system."
                raise InputError(message, code="invalid_geodata")
            areas = read_polygons(
                file.study_directory, config.polygons, config.polygon_id, raster.crs
            )
            rows = [
                (area_id, f"{config.variable}_{statistic}".removesuffix("_mean"), value)
                for area_id, geometry in areas.items()
                for statistic, value in _summarize_area(raster, area_id, geometry, config).items()
            ]
    except rasterio.errors.RasterioIOError:
        raise InputError("the file cannot be read as a GeoTIFF.", code="unreadable_file") from None
    if not rows:
        message = f"the raster has no value inside any polygon of {config.polygons}."
        raise InputError(message, code="invalid_geodata")
    return pl.DataFrame(rows, ["area_id", "variable", "value"], orient="row")


def _summarize_area(
    raster: rasterio.DatasetReader, area_id: str, geometry: shapely.Geometry, config: AreasConfig
) -> dict[str, float]:
    """Return the statistics of the cells in `geometry`, or none if it is outside the raster."""
    coverage = geometry.intersection(shapely.box(*raster.bounds)).area / geometry.area
    if coverage < 1 - MIN_COVERAGE:
        return {}
    if coverage < MIN_COVERAGE:
        raise InputError(
            f"the raster covers only {coverage:.0%} of area {area_id}. Merge the tiles into one "
            "raster, or remove that polygon.",
            code="invalid_geodata",
        )
    window = rasterio.features.geometry_window(raster, [geometry])
    cells = raster.read(1, window=window, masked=True)
    build_mask = partial(
        rasterio.features.geometry_mask,
        [geometry],
        cells.shape,
        raster.window_transform(window),
        invert=True,
    )
    # An area has the cells whose centre it contains or, if there are none, those that it touches.
    centre_mask = build_mask()
    has_cell_centre = centre_mask.any()
    values = cells[centre_mask if has_cell_centre else build_mask(all_touched=True)].compressed()
    values = _decode_values(values.astype(float), raster, config)
    if not len(values):
        return {}
    # A touched cell is already included in the sum of the area that contains its centre.
    statistics = [name for name in config.statistics if name != "sum" or has_cell_centre]
    return {name: float(STATISTICS[name](values)) for name in statistics}


def _decode_values(
    values: np.ndarray, raster: rasterio.DatasetReader, config: AreasConfig
) -> np.ndarray:
    """Drop missing values, then apply `config.classes` or else the band's scale and offset."""
    values = values[np.isfinite(values) & ~np.isin(values, config.missing)]
    if not config.classes:
        return values * raster.scales[0] + raster.offsets[0]
    class_codes, indices = np.unique(values, return_inverse=True)
    if unmapped_codes := [code for code in class_codes if code not in config.classes]:
        message = f"a cell has the value {unmapped_codes[0]:g}. Add it to `classes` or `missing`."
        raise InputError(message, code="invalid_value")
    return np.array([config.classes[code] for code in class_codes])[indices]
