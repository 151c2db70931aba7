"""Helpers that ingest one file with one source config."""

import io
import tempfile
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import polars as pl

from meterhouse.orchestration.cli.inspect import inspect_file
from tests.support.studies import ingest_rows, write_files


def ingest_block(directory, source_name, source_block, files=None):
    """Ingest TOML `source_block` in a new study under `directory`, and return the landed rows."""
    # A study requires a readings block, even if only another source is ingested.
    readings_block = "" if source_name == "readings" else '[[readings]]\npath = "unused.csv"\n'
    study_toml = f'timezone = "UTC"\n{readings_block}{source_block}'
    study_directory = Path(tempfile.mkdtemp(dir=directory))
    write_files(study_directory, (files or {}) | {"study.toml": study_toml})
    return ingest_rows(study_directory, source_name)


def ingest_file(directory, source_name, content, options="", name="file.csv", auxiliary_files=None):
    """Ingest `content` (text, bytes or a Path) with the TOML `options`, and return its rows."""
    path, files = (content, {}) if isinstance(content, Path) else (name, {name: content})
    source_block = f'[[{source_name}]]\npath = "{path}"\n{options}'
    return ingest_block(directory, source_name, source_block, files | (auxiliary_files or {}))


def run_inspect(path, **options):
    """Return the output of `meterhouse inspect`, and the options of the block in it."""
    with redirect_stdout(io.StringIO()) as output:
        inspect_file(path, **options)
    ((inferred_options,),) = tomllib.loads(output.getvalue()).values()
    return output.getvalue(), inferred_options


def add_utc_column(rows):
    return rows.with_columns(utc=pl.col("stamp") - pl.duration(minutes="utc_offset_minutes"))


def filter_valid_rows(rows):
    return rows.filter(pl.col("problem").is_null())


def sum_by_series(rows):
    """Return the sum of the valid values by (meter_id, commodity)."""
    sums = filter_valid_rows(rows).group_by("meter_id", "commodity").agg(pl.sum("value").round(6))
    return {(meter_id, commodity): total for meter_id, commodity, total in sums.rows()}


def index_area_values(rows):
    """Return the values of landed area rows by (area_id, variable)."""
    return {
        (area_id, variable): value
        for area_id, variable, value in rows["area_id", "variable", "value"].rows()
    }


def ingest_weather(directory, file_format, content, options="", **file_options):
    """Ingest weather in the named `file_format`, and return its rows with a `utc` column."""
    options = f'format = "{file_format}"\n{options}'
    return add_utc_column(ingest_file(directory, "weather", content, options, **file_options))
