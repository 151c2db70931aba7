"""Synthetic meters: their ground-truth parameters and their error-free hourly consumption."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from meterhouse.ml.synthetic import reference_data
from meterhouse.ml.synthetic.reference_data import generate_smooth_noise
from meterhouse.ml.synthetic.scenario import (
    COOLING_RETENTION,
    HOUSEHOLD_TYPES,
    SHOCK_YEAR,
    SUMMERS,
    Scenario,
)

READINGS_PER_CHUNK = 4_000_000
HOT_WATER_M3_PER_PERSON_DAY = 0.04

# The relative increase in household consumption at full lockdown, in an area whose mean income is
# REFERENCE_INCOME. The effect is proportional to income.
HOUSEHOLD_LOCKDOWN_EFFECT = 0.16
REFERENCE_INCOME = 30_000

type ConsumptionSimulator = Callable[[pl.DataFrame, np.random.Generator], np.ndarray]
"""Takes rows of meter parameters. Returns consumption of shape (meters, hours)."""


class SyntheticDataset:
    """Reference data, meters and readings generated deterministically from `scenario`.

    `households`, `businesses` and `hot_water_blocks` hold each meter's ground-truth parameters.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.calendar = reference_data.build_calendar(scenario)
        self.areas = areas = reference_data.generate_areas(scenario, self.create_rng("areas"))
        self.weather = reference_data.generate_weather(
            self.calendar, areas, self.create_rng("weather")
        )
        self.mobility = reference_data.generate_mobility(areas, self.create_rng("mobility"))
        self.income = reference_data.build_income(areas)
        self.prices = reference_data.build_prices(scenario)
        self.households = _generate_households(scenario, areas, self.create_rng("homes"))
        self.businesses = _generate_businesses(scenario, areas, self.create_rng("businesses"))
        self.hot_water_blocks = _generate_hot_water_blocks(
            scenario, areas, self.create_rng("blocks")
        )

        is_summer = pl.any_horizontal(
            pl.col("local_date").is_between(summer.start, summer.end) for summer in SUMMERS
        )
        hours = self.calendar.filter(is_summer if scenario.summers_only else pl.lit(True))
        self._metered_hours = hours.select("hour_utc")
        self._local_hour = hours["local_hour"].to_numpy().astype(int)
        self._year = hours["local_date"].dt.year().to_numpy()
        self._is_working_day = hours["is_working_day"].to_numpy()
        covariates = (
            # Thermal inertia: cooling also depends on an exponential moving average of UTCI.
            self.weather.with_columns(
                effective_utci_c=0.8 * pl.col("utci_c")
                + 0.2 * pl.col("utci_c").ewm_mean(half_life=4).over("area_id")
            )
            .join(hours, on="hour_utc")
            .join(self.mobility.rename({"date": "local_date"}), ["area_id", "local_date"], "left")
            .sort("area_id", "hour_utc")
            .select(
                "effective_utci_c",
                "temperature_c",
                lockdown=(-pl.col("retail_recreation_pct") / 100).fill_null(0).clip(0)
                * scenario.lockdown_strength,
            )
        )
        self._area_covariates = {
            column.name: column.to_numpy().astype(np.float32).reshape(len(areas), -1)
            for column in covariates
        }

    def create_rng(self, stream_name: str, index: int = 0) -> np.random.Generator:
        """Return an independent generator, so that extra draws in one stream affect no other.

        `stream_name` is part of the seed: renaming a stream changes the generated data.
        """
        return np.random.default_rng([self.scenario.seed, index, *stream_name.encode()])

    @property
    def households_per_chunk(self) -> int:
        return max(1, READINGS_PER_CHUNK // len(self._metered_hours))

    def generate_household_readings(self) -> Iterator[pl.DataFrame]:
        """Yield meter_id, hour_utc and consumption (kWh), for `households_per_chunk` at a time."""
        return self._generate_readings(self.households, self._simulate_households, "_home_use")

    def generate_business_readings(self) -> Iterator[pl.DataFrame]:
        """Yield chunks of meter_id, hour_utc and consumption (kWh) for `businesses`."""
        return self._generate_readings(self.businesses, self._simulate_businesses, "_business_use")

    def generate_hot_water_readings(self) -> Iterator[pl.DataFrame]:
        """Yield chunks of meter_id, hour_utc and consumption (m3) for `hot_water_blocks`."""
        meters = self.hot_water_blocks
        return self._generate_readings(meters, self._simulate_hot_water, "_hot_water_use")

    def _generate_readings(
        self, meters: pl.DataFrame, simulate_consumption: ConsumptionSimulator, stream_name: str
    ) -> Iterator[pl.DataFrame]:
        for index, chunk in enumerate(meters.iter_slices(self.households_per_chunk)):
            consumption = simulate_consumption(chunk, self.create_rng(stream_name, index))
            yield (
                chunk.select("meter_id")
                .join(self._metered_hours, how="cross", maintain_order="left_right")
                .with_columns(consumption=consumption.astype(float).ravel().round(3))
            )

    def _get_covariate(self, name: str, meters: pl.DataFrame) -> np.ndarray:
        """Return covariate `name` in each meter's area, with shape (meters, hours)."""
        return self._area_covariates[name][self.areas["area_id"].search_sorted(meters["area_id"])]

    def _sample_yearly_factors(self, meter_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return multiplicative noise that is constant within each meter and year."""
        year_index = self._year - self._year[0]
        noise = rng.standard_normal((meter_count, year_index[-1] + 1), dtype=np.float32)
        return _convert_to_lognormal(noise, self.scenario.yearly_variation)[:, year_index]

    def _sample_noise_factors(
        self, meter_count: int, log_std: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return multiplicative noise: hourly for appliances, and daily for occupancy."""
        hour_count = len(self._metered_hours)
        daily_noise = generate_smooth_noise(rng, (meter_count, hour_count // 24 + 1), 0.6)
        hourly_noise = generate_smooth_noise(rng, (meter_count, hour_count), 0.5)
        return _convert_to_lognormal(hourly_noise, log_std) * _convert_to_lognormal(
            daily_noise.repeat(24, axis=1)[:, :hour_count], log_std / 3
        )

    def _simulate_households(self, meters: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
        meter_count, hours_of_day = len(meters), np.arange(24)
        peak_hour = _get_parameter(meters, "peak_hour") + rng.normal(0, 0.5, (meter_count, 1))
        profile = (
            0.5
            + 0.3 * _compute_gaussian_peak(hours_of_day, 8, 1.5)
            + 0.3 * _compute_gaussian_peak(hours_of_day, 20, 2)
            + 1.6 * _compute_gaussian_peak(hours_of_day, peak_hour, 2)
        )
        profile = (profile / profile.mean(axis=1, keepdims=True)).astype(np.float32)
        base_load = profile[:, self._local_hour]
        base_load *= np.where(self._is_working_day, 0.97, 1.07)
        base_load += 0.015 * (14 - self._get_covariate("temperature_c", meters)).clip(0)
        mean_kw = _get_parameter(meters, "mean_kw")
        base_load *= mean_kw * self._sample_yearly_factors(meter_count, rng)

        retention = [(1, *COOLING_RETENTION[response]) for response in meters["response"]]
        threshold_c = _get_parameter(meters, "cooling_from_utci_c")
        cooling_load = (self._get_covariate("effective_utci_c", meters) - threshold_c).clip(0)
        cooling_slope = _get_parameter(meters, "cooling_kw_per_c")
        cooling_load *= cooling_slope * self._sample_yearly_factors(meter_count, rng)
        cooling_load *= np.array(retention, np.float32)[:, np.sign(self._year - SHOCK_YEAR) + 1]

        # The lockdown effect is concentrated in working hours. The weights have a mean of 1.
        hour_weights = 0.4 + _compute_gaussian_peak(hours_of_day, 13, 3.5)
        hour_weights /= hour_weights.mean()
        lockdown = self._get_covariate("lockdown", meters) * hour_weights[self._local_hour]
        lockdown_factor = 1 + _get_parameter(meters, "lockdown_effect") * lockdown
        noise_factors = self._sample_noise_factors(meter_count, 0.4, rng)
        return (base_load + cooling_load) * lockdown_factor * noise_factors

    def _simulate_businesses(self, meters: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
        day_factor = np.where(self._is_working_day, 1, 0.3)
        occupancy = _compute_gaussian_peak(self._local_hour, 13, 4) * day_factor
        cooling_load = 0.04 * (self._get_covariate("effective_utci_c", meters) - 22).clip(0)
        lockdown = self._get_covariate("lockdown", meters)
        lockdown_factor = 1 + _get_parameter(meters, "lockdown_effect") * lockdown
        load = _get_parameter(meters, "mean_kw") * (0.5 + occupancy * (1.4 + cooling_load))
        return load * lockdown_factor.clip(0) * self._sample_noise_factors(len(meters), 0.12, rng)

    def _simulate_hot_water(self, meters: pl.DataFrame, rng: np.random.Generator) -> np.ndarray:
        """Return volumes. Lockdown raises them, and delays the morning peak by up to two hours."""
        lockdown = self._get_covariate("lockdown", meters)
        morning_peak_hour = np.where(self._is_working_day, 7 + 2 * lockdown, 10)
        profile = (
            0.35
            + 2 * _compute_gaussian_peak(self._local_hour, morning_peak_hour, 1.5)
            + 1.6 * _compute_gaussian_peak(self._local_hour, 20, 2)
        )
        volume = _get_parameter(meters, "occupants") * HOT_WATER_M3_PER_PERSON_DAY / 24 * profile
        volume *= 1 + _get_parameter(meters, "lockdown_effect") * lockdown
        return volume * self._sample_noise_factors(len(meters), 0.15, rng)


def _compute_gaussian_peak(
    hour: np.ndarray, peak_hour: np.ndarray | float, std_hours: float
) -> np.ndarray:
    """Return a Gaussian of height 1 at `peak_hour`, with a period of 24 hours."""
    distance = (hour - peak_hour + 12) % 24 - 12
    return np.exp(-0.5 * (distance / std_hours) ** 2)


def _convert_to_lognormal(standard_noise: np.ndarray, log_std: float) -> np.ndarray:
    """Map `standard_noise` to log-normal factors with a mean of 1."""
    return np.exp(log_std * standard_noise - log_std**2 / 2)


def _get_parameter(meters: pl.DataFrame, name: str) -> np.ndarray:
    """Return column `name` of `meters`, with shape (meters, 1)."""
    return meters[name].to_numpy().astype(np.float32)[:, None]


def _build_meter_ids(meter_type: str, meter_count: int) -> pl.Series:
    indices = pl.int_range(meter_count, eager=True).cast(pl.String).str.zfill(6)
    return (f"sim-{meter_type}-" + indices).alias("meter_id")


def _generate_households(
    scenario: Scenario, areas: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """Return each household's parameters. `HOUSEHOLD_TYPES` are assigned round-robin."""
    meter_count, areas_per_type = scenario.household_count, scenario.areas_per_type
    type_index = np.arange(meter_count) % len(HOUSEHOLD_TYPES)

    def get_type_attribute(name: str) -> np.ndarray:
        values = [getattr(household_type, name) for household_type in HOUSEHOLD_TYPES]
        return np.array(values)[type_index]

    type_area_index = type_index * areas_per_type + rng.integers(areas_per_type, size=meter_count)
    has_random_area = rng.random(meter_count) < scenario.random_area_share
    random_area_index = rng.integers(len(areas), size=meter_count)
    area_index = np.where(has_random_area, random_area_index, type_area_index)
    mean_kw = get_type_attribute("mean_kw") * rng.lognormal(0, 0.25, meter_count)
    has_ac = rng.random(meter_count) < get_type_attribute("ac_share")
    income = areas["mean_income"].to_numpy()[area_index]
    peak_hours = get_type_attribute("peak_hours")
    return pl.DataFrame(
        {
            "meter_id": _build_meter_ids("home", meter_count),
            "area_id": areas["area_id"].gather(area_index),
            "building_type": get_type_attribute("building_type"),
            "floor_area_m2": (40 + 220 * mean_kw * rng.lognormal(0, 0.15, meter_count)).round(),
            "occupants": 1 + rng.poisson(4 * mean_kw),
            "household_type": get_type_attribute("name"),
            "peak_hour": peak_hours[np.arange(meter_count), rng.integers(2, size=meter_count)],
            "response": np.array(scenario.responses)[type_index],
            "mean_kw": mean_kw,
            "has_ac": has_ac,
            "cooling_from_utci_c": rng.normal(25, 1.2, meter_count),
            "cooling_kw_per_c": has_ac * 0.12 * mean_kw * rng.lognormal(0, 0.2, meter_count),
            "lockdown_effect": HOUSEHOLD_LOCKDOWN_EFFECT * income / REFERENCE_INCOME,
        }
    )


def _generate_businesses(
    scenario: Scenario, areas: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """Return the parameters of commercial meters, in the areas with the highest urbanisation."""
    meter_count = max(2, min(scenario.household_count // 20, 500))
    urban_area_ids = areas.top_k(scenario.areas_per_type, by="urbanisation")["area_id"].sort()
    mean_kw = 6 * rng.lognormal(0, 0.5, meter_count)
    return pl.DataFrame(
        {
            "meter_id": _build_meter_ids("business", meter_count),
            "area_id": urban_area_ids.gather(np.arange(meter_count) % len(urban_area_ids)),
            "building_type": rng.choice(["office", "retail", "restaurant"], meter_count),
            "floor_area_m2": (70 * mean_kw).round(),
            "mean_kw": mean_kw,
            "lockdown_effect": rng.normal(-0.45, 0.05, meter_count),
        }
    )


def _generate_hot_water_blocks(
    scenario: Scenario, areas: pl.DataFrame, rng: np.random.Generator
) -> pl.DataFrame:
    """Return apartment blocks with one hot-water meter each, all in the most urban area."""
    meter_count = max(2, min(scenario.household_count // 40, 100))
    return pl.DataFrame(
        {
            "meter_id": _build_meter_ids("block", meter_count),
            "area_id": areas.top_k(1, by="urbanisation")["area_id"].item(),
            "building_type": "multi family",
            "occupants": rng.integers(40, 160, meter_count),
            "lockdown_effect": 0.15,
        }
    )
