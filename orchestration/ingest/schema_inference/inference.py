"""Inference of a file's source config: a named format by its signature, or else a table."""

import re
import tempfile
from pathlib import Path

import polars as pl

from meterhouse.orchestration.config.readings import ReadingsConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.meter_formats import METER_FORMAT_READERS
from meterhouse.orchestration.ingest.parsers.layouts import TIME_HEADER
from meterhouse.orchestration.ingest.parsers.limits import decompress_file
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, normalize_name
from meterhouse.orchestration.ingest.schema_inference.column_roles import (
    EXPORT_CHANNEL,
    ColumnRoles,
    assign_roles,
)
from meterhouse.orchestration.ingest.schema_inference.inferred_config import (
    InferredConfig,
    format_names,
)
from meterhouse.orchestration.ingest.schema_inference.table_sample import TableSample, sample_table
from meterhouse.orchestration.ingest.schema_inference.timestamp_options import (
    infer_timestamp_options,
)
from meterhouse.orchestration.ingest.schema_inference.value_options import infer_value_options
from meterhouse.orchestration.paths import StudyPaths

SIGNATURE_SEARCH_BYTES = 65_536
FORMAT_SIGNATURES = {
    ("readings", "green_button_xml"): r"\A\s*<.*(naesb\.org/espi|IntervalBlock)",
    ("readings", "nem12"): r"\A\s*(100,NEM12|200,[^\n]*\n300,\d{8},)",
    ("readings", "smart_meter_texas"): r"ESIID\W+USAGE_DATE\W+REVISION_DATE",
    ("readings", "green_button_csv"): r"^TYPE\W+DATE\W[^\n]*(USAGE|IMPORT)",
    ("weather", "epw"): r"\ALOCATION,.*^DATA PERIODS",
    ("weather", "noaa_isd"): r"\ASTATION,DATE,[^\n]*,TMP\b",
    ("weather", "noaa_isd_lite"): r"\A\d{4}( \d\d){3}( +-?\d+){8}\s",
    ("weather", "open_meteo"): r"\A[^\n]*latitude,longitude,elevation,utc_offset_seconds",
    ("weather", "netcdf"): r"\A(CDF[\x01\x02]|.HDF\r\n)",
    ("mobility", "google"): r"\A[^\n]*retail_and_recreation_percent_change",
    ("areas", "svi"): r"\A[^\n]*\bFIPS\b[^\n]*\bRPL_THEMES\b",
    ("income", "irpef"): r"\A[^\n]*Anno di imposta[^\n]*Reddito complessivo",
}
"""Regexes by source name and format."""
LAYOUT_DESCRIPTIONS = {
    "long": "Each row is one reading.",
    "meter_columns": "Each meter has a column.",
    "interval_columns": "Each row is a day, with a column for each interval.",
}


def infer_source_config(path: Path, encoding: str) -> InferredConfig:
    """Return the source config that reads `path`, with warnings for uncertain options."""
    inferred = InferredConfig()
    inferred.set_option("path", _make_relative_to_study(path.absolute()).as_posix())
    if encoding != "utf-8":
        inferred.set_option("encoding", encoding)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        file = InputFile(decompress_file(path, directory), {}, path.parent, directory)
        if match := _detect_format(file.path, encoding):
            inferred.source_name, format_name = match
            _describe_named_format(file, format_name, inferred)
        else:
            table = sample_table(file, inferred)
            roles = assign_roles(table, inferred)
            _set_layout(roles, inferred)
            _set_column_mapping(roles, inferred)
            _set_meter_options(table, roles, path, inferred)
            infer_value_options(table, roles, path, inferred)
            infer_timestamp_options(table, roles, inferred)
    return inferred


def _make_relative_to_study(path: Path) -> Path:
    """Return `path` relative to the study that contains it, if any, so the study is movable."""
    for directory in path.parents:
        if StudyPaths(directory).study_file.exists():
            return path.relative_to(directory)
    return path


def _detect_format(path: Path, encoding: str) -> tuple[str, str] | None:
    """Return the source name and format whose signature matches the start of `path`."""
    with path.open("rb") as stream:
        prefix = stream.read(SIGNATURE_SEARCH_BYTES).decode(encoding, "replace")
    prefix = prefix.lstrip("\ufeff").replace('"', "")
    flags = re.IGNORECASE | re.MULTILINE | re.DOTALL
    matches = (key for key, regex in FORMAT_SIGNATURES.items() if re.search(regex, prefix, flags))
    return next(matches, None)


