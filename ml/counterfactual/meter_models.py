"""A ridge regression for every meter. The meters of an area share one design matrix."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from meterhouse.ml.core.matrix import build_matrix
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.counterfactual import uncertainty
from meterhouse.ml.counterfactual.config import (
    MIN_BASELINE_DAYS,
    SUFFICIENT_BASELINE_DAYS,
    CounterfactualConfig,
    Grain,
)
from meterhouse.ml.counterfactual.covariates import (
    READINGS_PER_DAY,
    STEPS_PER_YEAR,
    AreaWeather,
    Timeline,
)
from meterhouse.ml.counterfactual.cross_validation import assign_folds, solve_ridge
from meterhouse.ml.counterfactual.features import FeatureEncoder
from meterhouse.ml.counterfactual.impacts import PERIOD_KEY, add_change_columns

READINGS_PER_SCAN = 250_000_000
"""The matrix of one scan takes 1 GB. Each scan reads every meter, so there should be few."""
METERS_PER_TASK = 1024
"""The meters sent to one worker."""
METERS_PER_BATCH = 128
"""The meters solved or scored in one matrix product."""
FOLD_COUNT = 5
PENALTY_PER_DAILY_STEP = 2
NOISE_FLOOR_SHARE = 0.2
"""A step's noise scale is its expected load plus this share of the meter's typical load."""

_ENCODERS_ADAPTER = TypeAdapter(dict[str, FeatureEncoder])


class MeterBatch(NamedTuple):
    """Predictions for some meters of one area. The arrays are meters by steps."""

    meters: pl.DataFrame
    steps: pl.DataFrame
    observed: np.ndarray
    expected: np.ndarray


@dataclass(frozen=True)
class MeterModels:
    """The fitted regressions of one commodity's meters."""

    encoders: dict[str, FeatureEncoder]
    """By area_id."""
    meters: pl.DataFrame
    """meter_id, area_id, building_class, and the columns of `MeterRidgeSolver.fit`."""

    @classmethod
    def fit(
        cls,
        meters: pl.DataFrame,
        readings: pl.LazyFrame,
        timeline: Timeline,
        weather: AreaWeather,
        config: CounterfactualConfig,
    ) -> Self:
        """Fit each of `meters` that has at least `MIN_BASELINE_DAYS` of `readings`."""
        fit_chunk = partial(_fit_chunk, timeline.grain, config.meter_drift_allowance_pct / 100)
        results = []
        for chunks in _scan_chunks(meters, readings, timeline, weather, config.is_in_baseline):
            results += map_in_parallel(fit_chunk, list(chunks), "Fitting meters")
        parameters = pl.concat(rows for _, rows in results)
        return cls(
            {rows["area_id"][0]: encoder for encoder, rows in results},
            parameters.filter(pl.col("baseline_days") >= MIN_BASELINE_DAYS),
        )

    def predict_batches(
        self, readings: pl.LazyFrame, timeline: Timeline, weather: AreaWeather
    ) -> Iterator[MeterBatch]:
        """Yield observed and expected consumption for the steps of `timeline` with weather."""
        for chunk in chain.from_iterable(_scan_chunks(self.meters, readings, timeline, weather)):
            encoder = self.encoders[chunk.meters["area_id"][0]]
            basis = encoder.build_meter_features(chunk.steps)
            steps = chunk.steps.with_columns(is_outside_baseline=encoder.is_outside_baseline)
            for meters, observed in chunk.iterate_batches():
                expected = meters["coefficients"].to_numpy() @ basis.T
                expected = expected + _get_column_vector(meters, "intercept")
                expected = np.maximum(expected, _get_column_vector(meters, "lower_bound"))
                yield MeterBatch(meters, steps, observed, expected)

    def save(self, directory: Path) -> None:
        (directory / "meter_encoders.json").write_bytes(_ENCODERS_ADAPTER.dump_json(self.encoders))
        self.meters.write_parquet(directory / "meter_models.parquet")

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls(
            _ENCODERS_ADAPTER.validate_json((directory / "meter_encoders.json").read_bytes()),
            pl.read_parquet(directory / "meter_models.parquet", glob=False),
        )


