"""Readers of point weather formats: NOAA ISD and ISD-Lite, EnergyPlus EPW, and Open-Meteo CSV.

Each format defines its own time zone and units.
"""

import math
import re

import polars as pl

from meterhouse.orchestration.config.reference_data import WeatherConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import add_default_columns
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.numbers import parse_number_columns
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, iterate_records, trim_text
from meterhouse.orchestration.ingest.reference_data.table_reader import (
    parse_timestamp_column,
    read_selected_rows,
    validate_unique_headers,
)

WIND_SCALES = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704, "knots": 1852 / 3600}
"""Factors that convert to m/s."""

DATE_FIELD_INDICES = {"year": 0, "month": 1, "day": 2, "hour": 3}
ISD_LITE_FIELD_INDICES = {"temperature_c": 4, "dew_point_c": 5, "wind_speed_ms": 8}
ISD_REJECTED_QUALITY_CODES = ["2", "3", "6", "7"]  # suspect or erroneous
# Each field's index, and the lowest value that means missing.
EPW_FIELDS = {
    "temperature_c": (6, 99),
    "dew_point_c": (7, 99),
    "relative_humidity_pct": (8, 999),
    "irradiance_wm2": (13, 9999),
    "wind_speed_ms": (21, 999),
}
OPEN_METEO_COLUMNS = {
    "temperature_2m": "temperature_c",
    "dew_point_2m": "dew_point_c",
    "dewpoint_2m": "dew_point_c",
    "relative_humidity_2m": "relative_humidity_pct",
    "relativehumidity_2m": "relative_humidity_pct",
    "shortwave_radiation": "irradiance_wm2",
}
OPEN_METEO_WIND_UNITS = {"mp/h": "mph", "kn": "knots"}
UTCI_ROUGHNESS_LENGTH_M = 0.01


def convert_to_celsius(temperature: pl.Expr, unit: str) -> pl.Expr:
    """Convert `temperature` from `unit`, which is C, F or K."""
    return {"C": temperature, "F": (temperature - 32) / 1.8, "K": temperature - 273.15}[unit]


def _validate_single_station(rows: pl.DataFrame, station_header: str) -> None:
    """Raise InputError if an area has rows of more than one `station`."""
    validate_rows(
        rows,
        pl.col("station") != pl.col("station").first().over("area_id"),
        "{station} is a second location for one area. Select one with `where`, or make each an "
        f'area: columns = {{{{ area_id = "{station_header}" }}}}.',
        code="invalid_location",
    )


