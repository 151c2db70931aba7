"""The result tables of one commodity, from its fitted model and the reporting period."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.matrix import build_matrix
from meterhouse.ml.core.results import TableSchema
from meterhouse.ml.counterfactual import tables
from meterhouse.ml.counterfactual.config import SUFFICIENT_BASELINE_DAYS, CounterfactualConfig
from meterhouse.ml.counterfactual.covariates import (
    OPTIONAL_WEATHER_COLUMNS,
    READINGS_PER_DAY,
    AreaWeather,
    Timeline,
)
from meterhouse.ml.counterfactual.impacts import (
    IS_WITHIN_BASELINE_RANGE,
    PERIOD_KEY,
    ScoredGroup,
    assign_periods,
    compute_changes,
    compute_net_changes,
    compute_peak_changes,
)
from meterhouse.ml.counterfactual.meter_models import compute_meter_changes
from meterhouse.ml.counterfactual.series_models import CommodityModel, SeriesModel, map_series
from meterhouse.ml.counterfactual.tables import SERIES_KEY

type TableRows = Iterator[tuple[TableSchema, pl.DataFrame]]


def summarize_series(model: CommodityModel, config: CounterfactualConfig) -> pl.DataFrame:
    """Return the rows of results.counterfactual_series, with `series_index`."""
    diagnostics = []
    for series_index, series_model in model.series_models.items():
        parameters = series_model.parameters
        metrics = series_model.validation.filter(test="weighting", model=config.learner_weighting)
        optional_columns = [
            name for name in OPTIONAL_WEATHER_COLUMNS if name in parameters.encoder.fill_values
        ]
        diagnostics.append(
            {
                "series_index": series_index,
                "weather": ", ".join(["temperature_c", *optional_columns]),
                "cv_rmse_pct": metrics["cv_rmse_pct"].item(),
                "nmbe_pct": metrics["nmbe_pct"].item(),
                "drift_pct": 100 * parameters.total_error.drift_std,
                "drift_years": len(parameters.total_error.yearly_changes),
                "placebo_pct": parameters.placebo.change_pct,
                "placebo_pct_low": parameters.placebo.change_pct_low,
                "placebo_pct_high": parameters.placebo.change_pct_high,
                "passes_placebo": parameters.placebo.passed,
            }
        )
    labels = model.panel.labels.join(model.coverage, "series_index", "left", maintain_order="left")
    schema = {name: dtype for name, dtype in tables.SERIES.schema.items() if name not in labels}
    is_fitted = pl.col("weather").is_not_null()
    has_sufficient_days = pl.col("baseline_days") >= SUFFICIENT_BASELINE_DAYS
    return (
        labels.join(
            pl.DataFrame(diagnostics, {"series_index": pl.Int64, **schema}),
            "series_index",
            "left",
            maintain_order="left",
        )
        .with_columns(
            pl.col("baseline_days", "baseline_months").fill_null(0),
            grain=pl.lit(model.grain),
            is_fitted=is_fitted,
            is_sufficient=is_fitted & has_sufficient_days & (pl.col("baseline_months") == 12),
            fits_well=(pl.col("cv_rmse_pct") <= config.max_cv_rmse_pct)
            & (pl.col("nmbe_pct").abs() <= config.max_nmbe_pct),
        )
        .with_columns(is_reliable=pl.all_horizontal("is_sufficient", "fits_well", "passes_placebo"))
    )


def generate_baseline_rows(model: CommodityModel, summary: pl.DataFrame) -> TableRows:
    """Yield the rows that depend only on the baseline. `summary` is from `summarize_series`."""
    yield tables.SERIES, summary
    yield tables.MEMBERS, model.panel.meters.select("meter_id", commodity=pl.lit(model.commodity))
    for series_index, series_model in model.series_models.items():
        yield tables.VALIDATION, _add_labels(series_model.validation, summary, series_index)
        if model.grain == "hourly":
            steps = series_model.backtest.filter("is_baseline").with_columns(drift_std=0.0)
            hourly_rows = _build_hourly_rows(series_model, steps)
            yield tables.BACKTEST, _add_labels(hourly_rows, summary, series_index)


def generate_impact_rows(
    model: CommodityModel,
    summary: pl.DataFrame,
    dataset: ConsumptionDataset,
    weather: AreaWeather,
    config: CounterfactualConfig,
) -> TableRows:
    """Yield the rows for `dataset`, the reporting period: by series, net, and then by meter."""
    timeline = Timeline.from_calendar(dataset.calendar, model.grain, config.closure_ranges)
    readings = timeline.scan_readings(dataset, model.commodity)
    dates = timeline.steps["local_date"]
    periods = assign_periods(dates, config.phases)
    meter_ids = model.panel.meters["meter_id"]
    prices, month_index = _build_price_matrix(dataset.prices, meter_ids, dates, model.commodity)

    def generate_tasks() -> Iterator[tuple[int, _ScoringTask]]:
        for series_index, meters, steps in model.panel.iterate_series(readings, timeline, weather):
            if series_index in model.series_models and len(steps):
                monthly_prices = np.average(
                    prices[meters["meter_index"]], axis=0, weights=meters["mean_load"]
                )
                step_prices = monthly_prices[month_index[steps["step_index"]]]
                steps = steps.with_columns(
                    price=pl.Series(step_prices, dtype=pl.Float64, nan_to_null=True)
                )
                series_model = model.series_models[series_index]
                yield series_index, _ScoringTask(series_model, steps, periods, len(meters))

    group_indices = set(summary.filter(scope="group")["series_index"])
    scored_groups = {}
    results = map_series(_score_series, generate_tasks(), f"Scoring {model.commodity}")
    for series_index, (steps, rows_by_table) in results:
        if series_index in group_indices:
            series_model = model.series_models[series_index]
            scored_groups[series_index] = ScoredGroup(
                series_model.backtest, steps, series_model.parameters.meter_drift
            )
        for table in tables.TABLES:
            if table.name in rows_by_table:
                yield table, _add_labels(rows_by_table[table.name], summary, series_index)

    yield from _generate_net_rows(summary, scored_groups, periods, config)
    if not model.meter_models:
        return
    null_peak_columns = {name: None for name in tables.IMPACTS.columns if name.startswith("peak_")}
    for batch in model.meter_models.predict_batches(readings, timeline, weather):
        meter_prices = prices[meter_ids.search_sorted(batch.meters["meter_id"])]
        step_prices = meter_prices[:, month_index[batch.steps["step_index"]]]
        rows = compute_meter_changes(batch, periods, step_prices, model.grain, config).with_columns(
            pl.col("is_reliable") & IS_WITHIN_BASELINE_RANGE,
            commodity=pl.lit(model.commodity),
            **null_peak_columns,
        )
        yield tables.IMPACTS, rows


@dataclass(frozen=True)
class _ScoringTask:
    model: SeriesModel
    steps: pl.DataFrame
    periods: pl.DataFrame
    meter_count: int


def _score_series(task: _ScoringTask) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """Return the scored steps, and result rows by table name."""
    parameters = task.model.parameters
    grain, error_model = parameters.encoder.grain, parameters.total_error
    steps = task.model.score_steps(task.steps)
    period_steps = task.periods.join(steps, "local_date", maintain_order="left_right")
    max_reading_count = pl.col("period_days") * task.meter_count * READINGS_PER_DAY[grain]
    week_steps = steps.with_columns(week_start=pl.col("local_date").dt.truncate("1w"))
    rows = {
        tables.IMPACTS: compute_changes(period_steps, [*PERIOD_KEY, "period_days"], error_model)
        .join(compute_peak_changes(period_steps, error_model), "period", maintain_order="left")
        .with_columns(coverage=(pl.col("reading_count") / max_reading_count).clip(0, 1)),
        tables.WEEKLY: compute_changes(week_steps, ["week_start"], error_model),
    }
    if grain != "weekly":
        rows[tables.DAILY] = compute_changes(steps, ["local_date"], error_model)
    if grain == "hourly":
        keys = [*PERIOD_KEY, "local_hour"]
        rows[tables.BY_HOUR] = compute_changes(period_steps, keys, error_model)
        rows[tables.HOURLY] = _build_hourly_rows(task.model, steps)
    return steps, {table.name: frame for table, frame in rows.items()}


def _generate_net_rows(
    summary: pl.DataFrame,
    scored_groups: dict[int, ScoredGroup],
    periods: pl.DataFrame,
    config: CounterfactualConfig,
) -> TableRows:
    """Yield results.impacts_net for each group with a comparison group in its building class."""
    if not config.comparison:
        return
    prefix = f"{config.comparison.attribute}="
    groups = summary.filter(
        pl.col("scope_id").str.starts_with(prefix),
        pl.col("series_index").is_in(list(scored_groups)),
        scope="group",
    )
    is_comparison = pl.col("scope_id") == prefix + config.comparison.value
    pairs = groups.filter(~is_comparison).join(
        groups.filter(is_comparison), "building_class", maintain_order="left"
    )
    # The groups' own placebo tests are ignored: a common shift fails both, and netting removes it.
    are_baselines_valid = pl.all_horizontal(pl.col("^(is_sufficient|fits_well)(_right)?$"))
    is_reliable = pl.col("is_reliable") & pl.col("moved_together") & IS_WITHIN_BASELINE_RANGE
    for pair in pairs.iter_slices(1):
        group = scored_groups[pair["series_index"].item()]
        comparison = scored_groups[pair["series_index_right"].item()]
        rows = compute_net_changes(group, comparison, periods, config.drift_allowance_pct / 100)
        if rows is not None:
            label = pair.select(
                *SERIES_KEY, comparison_id="scope_id_right", is_reliable=are_baselines_valid
            )
            yield tables.NET, label.join(rows, how="cross").with_columns(is_reliable)


def _build_price_matrix(
    prices: pl.DataFrame, meter_ids: pl.Series, dates: pl.Series, commodity: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return prices as meters by months, NaN if unknown, and the column index of each of `dates`.

    A meter's own price overrides the default price. Only electricity has prices.
    """
    date_months = dates.dt.month_start().alias("month")
    months = date_months.unique().sort()
    prices = prices.filter(commodity == "electricity")
    meter_prices = build_matrix(prices.lazy(), "price_per_kwh", meter_ids, months.to_frame())
    default_prices = months.to_frame().join(
        prices.filter(pl.col("meter_id").is_null()), "month", "left", maintain_order="left"
    )["price_per_kwh"]
    matrix = np.where(
        np.isnan(meter_prices), default_prices.cast(pl.Float32).to_numpy(), meter_prices
    )
    return matrix, months.search_sorted(date_months).to_numpy()


def _build_hourly_rows(model: SeriesModel, steps: pl.DataFrame) -> pl.DataFrame:
    is_nonnegative = model.parameters.ensemble.scaler.is_nonnegative
    rows = model.parameters.step_error.add_interval(steps, is_nonnegative)
    return rows.with_columns(hour_utc="step_key")


def _add_labels(rows: pl.DataFrame, summary: pl.DataFrame, series_index: int) -> pl.DataFrame:
    """Return a copy of `rows` for each label of `series_index`, with its key and `is_reliable`."""
    labels = summary.filter(series_index=series_index).select(*SERIES_KEY, "is_reliable")
    labelled_rows = labels.join(rows, how="cross", maintain_order="left_right")
    if "outside_baseline_share" in rows:
        return labelled_rows.with_columns(pl.col("is_reliable") & IS_WITHIN_BASELINE_RANGE)
    return labelled_rows
