"""The tables and checks of the counterfactual stage."""

import polars as pl

from meterhouse.ml.core.results import CheckSpec, Column, TableSchema, build_interval_columns

_CLASS_AND_COMMODITY: dict[str, Column] = {
    "building_class": (pl.String, "residential, commercial or other; `all` for a mixed study."),
    "commodity": (pl.String, "What is metered. Energy is in kWh and water in m3."),
}
_SERIES: dict[str, Column] = {
    "scope": (pl.String, "study, area, cluster, group or meter."),
    "scope_id": (pl.String, "`study`, the area's, cluster's or meter's id, or `attribute=value`."),
    **_CLASS_AND_COMMODITY,
}
# A result whose `coverage` is below this is reported as partial.
WHOLE_PERIOD_COVERAGE = 0.8

SERIES_KEY = list(_SERIES)

_RELIABLE: dict[str, Column] = {
    "is_reliable": (pl.Boolean, "False where a check of this stage failed.")
}
_HOUR: dict[str, Column] = {
    **_SERIES,
    "hour_utc": (pl.Datetime("us"), "The start of the hour."),
    "local_date": (pl.Date, "The date in the study's time zone."),
    "local_hour": (pl.Int8, "The hour in the study's time zone."),
    "meters": (pl.Int32, "The series' meters that have a reading for this hour."),
    "observed": (pl.Float64, "Their mean consumption."),
    **build_interval_columns(
        "expected", "Their mean consumption as the baseline model predicts it."
    ),
    "is_closure": (pl.Boolean, "The study declares this day a closure."),
    "is_outside_baseline": (pl.Boolean, "The temperature or month is outside the training range."),
    **_RELIABLE,
}
_PERIOD: dict[str, Column] = {
    "period": (pl.String, "A phase's name, or a local calendar month such as 2020-04."),
    "period_kind": (pl.String, "phase or month."),
}
_CHANGE: dict[str, Column] = {
    "meters": (pl.Int32, "The maximum number of meters that reported in one step."),
    "days": (pl.Int32, "Days with both readings and weather."),
    "observed_total": (pl.Float64, "Consumption, summed over the readings that exist."),
    "expected_total": (pl.Float64, "The baseline model's prediction for the same readings."),
    **build_interval_columns("change_total", "Observed minus expected, summed over the meters."),
    **build_interval_columns(
        "change_pct", "That change in % of expected. A NULL bound is unbounded."
    ),
    "outside_baseline_share": (pl.Float64, "Share of steps outside the training range."),
    **_RELIABLE,
}
_COST = build_interval_columns(
    "change_cost", "The change at each month's price. NULL if any price is unknown."
)