def _describe_named_format(file: InputFile, format_name: str, inferred: InferredConfig) -> None:
    """Set `format` and, for readings, parse the file and report its totals."""
    inferred.set_option("format", format_name)
    inferred.add_observation(f"The file is in the {format_name} format.")
    if format_name == "google":
        inferred.add_choice("place", ["Country/Region"], "if the file has several places, set one.")
    if format_name not in METER_FORMAT_READERS:
        return
    try:
        table = METER_FORMAT_READERS[format_name](file, ReadingsConfig(**inferred.options))
        rows = table.rows.collect()
    except InputError as error:
        location = f"at line {error.line}, " if error.line else ""
        inferred.add_warning(f"this block cannot read the file yet: {location}{error}")
        return
    valid_rows = rows.filter("is_selected", pl.col("value").is_not_null())
    for (commodity,), readings in valid_rows.group_by("commodity", maintain_order=True):
        unit = "m3" if commodity == "water" else "kWh"
        meter_ids = format_names(readings["meter_id"].drop_nulls().unique().sort().to_list())
        inferred.add_observation(
            f"{commodity}: {len(readings):,} readings, {readings['value'].sum():,.3f} {unit}, "
            f"from {meter_ids}."
        )
    if rejected_count := len(rows) - len(valid_rows):
        inferred.add_observation(
            f"{rejected_count:,} more are blank, superseded or not energy, and will be rejected."
        )
    if format_name == "green_button_csv":
        inferred.add_choice(
            "clock",
            ["America/Los_Angeles"],
            "the timestamps are local, with no time zone. Set `clock` if it is not the study's.",
        )


def _set_layout(roles: ColumnRoles, inferred: InferredConfig) -> None:
    inferred.add_observation(LAYOUT_DESCRIPTIONS[roles.layout])
    if roles.layout != "long":
        is_ambiguous = (
            roles.layout == "interval_columns"
            and not TIME_HEADER.match(roles.value_columns[0].header)
            and not roles.meter_column
        )
        warning = 'the numbered columns are assumed to be intervals. For meters: "meter_columns".'
        inferred.set_option("layout", roles.layout, warning if is_ambiguous else "")


def _set_column_mapping(roles: ColumnRoles, inferred: InferredConfig) -> None:
    """Set `columns` for the headers that are not matched by default, and `exports`."""
    columns = {
        "meter_id": roles.meter_column,
        "period": roles.period_column,
        "channel": roles.channel_column,
        "value": roles.value_columns[0] if roles.layout == "long" else None,
    }
    time_headers = [column.header for column in roles.time_columns]
    headers = {"timestamp": time_headers[0] if len(time_headers) == 1 else time_headers}
    headers |= {name: column.header for name, column in columns.items() if column}
    mapping = {
        name: header
        for name, header in headers.items()
        if name in ("period", "channel") or normalize_name(str(header)) != normalize_name(name)
    }
    if mapping:
        inferred.set_option("columns", mapping)
    if roles.channel_column:
        channels = roles.channel_column.list_distinct_values()
        inferred.set_option(
            "exports",
            list(filter(EXPORT_CHANNEL.search, channels)),
            f"the channels are {format_names(channels)}. Those not listed are import.",
        )


def _set_meter_options(
    table: TableSample, roles: ColumnRoles, path: Path, inferred: InferredConfig
) -> None:
    if roles.layout == "meter_columns":
        key_count = len(roles.time_columns) + bool(roles.period_column)
        if len(table.columns) > len(roles.value_columns) + key_count:
            inferred.set_option("meters", [column.header for column in roles.value_columns])
    elif column := roles.meter_column:
        distinct_count = table.raw_table.rows.select(column.expression.drop_nulls().n_unique())
        meter_count = distinct_count.collect(engine="streaming").item()
        examples = format_names(column.list_distinct_values()[:3])
        inferred.add_observation(f"The file has {meter_count:,} meter(s), such as {examples}.")
    else:
        inferred.set_option(
            "meter_id",
            path.name.partition(".")[0] or "main",
            "no column identifies the meter. If the path does, use {meter_id} in `path` instead.",
        )
