"""Reader of the areas' polygons from GeoJSON, GeoPackage or a shapefile. Needs the geo extra."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import pyogrio.errors
import pyogrio.raw
import rasterio.warp
import shapely
import shapely.geometry

from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.input_errors import attribute_errors_to_file


def read_polygons(
    study_directory: Path, path: str, id_field: str, crs: Any
) -> dict[str, shapely.Geometry]:
    """Return each area's geometry in `crs`. Features with the same `id_field` value are merged."""
    with attribute_errors_to_file(path):
        try:
            metadata, _, wkb, fields = pyogrio.raw.read(study_directory / path, force_2d=True)
        except pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError:
            message = "the file cannot be read as polygons. Use GeoJSON or GeoPackage."
            raise InputError(message, code="unreadable_file") from None
        field_names = list(metadata["fields"])
        if id_field not in field_names:
            raise InputError(
                f'the file has no field "{id_field}". Set `polygon_id` to one of '
                f"{', '.join(field_names)}.",
                code="missing_column",
            )
        if not metadata["crs"]:
            message = "the file has no coordinate reference system."
            raise InputError(message, code="invalid_geodata")
        geometries = defaultdict(list)
        features = zip(fields[field_names.index(id_field)], shapely.from_wkb(wkb), strict=True)
        for number, (area_id, geometry) in enumerate(features, 1):
            is_id_missing = area_id is None or area_id != area_id  # NULL or NaN
            if is_id_missing or geometry is None or not geometry.area:
                message = f"feature {number} has no {id_field}, or is not a polygon."
                raise InputError(message, code="invalid_geodata")
            reprojected = rasterio.warp.transform_geom(metadata["crs"], crs, geometry)
            repaired = shapely.make_valid(shapely.geometry.shape(reprojected), method="structure")
            geometries[str(area_id).strip().removesuffix(".0")].append(repaired)
    return {area_id: shapely.union_all(geometries[area_id]) for area_id in sorted(geometries)}