HOURLY = TableSchema(
    "counterfactual_hourly",
    "One row per hourly series and hour after the baseline that has readings and weather.",
    _HOUR,
)
BACKTEST = TableSchema(
    "counterfactual_backtest",
    "One row per hourly series and baseline hour, predicted by blocked cross-validation.",
    _HOUR,
)
IMPACTS = TableSchema(
    "impacts",
    "One row per series and phase or month: observed against expected consumption.",
    {
        **_SERIES,
        **_PERIOD,
        **_CHANGE,
        **_COST,
        "coverage": (pl.Float64, "Share of the whole period's possible readings in the totals."),
        "peak_observed": (pl.Float64, "Mean per meter in the top 5% of steps by expected load."),
        "peak_expected": (
            pl.Float64,
            "Expected consumption in those steps (hours, days or weeks).",
        ),
        **build_interval_columns("peak_change_pct", "The change at the peak, in % of expected."),
    },
)
DAILY = TableSchema(
    "impacts_daily",
    "One row per hourly or daily series and local day after the baseline.",
    {**_SERIES, "local_date": (pl.Date, "The day."), **_CHANGE, **_COST},
)
WEEKLY = TableSchema(
    "impacts_weekly",
    "One row per series and week after the baseline.",
    {**_SERIES, "week_start": (pl.Date, "The week's Monday."), **_CHANGE, **_COST},
)
BY_HOUR = TableSchema(
    "impacts_by_hour",
    "One row per hourly series, phase or month, and local hour of the day.",
    {**_SERIES, **_PERIOD, "local_hour": _HOUR["local_hour"], **_CHANGE, **_COST},
)
NET = TableSchema(
    "impacts_net",
    "One row per group and period: its change net of the comparison group's.",
    {
        **_SERIES,
        "comparison_id": (pl.String, "The comparison group's `scope_id`."),
        **_PERIOD,
        **_CHANGE,
        **_COST,
        "gap_drift_pct": (pl.Float64, "Pre-trend: the yearly change in the ratio of the groups."),
        "placebo_pct": (pl.Float64, "The net change in the baseline's last eight weeks."),
        "moved_together": (pl.Boolean, "The pre-trend and the placebo are not significant at 1%."),
    },
)
EQUITY = TableSchema(
    "impacts_equity",
    "One row per period and area variable: areas' % change regressed on it. Needs four areas.",
    {
        **_CLASS_AND_COMMODITY,
        **_PERIOD,
        "variable": (pl.String, "The area variable."),
        "areas": (pl.Int32, "Areas in the regression."),
        **build_interval_columns("slope", "Percentage points of change per unit of the variable."),
        **build_interval_columns(
            "slope_per_sd", "The same per standard deviation between the areas."
        ),
        "r_squared": (pl.Float64, "Share of the variance between areas that the fit explains."),
        "q_value": (pl.Float64, "The p-value, Benjamini-Hochberg adjusted over the variables."),
        "is_reliable": (pl.Boolean, "More than half of the areas' impacts are reliable."),
    },
)
SERIES = TableSchema(
    "counterfactual_series",
    "One row per series: its baseline coverage, holdout error, drift and placebo test.",
    {
        **_SERIES,
        "grain": (pl.String, "hourly, daily or weekly."),
        "meters": (pl.Int32, "Meters with enough baseline to be in the series."),
        "meters_left_out": (pl.Int32, "Meters with readings in the baseline, but too few."),
        "baseline_days": (pl.Int32, "Days of the baseline with readings and weather."),
        "baseline_months": (pl.Int32, "Months of the year with more than 15 of those days."),
        "is_fitted": (pl.Boolean, "False if the data is insufficient. It then has no results."),
        "weather": (pl.String, "The weather variables used."),
        "has_own_weather": (pl.Boolean, "False if the other areas' mean weather is substituted."),
        "cv_rmse_pct": (pl.Float64, "Holdout root mean square error, in % of mean load."),
        "nmbe_pct": (pl.Float64, "Holdout mean of observed minus expected, in % of mean load."),
        "drift_pct": (pl.Float64, "Standard deviation of yearly drift, used in the intervals."),
        "drift_years": (pl.Int32, "Year-to-year changes measured. With 0, drift_pct is the prior."),
        **build_interval_columns(
            "placebo_pct", "The estimated change in the baseline's last eight weeks."
        ),
        "is_sufficient": (pl.Boolean, "The baseline covers 90% of a year and every month."),
        "fits_well": (pl.Boolean, "CV(RMSE) and NMBE are within their limits."),
        "passes_placebo": (pl.Boolean, "The placebo's 99% interval contains zero."),
        **_RELIABLE,
    },
)
VALIDATION = TableSchema(
    "counterfactual_validation",
    "One row per series and candidate model: its cross-validated error in the baseline.",
    {
        **_SERIES,
        "test": (pl.String, "learner, weighting, ablation or baseline."),
        "model": (pl.String, "The learner, the weighting, the learner removed, or `ridge`."),
        "weight": (pl.Float64, "A learner's weight in the ensemble."),
        "mae": (pl.Float64, "Mean absolute error, per meter."),
        "rmse": (pl.Float64, "Root mean square error, per meter."),
        "mape_pct": (pl.Float64, "Mean absolute percentage error, excluding loads near zero."),
        "cv_rmse_pct": (pl.Float64, "RMSE in % of mean load."),
        "nmbe_pct": (pl.Float64, "Mean of observed minus expected, in % of mean load."),
    },
)

MEMBERS = TableSchema(
    "counterfactual_members",
    "One row per meter and commodity with enough baseline to be in the series.",
    {"meter_id": (pl.String, "The meter."), "commodity": (pl.String, "What it measures.")},
)

SUFFICIENCY_CHECK = CheckSpec(
    "counterfactual_baseline_sufficient",
    SERIES,
    "Each series' baseline has 329 days (90% of a year), and more than half of every month. See "
    "is_sufficient, baseline_days and baseline_months in results.counterfactual_series. If it "
    "fails, widen `baseline`, or add the missing readings and weather.",
)
FIT_CHECK = CheckSpec(
    "counterfactual_fits_held_out_time",
    SERIES,
    "Each series' holdout CV(RMSE) and NMBE are within `max_cv_rmse_pct` and `max_nmbe_pct`. See "
    "fits_well, cv_rmse_pct and nmbe_pct in results.counterfactual_series. If it fails, declare "
    "`closures`, use a coarser `grain`, or use series with more meters.",
)
PLACEBO_CHECK = CheckSpec(
    "counterfactual_placebo_finds_nothing",
    SERIES,
    "The 99% interval of the change in the baseline's last eight weeks contains zero. See "
    "passes_placebo and placebo_pct in results.counterfactual_series. If it fails, consumption "
    "changed during the baseline: end `baseline` before the change, or declare `closures`.",
)
WEATHER_RANGE_CHECK = CheckSpec(
    "counterfactual_weather_in_range",
    IMPACTS,
    "At most 10% of each period has a temperature or month outside the baseline's range. See "
    "outside_baseline_share in results.impacts. If it fails, widen `baseline` to include such "
    "weather, or treat those periods as extrapolations.",
)
PARALLEL_TRENDS_CHECK = CheckSpec(
    "counterfactual_groups_moved_together",
    NET,
    "Each group and its comparison group have parallel trends before the shock. See "
    "moved_together, gap_drift_pct and placebo_pct in results.impacts_net. If it fails, choose a "
    "more similar `comparison` group, in the same building class and commodity.",
)

TABLES: tuple[TableSchema, ...] = (
    HOURLY,
    BACKTEST,
    IMPACTS,
    DAILY,
    WEEKLY,
    BY_HOUR,
    NET,
    EQUITY,
    SERIES,
    VALIDATION,
    MEMBERS,
)
CHECKS: tuple[CheckSpec, ...] = (
    SUFFICIENCY_CHECK,
    FIT_CHECK,
    PLACEBO_CHECK,
    WEATHER_RANGE_CHECK,
    PARALLEL_TRENDS_CHECK,
)
