"""Design matrices for the spline, the tree learners and the per-meter regressions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from meterhouse.ml.counterfactual.config import Grain
from meterhouse.ml.counterfactual.covariates import (
    DAY_FLAGS,
    EWM_HALF_LIFE_HOURS,
    READINGS_PER_DAY,
    compute_fill_values,
    impute_weather,
)

TEMPERATURE_COLUMNS = ("temperature_c", *EWM_HALF_LIFE_HOURS, "daily_max_c")
KNOT_QUANTILES = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.93)
MEDIAN_KNOT_INDEX = KNOT_QUANTILES.index(0.5)


@dataclass(frozen=True)
class FeatureEncoder:
    """Converts steps with covariates to design matrices, using statistics of the baseline."""

    grain: Grain
    fill_values: dict[str, float]
    """Imputed values of the optional weather columns that are used as features."""
    knots: dict[str, list[float]]
    standard_deviations: dict[str, float]
    temperature_range: list[float]
    months: list[int]
    mean_utc_offset: float

    @classmethod
    def fit(cls, baseline_steps: pl.DataFrame, grain: Grain) -> Self:
        """Estimate the knots, scales and imputed values from `baseline_steps`."""
        fill_values = compute_fill_values(baseline_steps)
        imputed_steps = impute_weather(baseline_steps, fill_values)
        columns = {
            name: _get_vector(imputed_steps, name)
            for name in (*TEMPERATURE_COLUMNS, "daily_range_c", *fill_values)
        }
        return cls(
            grain,
            fill_values,
            knots={
                name: np.quantile(values, KNOT_QUANTILES).tolist()
                for name, values in columns.items()
            },
            standard_deviations={
                name: float(values.std()) or 1.0 for name, values in columns.items()
            },
            temperature_range=np.quantile(columns["temperature_c"], [0, 1]).tolist(),
            months=baseline_steps["local_date"].dt.month().unique().sort().to_list(),
            mean_utc_offset=float(_get_vector(baseline_steps, "utc_offset").mean()),
        )

    @property
    def is_outside_baseline(self) -> pl.Expr:
        """Whether a step's temperature or month is outside the range of the training data."""
        min_c, max_c = self.temperature_range
        is_in_range = pl.col("temperature_c").is_between(min_c, max_c)
        return ~(is_in_range & pl.col("local_date").dt.month().is_in(self.months))

    def build_tree_features(self, steps: pl.DataFrame) -> np.ndarray:
        """Return the untransformed covariates of `steps`, and the first annual harmonic."""
        names = ["local_hour", "weekday", *DAY_FLAGS, *self.knots]
        covariates = impute_weather(steps, self.fill_values).select(names).to_numpy()
        return np.hstack([covariates, _build_annual_harmonics(steps, 1)], dtype=np.float32)

    def build_spline_features(self, steps: pl.DataFrame) -> np.ndarray:
        """Return a basis that is piecewise linear in each weather variable, so it extrapolates.

        All columns share one ridge penalty. A larger factor on a term means less shrinkage.
        """
        steps = impute_weather(steps, self.fill_values)
        daily = self._build_daily_harmonics(steps)
        harmonics = _build_annual_harmonics(steps, 2)
        annual, semiannual = harmonics[:, :2], harmonics[:, 2:]
        month = np.eye(12, dtype=np.float32)[steps["local_date"].dt.month().to_numpy() - 1]
        is_day_off = _get_matrix(steps, "is_day_off")
        daylight_saving = _get_matrix(steps, "utc_offset") - self.mean_utc_offset
        temperature, ewm_2h, ewm_10h, ewm_48h, daily_max = (
            self._build_hinge_basis(steps, name) for name in TEMPERATURE_COLUMNS
        )
        above_median = ewm_2h[:, [1 + MEDIAN_KNOT_INDEX]]
        degrees = np.hstack([above_median - ewm_2h[:, :1], above_median])  # heating, cooling
        day_type = np.hstack([is_day_off, 1 - is_day_off])
        terms = [
            10 * _build_interactions(day_type, self._encode_hours(steps)),
            10 * _build_interactions(_get_matrix(steps, "is_closure"), daily[:, :3]),
            2 * _build_interactions(_get_matrix(steps, *DAY_FLAGS[1:]), daily[:, :7]),
            _build_interactions(month * _get_matrix(steps, "is_holiday"), daily[:, :3]),
            _build_interactions(annual, daily),
            0.5 * _build_interactions(semiannual, daily[:, :9]),
            0.5 * _build_interactions(annual * is_day_off, daily[:, :5]),
            _build_interactions(daylight_saving, daily),
            np.hstack([temperature, ewm_48h, 0.5 * daily_max]),
            2 * _build_interactions(ewm_2h, daily[:, :5]),
            _build_interactions(ewm_10h, daily[:, :3]),
            _build_interactions(degrees, daily[:, 5:]),
            _build_interactions(degrees * is_day_off, daily[:, :5]),
            # The temperature slope varies with the season and with the preceding days' weather.
            _build_interactions(degrees, np.hstack([0.5 * annual, ewm_48h[:, :1].clip(-2, 2)])),
        ]
        for name in ("daily_range_c", *self.fill_values):
            hinges = self._build_hinge_basis(steps, name)
            linear_terms = np.hstack([hinges[:, :1], hinges[:, :1] * degrees])
            terms += [0.5 * hinges, 0.5 * _build_interactions(linear_terms, daily[:, :5])]
        return np.hstack(terms, dtype=np.float32)

    def build_meter_features(self, steps: pl.DataFrame) -> np.ndarray:
        """Return a smaller basis than the spline's, for the noisier readings of a single meter."""
        daily = self._build_daily_harmonics(steps)
        special_days = _get_matrix(steps, "is_holiday", "is_closure", "is_year_end")
        weekdays = _get_matrix(steps, "is_monday", "is_friday", "is_sunday")
        ewm_2h = self._build_hinge_basis(steps, "temperature_ewm_2h_c")
        terms = [
            3 * self._encode_hours(steps),
            2 * _build_interactions(_get_matrix(steps, "is_day_off"), daily[:, :11]),
            _build_interactions(special_days, daily[:, :3]),
            _build_interactions(weekdays, daily[:, :3]),
            0.5 * _build_interactions(_build_annual_harmonics(steps, 1), daily[:, :7]),
            _build_interactions(ewm_2h[:, ::2], daily[:, :5]),
            ewm_2h[:, 1::2],
            0.5 * self._build_hinge_basis(steps, "temperature_ewm_48h_c")[:, ::2],
        ]
        return np.hstack(terms, dtype=np.float32)

    def _build_hinge_basis(self, steps: pl.DataFrame, name: str) -> np.ndarray:
        """Return column `name` minus its median, then its excess over each knot, standardised."""
        knots = np.array(self.knots[name], np.float32)
        excess = (_get_matrix(steps, name) - knots) / self.standard_deviations[name]
        return np.hstack([excess[:, [MEDIAN_KNOT_INDEX]], excess.clip(0)])

    def _encode_hours(self, steps: pl.DataFrame) -> np.ndarray:
        """Return the one-hot local hour, or a constant column at the daily and weekly grains."""
        column_count = READINGS_PER_DAY[self.grain]
        return np.eye(column_count, dtype=np.float32)[steps["local_hour"].to_numpy() % column_count]

    def _build_daily_harmonics(self, steps: pl.DataFrame) -> np.ndarray:
        """Return a constant column, then the Fourier terms of the hour by increasing frequency."""
        harmonics = _build_fourier_terms(np.arange(24) / 24, 8 if self.grain == "hourly" else 0)
        return np.hstack([np.ones((24, 1), np.float32), harmonics])[steps["local_hour"].to_numpy()]


