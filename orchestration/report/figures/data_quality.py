"""Figures of the warehouse: readings, coverage, rejections, and each stage's excluded meters."""

import polars as pl

from meterhouse.orchestration.report.charts.category_charts import build_bar_chart
from meterhouse.orchestration.report.elements import Figure, HtmlTable, SectionFigures
from meterhouse.orchestration.report.formatting import (
    format_number,
    format_share,
    format_stage_title,
    format_title,
)
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.data_quality import count_rejected_readings

INTRODUCTION = (
    "Every reading is either used or set aside with a reason. Gaps in the readings stay gaps, "
    "and odd-looking days are counted here but left as they were read."
)
_COVERAGE_BINS = {
    "99% or more": (0.99, 2),
    "95 to 99%": (0.95, 0.99),
    "80 to 95%": (0.8, 0.95),
    "50 to 80%": (0.5, 0.8),
    "Under 50%": (0, 0.5),
}
_REJECTION_LABELS = {
    "duplicate": "Sent twice",
    "superseded": "Corrected by a later file",
    "conflict": "Contradicted in the same file",
    "overlap": "Overlaps another reading",
    "missing_value": "No value",
    "declared_missing": "A code for “missing”",
    "bad_value": "Unreadable value",
    "bad_timestamp": "Unreadable time",
    "nonexistent_time": "A time that the clock skipped",
}
_FAULT_HEADINGS = {
    "missing_days": "Days with no reading",
    "flat_days": "Flat days",
    "spike_days": "Days with a spike",
    "negative_days": "Days with negative use",
}
_EXCLUSION_PREFIX = "left_out_of_"


def build_figures(tables: PublishedTables) -> SectionFigures:
    meters = tables.read_result("data_quality")
    if meters.is_empty():
        return SectionFigures()
    coverage_figure = _build_coverage_figure(meters, count_rejected_readings(tables))
    return SectionFigures(
        [_build_commodity_table(meters), coverage_figure, _build_exclusion_table(meters)]
    )


def _build_commodity_table(meters: pl.DataFrame) -> HtmlTable:
    rows = [
        {
            "Metered": format_title(group["commodity"][0]),
            "Meters": format_number(len(group)),
            "Readings": format_number(int(group["readings"].sum())),
            "Time covered": format_share(group.select(pl.mean("coverage")).item(), 1),
        }
        | {
            heading: format_number(int(group[column].sum()))
            for column, heading in _FAULT_HEADINGS.items()
        }
        for group in meters.sort("commodity").partition_by("commodity")
    ]
    caption = (
        "Days are summed over the meters. On a flat day every hour has the same value. A spike is "
        "an hour over ten times the month's usual peak."
    )
    return HtmlTable("What was read", caption, rows)


def _build_coverage_figure(meters: pl.DataFrame, rejected_counts: dict[str, int]) -> Figure:
    coverage = meters["coverage"].fill_null(0)
    meter_counts = {
        label: int(coverage.is_between(*bounds, "left").sum())
        for label, bounds in _COVERAGE_BINS.items()
    }
    title = "Share of its time that a meter's readings cover"
    charts = [build_bar_chart(title, "Meters", meter_counts)]
    if rejected_counts:
        counts_by_label = {
            _REJECTION_LABELS.get(reason, format_title(reason)): reading_count
            for reason, reading_count in rejected_counts.items()
        }
        charts.append(build_bar_chart("Why readings were set aside", "Readings", counts_by_label))
    return Figure("Gaps, and readings that were not used", "", charts)


def _build_exclusion_table(meters: pl.DataFrame) -> HtmlTable:
    exclusions = (
        meters.select(f"^{_EXCLUSION_PREFIX}.*$")
        .unpivot(variable_name="stage", value_name="reason")
        .drop_nulls()
        .with_columns(pl.col("stage").str.strip_prefix(_EXCLUSION_PREFIX))
    )
    stage_names = exclusions["stage"].unique(maintain_order=True)
    rows = [
        {"Why": format_title(reason)}
        | {
            format_stage_title(name): format_number(
                len(exclusions.filter(stage=name, reason=reason)) or None
            )
            for name in stage_names
        }
        for reason in exclusions["reason"].unique().sort()
    ]
    return HtmlTable("Meters that a section leaves out", "results.data_quality lists them.", rows)
