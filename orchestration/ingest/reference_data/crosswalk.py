"""HUD's crosswalk from census tracts to zip codes."""

from dataclasses import dataclass, replace

import polars as pl

from meterhouse.orchestration.config.reference_data import AreasConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import parse_id
from meterhouse.orchestration.ingest.parsers.input_errors import (
    attribute_errors_to_file,
    validate_rows,
)
from meterhouse.orchestration.ingest.parsers.limits import decompress_file
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile
from meterhouse.orchestration.ingest.reference_data.table_reader import (
    parse_value_columns,
    read_selected_rows,
    restore_leading_zeros,
)

TRACT_DIGITS = 11
RATIO_TOLERANCE = 0.01


@dataclass(frozen=True)
class Crosswalk:
    """The overlaps between tracts and zip codes."""

    overlaps: pl.DataFrame
    """Columns `area_id` (the zip code), `tract`, and `ratio` of residential addresses."""
    is_tract_to_zip: bool
    """HUD publishes two files with the same columns. In TRACT-ZIP, a ratio is the share of the
    tract that lies in the zip code. In ZIP-TRACT, it is the share of the zip code."""


def read_crosswalk(file: InputFile, crosswalk_path: str) -> Crosswalk:
    """Read `crosswalk_path`, relative to the study of `file`, and infer its direction."""
    config = AreasConfig(
        path=crosswalk_path, columns={"area_id": "ZIP", "tract": "TRACT", "ratio": "RES_RATIO"}
    )
    with attribute_errors_to_file(crosswalk_path):
        path = decompress_file(file.study_directory / crosswalk_path, file.temporary_directory)
        rows, table = read_selected_rows(replace(file, path=path, constant_columns={}), config)
        rows = parse_value_columns(rows, ["ratio"], config, table).with_columns(
            area_id=restore_leading_zeros(pl.col("area_id"), 5),
            tract=restore_leading_zeros(parse_id(pl.col("tract")), TRACT_DIGITS),
        )
        validate_rows(
            rows,
            ~pl.col("ratio").is_between(0, 1 + RATIO_TOLERANCE).fill_null(False),
            "RES_RATIO is not between 0 and 1.",
            code="invalid_crosswalk",
        )
        validate_rows(
            rows,
            ~pl.col("tract").str.contains(r"^\d{11}$"),
            '"{tract}" is not an 11-digit tract code.',
            code="invalid_crosswalk",
        )
        overlaps = rows.filter(pl.col("ratio") > 0).select("area_id", "tract", "ratio").unique()
        tract_score, zip_score = (_score_direction(overlaps, key) for key in ("tract", "area_id"))
        if max(tract_score, zip_score) < 0:
            message = "RES_RATIO sums to more than 1 both by tract and by zip code."
            raise InputError(message, code="invalid_crosswalk")
        if tract_score == zip_score < 1:
            raise InputError(
                "the file has too few rows to distinguish TRACT-ZIP from ZIP-TRACT. Use the "
                "complete file.",
                code="invalid_crosswalk",
            )
    return Crosswalk(overlaps, tract_score >= zip_score)


def _score_direction(overlaps: pl.DataFrame, key: str) -> float:
    """Return the share of groups of `key` whose ratios sum to 1, or -1 if any sum exceeds 1."""
    sums = overlaps.group_by(key).agg(pl.sum("ratio"))["ratio"]
    if (sums > 1 + RATIO_TOLERANCE).any():
        return -1
    return int((sums > 1 - RATIO_TOLERANCE).sum()) / max(1, len(sums))


def apply_crosswalk(rows: pl.DataFrame, crosswalk: Crosswalk) -> pl.DataFrame:
    """Join each tract's values to every zip code that it overlaps. dbt aggregates them."""
    if not crosswalk.is_tract_to_zip:
        validate_rows(
            rows,
            pl.col("is_count"),
            "{variable} is a count, and a ZIP-TRACT crosswalk cannot split a tract's count. Use "
            "HUD's TRACT-ZIP file, or list it under `shares`.",
            code="invalid_crosswalk",
        )
    tracts = _aggregate_by_tract(rows)
    matched_overlaps = crosswalk.overlaps.join(tracts, "tract", "semi")
    if matched_overlaps.is_empty():
        message = "no area_id is a tract of the crosswalk, or a block group of one."
        raise InputError(message, code="invalid_crosswalk")
    weight = pl.col("ratio") * (pl.col("population") if crosswalk.is_tract_to_zip else 1)
    # Tracts without data are kept as NULL, so that dbt can detect an incomplete zip code.
    return (
        crosswalk.overlaps.join(matched_overlaps, "area_id", "semi")
        .join(tracts.select("variable", "is_count").unique(), how="cross")
        .join(tracts.drop("is_count"), ["tract", "variable"], "left")
        .with_columns(weight=weight)
        .sort("area_id", "variable", "tract")
    )


def _aggregate_by_tract(rows: pl.DataFrame) -> pl.DataFrame:
    """Aggregate block groups to tracts: sum counts, and average rates weighted by population."""
    geoid = pl.col("area_id").str.replace(r"^\d+US", "")
    # A code may have lost its leading zero, so the maximum length identifies block groups.
    has_block_groups = geoid.str.len_chars().max() > TRACT_DIGITS
    geoid = (
        pl.when(has_block_groups)
        .then(restore_leading_zeros(geoid, TRACT_DIGITS + 1))
        .otherwise(geoid)
    )
    rows = rows.unique(["area_id", "variable", "value"], keep="first", maintain_order=True)
    validate_rows(
        rows,
        ~pl.struct("area_id", "variable").is_first_distinct(),
        "an earlier line has a different value for area_id {area_id}. Remove one.",
        code="conflicting_rows",
    )
    value, population = pl.col("value"), pl.col("population")
    total_weight = population.filter(value.is_not_null()).sum()
    tract = restore_leading_zeros(geoid, TRACT_DIGITS).str.head(TRACT_DIGITS)
    return (
        rows.group_by("variable", "is_count", tract=tract)
        .agg(
            pl.min("line"),
            population.sum(),
            total=pl.when(value.null_count() == 0).then(value.sum()),
            mean=pl.when(total_weight > 0).then((value * population).sum() / total_weight),
        )
        .with_columns(value=pl.when("is_count").then("total").otherwise("mean"))
    )
