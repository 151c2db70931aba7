"""Changes in consumption with confidence intervals: by period, net of a control, and by area.

Scored steps have local_date, local_hour, step_days, meters, price and is_outside_baseline, and,
as means per meter, observed, expected, noise_scale and drift_std.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

from meterhouse.ml.core.results import INTERVAL_TAIL
from meterhouse.ml.counterfactual.config import DateRange
from meterhouse.ml.counterfactual.cross_validation import PLACEBO_DAYS
from meterhouse.ml.counterfactual.tables import EQUITY
from meterhouse.ml.counterfactual.uncertainty import (
    CHECK_TAIL,
    DAILY_TOTAL_INDEX,
    IdiosyncraticDrift,
    TotalErrorModel,
)

PERIOD_KEY = ["period", "period_kind"]
PEAK_SHARE = 0.05
MAX_OUTSIDE_BASELINE_SHARE = 0.1
IS_WITHIN_BASELINE_RANGE = pl.col("outside_baseline_share") <= MAX_OUTSIDE_BASELINE_SHARE

NET_PRIOR_DRIFT_SHARE = 0.25
"""The share of the prior drift that a net change retains if both groups have idiosyncratic
drift."""
MIN_COMPARISON_LOAD_SHARE = 0.05
MIN_COMMON_BASELINE_DAYS = 180
MIN_EQUITY_AREAS = 4

_READING_COUNT = pl.col("meters") * pl.col("step_days")
_HYPOTHESIS_FAMILY_KEY = ["building_class", "commodity", *PERIOD_KEY]


def assign_periods(dates: pl.Series, phases: dict[str, DateRange]) -> pl.DataFrame:
    """Return local_date, period, period_kind and period_days, for phases and then months.

    `period_days` is the full length of the period, including days that are not in `dates`.
    """
    local_date = pl.col("local_date")
    days = dates.unique().sort().to_frame()
    phase_days = [
        days.filter(local_date.is_between(start_date, end_date)).with_columns(
            period=pl.lit(name),
            period_kind=pl.lit("phase"),
            period_days=(end_date - start_date).days + 1,
        )
        for name, (start_date, end_date) in phases.items()
    ]
    month_days = days.with_columns(
        period=local_date.dt.strftime("%Y-%m"),
        period_kind=pl.lit("month"),
        period_days=local_date.dt.month_end().dt.day().cast(pl.Int32),
    )
    return pl.concat([*phase_days, month_days])


def add_change_columns(totals: pl.DataFrame) -> pl.DataFrame:
    """Return `totals` with change_total, change_pct and the bounds of those and of change_cost.

    `totals` has observed_total, expected_total, half_width, change_cost and mean_price.
    """
    observed, expected = pl.col("observed_total"), pl.col("expected_total")
    half_width, cost = pl.col("half_width"), pl.col("change_cost")

    def compute_change_pct(reference: pl.Expr) -> pl.Expr:
        return pl.when((expected > 0) & (reference > 0)).then(100 * (observed / reference - 1))

    pct_at_upper = compute_change_pct(expected + half_width)
    pct_at_lower = compute_change_pct(expected - half_width)
    return totals.with_columns(
        change_total=observed - expected,
        change_total_low=observed - expected - half_width,
        change_total_high=observed - expected + half_width,
        change_pct=compute_change_pct(expected),
        change_pct_low=pl.when(observed >= 0).then(pct_at_upper).otherwise(pct_at_lower),
        change_pct_high=pl.when(observed >= 0).then(pct_at_lower).otherwise(pct_at_upper),
        change_cost_low=cost - half_width * pl.col("mean_price").abs(),
        change_cost_high=cost + half_width * pl.col("mean_price").abs(),
    )


def _sum_steps(steps: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return the totals of scored `steps` over their meters, grouped by `keys`."""
    observed, expected, price = pl.col("observed"), pl.col("expected"), pl.col("price")
    load, change = expected.abs() * _READING_COUNT, (observed - expected) * _READING_COUNT
    return steps.group_by(keys, maintain_order=True).agg(
        pl.max("meters"),
        (pl.col("noise_scale", "drift_std") * _READING_COUNT).sum(),
        days=(pl.n_unique("local_date") * pl.mean("step_days")).round(),
        reading_count=_READING_COUNT.sum(),
        observed_total=(observed * _READING_COUNT).sum(),
        expected_total=(expected * _READING_COUNT).sum(),
        change_cost=pl.when(~price.has_nulls()).then(change.dot(price)),
        mean_price=load.dot(price) / load.sum(),
        outside_baseline_share=pl.mean("is_outside_baseline"),
    )


