"""Findings of the severity stage: the latest level, episodes, unusual days and test error."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from meterhouse.orchestration.report.formatting import (
    Row,
    collect_badges,
    format_count,
    format_date,
    format_interval,
    format_number,
    format_share,
)
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.finding import Finding

CONTROL_LABELS = {
    "constant": "Always the usual level",
    "constant_with_baseline": "Always the usual level, baseline included",
    "calendar": "The date alone",
}
"""The control models in results.severity_scores, which use no meter readings."""

# Values of `basis` for which the predicted level does not depend on consumption.
_UNINFORMATIVE_BASES = ["no_signal", "no_readings", "no_labels"]


@dataclass(frozen=True)
class SeverityResults:
    """The severity tables, restricted to the areas that have a visible series."""

    days: pl.DataFrame
    areas: pl.DataFrame
    """The area_id and label of each area in `days`, largest first."""
    suppressed_area_count: int
    episodes: pl.DataFrame

    @classmethod
    def from_tables(cls, tables: PublishedTables) -> Self:
        all_days = tables.run_query(
            "select area_id, date, columns('_level'), basis, is_reliable, departure, "
            "is_unusual, is_day_off from results.severity_daily"
        )
        areas = (
            tables.series.filter(scope="area")
            .unique("scope_id", keep="first", maintain_order=True)
            .select("label", area_id="scope_id")
            .join(
                all_days.select(pl.col("area_id").unique()),
                "area_id",
                "semi",
                maintain_order="left",
            )
        )
        return cls(
            days=all_days.join(areas, "area_id", "semi"),
            areas=areas,
            suppressed_area_count=all_days["area_id"].n_unique() - len(areas),
            episodes=tables.read_result("severity_episodes").join(areas, "area_id"),
        )

    @property
    def has_levels(self) -> bool:
        return self.days["predicted_level"].count() > 0

    @property
    def latest_day(self) -> pl.DataFrame:
        """Each area's row for the last date. `current_level` is null if it is uninformative."""
        current_level = pl.when(~pl.col("basis").is_in(_UNINFORMATIVE_BASES)).then(
            "predicted_level"
        )
        rows = self.days.filter(pl.col("date") == pl.max("date")).join(self.areas, "area_id")
        return rows.with_columns(current_level=current_level)


def collect_score_badges(tables: PublishedTables) -> list[str]:
    """Return the badges of the test scores, from the check that compares them with the controls."""
    check = tables.read_result("checks").filter(code="severity_beats_controls")
    return collect_badges([{"is_reliable": check["passed"].all()}])


def build_findings(tables: PublishedTables) -> list[Finding]:
    results = SeverityResults.from_tables(tables)
    if results.days.is_empty():
        return []
    unusual_days = _describe_unusual_days(results.days)
    if not results.has_levels:
        reason = "the study has no mobility data to learn from."
        return [Finding("No level can be given:", reason), *unusual_days]
    latest_day = results.latest_day
    return [
        _describe_current_level(latest_day),
        *([] if tables.is_public else _describe_areas_without_signal(latest_day)),
        _describe_episodes(results.episodes),
        *unusual_days,
        *_describe_forward_test(tables),
    ]


def _select_highest_level(areas: pl.DataFrame) -> Row:
    return areas.sort("predicted_level", "predicted_level_high", "label").row(-1, named=True)


def _format_level_interval(row: Row) -> str:
    return format_interval(row, "predicted_level", 0, signed=False)


def _describe_current_level(latest_day: pl.DataFrame) -> Finding:
    latest_date = format_date(latest_day["date"][0])
    informative = latest_day.drop_nulls("current_level")
    if informative.is_empty():
        return Finding(
            f"No level can be read from use on {latest_date}.",
            "There were no recent readings, or use did not follow mobility.",
            collect_badges(latest_day.to_dicts()),
        )
    highest = _select_highest_level(informative)
    subject = "the level" if len(latest_day) == 1 else "the highest level in any area"
    headline = f"On {latest_date}, {subject} was {highest['predicted_level']} out of 5"
    detail = f"({_format_level_interval(highest)}), where 0 is normal."
    if highest["is_day_off"]:
        detail += " That was a day off, when the level is held from the days before."
    if len(latest_day) > 1:
        normal_count = len(informative.filter(predicted_level=0))
        detail += f" Of {format_count(len(latest_day), 'area')}, {normal_count:,} stood at 0"
        uninformative_count = len(latest_day) - len(informative)
        detail += f" and {uninformative_count:,} could not be read." if uninformative_count else "."
    owner_detail = ""
    if not highest["is_reliable"] and len(reliable := informative.filter("is_reliable")):
        highest_reliable = _select_highest_level(reliable)
        owner_detail = (
            f"The highest reliable level was {highest_reliable['predicted_level']} "
            f"({_format_level_interval(highest_reliable)})."
        )
    return Finding(headline, detail, collect_badges([highest]), owner_detail)


