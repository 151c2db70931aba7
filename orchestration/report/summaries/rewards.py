"""Findings of the rewards stage: each cluster's heat response, and whether a change persisted."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from meterhouse.orchestration.report.formatting import (
    Row,
    collect_badges,
    describe_utci_basis,
    format_group_name,
    format_interval,
    format_name,
    format_number,
)
from meterhouse.orchestration.report.published_tables import PublishedTables
from meterhouse.orchestration.report.summaries.clusters import (
    GROUP_COLUMNS,
    IS_CLUSTER,
    filter_by_group,
    select_visible_groups,
)
from meterhouse.orchestration.report.summaries.finding import Finding

MAX_CLUSTER_FINDINGS = 5
_VERDICT_TEMPLATES = {
    "persistent": "{direction}, and the change lasted",
    "emerging": "{direction}, and the change came late or is still growing",
    "transient": "{direction}, then went back",
    "changed": "{direction}; it is too early to say if that will last",
    "negligible": "hardly changed",
    "inconclusive": "gives no clear answer",
}


@dataclass(frozen=True)
class RewardResults:
    """The rewards tables, restricted to the visible groups and seasons."""

    shifts: pl.DataFrame
    """results.behaviour_shifts, with each group's name, size and reliability."""
    headline_shifts: pl.DataFrame
    """The rows of `shifts` for the clusters that have a finding."""
    curves: pl.DataFrame
    responses: pl.DataFrame
    fits: pl.DataFrame
    seasons: list[str]
    """In date order. The first is the reference season."""

    @classmethod
    def from_tables(cls, tables: PublishedTables) -> Self:
        min_households = tables.min_households
        groups = select_visible_groups(tables.read_result("cluster_profiles"), tables.is_public)
        fits = tables.read_result("reward_fits").join(
            groups, GROUP_COLUMNS, "semi", nulls_equal=True
        )
        visible_fits = fits.filter(pl.col("homes") >= min_households)
        curves, responses = (
            tables.read_result(table_name).join(
                visible_fits, [*GROUP_COLUMNS, "season"], "semi", nulls_equal=True
            )
            for table_name in ("reward_curves", "heat_responses")
        )
        responses = responses.filter(
            pl.col("paired_homes").fill_null(min_households) >= min_households
        )
        shifts = groups.select(*GROUP_COLUMNS, "name", "homes", "is_reliable").join(
            tables.read_result("behaviour_shifts"),
            GROUP_COLUMNS,
            nulls_equal=True,
            maintain_order="left",
        )
        by_size = shifts.filter(IS_CLUSTER).sort("homes", "cluster_id", descending=True)
        largest_clusters = tables.truncate_if_public(by_size, MAX_CLUSTER_FINDINGS).sort(
            "cluster_id"
        )
        return cls(
            shifts, largest_clusters, curves, responses, fits, tables.sort_periods(fits["season"])
        )

    def collect_group_badges(self, group: Row) -> list[str]:
        """Return the badges of the row `group` and of all that group's fits."""
        fits = filter_by_group(self.fits, group)
        is_reliable = (fits["status"] != "failed").all() and fits["beats_baseline"].all()
        return collect_badges([group, *fits.to_dicts(), {"is_reliable": is_reliable}])


def build_findings(tables: PublishedTables) -> list[Finding]:
    results = RewardResults.from_tables(tables)
    findings = [
        _describe_shift(shift, results, tables.is_public)
        for shift in results.headline_shifts.to_dicts()
    ]
    if not findings or not tables.is_public:
        return findings
    if len(results.shifts.filter(IS_CLUSTER)) > len(findings):
        findings.append(Finding(detail=f"These are the {len(findings)} largest clusters."))
    basis = describe_utci_basis(results.curves["basis"])
    return [*findings, Finding(detail=f"UTCI is a “feels like” temperature. {basis}")]


def _describe_shift(shift: Row, results: RewardResults, is_public: bool) -> Finding:
    """Describe the largest and the latest change in a cluster's heat response.

    The owner also gets the value of the `verdict` column, and one more decimal.
    """
    name, badges = format_group_name(shift), results.collect_group_badges(shift)
    verdict, digits = ("", 2) if is_public else (f" ({shift['verdict']})", 3)
    changes = filter_by_group(results.responses, shift).drop_nulls("change_kw")
    changes_by_season = {row["season"]: row for row in changes.to_dicts()}
    if shift["season"] not in changes_by_season:
        return Finding(
            f"{name} cannot be judged{verdict}.",
            "It has no two seasons that can be compared.",
            badges,
            owner_detail=shift["reason"],
        )
    latest_season = max(changes_by_season, key=results.seasons.index)
    described_changes = " and ".join(
        f"{format_number(row['change_kw'], digits, ' kW', signed=True)} "
        f"in {format_name(row['season'])} ({format_interval(row, 'change_kw', digits)})"
        for row in map(
            changes_by_season.__getitem__, dict.fromkeys([shift["season"], latest_season])
        )
    )
    direction = "grew" if (shift["change_kw"] or 0) > 0 else "shrank"
    outcome = _VERDICT_TEMPLATES[shift["verdict"]].format(direction=direction)
    detail = (
        f"From {shift['mild_utci_c']} to {shift['hot_utci_c']} °C UTCI, a home's use rose by "
        f"{format_number(shift['reference_response_kw'], 2, ' kW')} "
        f"in {format_name(shift['reference_season'])}. That rise moved by {described_changes}."
    )
    return Finding(f"{name}'s response {outcome}{verdict}.", detail, badges)
