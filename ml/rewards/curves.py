"""Load against UTCI: the metered curve, and the modelled curve and reward surface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
import torch

from meterhouse.ml.rewards.fitted_models import GroupModel
from meterhouse.ml.rewards.inference import LoadStatistic, estimate_sum
from meterhouse.ml.rewards.panels import Readings, WeatherSequence
from meterhouse.ml.rewards.tables import Row

SURFACE_STEP_COUNT = 40
# The surface's maximum load, as a multiple of the highest point of any season's curve.
SURFACE_RANGE_FACTOR = 2.5

INTEGER_UTCI = pl.col("utci_c").round().cast(pl.Int32)


@dataclass(frozen=True)
class ReferenceConditions:
    """The covariate values at which all of a group's seasons are evaluated."""

    time_weights: pl.DataFrame
    """block, is_working_day, weight. Blocks are weighted equally, and working days by 5/7."""
    utci_24h_coefficients: np.ndarray
    """The linear regression of the 24-hour mean on UTCI."""
    utci_24h_range: tuple[float, float]
    """The range of the 24-hour mean that every season observed."""

    @classmethod
    def from_models(cls, models: Sequence[GroupModel]) -> Self:
        """Derive the conditions from the training weather of one group's `models`."""
        weather = pl.concat(model.weather for model in models)
        observed_times = pl.concat(
            model.weather.select("block", "is_working_day").unique() for model in models
        )
        days_per_week = pl.when("is_working_day").then(5).otherwise(2)
        time_weights = (
            observed_times.group_by(pl.all())
            .len()
            .filter(pl.col("len") == pl.max("len"))
            .select("block", "is_working_day", weight=days_per_week / days_per_week.sum())
            .sort("block", "is_working_day")
        )
        design = np.vander(weather["utci_c"].to_numpy(), 2)
        coefficients = np.linalg.lstsq(design, weather["utci_24h_c"].to_numpy())[0]
        season_values = [model.weather["utci_24h_c"].to_numpy() for model in models]
        low, high = sorted([max(map(np.min, season_values)), min(map(np.max, season_values))])
        return cls(time_weights, coefficients, (low, high))

    def predict_utci_24h(self, utci_c: np.ndarray) -> np.ndarray:
        """Return the expected 24-hour mean for each of `utci_c`, clipped to `utci_24h_range`."""
        return np.polyval(self.utci_24h_coefficients, utci_c).clip(*self.utci_24h_range)

    def build_weather(self, utci_c: np.ndarray) -> tuple[WeatherSequence, np.ndarray]:
        """Return constant weather for each of `utci_c`, and weights that average over its times."""
        temperatures = pl.DataFrame(
            {"utci_c": utci_c.astype(float), "utci_24h_c": self.predict_utci_24h(utci_c)}
        )
        weather = temperatures.join(self.time_weights, how="cross", maintain_order="left_right")
        sequence = WeatherSequence.from_constant_weather(weather.with_columns(season_position=0.0))
        return sequence, np.kron(np.eye(len(utci_c)), self.time_weights["weight"].to_numpy())

    def compute_heat_response(self, model: GroupModel, mild_c: int, hot_c: int) -> LoadStatistic:
        """Return the increase in the load of `model` from UTCI `mild_c` to `hot_c`."""
        sequence, weights = self.build_weather(np.array([mild_c, hot_c]))
        return model.compute_statistics(sequence, np.diff(weights, axis=0))[0]


def compute_empirical_curve(readings: Readings) -> pl.DataFrame:
    """Return mean kW by integer UTCI, with standard errors clustered by household and date."""
    weather = readings.sequence.weather.select(INTEGER_UTCI, "local_date", "basis")
    scaled_residual = (pl.col("kw") - pl.mean("kw").over("utci_c")) / pl.len().over("utci_c")
    rows = (
        weather.drop("basis")[readings.weather_index]
        .with_columns(household=readings.household_index, kw=readings.kw)
        .with_columns(residual=scaled_residual)
    )

    def compute_clustered_variance(*keys: str) -> np.ndarray:
        """Return each mean's variance if `keys` are independent. It is NaN for a single key."""
        sums = rows.group_by("utci_c", *keys, maintain_order=True).agg(pl.sum("residual"))
        variances = sums.group_by("utci_c").agg(pl.len() * pl.var("residual")).sort("utci_c")
        return variances.to_series(1).to_numpy()

    household_variance = compute_clustered_variance("household")
    date_variance = compute_clustered_variance("local_date")
    two_way_variance = (
        household_variance + date_variance - compute_clustered_variance("household", "local_date")
    )
    variance = np.maximum.reduce([two_way_variance, household_variance, date_variance])
    curve = rows.group_by("utci_c").agg(
        empirical_kw=pl.mean("kw"), observations=pl.len(), days=pl.n_unique("local_date")
    )
    basis = weather.group_by("utci_c").agg(pl.col("basis").cast(pl.String).mode().min())
    curve = (
        curve.join(basis, on="utci_c").sort("utci_c").with_columns(empirical_kw_se=variance**0.5)
    )
    # The last bits depend on how Polars divides the sums among threads.
    return curve.with_columns(pl.col("empirical_kw", "empirical_kw_se").round(9))


def compute_reward_curve(model: GroupModel, conditions: ReferenceConditions) -> list[Row]:
    """Return rows of reward_curves, without their group and season columns."""
    utci_c = model.observed_utci_c
    return [
        {
            **empirical_row,
            **estimate_sum(statistic).to_columns("optimal_kw"),
            "exact_kw": statistic.exact_value,
            "utci_24h_c": utci_24h_c,
        }
        for empirical_row, statistic, utci_24h_c in zip(
            model.empirical_curve.iter_rows(named=True),
            model.compute_statistics(*conditions.build_weather(utci_c)),
            conditions.predict_utci_24h(utci_c),
            strict=True,
        )
    ]


@torch.no_grad()
def compute_reward_surface(
    model: GroupModel, conditions: ReferenceConditions, peak_kw: float
) -> list[Row]:
    """Return rows of reward_surfaces, for loads up to `SURFACE_RANGE_FACTOR * peak_kw`.

    Rewards are converted to a log-density per kW, which removes the grid's uneven spacing.
    """
    utci_c, grid = model.observed_utci_c, model.exact_predictor.grid
    sequence, weights = conditions.build_weather(utci_c)
    seed_rewards = [
        predictor.compute_level_rewards(sequence).numpy() for predictor in model.seed_predictors
    ]
    rewards = weights @ np.mean(seed_rewards, axis=0) - np.log(np.gradient(grid.level_ratios))
    typical_load = grid.predict_typical_load(sequence.weather)
    offset_kw, unit_kw = (model.size_kw * weights @ values for values in typical_load)
    grid_kw = offset_kw[:, None] + unit_kw[:, None] * grid.level_ratios
    step_numbers = np.arange(1, SURFACE_STEP_COUNT + 1)
    surface_kw = SURFACE_RANGE_FACTOR * peak_kw * step_numbers / SURFACE_STEP_COUNT
    rows = []
    for utci, level_kw, level_rewards in zip(utci_c.tolist(), grid_kw, rewards, strict=True):
        interpolated = np.interp(surface_kw, level_kw, level_rewards, left=np.nan, right=np.nan)
        interpolated -= np.fmax.reduce(interpolated)
        rows += [
            {"utci_c": utci, "kw": kw, "reward": reward}
            for kw, reward in zip(surface_kw, interpolated, strict=True)
        ]
    return rows
