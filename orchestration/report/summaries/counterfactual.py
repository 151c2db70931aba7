"""Findings of the counterfactual stage: changes in consumption, net effects and equity slopes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import polars as pl

from meterhouse.orchestration.report.formatting import (
    Row,
    capitalize_first,
    collect_badges,
    format_bounds,
    format_count,
    format_date,
    format_interval,
    format_number,
    format_period,
    format_share,
    format_variable,
    has_partial_coverage,
    is_significant,
)
from meterhouse.orchestration.report.published_tables import (
    CATEGORY_COLUMNS,
    PublishedTables,
    filter_by_category,
)
from meterhouse.orchestration.report.summaries.finding import Finding

MAX_CATEGORIES = 6
MAX_PHASES = 4
MAX_LISTED_AREAS = 4
MAX_NET_FINDINGS_PER_CATEGORY = 2
MAX_EQUITY_FINDINGS = 1
MAX_FALSE_DISCOVERY_RATE = 0.05
# A month with fewer days of readings does not represent the current state.
MIN_LATEST_MONTH_DAYS = 20


class EquitySlopes(NamedTuple):
    category_name: str
    period: str
    rows: pl.DataFrame
    """Rows of results.impacts_equity with `is_significant`, from strongest to weakest."""


@dataclass(frozen=True)
class ImpactResults:
    """The counterfactual's tables, restricted to the visible categories and phases."""

    categories: list[Row]
    category_count: int
    """The number of categories with results, before truncation."""
    impacts: pl.DataFrame
    """The study-wide rows of results.impacts, with the category's name as `label`."""
    all_phases: list[str]
    phases: list[str]
    """`all_phases` after truncation."""

    @classmethod
    def from_tables(cls, tables: PublishedTables) -> Self | None:
        """Return the results, or None if no study-wide change is visible."""
        impacts = tables.read_series_rows("impacts", tables.series.filter(scope="study"))
        impacts = impacts.drop_nulls("change_pct")
        all_categories = [
            category for category in tables.categories if len(filter_by_category(impacts, category))
        ]
        if not all_categories:
            return None
        categories = tables.truncate_if_public(all_categories, MAX_CATEGORIES)
        impacts = pl.concat(
            filter_by_category(impacts, category).with_columns(
                label=pl.lit(capitalize_first(category["name"]))
            )
            for category in categories
        )
        all_phases = tables.sort_periods(impacts.filter(period_kind="phase")["period"])
        phases = tables.truncate_if_public(all_phases, MAX_PHASES)
        return cls(categories, len(all_categories), impacts, all_phases, phases)

    @property
    def periods(self) -> list[str]:
        """The phases, followed by the latest month."""
        return self.phases + select_latest_month(self.impacts)

    @property
    def headline_periods(self) -> list[str]:
        """The phases or, if there are none, the latest month."""
        return self.phases or self.periods


def select_latest_month(impacts: pl.DataFrame) -> list[str]:
    """Return at most one period: the latest month, preferring one with MIN_LATEST_MONTH_DAYS."""
    months = impacts.filter(period_kind="month")
    months = months.sort(pl.col("days") >= MIN_LATEST_MONTH_DAYS, "period")
    return months["period"].tail(1).to_list()


def read_net_impacts(tables: PublishedTables) -> pl.DataFrame:
    """Return the rows of results.impacts_net whose group and `comparison` group are visible."""
    groups = tables.series.filter(scope="group")
    comparisons = groups.select(*CATEGORY_COLUMNS, comparison_id="scope_id", comparison="label")
    return (
        tables.read_series_rows("impacts_net", groups)
        .join(comparisons, [*CATEGORY_COLUMNS, "comparison_id"])
        .drop_nulls("change_pct")
        .sort(-pl.col("meters"), "label", "period")
    )


def read_equity_slopes(tables: PublishedTables, results: ImpactResults) -> list[EquitySlopes]:
    """Return the slopes of each category and headline period that has any."""
    slopes = (
        tables.read_result("impacts_equity")
        .with_columns(
            is_significant=(pl.col("q_value") <= MAX_FALSE_DISCOVERY_RATE).fill_null(False)
        )
        .sort("q_value", -pl.col("r_squared"), "variable")
    )
    periods = results.headline_periods
    return [
        EquitySlopes(category["name"], period, rows)
        for category in results.categories
        for period in periods
        if len(rows := filter_by_category(slopes, category).filter(period=period))
    ]


def build_findings(tables: PublishedTables) -> list[Finding]:
    """Describe each category in one finding for the page, and one per phase for the owner."""
    if (results := ImpactResults.from_tables(tables)) is None:
        return []
    changes = [
        finding
        for category in results.categories
        for finding in _describe_category(category, results, tables.is_public)
    ]
    net_changes = _describe_net_impacts(tables, results)
    equity = _describe_equity_slopes(tables, results)
    if not tables.is_public:
        return [*changes, *net_changes, *equity]
    areas = _describe_areas(tables, results.categories[0], results.periods[0])
    return [*changes, *areas, *net_changes, *equity, *_describe_baseline(tables)]


def _select_period_rows(impacts: pl.DataFrame, periods: list[str]) -> list[Row]:
    """Return the rows of one series' `impacts` for `periods`, in that order."""
    rows_by_period = {row["period"]: row for row in impacts.to_dicts()}
    return [rows_by_period[period] for period in periods if period in rows_by_period]


