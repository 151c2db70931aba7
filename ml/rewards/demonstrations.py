"""Normalisation and discretisation of readings into the demonstrations that rewards are fitted on.

A reading is expressed as a ratio to typical load: the household's size times the group's
regression on calendar and weather. One small grid of ratios then covers large and small
households, at night and on hot afternoons.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy import linalg

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.panels import Readings, WeatherSequence

UTCI_KNOT_SPACING_C = 3
UTCI_24H_KNOT_SPACING_C = 4
# The first design columns: each block, each block of a non-working day, and a seasonal trend.
CALENDAR_COLUMN_COUNT = 2 * BLOCKS_PER_DAY + 1

# Penalties are in units of weather rows, so they matter only where a season has almost no data.
UTCI_CURVATURE_PENALTY = 2.0
UTCI_24H_CURVATURE_PENALTY = 10.0
RIDGE_PENALTY = 1e-3

MIN_LOAD_UNIT = 0.25
# Grid levels are spaced linearly below this load ratio, and geometrically above it.
LINEAR_SPACING_THRESHOLD = 0.5
# The upper tail shares one level, at its mean. Separate levels would each have too few readings.
UPPER_TAIL_FRACTION = 0.005
LOWER_TAIL_FRACTION = 0.0005
SIZE_ITERATION_COUNT = 3


@dataclass(frozen=True)
class SplineDesign:
    """Additive terms in calendar, UTCI and its 24-hour mean, which separate heat from routine."""

    utci_knots: np.ndarray
    utci_24h_knots: np.ndarray

    @classmethod
    def from_weather(cls, weather: pl.DataFrame, anchor_c: int) -> Self:
        """Cover `weather` with knots spaced from `anchor_c`, so that all seasons share knots."""
        return cls(
            _build_knots(weather["utci_c"].to_numpy(), anchor_c, UTCI_KNOT_SPACING_C),
            _build_knots(weather["utci_24h_c"].to_numpy(), anchor_c, UTCI_24H_KNOT_SPACING_C),
        )

    def build_matrix(self, weather: pl.DataFrame) -> np.ndarray:
        """Return the design matrix, with a row for each row of `weather`."""
        block_indicators = np.eye(BLOCKS_PER_DAY)[weather["block"].to_numpy()]
        return np.column_stack(
            [
                block_indicators,
                block_indicators * ~weather["is_working_day"].to_numpy()[:, None],
                weather["season_position"].to_numpy(),
                _build_linear_spline_basis(weather["utci_c"].to_numpy(), self.utci_knots),
                _build_linear_spline_basis(weather["utci_24h_c"].to_numpy(), self.utci_24h_knots),
            ]
        )

    @property
    def penalty(self) -> np.ndarray:
        """The quadratic penalty matrix on the coefficients: spline curvature plus a ridge."""
        curvature = linalg.block_diag(
            np.zeros((CALENDAR_COLUMN_COUNT, CALENDAR_COLUMN_COUNT)),
            UTCI_CURVATURE_PENALTY * _build_curvature_matrix(len(self.utci_knots)),
            UTCI_24H_CURVATURE_PENALTY * _build_curvature_matrix(len(self.utci_24h_knots)),
        )
        return curvature + RIDGE_PENALTY * np.eye(len(curvature))


class TypicalLoad(NamedTuple):
    """The affine map `load = offset + unit * ratio`, where load is kW over the household's size.

    `offset` is 0 unless typical load is below `MIN_LOAD_UNIT`, as it is with solar export.
    """

    offset: np.ndarray
    unit: np.ndarray

    @classmethod
    def from_load(cls, load: np.ndarray) -> Self:
        unit = np.maximum(load, MIN_LOAD_UNIT)
        return cls(load - unit, unit)

    def select_rows(self, indices: np.ndarray) -> TypicalLoad:
        return TypicalLoad(self.offset[indices], self.unit[indices])

    def to_load(self, ratios: np.ndarray | float) -> np.ndarray:
        return self.offset + self.unit * ratios

    def to_ratios(self, load: np.ndarray) -> np.ndarray:
        return (load - self.offset) / self.unit


@dataclass(frozen=True)
class LoadGrid:
    """A group's regression of typical load, and the discrete levels of the ratio to it."""

    design: SplineDesign
    coefficients: np.ndarray
    level_ratios: np.ndarray

    @classmethod
    def fit(cls, readings: Readings, config: RewardConfig) -> Self:
        """Fit typical load, and place `config.levels` levels over the observed ratios."""
        weather, weather_index = readings.sequence.weather, readings.weather_index
        design = SplineDesign.from_weather(weather, config.mild_utci_c)
        features = design.build_matrix(weather)
        total_kw = np.bincount(weather_index, readings.kw)
        typical_load = TypicalLoad.from_load(np.ones(len(features)))
        # Sizes and coefficients are estimated alternately. Otherwise a household that was metered
        # only in cool weeks would appear small.
        for _ in range(SIZE_ITERATION_COUNT):
            size_kw = _estimate_household_sizes(readings, typical_load)[readings.household_index]
            weights = np.bincount(weather_index, size_kw)
            gram = (features.T * weights) @ features + weights.mean() * design.penalty
            coefficients = np.linalg.solve(gram, features.T @ total_kw)
            typical_load = TypicalLoad.from_load(features @ coefficients)
        size_kw = _estimate_household_sizes(readings, typical_load)[readings.household_index]
        ratios = typical_load.select_rows(weather_index).to_ratios(readings.kw / size_kw)
        return cls(design, coefficients, _build_level_ratios(ratios, size_kw, config.levels))

    def predict_typical_load(self, weather: pl.DataFrame) -> TypicalLoad:
        return TypicalLoad.from_load(self.design.build_matrix(weather) @ self.coefficients)

    def build_slope_features(self, sequence: WeatherSequence) -> np.ndarray:
        """Return the features that the reward's slope is linear in, for each weather row.

        The last is the negated second difference in time of the weather effect. Households with
        inertia undershoot its peaks, and thermostat-controlled households do not.
        """
        matrix = self.design.build_matrix(sequence.weather)
        effect = matrix[:, CALENDAR_COLUMN_COUNT:] @ self.coefficients[CALENDAR_COLUMN_COUNT:]
        curvature = 2 * effect - effect[sequence.next_index] - effect[sequence.previous_index]
        unit = TypicalLoad.from_load(matrix @ self.coefficients).unit
        return np.column_stack([matrix, curvature]) / unit[:, None]

    def quantize_ratios(self, ratios: np.ndarray, seed: int) -> np.ndarray:
        """Return level indices by stochastic rounding, which preserves the mean of `ratios`."""
        top_level = len(self.level_ratios) - 1
        fractional_levels = np.interp(
            ratios, self.level_ratios[:top_level], np.arange(top_level), right=top_level
        )
        dither = np.random.default_rng(seed).random(len(ratios))
        return np.floor(fractional_levels + dither).astype(np.int64)


