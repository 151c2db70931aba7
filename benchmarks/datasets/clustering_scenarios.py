"""Small synthetic datasets with simple household types. They share no code with ml.synthetic."""

from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics import adjusted_rand_score

from benchmarks.datasets.clustering_runs import run_clustering
from meterhouse.ml.clustering.tables import CLUSTERS
from meterhouse.ml.core.datasets import BLOCKS_PER_DAY, Season, SeasonDataset

SEASON = Season("summer", date(2022, 6, 1), date(2022, 8, 31))
AREA_COUNT = 8


class HouseholdType(NamedTuple):
    kw: float = 0.4
    peak_hour: int = 20
    cooling_slope: float = 0.0
    """Extra consumption per degree above 24 C, as a fraction of `kw`."""


class ClusteringScenario(NamedTuple):
    household_types: tuple[HouseholdType, ...]
    log_size_std: float = 0.3
    """The standard deviation of log consumption within a type."""


SCENARIOS = {
    "one type": ClusteringScenario((HouseholdType(),), 0.4),
    "one type, all cooling": ClusteringScenario((HouseholdType(cooling_slope=0.15),)),
    "one type, faint cooling": ClusteringScenario((HouseholdType(cooling_slope=0.025),)),
    "timing": ClusteringScenario(tuple(HouseholdType(peak_hour=hour) for hour in (8, 14, 20))),
    "afternoon or evening": ClusteringScenario(
        tuple(HouseholdType(peak_hour=hour) for hour in (15, 19))
    ),
    "level": ClusteringScenario(tuple(HouseholdType(kw) for kw in (0.15, 0.45, 1.35)), 0.18),
    "cooling or none": ClusteringScenario((HouseholdType(), HouseholdType(cooling_slope=0.2))),
    "weak or strong cooling": ClusteringScenario(
        tuple(HouseholdType(cooling_slope=slope) for slope in (0.08, 0.45))
    ),
    "level by timing": ClusteringScenario(
        tuple(HouseholdType(kw, hour) for kw in (0.25, 0.9) for hour in (14, 20)), 0.2
    ),
    "level by cooling": ClusteringScenario(
        tuple(HouseholdType(kw, 20, slope) for kw in (0.2, 0.9) for slope in (0, 0.2)), 0.2
    ),
    "all three": ClusteringScenario(
        (HouseholdType(0.2, 8), HouseholdType(0.45, 20, 0.25), HouseholdType(0.9, 14)), 0.25
    ),
}


def generate_season(
    scenario: ClusteringScenario, household_count: int, area_variable_count: int = 0, seed: int = 0
) -> tuple[SeasonDataset, np.ndarray]:
    """Return a season, and each household's ground-truth index in `scenario.household_types`.

    Areas, area variables and prices are random and independent of the type.
    """
    rng = np.random.default_rng([seed, household_count])
    dates = pl.date_range(SEASON.start, SEASON.end, eager=True).to_frame("local_date")
    day_count, hours = len(dates), np.arange(24)
    type_indices = rng.permutation(household_count) % len(scenario.household_types)
    parameters = np.array(scenario.household_types)[type_indices]
    mean_kw, peak_hour, cooling_slope = parameters.T[:, :, None, None]
    area_indices = rng.integers(AREA_COUNT if area_variable_count else 1, size=household_count)
    daily_anomalies_c = np.convolve(rng.normal(0, 3.5, day_count + 3), np.full(4, 0.5), "valid")
    utci_c = 24 + daily_anomalies_c[:, None] + 5 * np.cos((hours - 15) * np.pi / 12)
    utci_c = utci_c + rng.normal(0, 0.3, (AREA_COUNT, 1, 1))

    def sample_household_effects(std: float) -> np.ndarray:
        return rng.normal(0, std, (household_count, 1, 1))

    peak_amplitude = 2.5 * np.exp(sample_household_effects(0.15))
    phase = (hours - peak_hour - sample_household_effects(0.5)) * np.pi / 12
    daily_shape = 1 + peak_amplitude * np.exp(2.5 * (np.cos(phase) - 1))
    daily_shape /= daily_shape.mean(axis=2, keepdims=True)
    cooling_degrees = (utci_c[area_indices] - 24).clip(0)
    kw = daily_shape + cooling_slope * np.exp(sample_household_effects(0.2)) * cooling_degrees
    household_kw = mean_kw * np.exp(sample_household_effects(scenario.log_size_std))
    kw *= household_kw * rng.lognormal(0, 0.12, (household_count, day_count, 1))
    noise_shape = rng.uniform(3, 10, (household_count, 1, 1))
    kw *= rng.gamma(noise_shape, 1 / noise_shape, kw.shape)

    def aggregate_hours(
        keys: pl.DataFrame, hourly_values: np.ndarray, column: str
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the means of `hourly_values` by day and by time block."""
        days = keys.join(dates, how="cross", maintain_order="left_right")
        blocks = days.join(
            pl.DataFrame({"block": range(BLOCKS_PER_DAY)}), how="cross", maintain_order="left_right"
        )
        return (
            days.with_columns(pl.Series(column, hourly_values.mean(axis=2).ravel())),
            blocks.with_columns(pl.Series(column, hourly_values.reshape(-1, 4).mean(axis=1))),
        )

    areas = pl.DataFrame({"area_id": [f"a{index}" for index in range(AREA_COUNT)]})
    meters = pl.DataFrame({"meter_id": [f"h{index:05}" for index in range(household_count)]})
    load_days, load_blocks = aggregate_hours(meters, kw, "kw")
    weather_days, weather_blocks = aggregate_hours(areas, utci_c, "utci_c")
    is_working_day = pl.col("local_date").dt.weekday() <= 5
    variables = pl.DataFrame(
        {"variable": [f"v{index}" for index in range(area_variable_count)]}, {"variable": str}
    )
    data = SeasonDataset(
        season=SEASON,
        households=meters.with_columns(
            area_id=areas["area_id"].gather(area_indices),
            price_per_kwh=rng.choice([0.2, 0.3 if area_variable_count else 0.2], household_count),
        ),
        areas=areas.join(variables, how="cross", maintain_order="left_right").with_columns(
            value=rng.normal(size=AREA_COUNT * area_variable_count)
        ),
        days=load_days.select("meter_id", "local_date", kwh=24 * pl.col("kw")).lazy(),
        blocks=load_blocks.lazy(),
        weather_days=weather_days.with_columns(
            temperature_c="utci_c", is_working_day=is_working_day
        ),
        weather_blocks=weather_blocks.with_columns(is_working_day=is_working_day),
    )
    return data, type_indices


def score_scenario(
    scenario_name: str,
    household_count: int,
    area_variable_count: int = 0,
    seed: int = 0,
    use_true_count: bool = False,
    **parameters: Any,
) -> float:
    """Return the adjusted Rand index of the sub-clusters against the ground-truth types.

    With `use_true_count`, `count` is the number of types and the clusters are scored instead.
    """
    scenario = SCENARIOS[scenario_name]
    data, ground_truth = generate_season(scenario, household_count, area_variable_count, seed)
    if use_true_count:
        parameters |= {"count": len(scenario.household_types), "subclusters": 1}
    assigned = run_clustering([data], **parameters)[1].tables[CLUSTERS.name]
    labels = 100 * assigned["cluster_id"] + assigned["subcluster_id"]
    return adjusted_rand_score(ground_truth, labels)
