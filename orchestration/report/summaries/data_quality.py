"""Findings of the warehouse: the readings used and rejected, and the building classes."""

import polars as pl

from meterhouse.orchestration.report.formatting import format_count, format_date, format_share
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.finding import Finding

MAX_BUILDING_TYPES = 6
_EXPLANATIONS_BY_REASONS = {
    ("conflict", "overlap"): "contradict others in the same file, so neither side is used",
    ("bad_timestamp", "bad_value", "missing_meter_id"): "cannot be read",
    ("nonexistent_time",): "are stamped in an hour that the clock skipped: check `clock`",
}


def count_rejected_readings(tables: PublishedTables) -> dict[str, int]:
    """Return the number of rejected readings by reason, most frequent first."""
    counts = tables.run_query(
        "select reason, count(*) as reading_count from clean.rejected_readings "
        "group by all order by reading_count desc, reason"
    )
    return dict(counts.iter_rows())


def build_findings(tables: PublishedTables) -> list[Finding]:
    meters = tables.read_result("data_quality")
    rejected_counts = count_rejected_readings(tables)
    totals = _describe_totals(meters, sum(rejected_counts.values()))
    if tables.is_public:
        return [totals] if len(meters) else []
    return [totals, *_describe_rejections(rejected_counts), *_describe_building_classes(tables)]


def _describe_totals(meters: pl.DataFrame, rejected_count: int) -> Finding:
    # An id with no accepted reading may be a row of totals, or a meter that `where` filtered out.
    accepted = pl.col("readings") - pl.col("rejected_readings")
    accepted_count, meter_count, first_date, last_date = meters.select(
        accepted.sum(),
        pl.col("meter_id").filter(accepted > 0).n_unique(),
        pl.min("first_date"),
        pl.max("last_date"),
    ).row(0)
    headline = (
        f"{format_count(accepted_count, 'reading')} from {format_count(meter_count, 'meter')}"
    )
    detail, owner_detail = "None had to be set aside.", ""
    if rejected_count:
        rejected_share = format_share(rejected_count / (accepted_count + rejected_count), 1)
        detail = f"Another {rejected_count:,} ({rejected_share}) were set aside."
        owner_detail = "clean.rejected_readings says why."
    if first_date is None:
        return Finding(f"{headline}.", detail, owner_detail=owner_detail)
    date_range = f"from {format_date(first_date)} to {format_date(last_date)}."
    return Finding(f"{headline},", f"{date_range} {detail}", owner_detail=owner_detail)


def _describe_rejections(rejected_counts: dict[str, int]) -> list[Finding]:
    """Return a finding for each type of rejection that indicates an error in the input."""
    return [
        Finding(detail=f"{reading_count:,} of those {explanation}.")
        for reasons, explanation in _EXPLANATIONS_BY_REASONS.items()
        if (reading_count := sum(rejected_counts.get(reason, 0) for reason in reasons))
    ]


def _describe_building_classes(tables: PublishedTables) -> list[Finding]:
    """List each class's most frequent building types, since keyword matching can misclassify."""
    building_types = tables.run_query(
        "select building_class, building_type from clean.meters where building_type is not null "
        "group by all order by building_class, count(*) desc, building_type"
    )
    redacted_types = tables.find_texts_with_meter_id(building_types["building_type"])
    descriptions = []
    for (building_class,), rows in building_types.group_by("building_class", maintain_order=True):
        names = [name for name in rows["building_type"] if name not in redacted_types]
        names = names[:MAX_BUILDING_TYPES]
        if len(names) < len(rows):
            names.append("...")
        descriptions.append(f"{building_class} ({', '.join(names)})")
    if not descriptions:
        return []
    return [Finding(detail=f"Building types are classed as {'; '.join(descriptions)}.")]
