"""The tables and checks of the cooling stage."""

import polars as pl

from meterhouse.ml.core.results import CheckSpec, Column, TableSchema, build_interval_columns

_SEASON_COLUMNS: dict[str, Column] = {"season": (pl.String, "The season's name in study.toml.")}
_STATUS_COLUMNS: dict[str, Column] = {
    "is_reliable": (pl.Boolean, "False if the season failed a check of this stage."),
    "is_provisional": (pl.Boolean, "True if the season is in progress."),
}

COOLING = TableSchema(
    "cooling",
    "One row per household and season: whether it cools, its threshold temperature and its slope.",
    {
        "meter_id": (pl.String, "The household's meter."),
        **_SEASON_COLUMNS,
        "has_ac": (pl.Boolean, "True if cooling was detected in this season. NULL: undetermined."),
        **build_interval_columns(
            "threshold_c", "Daily mean temperature at which cooling starts. NULL unless `has_ac`."
        ),
        **build_interval_columns(
            "slope_kwh_per_day_per_c",
            "Increase in daily consumption per degree above the threshold. NULL if `has_ac` is.",
        ),
        "t_statistic": (pl.Float64, "The slope divided by its standard error."),
        "reason": (
            pl.String,
            "Why `has_ac` is true (cooling), false (no_clear_rise, rise_too_small) or NULL "
            "(no_weather, too_few_days, too_few_hot_days, temperature_too_steady, no_use).",
        ),
        "has_ac_at_reference": (pl.Boolean, "Ownership: `has_ac` in the reference season."),
        "has_ac_on_grouping_days": (
            pl.Boolean,
            "`has_ac` fitted on only the alternate weeks that clusters are trained on.",
        ),
        "area_id": (pl.String, "The household's area."),
        "days": (pl.Int32, "Number of days with both a reading and a temperature."),
        "hot_days": (pl.Int32, "Number of those days at or above `hot_day_c`."),
        "unseen_rmse_kwh": (
            pl.Float64,
            "Daily RMSE on the holdout weeks. NULL unless `has_ac_on_grouping_days`.",
        ),
        "control_rmse_kwh": (pl.Float64, "Holdout RMSE of a model without the cooling term."),
        **_STATUS_COLUMNS,
    },
)

SEASONS = TableSchema(
    "cooling_seasons",
    "One row per season: the number of cooling households, and the model's holdout error.",
    {
        **_SEASON_COLUMNS,
        "homes": (pl.Int32, "Number of households in the season."),
        "judged_homes": (pl.Int32, "Number of classified households: `has_ac` is not NULL."),
        "cooling_homes": (pl.Int32, "Number of households where `has_ac` is true."),
        "ac_share": (pl.Float64, "`cooling_homes` divided by `judged_homes`."),
        "threshold_c": (pl.Float64, "Median over cooling households."),
        "slope_kwh_per_day_per_c": (pl.Float64, "Median over cooling households."),
        "unseen_rmse_kwh": (pl.Float64, "Mean daily RMSE of cooling households on holdout weeks."),
        "control_rmse_kwh": (pl.Float64, "Mean holdout RMSE of a model without the cooling term."),
        **_STATUS_COLUMNS,
    },
)

INCOME_GROUPS = TableSchema(
    "cooling_by_income",
    "One row per season and area income group. Empty if there are fewer than two groups.",
    {
        **_SEASON_COLUMNS,
        "income_group": (pl.Int32, "The group's rank: 1 is the lowest income."),
        "mean_income": (pl.Float64, "Area income in the reference season, mean over households."),
        "areas": (pl.Int32, "Number of areas in the group."),
        "homes": (pl.Int32, "Number of households in the group."),
        "ac_share": (pl.Float64, "Fraction of classified households that cool."),
        "compared_homes": (
            pl.Int32,
            "Number of households that cool in both this season and the reference season.",
        ),
        "threshold_c": (pl.Float64, "Mean over `compared_homes`. NULL for fewer than five."),
        **_STATUS_COLUMNS,
    },
)

INCOME_GAP = TableSchema(
    "cooling_income_gap",
    "One row per season in which the lowest and highest income groups each have at least five "
    "households to compare.",
    {
        **_SEASON_COLUMNS,
        **build_interval_columns(
            "gap_c",
            "Mean threshold of the lowest income group minus that of the highest. Its interval is "
            "NULL if either group is a single area.",
        ),
        "poorest_homes": (pl.Int32, "Number of compared households in the lowest income group."),
        "richest_homes": (pl.Int32, "Number of compared households in the highest income group."),
        **_STATUS_COLUMNS,
    },
)

CLASSIFICATION_COVERAGE = CheckSpec(
    "cooling_most_homes_judged",
    SEASONS,
    "In each season, `has_ac` is not NULL for at least half of the households. See `judged_homes` "
    "in results.cooling_seasons and `reason` in results.cooling. If it fails, add the missing "
    "readings or weather, or choose longer or hotter dates under [seasons].",
)
HOLDOUT_ERROR = CheckSpec(
    "cooling_predicts_unseen_days",
    SEASONS,
    "For cooling households, the holdout RMSE is lower than that of a model without the cooling "
    "term. Compare `unseen_rmse_kwh` with `control_rmse_kwh` in results.cooling_seasons. If it "
    "fails, the season's detections may be false positives: raise min_t_statistic under [cooling], "
    "or choose a hotter season.",
)

TABLES: tuple[TableSchema, ...] = (COOLING, SEASONS, INCOME_GROUPS, INCOME_GAP)
CHECKS: tuple[CheckSpec, ...] = (CLASSIFICATION_COVERAGE, HOLDOUT_ERROR)