def build_paper_features(steps: pl.DataFrame) -> np.ndarray:
    """Return the first daily and annual harmonics, day of year, month and temperature."""
    covariates = steps.select("day_of_year", pl.col("local_date").dt.month(), "temperature_c")
    daily = _build_fourier_terms(_get_vector(steps, "local_hour") / 24, 1)
    annual = _build_annual_harmonics(steps, 1)
    return np.hstack([daily, annual, covariates.to_numpy()], dtype=np.float32)


def _get_vector(steps: pl.DataFrame, name: str) -> np.ndarray:
    return steps[name].cast(pl.Float32).to_numpy()


def _get_matrix(steps: pl.DataFrame, *names: str) -> np.ndarray:
    return steps.select(pl.col(names).cast(pl.Float32)).to_numpy()


def _build_fourier_terms(cycle_fractions: np.ndarray, harmonic_count: int) -> np.ndarray:
    """Return a sine and a cosine column for each of the first `harmonic_count` harmonics."""
    angles = 2 * np.pi * cycle_fractions[:, None] * np.arange(1, harmonic_count + 1)
    terms = np.stack([np.sin(angles), np.cos(angles)], axis=2, dtype=np.float32)
    return terms.reshape(len(cycle_fractions), 2 * harmonic_count)


def _build_annual_harmonics(steps: pl.DataFrame, harmonic_count: int) -> np.ndarray:
    return _build_fourier_terms(_get_vector(steps, "day_of_year") / 365.25, harmonic_count)


def _build_interactions(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the product of each column of `left` with each column of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