def compute_changes(
    steps: pl.DataFrame, keys: list[str], error_model: TotalErrorModel
) -> pl.DataFrame:
    """Return the change and its interval for scored `steps`, grouped by `keys`."""
    totals = _sum_steps(steps, keys)
    hour_index = totals["local_hour"].to_numpy() if "local_hour" in keys else DAILY_TOTAL_INDEX
    half_width = error_model.compute_half_width(totals, hour_index)
    return add_change_columns(totals.with_columns(half_width=half_width))


def compute_peak_changes(steps: pl.DataFrame, error_model: TotalErrorModel) -> pl.DataFrame:
    """Return the change in the `PEAK_SHARE` of each period's steps with the highest expected load.

    Selecting by observed load would be biased: noise alone puts the maximum above its prediction.
    """
    load = pl.col("expected") / pl.col("composition_factor")
    rank = load.rank("ordinal", descending=True).over("period")
    peak_steps = steps.filter(rank <= (PEAK_SHARE * pl.len().over("period")).ceil())
    totals = _sum_steps(peak_steps, PERIOD_KEY)
    # A day has few peak hours, so their error is that of single hours, not of daily totals.
    hours = steps["local_hour"].unique()
    half_width = np.mean([error_model.compute_half_width(totals, hour) for hour in hours], axis=0)
    return add_change_columns(totals.with_columns(half_width=half_width)).select(
        "period",
        pl.col("^change_pct.*$").name.prefix("peak_"),
        peak_observed=pl.col("observed_total") / pl.col("reading_count"),
        peak_expected=pl.col("expected_total") / pl.col("reading_count"),
    )


@dataclass(frozen=True)
class PlaceboResult:
    """The change in the baseline's last eight weeks, which should be zero."""

    change_pct: float | None
    change_pct_low: float | None
    change_pct_high: float | None
    passed: bool


def run_placebo_test(
    backtest: pl.DataFrame, prior_drift_std: float, meter_drift: IdiosyncraticDrift
) -> PlaceboResult:
    """Score the last eight weeks of `backtest`, with an error model fitted on the earlier steps."""
    is_placebo = pl.col("local_date") > backtest["local_date"][-1] - timedelta(PLACEBO_DAYS)
    error_model = TotalErrorModel.fit(backtest.filter(~is_placebo), prior_drift_std, meter_drift)
    placebo_steps = error_model.add_drift_std(backtest.filter(is_placebo))
    change = compute_changes(placebo_steps, ["is_baseline"], error_model)
    threshold = error_model.compute_half_width(change, DAILY_TOTAL_INDEX, CHECK_TAIL).item()
    return PlaceboResult(
        **change.select("^change_pct.*$").row(0, named=True),
        passed=bool(abs(change["change_total"].item()) <= threshold),
    )


class ScoredGroup(NamedTuple):
    """One group's scored steps, in and before the baseline and after it."""

    backtest: pl.DataFrame
    steps: pl.DataFrame
    meter_drift: IdiosyncraticDrift


def compute_net_changes(
    group: ScoredGroup, comparison: ScoredGroup, periods: pl.DataFrame, prior_drift_std: float
) -> pl.DataFrame | None:
    """Return rows of results.impacts_net: a multiplicative difference-in-differences.

    Return None if the groups have fewer than `MIN_COMMON_BASELINE_DAYS` baseline days in common.
    """
    meter_drift = group.meter_drift + comparison.meter_drift
    if group.meter_drift.relative_std > 0 and comparison.meter_drift.relative_std > 0:
        prior_drift_std *= NET_PRIOR_DRIFT_SHARE
    baseline_start = group.backtest.filter("is_baseline")["local_date"][0]
    backtest = _adjust_for_comparison(group.backtest, comparison.backtest).with_columns(
        is_baseline=pl.col("local_date") >= baseline_start
    )
    if backtest.filter("is_baseline")["step_days"].sum() < MIN_COMMON_BASELINE_DAYS:
        return None
    error_model = TotalErrorModel.fit(backtest, prior_drift_std, meter_drift)
    placebo = run_placebo_test(backtest, prior_drift_std, meter_drift)
    pre_trend = float(np.mean(error_model.yearly_changes)) if error_model.yearly_changes else None
    is_parallel = abs(pre_trend or 0) <= stats.norm.isf(CHECK_TAIL) * error_model.prior_drift_std
    net_steps = error_model.add_drift_std(_adjust_for_comparison(group.steps, comparison.steps))
    period_steps = periods.join(net_steps, "local_date", maintain_order="left")
    return compute_changes(period_steps, PERIOD_KEY, error_model).with_columns(
        gap_drift_pct=100 * pl.lit(pre_trend, pl.Float64),
        placebo_pct=pl.lit(placebo.change_pct, pl.Float64),
        moved_together=bool(is_parallel and placebo.passed),
    )


