"""Findings of the cooling stage: the share of households that cool, and the income gap."""

import polars as pl

from meterhouse.orchestration.report.formatting import (
    Row,
    collect_badges,
    format_bounds,
    format_interval,
    format_name,
    format_number,
    format_share,
    is_significant,
)
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.finding import Finding

_Z_SCORE_90 = 1.645


def compute_cooling_shares(seasons: pl.DataFrame, min_households: int) -> pl.DataFrame:
    """Return the `seasons` with `min_households` judged, with `pct` and its Wilson 90% interval.

    The interval treats the study's households as a sample of similar ones.
    """
    share, sample_size = pl.col("ac_share"), pl.col("judged_homes")
    denominator = 1 + _Z_SCORE_90**2 / sample_size
    center = (share + _Z_SCORE_90**2 / (2 * sample_size)) / denominator
    variance = share * (1 - share) / sample_size + (_Z_SCORE_90 / (2 * sample_size)) ** 2
    half_width = _Z_SCORE_90 * variance.sqrt() / denominator
    return seasons.filter(sample_size >= min_households).with_columns(
        pct=100 * share, pct_low=100 * (center - half_width), pct_high=100 * (center + half_width)
    )


def select_seasons(tables: PublishedTables) -> list[Row]:
    """Return the visible rows of results.cooling_seasons in date order, with their shares."""
    seasons = compute_cooling_shares(tables.read_result("cooling_seasons"), tables.min_households)
    rows_by_name = {row["season"]: row for row in seasons.to_dicts()}
    return [rows_by_name[name] for name in tables.sort_periods(seasons["season"])]


def read_income_gaps(tables: PublishedTables) -> dict[str, Row]:
    """Return the rows of results.cooling_income_gap by season."""
    return {row["season"]: row for row in tables.read_result("cooling_income_gap").to_dicts()}


def build_findings(tables: PublishedTables) -> list[Finding]:
    """Describe the latest season for the page, and every season for the owner."""
    seasons, income_gaps = select_seasons(tables), read_income_gaps(tables)
    if not tables.is_public:
        return [
            *(_describe_share(season, season) for season in seasons),
            *_describe_unjudged_seasons(tables),
            *(
                _describe_income_gap(row)
                for row in income_gaps.values()
                if row["is_reliable"] and is_significant(row, "gap_c")
            ),
        ]
    if not seasons:
        return []
    findings = [_describe_share(seasons[-1], seasons[0])]
    if income_gap := income_gaps.get(seasons[-1]["season"]):
        findings.append(_describe_income_gap(income_gap))
    return findings


def _describe_share(season: Row, reference: Row) -> Finding:
    """Describe the cooling share in `season`, and in `reference` if that is another season."""
    headline = (
        f"{format_share(season['ac_share'])} of homes showed cooling "
        f"in {format_name(season['season'])}"
    )
    detail = (
        f"({season['cooling_homes']:,} of the {season['judged_homes']:,} that could be judged; "
        f"{format_interval(season, 'pct', 0, '%', signed=False)})."
    )
    if reference is not season:
        detail += (
            f" In {format_name(reference['season'])} it was {format_share(reference['ac_share'])} "
            f"({format_bounds(reference, 'pct', 0, '%', signed=False)})."
        )
    return Finding(headline, detail, collect_badges([reference, season]))


def _describe_unjudged_seasons(tables: PublishedTables) -> list[Finding]:
    """Return a finding, with the most frequent reason, for each season with no judged household."""
    seasons = tables.run_query(
        "select season, mode(reason order by reason) as reason from results.cooling_seasons "
        "left join results.cooling using (season) where judged_homes = 0 group by all"
    )
    reasons = dict(seasons.iter_rows())
    return [
        Finding(
            f"In {format_name(name)}, no home could be judged for cooling "
            f"({reasons[name] or 'no readings'})."
        )
        for name in tables.sort_periods(seasons["season"])
    ]


def _describe_income_gap(row: Row) -> Finding:
    headline = "The poorest and richest areas showed no clear difference in when cooling starts"
    if is_significant(row, "gap_c"):
        headline = (
            f"Homes in the poorest areas started cooling when it was {abs(row['gap_c']):.1f} °C "
            f"{'warmer' if row['gap_c'] > 0 else 'cooler'} than in the richest"
        )
    difference = format_number(row["gap_c"], 1, " °C", signed=True)
    interval = format_interval(row, "gap_c", 1, " °C")
    detail = f"in {format_name(row['season'])} ({difference}, {interval})."
    return Finding(headline, detail, collect_badges([row]))
