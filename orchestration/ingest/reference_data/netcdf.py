"""Reader of ERA5, ERA5-Land and ERA5-HEAT grids, averaged by area. Needs the geo extra."""

import numpy as np
import polars as pl
import shapely
import xarray as xr
from scipy import sparse

from meterhouse.orchestration.config.reference_data import WeatherConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.input_errors import get_first_line
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile
from meterhouse.orchestration.ingest.reference_data.polygons import read_polygons

TEMPERATURE_COLUMNS = {
    "t2m": "temperature_c",
    "d2m": "dew_point_c",
    "mrt": "mean_radiant_temperature_c",
    "utci": "utci_c",
}
DIMENSION_NAMES = {"valid_time": "time", "latitude": "lat", "longitude": "lon"}
CELSIUS_OFFSETS = {
    "k": -273.15,
    "kelvin": -273.15,
    "degk": -273.15,
    "c": 0,
    "degc": 0,
    "celsius": 0,
}
ERA5_CELL_DEGREES = 0.25
VALUES_PER_CHUNK = 20_000_000
MIN_COVERAGE = 0.5


def read_netcdf(file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    """Return the spatial mean of each variable, for each area and timestamp."""
    with file.path.open("rb") as stream:
        engine = "scipy" if stream.read(3) == b"CDF" else "h5netcdf"
    try:
        with xr.open_dataset(file.path, engine=engine, decode_timedelta=False) as dataset:
            new_names = {old: new for old, new in DIMENSION_NAMES.items() if old in dataset.dims}
            return _aggregate_grid(dataset.rename(new_names), file, config)
    except (OSError, ValueError) as error:
        raise InputError(
            f"the file cannot be read as NetCDF ({get_first_line(error)}). If it is a zip "
            "archive, extract it first.",
            code="unreadable_file",
        ) from None


def _aggregate_grid(grid: xr.Dataset, file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    if not set(DIMENSION_NAMES.values()) <= set(grid.dims) or grid["time"].dtype.kind != "M":
        message = "the file must have the dimensions time, latitude and longitude."
        raise InputError(message, code="invalid_geodata")
    if not {"t2m", "utci", "ssrd"} & set(grid.data_vars):
        raise InputError(
            f"the file has no t2m, utci or ssrd, only {', '.join(map(str, grid.data_vars))}.",
            code="missing_column",
        )
    area_ids, weights = _compute_weights(grid, file, config)

    def compute_means(*variable_names: str) -> np.ndarray:
        return _compute_area_means([grid[name] for name in variable_names], weights).ravel()

    columns = {
        column_name: compute_means(variable_name) + _get_celsius_offset(grid[variable_name])
        for variable_name, column_name in TEMPERATURE_COLUMNS.items()
        if variable_name in grid
    }
    if "u10" in grid and "v10" in grid:
        columns["wind_speed_ms"] = compute_means("u10", "v10")
    if "ssrd" in grid:
        columns["radiation_jm2"] = compute_means("ssrd")
    rows = (
        pl.DataFrame({"area_id": area_ids}, {"area_id": pl.String})
        .join(
            pl.DataFrame({"stamp": grid["time"].to_numpy().astype("datetime64[us]")}),
            how="cross",
            maintain_order="left_right",
        )
        .with_columns(pl.Series(name, values, nan_to_null=True) for name, values in columns.items())
        .with_columns(line=None, utc_offset_minutes=0)
    )
    return _append_irradiance(rows.sort("area_id", "stamp")) if "ssrd" in grid else rows


def _get_celsius_offset(variable: xr.DataArray) -> float:
    """Return the offset to Celsius. The default unit is kelvin, which ERA5-HEAT omits."""
    unit = variable.attrs.get("units", "K")
    if unit.lower() not in CELSIUS_OFFSETS:
        raise InputError(f'{variable.name} is in "{unit}", not in K or degC.', code="invalid_unit")
    return CELSIUS_OFFSETS[unit.lower()]


def _compute_weights(
    grid: xr.Dataset, file: InputFile, config: WeatherConfig
) -> tuple[list[str | None], sparse.csr_array]:
    """Return the area ids, and the overlap of each area (row) with each cell (column).

    Without `config.polygons`, the whole grid is one area.
    """
    longitudes, latitudes = np.meshgrid(
        (grid["lon"].to_numpy() + 180) % 360 - 180, grid["lat"].to_numpy()
    )
    latitude_weights = np.cos(np.radians(latitudes)).ravel()
    if not config.polygons:
        return [file.constant_columns.get("area_id")], sparse.csr_array(latitude_weights[None])
    half_width, half_height = (
        np.median(abs(np.diff(axis))) / 2 if len(axis) > 1 else ERA5_CELL_DEGREES / 2
        for axis in (longitudes[0], latitudes[:, 0])
    )
    cells = shapely.box(
        longitudes - half_width,
        latitudes - half_height,
        longitudes + half_width,
        latitudes + half_height,
    ).ravel()
    areas = read_polygons(file.study_directory, config.polygons, config.polygon_id, "EPSG:4326")
    area_ids, geometries = list(areas), np.array(list(areas.values()))
    area_indices, cell_indices = shapely.STRtree(cells).query(geometries, "intersects")
    overlaps = shapely.area(shapely.intersection(geometries[area_indices], cells[cell_indices]))
    weights = sparse.csr_array(
        (overlaps * latitude_weights[cell_indices], (area_indices, cell_indices)),
        (len(geometries), len(cells)),
    )
    coverage = np.bincount(area_indices, overlaps, len(geometries)) / shapely.area(geometries)
    covered_indices = np.flatnonzero(coverage >= MIN_COVERAGE)
    if not len(covered_indices):
        message = f"the grid covers no polygon of {config.polygons}."
        raise InputError(message, code="invalid_geodata")
    return [area_ids[index] for index in covered_indices], weights[covered_indices]


def _compute_area_means(variables: list[xr.DataArray], weights: sparse.csr_array) -> np.ndarray:
    """Return weighted means of shape (areas, times), ignoring NaN cells.

    Two `variables` are the components of a vector, whose magnitude is averaged.
    """
    chunk_length = max(1, VALUES_PER_CHUNK // weights.shape[1])
    means = []
    for start in range(0, variables[0].sizes["time"], chunk_length):
        chunk = slice(start, start + chunk_length)
        components = [_flatten_cells(variable.isel(time=chunk)) for variable in variables]
        values = np.hypot(*components) if len(components) > 1 else components[0]
        total_weights = weights @ np.isfinite(values)
        divisors = np.where(total_weights > 0, total_weights, np.nan)
        means.append(weights @ np.nan_to_num(values) / divisors)
    return np.hstack(means)


def _flatten_cells(variable: xr.DataArray) -> np.ndarray:
    """Return `variable` with shape (cells, times)."""
    # Final and preliminary ERA5 are two layers, each NaN where the other has values.
    if extra_dimensions := [name for name in variable.dims if name not in DIMENSION_NAMES.values()]:
        variable = variable.mean(extra_dimensions)
    return variable.transpose("lat", "lon", "time").to_numpy().reshape(-1, variable.sizes["time"])


def _append_irradiance(rows: pl.DataFrame) -> pl.DataFrame:
    """Append rows with the mean irradiance of each hour, timestamped at its start.

    ERA5 accumulates radiation over the preceding hour, and ERA5-Land since midnight UTC.
    """
    radiation, hour_start = pl.col("radiation_jm2"), pl.col("stamp") - pl.duration(hours=1)
    increment = radiation.diff().over("area_id")
    is_same_day = (hour_start.dt.date() == hour_start.dt.date().shift()).over("area_id")
    is_decrease = rows.select(increment.filter(is_same_day) < -3600).to_series()
    is_daily_accumulation = len(is_decrease) > 0 and not is_decrease.any()
    if is_daily_accumulation:
        is_consecutive = hour_start == pl.col("stamp").shift().over("area_id")
        radiation = (
            pl.when(hour_start.dt.hour() == 0).then(radiation).when(is_consecutive).then(increment)
        )
    irradiance_rows = rows.select(
        "line", "area_id", "utc_offset_minutes", stamp=hour_start, irradiance_wm2=radiation / 3600
    )
    return pl.concat([rows, irradiance_rows], how="diagonal")