def _adjust_for_comparison(
    group_steps: pl.DataFrame, comparison_steps: pl.DataFrame
) -> pl.DataFrame:
    """Return daily steps, with `expected` multiplied by the comparison's observed over expected."""
    group_days, comparison_days = (
        _sum_steps(steps.with_columns(drift_std=0.0), ["local_date", "step_days"])
        for steps in (group_steps, comparison_steps)
    )
    expected, comparison_expected = pl.col("expected_total"), pl.col("expected_total_right")
    comparison_scale = pl.col("noise_scale_right") * expected / comparison_expected
    return (
        group_days.join(comparison_days, "local_date", maintain_order="left")
        # The ratio is unstable when its denominator is near zero, as for heating in summer.
        .filter(comparison_expected > MIN_COMPARISON_LOAD_SHARE * comparison_expected.abs().mean())
        .select(
            "local_date",
            "step_days",
            "meters",
            local_hour=0,
            observed=pl.col("observed_total") / _READING_COUNT,
            expected=expected
            * pl.col("observed_total_right")
            / comparison_expected
            / _READING_COUNT,
            noise_scale=(pl.col("noise_scale") ** 2 + comparison_scale**2).sqrt() / _READING_COUNT,
            price=pl.when(pl.col("change_cost").is_not_null()).then(
                pl.col("mean_price").fill_nan(0)
            ),
            is_outside_baseline="outside_baseline_share",
        )
    )


def regress_area_changes(impacts: pl.DataFrame, area_variables: pl.DataFrame) -> pl.DataFrame:
    """Return results.impacts_equity: a least-squares fit of change_pct on each area variable.

    Small areas are noisier, so the standard error is the larger of the classical one and HC3.
    """
    keys = [*_HYPOTHESIS_FAMILY_KEY, "variable"]
    x, y, row_count = pl.col("x"), pl.col("y"), pl.len()
    slope = x.dot(y) / x.dot(x)
    residual = y - slope * x
    leverage = 1 / row_count + x**2 / x.dot(x)
    classical_variance = residual.dot(residual) / (row_count - 2) / x.dot(x)
    hc3_variance = ((x * residual / (1 - leverage)) ** 2).sum() / x.dot(x) ** 2
    regressions = (
        impacts.filter(scope="area")
        .join(
            area_variables.rename({"area_id": "scope_id"}), "scope_id", maintain_order="left_right"
        )
        .filter(pl.col("change_pct").is_finite(), pl.col("value").is_finite())
        .with_columns(
            x=pl.col("value") - pl.mean("value").over(keys),
            y=pl.col("change_pct") - pl.mean("change_pct").over(keys),
        )
        .group_by(keys)
        .agg(
            areas=row_count,
            slope=slope,
            standard_error=pl.max_horizontal(classical_variance, hc3_variance).sqrt(),
            x_std=x.std(),
            r_squared=slope**2 * x.dot(x) / y.dot(y),
            is_reliable=pl.mean("is_reliable") > 0.5,
            # If only one area's value differs, its leverage is 1 and it is fitted exactly.
            is_identified=(pl.n_unique("value") > 1) & (leverage.max() < 1 - 1e-9),
        )
        .filter(pl.col("areas") >= MIN_EQUITY_AREAS, "is_identified")
        .sort(keys)
    )
    standard_error = regressions["standard_error"].to_numpy()
    degrees_of_freedom = regressions["areas"].to_numpy() - 2
    t_statistic = np.abs(regressions["slope"].to_numpy()) / np.maximum(standard_error, 1e-300)
    half_width = pl.Series(standard_error * stats.t.isf(INTERVAL_TAIL, degrees_of_freedom))
    p_value = pl.col("p_value")
    benjamini_hochberg = (p_value * row_count / p_value.rank("max")).cum_min(reverse=True)
    return EQUITY.conform(
        regressions.with_columns(
            p_value=2 * stats.t.sf(t_statistic, degrees_of_freedom),
            slope_low=pl.col("slope") - half_width,
            slope_high=pl.col("slope") + half_width,
        ).with_columns(
            *(
                (pl.col(f"slope{suffix}") * pl.col("x_std")).alias(f"slope_per_sd{suffix}")
                for suffix in ("", "_low", "_high")
            ),
            q_value=benjamini_hochberg.over(_HYPOTHESIS_FAMILY_KEY, order_by=p_value),
        )
    )