class LevelTransitions(NamedTuple):
    """The source weather row, source level and target level of each transition."""

    weather_index: np.ndarray
    level: np.ndarray
    next_level: np.ndarray


@dataclass(frozen=True)
class Demonstrations:
    """Readings discretised on a `LoadGrid`."""

    readings: Readings
    grid: LoadGrid
    slope_features: np.ndarray
    """One row for each weather row."""
    household_size_kw: np.ndarray
    typical_load: TypicalLoad
    """One value for each reading."""
    level: np.ndarray
    """One value for each reading."""
    transition_weights: np.ndarray
    """They sum to 1 and are proportional to household size, so that the fit matches mean kW."""

    @classmethod
    def from_readings(
        cls,
        readings: Readings,
        grid: LoadGrid,
        seed: int,
        household_size_kw: np.ndarray | None = None,
    ) -> Self:
        """Discretise `readings`. `household_size_kw` defaults to an estimate from them."""
        typical_by_weather = grid.predict_typical_load(readings.sequence.weather)
        if household_size_kw is None:
            household_size_kw = _estimate_household_sizes(readings, typical_by_weather)
        size_kw = household_size_kw[readings.household_index]
        typical_load = typical_by_weather.select_rows(readings.weather_index)
        weights = size_kw[readings.transition_starts]
        return cls(
            readings=readings,
            grid=grid,
            slope_features=grid.build_slope_features(readings.sequence),
            household_size_kw=household_size_kw,
            typical_load=typical_load,
            level=grid.quantize_ratios(typical_load.to_ratios(readings.kw / size_kw), seed),
            transition_weights=weights / weights.sum(),
        )

    @property
    def transitions(self) -> LevelTransitions:
        starts = self.readings.transition_starts
        return LevelTransitions(
            self.readings.weather_index[starts], self.level[starts], self.level[starts + 1]
        )

    @property
    def ratio_variance(self) -> float:
        """The variance of the load ratio at the end of a transition."""
        return float(self._ratio_covariance[1, 1]) + 1e-6

    @property
    def reward_sensitivity(self) -> float:
        """The change in stationary load per reward step. It grows with variance and persistence."""
        lag1_autocorrelation = np.clip(self._ratio_covariance[0, 1] / self.ratio_variance, 0, 0.99)
        ratio_std = np.sqrt(self.ratio_variance)
        return float(ratio_std * (1 + lag1_autocorrelation) / (1 - lag1_autocorrelation))

    @cached_property
    def _ratio_covariance(self) -> np.ndarray:
        _, level, next_level = self.transitions
        ratios = self.grid.level_ratios[np.stack([level, next_level])]
        return np.cov(ratios, aweights=self.transition_weights)


