"""Reader of weather from a table or a named format, converted to C, m/s and W/m2."""

import polars as pl

from meterhouse.orchestration.config.reference_data import WeatherConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.input_errors import require_geo_extra, validate_rows
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile
from meterhouse.orchestration.ingest.parsers.timestamps import add_period_offsets
from meterhouse.orchestration.ingest.reference_data.stations import (
    WIND_SCALES,
    convert_to_celsius,
    read_epw,
    read_noaa_isd,
    read_noaa_isd_lite,
    read_open_meteo,
)
from meterhouse.orchestration.ingest.reference_data.table_reader import (
    parse_timestamp_column,
    parse_value_columns,
    read_selected_rows,
)

VALID_RANGES = {
    "temperature_c": (-70, 60),
    "dew_point_c": (-90, 40),
    "relative_humidity_pct": (0, 110),
    "wind_speed_ms": (0, 80),
    "irradiance_wm2": (-50, 1600),
    "mean_radiant_temperature_c": (-90, 100),
    "utci_c": (-100, 70),
}
MAX_INTERVAL_MINUTES = 360


def read_weather(file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    """Return the observations in `file`. A value outside `VALID_RANGES` is an error."""
    readers = {
        None: _read_weather_table,
        "noaa_isd": read_noaa_isd,
        "noaa_isd_lite": read_noaa_isd_lite,
        "open_meteo": read_open_meteo,
        "epw": read_epw,
        "netcdf": _read_weather_grid,
    }
    rows = readers[config.format](file, config)
    if config.format and rows.is_empty():
        message = "the file has no weather observations. Download it again, or correct `where`."
        raise InputError(message, code="empty_file")
    rows = rows if "minutes_after" in rows.columns else rows.with_columns(minutes_after=0)
    _validate_interval(rows)
    hint = " Set `temperature_unit` or `wind_unit`, or list missing-value codes under `missing`."
    for name, (minimum, maximum) in VALID_RANGES.items():
        if name in rows.columns:
            validate_rows(
                rows,
                ~pl.col(name).is_between(minimum, maximum),
                f"{name} cannot be {{{name}:g}}: the valid range is {minimum} to {maximum}."
                + ("" if config.format else hint),
                code="invalid_value",
            )
    return rows


def _read_weather_grid(file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    with require_geo_extra():
        from meterhouse.orchestration.ingest.reference_data.netcdf import read_netcdf

        return read_netcdf(file, config)


def _read_weather_table(file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    rows, table = read_selected_rows(file, config)
    rows = parse_value_columns(rows, list(VALID_RANGES), config, table)
    rows = parse_timestamp_column(rows, "timestamp", config)
    if "period" in rows.columns:
        rows = add_period_offsets(rows, config.interval_minutes, config.first_period)
        validate_rows(
            rows,
            pl.col("stamp").is_null(),
            '"{period}" is not a period number.',
            code="invalid_timestamp",
        )
    else:
        rows = rows.with_columns(minutes_after=0)
    keys = "area_id", "stamp", "minutes_after", "utc_offset_minutes"
    has_conflict = rows.select(pl.col("temperature_c").n_unique().over(keys) > 1).to_series()
    if len(rows) > 24 and has_conflict.sum() > 0.7 * len(rows):
        raise InputError(
            "most timestamps have several temperatures. Map the location column to `area_id`, or "
            "select one location with `where`. If the time is in a separate column, map "
            'timestamp = ["date", "time"].',
            code="conflicting_rows",
        )
    humidity = rows["relative_humidity_pct"].drop_nulls()
    if len(humidity) > 24 and (humidity <= 1).all():
        message = "relative_humidity_pct never exceeds 1. Convert it from a fraction to percent."
        raise InputError(message, code="invalid_unit")
    temperatures = pl.col([name for name in VALID_RANGES if name.endswith("_c")])
    return rows.with_columns(
        convert_to_celsius(temperatures, config.temperature_unit),
        pl.col("wind_speed_ms") * WIND_SCALES[config.wind_unit],
    )


def _validate_interval(rows: pl.DataFrame) -> None:
    timestamp = pl.col("stamp") + pl.duration(minutes="minutes_after")
    steps = rows.select(timestamp.unique().sort().diff().drop_nulls()).to_series()
    step_minutes = steps.dt.total_minutes()
    if len(step_minutes) and (step_minutes > MAX_INTERVAL_MINUTES).all():
        raise InputError(
            f"the observations are {step_minutes.sort()[0] // 60} hours or more apart, and the "
            f"maximum interval for weather is {MAX_INTERVAL_MINUTES // 60} hours.",
            code="unsupported_interval",
        )
