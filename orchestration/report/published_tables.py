"""Read access to the published tables, with the privacy rules of the reader's audience."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from functools import cached_property
from pathlib import Path

import duckdb
import polars as pl

from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.report import privacy
from meterhouse.orchestration.report.formatting import Row, format_name, format_title

CATEGORY_COLUMNS = ["building_class", "commodity"]
"""A category is a building class and a commodity, such as residential gas."""

_SCHEMA_ERRORS = (
    duckdb.BinderException,
    duckdb.CatalogException,
    pl.exceptions.ColumnNotFoundError,
    pl.exceptions.SchemaError,
    KeyError,
)


class PublishedTables:
    """The tables in `database`, as seen by the readers of report.html or by the study's owner.

    If `is_public`, small groups of households are suppressed and long lists are truncated.
    Labels never contain a meter id, whatever the audience.
    """

    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        config: StudyConfig,
        study_directory: Path,
        *,
        is_public: bool,
    ) -> None:
        self.config = config
        self.study_directory = study_directory
        self.is_public = is_public
        self.min_households = privacy.MIN_HOUSEHOLDS if is_public else 1
        self._database = database

    def run_query(self, sql: str, **frames: pl.DataFrame) -> pl.DataFrame:
        """Return the result of `sql`, which can refer to `frames` by their keyword names."""
        for name, frame in frames.items():
            self._database.register(name, frame)
        return self._database.sql(sql).pl()

    def read_result(self, table_name: str) -> pl.DataFrame:
        """Return all rows of `table_name` in the `results` schema, without suppression."""
        return self.run_query(f"from results.{table_name}")

    def truncate_if_public[Items: (list, pl.DataFrame)](
        self, items: Items, max_count: int
    ) -> Items:
        """Return the first `max_count` of `items` for the page, and all of them for the owner."""
        return items[:max_count] if self.is_public else items

    @cached_property
    def stages(self) -> pl.DataFrame:
        """results.stages, with `finished_at` in the study's time zone like every other date."""
        finished_at = pl.col("finished_at").dt.convert_time_zone(self.config.timezone)
        return self.read_result("stages").with_columns(finished_at)

    @cached_property
    def all_series(self) -> pl.DataFrame:
        """The counterfactual's series, largest first, with `is_suppressed` and `min_meters`."""
        return self.run_query(privacy.SERIES_QUERY)

    @cached_property
    def series(self) -> pl.DataFrame:
        """The series that are visible to the audience, each with its `label`."""
        if self.is_public:
            visible = self.all_series.filter(~pl.col("is_suppressed"))
        else:
            visible = self.all_series.with_columns(min_meters=0)
        memberships = self.run_query(privacy.MEMBERSHIP_QUERY, series=visible)
        return visible.with_columns(label=privacy.build_series_labels(visible, memberships))

    @cached_property
    def categories(self) -> list[Row]:
        """The visible study-wide series, one for each category, with its `name`."""
        rows = self.series.filter(scope="study").sort(
            -pl.max("meters").over("commodity"), "commodity", -pl.col("meters")
        )
        return [row | {"name": self.format_category(row)} for row in rows.to_dicts()]

    def format_category(self, series: Row) -> str:
        """Return a name such as "residential gas", or "gas" if no meter has a building class."""
        building_class, commodity = series["building_class"], series["commodity"]
        is_only_class = len(self.all_series.filter(scope="study", commodity=commodity)) == 1
        if building_class == "other" and is_only_class:
            return format_name(commodity)
        return f"{'total' if building_class == 'all' else building_class} {format_name(commodity)}"

    def count_suppressed_series(self, scope: str) -> int:
        return len(self.all_series.filter("is_suppressed", scope=scope))

    def read_series_rows(
        self, table_name: str, series: pl.DataFrame, columns: str = "rows.*"
    ) -> pl.DataFrame:
        """Return the rows of `table_name` for `series`, a subset of `self.series`, with labels.

        Rows in which too few households reported are suppressed. `columns` is an SQL select list.
        """
        return self.run_query(
            f"select {columns}, selected.label from results.{table_name} as rows "
            "join selected using (scope, scope_id, building_class, commodity) "
            "where rows.meters >= selected.min_meters",
            selected=series,
        )

    def find_texts_with_meter_id(self, texts: pl.Series) -> set[str]:
        """Return the user-supplied `texts` that contain a meter id, ignoring punctuation.

        dbt replaces punctuation when it derives a test's name from the values that it tests.
        """
        if texts.is_empty():
            return set()
        punctuation = r"[\W_]+"
        meters = self.run_query("select lower(meter_id) as meter_id from clean.meters").select(
            pl.col("meter_id").str.replace_all(punctuation, " ").str.strip_chars(),
            scope_id=pl.lit(None, pl.String),
        )
        normalized = texts.str.replace_all(punctuation, " ")
        matches = privacy.find_names_with_meter_id(
            normalized, meters.filter(pl.col("meter_id") != "")
        )
        return {text for text, key in zip(texts, normalized, strict=True) if key in matches}

    @cached_property
    def phases_by_title(self) -> dict[str, tuple[date, date]]:
        """The date range of each configured phase, in date order."""
        phases = sorted(self._get_phases().items(), key=lambda item: item[1])
        return {format_title(name): date_range for name, date_range in phases}

    def sort_periods(self, names: pl.Series) -> list[str]:
        """Return the distinct season or phase `names` by date. Unconfigured ones come last."""
        date_ranges = {**self._get_phases(), **self.config.seasons}
        distinct_names = set(names)
        return [
            *sorted(distinct_names & date_ranges.keys(), key=date_ranges.__getitem__),
            *sorted(distinct_names - date_ranges.keys()),
        ]

    def _get_phases(self) -> Mapping[str, tuple[date, date]]:
        counterfactual_config = self.config.get_section("counterfactual")
        return counterfactual_config.phases if counterfactual_config else {}


def filter_by_category(rows: pl.DataFrame, category: Row) -> pl.DataFrame:
    """Return the `rows` that have the building class and commodity of `category`."""
    return rows.filter(**{column: category[column] for column in CATEGORY_COLUMNS})


def is_outdated(stage: Row) -> bool:
    """Return whether the tables of `stage`, a row of results.stages, are not current."""
    return stage["is_stale"] or stage["status"] == "failed"


@contextmanager
def ignore_outdated_schema(stage: Row) -> Iterator[None]:
    """Ignore a missing table or column if an earlier release may have written `stage`'s tables."""
    try:
        yield
    except _SCHEMA_ERRORS:
        if not is_outdated(stage):
            raise