def compute_grid_position(ratios: np.ndarray) -> np.ndarray:
    """Return the coordinate in which levels are evenly spaced. Typical load is at 0."""
    return np.arcsinh(ratios / LINEAR_SPACING_THRESHOLD) - np.arcsinh(1 / LINEAR_SPACING_THRESHOLD)


def _build_knots(values: np.ndarray, anchor: int, spacing: int) -> np.ndarray:
    first_index = np.floor((values.min() - anchor) / spacing)
    last_index = np.floor((values.max() - anchor) / spacing) + 1
    return anchor + spacing * np.arange(first_index, last_index + 1)


def _build_linear_spline_basis(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return weights that interpolate linearly between `knots` and extrapolate beyond them."""
    position = (values - knots[0]) / (knots[1] - knots[0])
    lower_index = np.floor(position).clip(0, len(knots) - 2).astype(int)
    identity, fraction = np.eye(len(knots)), (position - lower_index)[:, None]
    return (1 - fraction) * identity[lower_index] + fraction * identity[lower_index + 1]


def _build_curvature_matrix(knot_count: int) -> np.ndarray:
    second_differences = np.diff(np.eye(knot_count), n=2, axis=0)
    return second_differences.T @ second_differences


def _estimate_household_sizes(readings: Readings, typical_load: TypicalLoad) -> np.ndarray:
    """Return each household's mean absolute kW, adjusted for the blocks that it was metered in."""
    unit = typical_load.unit[readings.weather_index]
    total_kw = np.bincount(readings.household_index, np.abs(readings.kw))
    return total_kw / np.bincount(readings.household_index, unit / unit.mean())


def _build_level_ratios(ratios: np.ndarray, weights: np.ndarray, level_count: int) -> np.ndarray:
    """Return levels that span `ratios` evenly in grid position, then one for the upper tail."""
    probabilities = [LOWER_TAIL_FRACTION, 1 - UPPER_TAIL_FRACTION]
    low, high = np.quantile(ratios, probabilities, weights=weights, method="inverted_cdf")
    start, stop = np.arcsinh(np.array([min(low, 0.9), max(high, 1.1)]) / LINEAR_SPACING_THRESHOLD)
    levels = LINEAR_SPACING_THRESHOLD * np.sinh(np.linspace(start, stop, level_count - 1))
    is_tail = ratios > levels[-1]
    tail_mean = np.average(ratios[is_tail], weights=weights[is_tail]) if is_tail.any() else 0
    return np.append(levels, max(tail_mean, 2 * levels[-1] - levels[-2]))
