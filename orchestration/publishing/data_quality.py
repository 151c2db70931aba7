"""results.data_quality: each meter's faults, and why any stage excluded it."""

import polars as pl

from meterhouse.ml.core.datasets import HOT_WATER_HEAT
from meterhouse.ml.core.results import Column, TableSchema
from meterhouse.orchestration.storage.table_store import TableStore

EXCLUSION_COLUMNS: dict[str, Column] = {
    f"left_out_of_{stage_name}": (
        pl.String,
        f"Why it is excluded from {stage_name}. NULL: it is included, or the stage did not run.",
    )
    for stage_name in ("cooling", "clusters", "rewards", "counterfactual")
}


def build_data_quality_table(store: TableStore) -> tuple[TableSchema, pl.DataFrame]:
    """Return clean.meter_quality extended with each stage's reason for excluding a meter."""
    quality = store.read_table("clean.meter_quality")
    descriptions = store.manifest.get_tables()["clean.meter_quality"].columns
    table = TableSchema(
        "data_quality",
        "One row per meter and commodity: its gaps and faults, and why any stage excluded it. "
        "Severity uses the counterfactual's meters.",
        {name: (dtype, descriptions[name]) for name, dtype in quality.schema.items()}
        | EXCLUSION_COLUMNS,
    )
    completed_stages = {
        name for name, state in store.manifest.stages.items() if state.status == "done"
    }
    household_flags = store.read_table("clean.meters").select("meter_id", "is_household")
    rows = quality.join(household_flags, "meter_id").with_columns(
        **dict.fromkeys(EXCLUSION_COLUMNS, None)
    )
    if "cooling" in completed_stages:
        reason = pl.when(pl.count("has_ac") == 0).then(pl.first("reason"))
        cooling = store.read_table("results.cooling").group_by("meter_id").agg(reason=reason)
        rows = _add_household_exclusions(rows, "cooling", cooling, "no_readings_in_a_season")
    if "clusters" in completed_stages:
        assigned = store.read_table("results.clusters")
        unassigned = store.read_table("results.clusters_left_out").select("meter_id", "reason")
        reasons = pl.concat([assigned.select("meter_id"), unassigned], how="diagonal")
        rows = _add_household_exclusions(rows, "clusters", reasons, "no_readings_in_a_season")
        if "rewards" in completed_stages:
            curves = store.read_table("results.reward_curves").drop_nulls("optimal_kw")
            has_curve = pl.col("cluster_id").is_in(curves["cluster_id"].implode())
            reasons = assigned.with_columns(
                reason=pl.when(~has_curve).then(pl.lit("cluster_has_no_curve"))
            )
            rows = _add_household_exclusions(rows, "rewards", reasons, "not_in_a_cluster")
    if "counterfactual" in completed_stages:
        members = store.read_table("results.counterfactual_members").select(
            "meter_id", modelled_commodity="commodity", is_member=True
        )
        reason = pl.when(pl.col("is_member").is_null()).then(pl.lit("too_little_baseline"))
        rows = (
            rows.with_columns(
                modelled_commodity=pl.col("commodity").replace(HOT_WATER_HEAT, "hot_water")
            )
            .join(members, ["meter_id", "modelled_commodity"], "left")
            .with_columns(left_out_of_counterfactual=reason)
        )
    return table, rows.sort("meter_id", "commodity")


def _add_household_exclusions(
    rows: pl.DataFrame, stage_name: str, reasons: pl.DataFrame, default_reason: str
) -> pl.DataFrame:
    """Fill the exclusion column of a stage that models household electricity.

    `reasons` has meter_id and reason, which is null for an included meter. A household that is
    absent from it gets `default_reason`.
    """
    exclusion = (
        pl.when(pl.col("commodity") != "electricity")
        .then(pl.lit("not_electricity"))
        .when(~pl.col("is_household"))
        .then(pl.lit("not_a_household"))
        .when(pl.col("is_listed").is_null())
        .then(pl.lit(default_reason))
        .otherwise("reason")
    )
    return (
        rows.join(reasons.select("meter_id", "reason", is_listed=True), "meter_id", "left")
        .with_columns(exclusion.alias(f"left_out_of_{stage_name}"))
        .drop("reason", "is_listed")
    )
