"""Classification of each household in one season as cooling, not cooling or undetermined."""

import math
from functools import partial

import numpy as np
import polars as pl

from meterhouse.ml.core.datasets import IS_GROUPING_WEEK, SeasonDataset
from meterhouse.ml.core.matrix import build_area_matrix, build_matrix
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.thermal.config import CoolingConfig
from meterhouse.ml.thermal.regression import (
    ChangePointFit,
    DailyObservations,
    compute_holdout_rmse,
    fit_change_points,
)
from meterhouse.ml.thermal.tables import COOLING

# The task size amortises worker startup. The chunk size bounds the regression's memory.
HOUSEHOLDS_PER_TASK = 8192
HOUSEHOLD_DAYS_PER_CHUNK = 50_000
# A heating knot between two grid points can bias the cooling slope by this fraction of the
# heating slope.
HEATING_BIAS_FRACTION = 0.05

IS_MAJORITY_CLASSIFIED = 2 * pl.col("has_ac").count() >= pl.len()
OUTPERFORMS_CONTROL = (pl.mean("unseen_rmse_kwh") < pl.mean("control_rmse_kwh")).fill_null(True)
IS_SEASON_RELIABLE = IS_MAJORITY_CLASSIFIED & OUTPERFORMS_CONTROL


def detect_cooling(data: SeasonDataset, config: CoolingConfig) -> pl.DataFrame:
    """Return the rows of results.cooling for one season, with `has_ac_at_reference` null."""
    season, households = data.season, data.households
    if households.is_empty():
        return COOLING.schema.to_frame()
    dates = pl.date_range(season.start, season.end, eager=True).to_frame("local_date")
    kwh = build_matrix(data.days, "kwh", households["meter_id"], dates)
    temperature_c, area_rows = build_area_matrix(
        data.weather_days, "temperature_c", households, dates
    )
    is_working_day, _ = build_area_matrix(data.weather_days, "is_working_day", households, dates)
    is_grouping_day = dates.select(IS_GROUPING_WEEK).to_series().to_numpy()

    observations = DailyObservations(
        kwh, temperature_c[area_rows], (is_working_day == 1)[area_rows]
    )
    task_results = map_in_parallel(
        partial(_detect_in_chunks, is_grouping_day=is_grouping_day, config=config),
        observations.split_households(HOUSEHOLDS_PER_TASK),
        f"Detecting cooling in {season.name}",
    )
    return COOLING.conform(
        pl.concat(task_results)
        .fill_nan(None)
        .with_columns(
            *households.select("meter_id", "area_id"),
            season=pl.lit(season.name),
            has_ac_at_reference=None,
            is_reliable=IS_SEASON_RELIABLE,
            is_provisional=season.is_provisional,
        )
    )


def _detect_in_chunks(
    observations: DailyObservations, is_grouping_day: np.ndarray, config: CoolingConfig
) -> pl.DataFrame:
    chunk_size = max(1, HOUSEHOLD_DAYS_PER_CHUNK // len(is_grouping_day))
    return pl.concat(
        _detect_in_chunk(chunk.to_float64(), is_grouping_day, config)
        for chunk in observations.split_households(chunk_size)
    )


def _detect_in_chunk(
    observations: DailyObservations, is_grouping_day: np.ndarray, config: CoolingConfig
) -> pl.DataFrame:
    """Return a row per household, from a fit on all days and a fit on the grouping days alone."""
    fit, labels = _classify_households(observations, config, season_fraction=1)
    train = observations.select_days(is_grouping_day)
    holdout = observations.select_days(~is_grouping_day)
    train_fit, train_labels = _classify_households(train, config, season_fraction=0.5)
    compute_rmse = partial(compute_holdout_rmse, train, holdout, train_fit.heating_knot_c)
    return labels.with_columns(
        *_mask_columns(
            pl.col("has_ac"),
            threshold_c=fit.threshold_c,
            threshold_c_low=fit.threshold_interval[0],
            threshold_c_high=fit.threshold_interval[1],
        ),
        *_mask_columns(
            pl.col("has_ac").is_not_null(),
            slope_kwh_per_day_per_c=fit.slope,
            slope_kwh_per_day_per_c_low=fit.slope_interval[0],
            slope_kwh_per_day_per_c_high=fit.slope_interval[1],
            t_statistic=fit.slope / fit.slope_standard_error,
        ),
        *_mask_columns(
            train_labels["has_ac"],
            unseen_rmse_kwh=compute_rmse(train_fit.threshold_c),
            control_rmse_kwh=compute_rmse(np.full(len(labels), np.inf)),
        ),
        has_ac_on_grouping_days=train_labels["has_ac"],
    )


def _mask_columns(condition: pl.Expr | pl.Series, **columns: np.ndarray) -> list[pl.Expr]:
    """Return `columns` as expressions that are null unless `condition` is true."""
    return [
        pl.when(condition).then(pl.Series(values)).alias(name) for name, values in columns.items()
    ]


def _classify_households(
    observations: DailyObservations, config: CoolingConfig, season_fraction: float
) -> tuple[ChangePointFit, pl.DataFrame]:
    """Return the fit, and a frame of days, hot_days, reason and has_ac.

    `season_fraction` is the part of the season in `observations`. It scales the minimum day counts.
    """
    min_hot_days = max(3, math.ceil(season_fraction * config.min_hot_days))
    fit = fit_change_points(observations, min_hot_days)
    day_count = observations.is_valid.sum(axis=1)
    is_hot = observations.is_valid & (observations.temperature_c >= config.hot_day_c)
    hot_day_count = is_hot.sum(axis=1)
    min_slope = (HEATING_BIAS_FRACTION * fit.heating_slope).clip(config.min_slope_kwh_per_day_per_c)
    # The first condition that is true gives the reason.
    conditions = {
        "no_weather": np.isfinite(observations.kwh).any(axis=1) & (day_count == 0),
        "too_few_days": day_count < season_fraction * config.min_days,
        "too_few_hot_days": hot_day_count < min_hot_days,
        "temperature_too_steady": ~fit.is_fitted,
        "no_use": ~observations.mask_invalid_days(observations.kwh).any(axis=1),
        "no_clear_rise": fit.slope < config.min_t_statistic * fit.slope_standard_error,
        "rise_too_small": fit.slope < min_slope,
    }
    reason = np.select(list(conditions.values()), list(conditions), "cooling")
    labels = pl.DataFrame({"days": day_count, "hot_days": hot_day_count, "reason": reason})
    return fit, labels.with_columns(
        has_ac=pl.col("reason").replace_strict(
            {"cooling": True, "no_clear_rise": False, "rise_too_small": False}, default=None
        )
    )
