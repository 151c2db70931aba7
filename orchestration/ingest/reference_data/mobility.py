"""Reader of mobility: a plain table, or Google's Community Mobility Reports."""

import difflib
from collections.abc import Sequence

import polars as pl

from meterhouse.orchestration.config.reference_data import MobilityConfig
from meterhouse.orchestration.errors import InputError
from meterhouse.orchestration.ingest.parsers.column_mapping import (
    MappedTable,
    add_default_columns,
    map_columns,
    parse_id,
)
from meterhouse.orchestration.ingest.parsers.input_errors import validate_rows
from meterhouse.orchestration.ingest.parsers.raw_table import InputFile
from meterhouse.orchestration.ingest.reference_data.table_reader import (
    parse_timestamp_column,
    parse_value_columns,
    read_selected_rows,
    restore_leading_zeros,
)

VALUE_COLUMNS = ("retail_recreation_pct", "transit_pct")
SUBREGION_COLUMNS = ("sub_region_1", "sub_region_2", "metro_area")
CODE_COLUMNS = ("country_region_code", "iso_3166_2_code", "census_fips_code", "place_id")
GOOGLE_RETAIL_COLUMN = "retail_and_recreation_percent_change_from_baseline"
GOOGLE_TRANSIT_COLUMN = "transit_stations_percent_change_from_baseline"


def read_mobility(file: InputFile, config: MobilityConfig) -> pl.DataFrame:
    """Return one row for each area and date."""
    read_rows = _read_google_report if config.format else read_selected_rows
    rows, table = read_rows(file, config)
    rows = parse_value_columns(rows, VALUE_COLUMNS, config, table)
    for name in VALUE_COLUMNS:
        validate_rows(
            rows,
            pl.col(name) < -100,
            f"{name} cannot be {{{name}:g}}. List missing-value codes under `missing`.",
            code="invalid_value",
        )
    return parse_timestamp_column(rows, "date", config).with_columns(date=pl.col("stamp").dt.date())


def _read_google_report(
    file: InputFile, config: MobilityConfig
) -> tuple[pl.DataFrame, MappedTable]:
    """Return the rows of the regions that `place` or `places` selects, and their table."""
    config = add_default_columns(config, retail_recreation_pct=GOOGLE_RETAIL_COLUMN)
    optional = [*SUBREGION_COLUMNS, *CODE_COLUMNS, GOOGLE_TRANSIT_COLUMN]
    table = map_columns(file, config, ["date", "country_region", "sub_region_1"], optional)
    schema = table.rows.collect_schema()
    columns = {
        name: parse_id(pl.col(name) if name in schema else pl.lit(None)) for name in optional
    }
    subregions = [columns[name] for name in SUBREGION_COLUMNS]
    # A file mixes countries, regions and districts, so a region is identified by its full path.
    region = pl.concat_str(
        parse_id(pl.col("country_region")), *subregions, separator="/", ignore_nulls=True
    )
    is_country = pl.all_horizontal(subregion.is_null() for subregion in subregions)
    rows = table.rows.filter("is_selected", region != "").with_columns(region=region)
    region_codes = (
        rows.select(
            "region",
            country_code=pl.when(is_country).then(columns["country_region_code"]),
            iso_code=columns["iso_3166_2_code"],
            fips_code=restore_leading_zeros(columns["census_fips_code"], 5),
            place_id=columns["place_id"],
        )
        .unique()
        .collect(engine="streaming")
    )
    area_queries: Sequence[tuple[str | None, str | None]] = list(config.places.items()) or [
        (file.constant_columns.get("area_id"), config.place)
    ]
    distinct_queries = dict.fromkeys(query for _, query in area_queries)
    regions = {query: _resolve_region(query, region_codes) for query in distinct_queries}
    area_regions = pl.DataFrame(
        [(area_id, regions[query]) for area_id, query in area_queries],
        {"area_id": pl.String, "region": pl.String},
        orient="row",
    )
    transit = pl.col("transit_pct") if "transit_pct" in schema else columns[GOOGLE_TRANSIT_COLUMN]
    rows = rows.select("line", "region", "date", "retail_recreation_pct", transit_pct=transit)
    rows = rows.join(area_regions.lazy(), "region")
    return rows.collect(engine="streaming").sort("line", "area_id"), table


def _resolve_region(query: str | None, region_codes: pl.DataFrame) -> str:
    """Return the region that `query` identifies: a code, or a path suffix like "Travis County"."""
    regions = sorted(set(region_codes["region"]))
    if query is None:
        if len(regions) == 1:
            return regions[0]
        raise InputError(
            f"the file has {len(regions):,} places. Select one with `place`, such as "
            f"{_format_examples(regions)}.",
            code="invalid_location",
        )
    key = "/".join(level.strip() for level in query.lower().split("/"))
    is_exact_match = pl.any_horizontal(pl.all().str.to_lowercase() == key)
    matches = sorted(set(region_codes.filter(is_exact_match)["region"]))
    matches = matches or [region for region in regions if region.lower().endswith(f"/{key}")]
    if len(matches) > 1:
        raise InputError(
            f'"{query}" matches {len(matches)} places. Use a full name: '
            f"{_format_examples(matches)}.",
            code="invalid_location",
        )
    if not matches:
        suggestions = [region for region in regions if key in region.lower().rpartition("/")[2]]
        suggestions = suggestions or difflib.get_close_matches(query, regions, cutoff=0)
        raise InputError(
            f'the file has no place "{query}". The closest matches are '
            f"{_format_examples(suggestions)}.",
            code="invalid_location",
        )
    return matches[0]


def _format_examples(regions: list[str]) -> str:
    return ", ".join(f'"{region}"' for region in regions[:4])
