"""Reader of area variables: a plain table, the Social Vulnerability Index (SVI), or a raster."""

import re
from collections.abc import Sequence

import polars as pl

from meterhouse.orchestration.config.reference_data import AreasConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import add_default_columns
from meterhouse.orchestration.ingest.parsers.input_errors import require_geo_extra, validate_rows
from meterhouse.orchestration.ingest.parsers.numbers import is_blank
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile, normalize_name, trim_text
from meterhouse.orchestration.ingest.reference_data.crosswalk import (
    Crosswalk,
    apply_crosswalk,
    read_crosswalk,
)
from meterhouse.orchestration.ingest.reference_data.table_reader import (
    convert_to_snake_case,
    parse_value_columns,
    read_selected_rows,
    rename_unmapped_columns,
    restore_leading_zeros,
)

SVI_MISSING_VALUE = -999.0
SVI_POPULATION_COLUMN = "e_totpop"
SVI_DEFAULT_COLUMNS = re.compile(r"rpl_.*|ep_.*")
SVI_COUNT_COLUMNS = re.compile(r"e_(?!pci).*|area_sqmi")
# The Census Bureau's sentinel values for an estimate that could not be computed.
CENSUS_MISSING_VALUES = tuple(-111_111_111.0 * digit for digit in (2, 3, 5, 6, 8, 9))
KEY_COLUMNS = ("line", "area_id")


def read_areas(file: InputFile, config: AreasConfig) -> pl.DataFrame:
    """Return one row for each area and variable or, with a crosswalk, each tract of those."""
    if config.format == "raster":
        with require_geo_extra():
            from meterhouse.orchestration.ingest.reference_data.raster import (
                compute_zonal_statistics,
            )
        return compute_zonal_statistics(file, config)
    crosswalk = read_crosswalk(file, config.crosswalk) if config.crosswalk else None
    is_svi = config.format == "svi"
    config = add_default_columns(config, area_id="FIPS") if is_svi else config
    rows, table = read_selected_rows(file, config)
    rows = rename_unmapped_columns(rows, table)
    if is_svi:
        rows = rows.with_columns(area_id=restore_leading_zeros(pl.col("area_id"), 5, 11))
        is_fips_code = pl.col("area_id").str.contains(r"^\d+$")
        validate_rows(rows, ~is_fips_code, '"{area_id}" is not a FIPS code.', code="invalid_id")
        config = _apply_svi_defaults(config, rows.columns, crosswalk)

    rate_columns, count_columns, share_columns = (
        _resolve_columns(names or (), rows)
        for names in (config.variables, config.counts, config.shares)
    )
    if not (rate_columns or count_columns or share_columns):
        rate_columns = _find_numeric_columns(rows)
    population_columns = _resolve_columns([config.population] if config.population else [], rows)
    value_columns = list(
        dict.fromkeys([*rate_columns, *count_columns, *share_columns, *population_columns])
    )
    config = config.model_copy(update={"missing": (*config.missing, *CENSUS_MISSING_VALUES)})
    rows = parse_value_columns(
        rows.select(*KEY_COLUMNS, *value_columns), value_columns, config, table
    )
    population = pl.col(population_columns[0]) if population_columns else pl.lit(1.0)
    for name in share_columns:
        validate_rows(
            rows,
            pl.col(name) > population,
            "a column in `shares` exceeds the `population` column.",
            code="invalid_value",
        )
    shares = {
        f"{name}_share": pl.when(population > 0).then(pl.col(name) / population)
        for name in share_columns
    }
    variables = list(dict.fromkeys([*rate_columns, *count_columns, *shares]))
    rows = (
        rows.with_columns(**shares, _population=population)
        .unpivot(variables, index=[*KEY_COLUMNS, "_population"])
        .rename({"_population": "population"})
        .with_columns(is_count=pl.col("variable").is_in(count_columns))
    )
    return apply_crosswalk(rows, crosswalk) if crosswalk else rows


def _apply_svi_defaults(
    config: AreasConfig, column_names: list[str], crosswalk: Crosswalk | None
) -> AreasConfig:
    """Return `config` with SVI's variables, classified as counts or rates by their prefix."""
    names = [convert_to_snake_case(name) for name in config.variables or ()]
    if not (names or config.counts or config.shares):
        names = list(filter(SVI_DEFAULT_COLUMNS.fullmatch, column_names))
        if not names:
            message = "the file has no RPL_ or EP_ columns. List the columns in `variables`."
            raise InputError(message, code="missing_column")
        if crosswalk is None or crosswalk.is_tract_to_zip:
            names.append(SVI_POPULATION_COLUMN)
    return config.model_copy(
        update={
            "variables": [name for name in names if not SVI_COUNT_COLUMNS.fullmatch(name)],
            "counts": [*config.counts, *filter(SVI_COUNT_COLUMNS.fullmatch, names)],
            "population": config.population or SVI_POPULATION_COLUMN,
            "missing": (*config.missing, SVI_MISSING_VALUE),
        }
    )


def _resolve_columns(names: Sequence[str], rows: pl.DataFrame) -> list[str]:
    """Return the column of `rows` for each of `names`, ignoring case and separators."""
    columns = {normalize_name(name): name for name in rows.columns if name not in KEY_COLUMNS}
    for name in names:
        if normalize_name(name) not in columns:
            raise InputError(
                f'the file has no column "{name}". If it is mapped in `columns`, use the new name.',
                code="missing_column",
            )
    return [columns[normalize_name(name)] for name in names]


def _find_numeric_columns(rows: pl.DataFrame) -> list[str]:
    """Return the columns in which at least half of the non-blank cells start like a number."""
    number_prefix = r"^['\p{Sc}\s]*[-+(\u2212]?\p{Sc}?[\d.,]"
    numeric_columns = [
        name
        for name in rows.columns
        if name not in KEY_COLUMNS
        and rows.remove(is_blank(pl.col(name)))
        .select(trim_text(pl.col(name)).str.contains(number_prefix).mean() >= 0.5)
        .item()
    ]
    if len(rows) and not numeric_columns:
        raise InputError("the file has no numeric column besides area_id.", code="missing_column")
    return numeric_columns