def _describe_areas_without_signal(latest_day: pl.DataFrame) -> list[Finding]:
    if not (area_count := len(latest_day.filter(basis="no_signal"))):
        return []
    detail = (
        f"In {area_count:,} of {format_count(len(latest_day), 'area')} use does not follow "
        "mobility, so the level there is only the usual one, and no better than a constant."
    )
    return [Finding(detail=detail)]


def _describe_episodes(episodes: pl.DataFrame) -> Finding:
    if episodes.is_empty():
        return Finding("No episode of raised severity was found.")
    first_date, peak_level = episodes.select(pl.min("start_date"), pl.max("peak_level")).row(0)
    detail = (
        f"The record has {format_count(len(episodes), 'episode')} from {format_date(first_date)}, "
        f"up to level {peak_level}."
    )
    owner_detail = f"Episodes occurred in {format_count(episodes['area_id'].n_unique(), 'area')}."
    if 0 < (reliable_count := len(episodes.filter("is_reliable"))) < len(episodes):
        owner_detail += f" The levels are reliable in {format_count(reliable_count, 'episode')}."
    ongoing = episodes.filter(pl.col("end_date").is_null())
    if ongoing.is_empty():
        headline = "No episode of raised severity was under way."
        return Finding(headline, detail, collect_badges(episodes.to_dicts()), owner_detail)
    location = ongoing["label"][0] if len(ongoing) == 1 else format_count(len(ongoing), "area")
    start_date = format_date(ongoing["start_date"].min())
    headline = f"An episode was under way in {location}, since {start_date}."
    return Finding(headline, detail, collect_badges(ongoing.to_dicts()), owner_detail)


def _describe_unusual_days(days: pl.DataFrame) -> list[Finding]:
    """Describe the last day that was tested. This needs no labels, and a day off is not tested."""
    tested_days = days.drop_nulls("departure").filter(~pl.col("is_day_off"))
    last_day = tested_days.filter(pl.col("date") == pl.max("date"))
    if last_day.is_empty():
        return []
    unusual_count = int(last_day["is_unusual"].sum())
    outcome = "outside its usual range" if unusual_count else "within its usual range"
    if unusual_count and len(last_day) > 1:
        outcome += f" in {unusual_count:,} of {len(last_day):,} areas"
    unusual_share = format_share(days.select(pl.mean("is_unusual")).item() or 0)
    detail = f"On {format_date(last_day['date'][0])}, use was {outcome}."
    owner_detail = f"It was outside that range on {unusual_share} of days after the baseline."
    return [Finding(detail=detail, owner_detail=owner_detail)]


def _describe_forward_test(tables: PublishedTables) -> list[Finding]:
    scores = tables.read_result("severity_scores").filter(split="forward")
    if (published := scores.filter("is_published")).is_empty():
        return []

    def format_lowest_error(*models: str) -> str:
        errors = scores.filter(pl.col("model").is_in(models)).select(pl.min("mean_error"))
        return format_number(errors.item(), 2)

    score = published.row(0, named=True)
    detail = (
        f"Tested on later months, the level was off by {score['mean_error']:.2f} on average "
        f"({format_interval(score, 'mean_error', 2, signed=False)}). The best guess without the "
        f"meters was off by {format_lowest_error(*CONTROL_LABELS)}."
    )
    owner_detail = (
        f"In that test, from {format_date(score['first_date'])}, a constant was off by "
        f"{format_lowest_error('constant', 'constant_with_baseline')} and the calendar by "
        f"{format_lowest_error('calendar')}."
    )
    return [Finding(detail=detail, badges=collect_score_badges(tables), owner_detail=owner_detail)]