class MeterRidgeSolver:
    """Cross-validated ridge regressions of many meters on one basis.

    Meters with the same missing steps share a Cholesky factorisation.
    """

    def __init__(self, basis: np.ndarray, steps: pl.DataFrame, grain: Grain) -> None:
        folds = assign_folds(steps["local_date"], FOLD_COUNT)
        self.steps, self.steps_per_year = steps, STEPS_PER_YEAR[grain]
        self.penalty = PENALTY_PER_DAILY_STEP * READINGS_PER_DAY[grain]
        fold_indices = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
        self.folds = [(indices, basis[indices].astype(float)) for indices in fold_indices]
        self.grams = np.stack([fold_basis.T @ fold_basis for _, fold_basis in self.folds])

    def fit(self, consumption: np.ndarray, prior_drift_std: float) -> pl.DataFrame:
        """Return each meter's coefficients and error model. `consumption` is meters by steps."""
        is_valid = np.isfinite(consumption)
        observed = np.where(is_valid, consumption, 0)
        intercept = observed.sum(axis=1, dtype=float) / is_valid.sum(axis=1).clip(1)
        lower_bound = np.where(observed.min(axis=1) < 0, -np.inf, 0)
        centered = is_valid * (observed - intercept[:, None])
        coefficients, holdout_predictions = self._solve_folds(centered, is_valid)
        expected = is_valid * np.maximum(
            holdout_predictions + intercept[:, None], lower_bound[:, None]
        )

        residuals, loads, reading_counts = (
            _sum_by_day(values, self.steps)
            for values in (observed - expected, np.abs(expected), is_valid)
        )
        typical_load = loads.sum(axis=0) / reading_counts.sum(axis=0).clip(1)
        yearly_bias, bias_by_day = uncertainty.compute_yearly_bias(residuals, loads)
        noise = residuals - bias_by_day * loads
        monthly_error = np.sqrt(uncertainty.compute_window_variances(noise, loads)[:, -1])
        noise_scales = loads + NOISE_FLOOR_SHARE * typical_load * reading_counts
        return pl.DataFrame(
            {
                "coefficients": coefficients.astype(np.float32),
                "intercept": intercept,
                "lower_bound": lower_bound,
                "typical_load": typical_load,
                "window_variances": uncertainty.compute_window_variances(noise, noise_scales),
                "drift_std": uncertainty.estimate_drift_std(
                    np.diff(yearly_bias, axis=0),
                    np.maximum(
                        prior_drift_std, uncertainty.DRIFT_PER_MONTHLY_ERROR * monthly_error
                    ),
                ),
                "monthly_error_pct": 100 * monthly_error,
                "baseline_days": is_valid.sum(axis=1) * 365 / self.steps_per_year,
            }
        )

    def _solve_folds(
        self, centered: np.ndarray, is_valid: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each meter's coefficients and holdout predictions, excluding its missing steps."""
        moments = np.stack([(centered[:, indices] @ basis).T for indices, basis in self.folds])
        total_moments = moments.sum(axis=0, keepdims=True)
        train_moments = np.concatenate([total_moments - moments, total_moments])
        meters_by_gap_pattern = defaultdict(list)
        for meter_index, pattern in enumerate(np.packbits(is_valid, axis=1)):
            meters_by_gap_pattern[pattern.tobytes()].append(meter_index)
        solutions = np.empty_like(train_moments)
        for meter_indices in meters_by_gap_pattern.values():
            is_missing = ~is_valid[meter_indices[0]]
            missing_rows = [basis[is_missing[indices]] for indices, basis in self.folds]
            grams = self.grams - np.stack([rows.T @ rows for rows in missing_rows])
            total_gram = grams.sum(axis=0)
            for fold_index, gram in enumerate([*(total_gram - grams), total_gram]):
                solutions[fold_index][:, meter_indices] = solve_ridge(
                    gram, train_moments[fold_index][:, meter_indices], self.penalty
                )
        holdout_predictions = np.empty_like(centered)
        for (indices, basis), coefficients in zip(self.folds, solutions[:-1], strict=True):
            holdout_predictions[:, indices] = coefficients.T @ basis.T
        return solutions[-1].T, holdout_predictions


def compute_meter_changes(
    batch: MeterBatch,
    periods: pl.DataFrame,
    prices: np.ndarray,
    grain: Grain,
    config: CounterfactualConfig,
) -> pl.DataFrame:
    """Return rows of results.impacts for `batch`. `prices` is meters by steps, NaN if unknown."""
    meters, steps, observed, expected = batch
    is_valid = np.isfinite(observed)
    observed, expected = np.where(is_valid, observed, 0), is_valid * expected
    dates = pl.date_range(steps["local_date"][0], steps["local_date"][-1], eager=True)
    period_dates = periods.filter(pl.col("local_date").is_in(dates.implode()))
    period_labels = period_dates.select(*PERIOD_KEY, "period_days").unique(maintain_order=True)
    indexed = period_dates.join(period_labels.with_row_index(), "period", maintain_order="left")
    date_index = dates.search_sorted(indexed["local_date"]).to_numpy()
    period_indicator = np.zeros((len(period_labels), len(dates)))
    period_indicator[indexed["index"].to_numpy(), date_index] = 1

    def sum_by_period(values: np.ndarray) -> np.ndarray:
        return (period_indicator @ _sum_by_day(values, steps)).T

    start_date, end_date = config.baseline
    baseline_days = (end_date - start_date).days + 1
    elapsed_days = (steps["local_date"] - end_date).dt.total_days().to_numpy()
    step_loads = np.abs(expected)
    reading_counts, loads = sum_by_period(is_valid), sum_by_period(step_loads)
    day_counts = equivalent_days = reading_counts / READINGS_PER_DAY[grain]
    if grain == "hourly":
        day_counts = (period_indicator @ (_sum_by_day(is_valid, steps) > 0)).T
    window_variances = meters["window_variances"].to_numpy()[:, None]
    variance = uncertainty.interpolate_variance(window_variances, equivalent_days)
    noise_floor = NOISE_FLOOR_SHARE * _get_column_vector(meters, "typical_load") * reading_counts
    noise_std = (loads + noise_floor) * np.sqrt(variance)
    drift_factor = uncertainty.compute_drift_factor(baseline_days, elapsed_days)
    drift_std = _get_column_vector(meters, "drift_std") * sum_by_period(step_loads * drift_factor)
    critical_value = uncertainty.compute_t_critical_value(baseline_days)
    filled_prices = np.nan_to_num(prices)
    is_priced = sum_by_period(is_valid & np.isnan(prices)) == 0
    costs = sum_by_period((observed - expected) * filled_prices)
    outside_counts = sum_by_period(is_valid & steps["is_outside_baseline"].to_numpy())
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = {
            "days": day_counts,
            "coverage": np.minimum(equivalent_days / period_labels["period_days"].to_numpy(), 1),
            "observed_total": sum_by_period(observed),
            "expected_total": sum_by_period(expected),
            "half_width": critical_value * np.hypot(noise_std, drift_std),
            "change_cost": np.where(is_priced, costs, np.nan),
            "mean_price": sum_by_period(step_loads * filled_prices) / loads,
            "outside_baseline_share": outside_counts / reading_counts,
        }
    meter_labels = meters.select(
        "building_class",
        scope=pl.lit("meter"),
        scope_id="meter_id",
        meters=1,
        is_reliable=(pl.col("baseline_days") >= SUFFICIENT_BASELINE_DAYS)
        & (pl.col("monthly_error_pct") <= config.max_cv_rmse_pct),
    )
    totals = meter_labels.join(period_labels, how="cross", maintain_order="left_right")
    totals = totals.with_columns(**{name: values.ravel() for name, values in columns.items()})
    return add_change_columns(totals.filter(pl.col("days") > 0))


@dataclass(frozen=True)
class _MeterChunk:
    """Up to `METERS_PER_TASK` meters of one area, and its steps that have weather."""

    meters: pl.DataFrame
    steps: pl.DataFrame
    consumption: np.ndarray
    """Meters by steps, NaN where a reading is missing."""

    def iterate_batches(self) -> Iterator[tuple[pl.DataFrame, np.ndarray]]:
        for start in range(0, len(self.meters), METERS_PER_BATCH):
            rows = slice(start, start + METERS_PER_BATCH)
            yield self.meters[rows], self.consumption[rows]


def _fit_chunk(
    grain: Grain, prior_drift_std: float, chunk: _MeterChunk
) -> tuple[FeatureEncoder, pl.DataFrame]:
    encoder = FeatureEncoder.fit(chunk.steps, grain)
    solver = MeterRidgeSolver(encoder.build_meter_features(chunk.steps), chunk.steps, grain)
    parameters = pl.concat(
        solver.fit(consumption, prior_drift_std) for _, consumption in chunk.iterate_batches()
    )
    return encoder, chunk.meters.select("meter_id", "area_id", "building_class").hstack(parameters)


def _scan_chunks(
    meters: pl.DataFrame,
    readings: pl.LazyFrame,
    timeline: Timeline,
    weather: AreaWeather,
    step_filter: pl.Expr | bool = True,
) -> Iterator[Iterator[_MeterChunk]]:
    """Return an iterator of chunks for each scan, which loads up to `READINGS_PER_SCAN` values."""
    step_keys = timeline.steps.filter(step_filter).select("step_key")

    def generate_chunks(scan_meters: pl.DataFrame) -> Iterator[_MeterChunk]:
        meter_ids = scan_meters["meter_id"]
        scan_readings = readings.filter(pl.col("meter_id").is_in(meter_ids.implode()))
        consumption = build_matrix(scan_readings, "consumption", meter_ids, step_keys)
        for area_meters in scan_meters.with_row_index("meter_index").partition_by("area_id"):
            area_weights = {area_meters["area_id"][0]: 1.0}
            steps = weather.build_covariates(area_weights, timeline).filter(step_filter)
            has_weather = steps["temperature_c"].is_not_null().to_numpy()
            if has_weather.any():
                steps = steps.filter(has_weather)
                for chunk_meters in area_meters.iter_slices(METERS_PER_TASK):
                    rows = consumption[chunk_meters["meter_index"][0] :][: len(chunk_meters)]
                    yield _MeterChunk(chunk_meters, steps, rows.compress(has_weather, axis=1))

    meters_per_scan = max(1, READINGS_PER_SCAN // len(step_keys))
    return map(generate_chunks, meters.sort("area_id", "meter_id").iter_slices(meters_per_scan))


def _sum_by_day(values: np.ndarray, steps: pl.DataFrame) -> np.ndarray:
    """Return totals as days by meters, from `values` as meters by steps. No day is skipped."""
    day_numbers = steps["local_date"].to_physical().to_numpy()
    day_indices, start_indices = np.unique(day_numbers - day_numbers[0], return_index=True)
    step_days = steps["step_days"].to_numpy()[start_indices]
    totals = np.zeros((day_indices[-1] + 1, len(values)))
    day_sums = np.add.reduceat(values, start_indices, axis=1, dtype=float)
    totals[day_indices] = (day_sums * step_days).T
    return totals


def _get_column_vector(meters: pl.DataFrame, name: str) -> np.ndarray:
    return meters[name].to_numpy().astype(np.float32)[:, None]