def _select_headline_rows(impacts: pl.DataFrame, phases: list[str]) -> list[Row]:
    """Return one series' rows for `phases` or, if it has none, for its latest month."""
    return _select_period_rows(impacts, phases) or _select_period_rows(
        impacts, select_latest_month(impacts)
    )


def _format_change(row: Row) -> tuple[str, str]:
    """Return the change in `row` as a phrase, and its statistics in parentheses."""
    change_pct, period = row["change_pct"], format_period(row["period"])
    interval = format_interval(row, "change_pct", 1, "%")
    if not is_significant(row, "change_pct"):
        estimate = format_number(change_pct, 1, "%", signed=True)
        return f"not clearly different in {period}", f"({estimate}, {interval})"
    direction = "above" if change_pct > 0 else "below"
    return f"{abs(change_pct):.1f}% {direction} expected in {period}", f"({interval})"


def _describe_category(category: Row, results: ImpactResults, is_public: bool) -> list[Finding]:
    impacts = filter_by_category(results.impacts, category)
    if is_public:
        rows = _select_period_rows(impacts, results.phases + select_latest_month(impacts))
        return [_describe_changes(category, rows)]
    # Separate findings keep each caveat next to the period that it applies to.
    rows = _select_headline_rows(impacts, results.phases)
    return [_describe_changes(category, [row]) for row in rows]


def _describe_changes(category: Row, rows: list[Row]) -> Finding:
    """Describe the change in the first of `rows`, and more briefly in the others."""
    (first_change, first_statistics), *other_changes = map(_format_change, rows)
    clauses = [
        f"{change} {statistics.replace('90% interval ', '')}"
        for change, statistics in other_changes
    ]
    if len(clauses) > 1:
        clauses[-2:] = [" and ".join(clauses[-2:])]
    return Finding(
        f"{capitalize_first(category['name'])} use was {first_change}",
        f"{first_statistics}." + (f" It was {', '.join(clauses)}." if clauses else ""),
        collect_badges(rows),
        owner_detail=_describe_coverage(rows[0]),
    )


def _describe_coverage(row: Row) -> str:
    if not has_partial_coverage(row):
        return ""
    days, coverage = format_count(row["days"], "day"), format_share(row["coverage"])
    return f"It rests on {days}, {coverage} of the period's readings."


def _describe_areas(tables: PublishedTables, category: Row, period: str) -> list[Finding]:
    """List each area's change, if all fit in one sentence. Extremes of many are mostly noise."""
    areas = filter_by_category(tables.series.filter(scope="area"), category)
    if not 1 < len(areas) <= MAX_LISTED_AREAS:
        return []
    impacts = tables.read_series_rows("impacts", areas).filter(period=period)
    rows = impacts.drop_nulls("change_pct").sort("change_pct").to_dicts()
    changes = "; ".join(
        f"{row['label']} {format_number(row['change_pct'], 1, '%', signed=True)} "
        f"({format_bounds(row, 'change_pct', 1, '%')})"
        for row in rows
    )
    headline = f"{capitalize_first(category['name'])} by area, in {format_period(period)}:"
    return [Finding(headline, f"{changes}.", collect_badges(rows))] if rows else []


def _describe_net_impacts(tables: PublishedTables, results: ImpactResults) -> list[Finding]:
    """Describe the largest groups in the first period, or for the owner all groups and phases."""
    net_impacts, findings = read_net_impacts(tables), []
    for category in results.categories:
        impacts = filter_by_category(net_impacts, category)
        rows: list[Row] = []
        if tables.is_public:
            impacts = impacts.filter(period=results.periods[0])
            rows += impacts.head(MAX_NET_FINDINGS_PER_CATEGORY).to_dicts()
        else:
            for group_impacts in impacts.partition_by("scope_id", "comparison_id"):
                rows += _select_headline_rows(group_impacts, results.phases)
        for row in rows:
            change, statistics = _format_change(row)
            headline = f"For “{row['label']}”, {category['name']} use was {change}"
            detail = f"once the change for “{row['comparison']}” is taken out {statistics}."
            findings.append(Finding(headline, detail, collect_badges([row])))
    return findings


def _describe_equity_slopes(tables: PublishedTables, results: ImpactResults) -> list[Finding]:
    """Describe the strongest significant, reliable slope of each category and period."""
    findings = [
        Finding(
            f"The change in {category_name} use was uneven across {row['areas']:,} areas "
            f"in {format_period(period)}.",
            f"It was {abs(row['slope_per_sd']):.1f} points "
            f"{'higher' if row['slope_per_sd'] > 0 else 'lower'} for each standard deviation of "
            f"{_quote_variable(row['variable'])} ({format_interval(row, 'slope_per_sd')}).",
        )
        for category_name, period, rows in read_equity_slopes(tables, results)
        for row in rows.filter("is_significant", "is_reliable").head(1).to_dicts()
    ]
    return tables.truncate_if_public(findings, MAX_EQUITY_FINDINGS)


def _quote_variable(variable: str) -> str:
    prefix = "the share of taxpayers in " if variable.startswith("income_share:") else ""
    return f"{prefix}“{format_variable(variable)}”"


def _describe_baseline(tables: PublishedTables) -> list[Finding]:
    if (counterfactual_config := tables.config.get_section("counterfactual")) is None:
        return []
    date_range = " to ".join(map(format_date, counterfactual_config.baseline))
    definition = "“Expected” is use in the same weather, had things stayed as they were"
    return [Finding(detail=f"{definition} from {date_range}.")]