def read_noaa_isd(file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    """Read Global Hourly CSV. Missing, suspect and erroneous values become NULL."""
    config = add_default_columns(config, timestamp="DATE", temperature_c="TMP")
    rows, table = read_selected_rows(file, config)
    columns = {
        header.upper(): pl.col(f"column_{index}")
        for index, header in table.unmapped_columns.items()
    }
    null_column = pl.lit(None, pl.String)
    rows = rows.with_columns(
        station=columns.get("STATION", null_column),
        dew_point_c=columns.get("DEW", null_column),
        wind_speed_ms=columns.get("WND", null_column),
    )
    _validate_single_station(rows, "STATION")
    value_columns = ("temperature_c", "dew_point_c", "wind_speed_ms")
    for name in value_columns:
        # Calm wind (type C) may be written with a missing speed.
        text = trim_text(pl.col(name)).str.replace(r",C,9999,", ",C,0000,")
        groups = text.str.extract_groups(r"(?:^|,)(?<tenths>[-+]?\d{4}),(?<quality>\w)$").struct
        tenths = groups.field("tenths").cast(pl.Float64)
        validate_rows(
            rows,
            text.is_not_null() & tenths.is_null(),
            f'"{{{name}}}" is not an ISD value and quality code, such as "+0215,1".',
            code="invalid_number",
        )
        is_valid = (tenths != 9999) & ~groups.field("quality").is_in(ISD_REJECTED_QUALITY_CODES)
        rows = rows.with_columns(pl.when(is_valid).then(tenths / 10).alias(name))
    rows = parse_timestamp_column(rows, "timestamp", config)
    return rows.select("line", "area_id", "stamp", *value_columns, utc_offset_minutes=0)


def read_noaa_isd_lite(file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    """Read ISD-Lite, whose values are in tenths and whose timestamps are in UTC."""
    records = [
        (line_number, " ".join(cells).split())
        for line_number, cells in iterate_records(file, config)
    ]
    return _parse_positional_fields(records, ISD_LITE_FIELD_INDICES).with_columns(
        pl.col(*ISD_LITE_FIELD_INDICES).replace(-9999, None) / 10,
        area_id=pl.lit(file.constant_columns.get("area_id")),
        utc_offset_minutes=0,
    )


def read_epw(file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    """Read EPW, whose timestamps are hour-ending and in standard time."""
    records = list(iterate_records(file, config))
    keywords = [cells[0].upper() for _, cells in records[:8]]
    if keywords[:1] != ["LOCATION"] or "DATA PERIODS" not in keywords:
        message = "the file does not start with an EPW header, from LOCATION to DATA PERIODS."
        raise InputError(message, 1, code="malformed_file")
    line_number, location = records[0]
    if len(location) != 10 or not re.fullmatch(r"[-+]?(1[0-4]|0?\d)(\.\d*)?", location[8]):
        message = "LOCATION must have 10 fields, with the UTC offset in hours as field 9."
        raise InputError(message, line_number, code="malformed_file")
    field_indices = {name: index for name, (index, _) in EPW_FIELDS.items()}
    rows = _parse_positional_fields(records[keywords.index("DATA PERIODS") + 1 :], field_indices)
    validate_rows(
        rows,
        pl.col("stamp").diff().dt.total_days().abs() > 300,
        "the months are from different years, so this is a typical meteorological year and not "
        "observed weather. Use an actual meteorological year (AMY).",
        code="unsupported_content",
    )
    return rows.with_columns(
        *(pl.when(pl.col(name) < limit).then(name) for name, (_, limit) in EPW_FIELDS.items()),
        area_id=pl.lit(file.constant_columns.get("area_id")),
        stamp=pl.col("stamp") - pl.duration(hours=1),
        utc_offset_minutes=round(60 * float(location[8])),
    )


def _parse_positional_fields(
    records: list[tuple[int, list[str]]], field_indices: dict[str, int]
) -> pl.DataFrame:
    """Parse the numbers at `field_indices` of headerless `records`, and add `stamp`."""
    field_indices = DATE_FIELD_INDICES | field_indices
    min_field_count = max(field_indices.values()) + 1
    for line_number, cells in records:
        if len(cells) < min_field_count:
            message = f"the line has {len(cells)} fields, and needs at least {min_field_count}."
            raise InputError(message, line_number, code="malformed_file")
    rows = pl.DataFrame(
        [
            (line_number, *(cells[index] for index in field_indices.values()))
            for line_number, cells in records
        ],
        {"line": pl.Int64} | dict.fromkeys(field_indices, pl.String),
        orient="row",
    )
    rows = parse_number_columns(rows, list(field_indices))
    rows = rows.cast(dict.fromkeys(DATE_FIELD_INDICES, pl.Int64))
    day = pl.format("{}-{}-{}", "year", "month", "day").str.to_datetime("%F", strict=False)
    rows = rows.with_columns(stamp=day + pl.duration(hours="hour"))
    is_valid = (pl.col("stamp").dt.year() > 1900) & pl.col("hour").is_between(0, 24)
    validate_rows(
        rows,
        ~is_valid.fill_null(False),
        "the line does not start with a valid year, month, day and hour.",
        code="invalid_timestamp",
    )
    return rows


def read_open_meteo(file: InputFile, config: WeatherConfig) -> pl.DataFrame:
    """Read the hourly section of an Open-Meteo CSV download."""
    sections = _read_open_meteo_sections(file, config)
    if len(sections) < 2 or "utc_offset_seconds" not in sections[0].columns:
        message = "the file does not start with Open-Meteo's latitude,longitude,... header."
        raise InputError(message, 1, code="malformed_file")
    hourly_sections = [
        section
        for section in sections
        if any(header.split(" (")[0] == "temperature_2m" for header in section.columns)
    ]
    if not hourly_sections:
        raise InputError("the file has no hourly temperature_2m.", code="missing_column")
    if {*config.where, *config.columns} - {"location_id", "area_id"}:
        message = "for this format, `where` accepts only location_id, and `columns` only area_id."
        raise InputError(message, code="invalid_config")
    rows, location_id = max(hourly_sections, key=len), pl.col("location_id")
    if "location_id" in config.where:
        rows = rows.filter(location_id.is_in(config.where["location_id"]))
    conversions = _build_open_meteo_conversions(rows.columns)
    rows = parse_number_columns(
        rows, [conversion.meta.root_names()[0] for conversion in conversions.values()]
    )
    locations = parse_number_columns(sections[0], ["utc_offset_seconds"])
    validate_rows(
        locations,
        ~(location_id.is_first_distinct() & pl.col("utc_offset_seconds").is_not_null()),
        "a location must have a unique location_id and a utc_offset_seconds.",
        code="malformed_file",
    )
    # One UTC offset applies to the whole file, even if it names a time zone with daylight saving.
    offset = location_id.replace_strict(
        locations["location_id"], locations["utc_offset_seconds"] / 60
    )
    constant_area_id = pl.lit(file.constant_columns.get("area_id"), pl.String)
    rows = parse_timestamp_column(rows, "time", config).select(
        "line",
        "stamp",
        **conversions,
        station=location_id,
        area_id=location_id if config.columns else constant_area_id,
        utc_offset_minutes=pl.coalesce("utc_offset_minutes", offset),
    )
    _validate_single_station(rows, "location_id")
    if "irradiance_wm2" not in conversions:
        return rows
    # Irradiance is the mean of the preceding interval. The other variables are instantaneous.
    interval_start = pl.col("stamp") - pl.col("stamp").unique().sort().diff().min()
    irradiance_rows = rows.select(
        "line", "area_id", "utc_offset_minutes", "irradiance_wm2", stamp=interval_start
    ).drop_nulls("stamp")
    return pl.concat([rows.drop("irradiance_wm2"), irradiance_rows], how="diagonal")


def _read_open_meteo_sections(file: InputFile, config: WeatherConfig) -> list[pl.DataFrame]:
    """Return the table of locations, then each current, hourly and daily table in the file."""
    sections: list[tuple[list[str], list[list]]] = []
    for line_number, cells in iterate_records(file, config):
        if cells[0].lower() in ("latitude", "location_id", "time"):
            validate_unique_headers(cells, line_number)
            sections.append(([cell.lower() for cell in cells], []))
        elif sections:
            header, rows = sections[-1]
            if len(cells) > len(header):
                message = f"the row has more cells than the header's {len(header)}."
                raise InputError(message, line_number, code="malformed_file")
            rows.append([line_number, *cells, *[None] * (len(header) - len(cells))])
    tables = (
        pl.DataFrame(rows, {"line": pl.Int64} | dict.fromkeys(header, pl.String), orient="row")
        for header, rows in sections
    )
    return [
        table if "location_id" in table.columns else table.with_columns(location_id=pl.lit("0"))
        for table in tables
    ]


def _build_open_meteo_conversions(headers: list[str]) -> dict[str, pl.Expr]:
    """Return, by standard column name, an expression that converts from the header's unit."""
    conversions, wind_speeds_by_height = {}, {}
    for header in headers:
        variable, _, unit = header.removesuffix(")").partition(" (")
        column = pl.col(header)
        unit_error = InputError(f'the unit of "{header}" is not supported.', code="invalid_unit")
        if match := re.fullmatch(r"wind_?speed_([1-9]\d*)m", variable):
            if (scale := WIND_SCALES.get(OPEN_METEO_WIND_UNITS.get(unit, unit))) is None:
                raise unit_error
            wind_speeds_by_height[int(match[1])] = column * scale
        elif column_name := OPEN_METEO_COLUMNS.get(variable):
            if column_name.endswith("_c"):
                if unit[-1:] not in ("c", "f"):
                    raise unit_error
                column = convert_to_celsius(column, unit[-1].upper())
            conversions[column_name] = column
    if wind_speeds_by_height:
        # Scale to a height of 10 m with the logarithmic wind profile that UTCI assumes.
        height_m = min(wind_speeds_by_height)
        scale = math.log(10 / UTCI_ROUGHNESS_LENGTH_M) / math.log(
            height_m / UTCI_ROUGHNESS_LENGTH_M
        )
        conversions["wind_speed_ms"] = wind_speeds_by_height[height_m] * scale
    return conversions
