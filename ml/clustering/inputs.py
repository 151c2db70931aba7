"""Each household's inputs: consumption and UTCI series with imputed gaps, and static variables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from meterhouse.ml.clustering.reservoir import InputChannel
from meterhouse.ml.core.datasets import BLOCKS_PER_DAY, SeasonDataset
from meterhouse.ml.core.matrix import build_area_matrix, build_matrix

# Consumption is arcsinh-transformed: linear below ARCSINH_SCALE_KW and logarithmic above it, so
# zeros and exports need no special case. The constants are fixed, so that one season's data does
# not affect the scaling of another.
ARCSINH_SCALE_KW = 0.1
TYPICAL_LOAD_KW = 0.3
CONSUMPTION_OFFSET = np.arcsinh(TYPICAL_LOAD_KW / ARCSINH_SCALE_KW)
UTCI_OFFSET_C, UTCI_SCALE_C = 24, 8
ROWS_PER_CHUNK = 2048

# The prefix prevents a collision with a column of the user's areas file.
PRICE_VARIABLE, HAS_AC_VARIABLE = ":price", ":has_ac"


@dataclass(frozen=True)
class HouseholdSeries:
    """The scaled, imputed series of the households that have enough data."""

    meter_ids: pl.Series
    consumption: InputChannel
    utci: InputChannel
    observed_block_counts: np.ndarray
    """Shape (households, days): the number of time blocks that are measured, not imputed."""
    excluded_households: pl.DataFrame
    """meter_id, reason"""

    def compute_daily_profiles(self) -> np.ndarray:
        """Return mean scaled consumption and UTCI, of shape (households, BLOCKS_PER_DAY, 2)."""
        profiles = [
            _reshape_by_day(values).mean(axis=1)[row_indices]
            for values, row_indices in (self.consumption, self.utci)
        ]
        return np.stack(profiles, axis=-1)

    def compute_summary_features(self) -> np.ndarray:
        """Return each household's level, heat response and climate, of shape (households, 3).

        These are the mean of arcsinh daily consumption, its slope on daily UTCI, and the mean UTCI.
        They use daily means, so they are independent of the time of use.
        """
        (consumption, consumption_rows), (utci, area_rows) = self.consumption, self.utci
        area_utci_c = UTCI_OFFSET_C + UTCI_SCALE_C * _reshape_by_day(utci).mean(axis=2, dtype=float)
        features = []
        for start in range(0, len(consumption_rows), ROWS_PER_CHUNK):
            chunk = slice(start, start + ROWS_PER_CHUNK)
            linear_load = np.sinh(consumption[consumption_rows[chunk]] + CONSUMPTION_OFFSET)
            daily_load = np.arcsinh(_reshape_by_day(linear_load).mean(axis=2))
            utci_c = area_utci_c[area_rows[chunk]]
            # An imputed block reflects the population's heat response, so it has no weight.
            weights = self.observed_block_counts[chunk]
            centred_utci_c = utci_c - np.average(utci_c, axis=1, weights=weights, keepdims=True)
            cross_products = (weights * centred_utci_c * daily_load).sum(axis=1)
            slope = cross_products / (weights * centred_utci_c**2).sum(axis=1).clip(1)
            features.append(np.column_stack([daily_load.mean(axis=1), slope, utci_c.mean(axis=1)]))
        return np.concatenate(features)

    def iterate_network_inputs(self) -> Iterator[tuple[str, list[InputChannel]]]:
        """Yield each network's name and its input channels."""
        yield "dynamic", [self.consumption, self.utci]
        values, row_indices = self.consumption
        yield "timing", [InputChannel(values - values.mean(axis=1, keepdims=True), row_indices)]


def load_household_series(
    seasons: Sequence[SeasonDataset], households: pl.DataFrame, day_filter: pl.Expr, min_days: int
) -> HouseholdSeries:
    """Return the days of `seasons` that match `day_filter`, concatenated.

    `households` has meter_id and area_id. A household is excluded if any time block has consumption
    or UTCI on fewer than `min_days` days, or if its consumption is never positive.
    """
    steps = (
        pl.concat(pl.date_range(data.season.start, data.season.end, eager=True) for data in seasons)
        .unique()
        .sort()
        .to_frame("local_date")
        .filter(day_filter)
        .join(
            pl.DataFrame({"block": range(BLOCKS_PER_DAY)}), how="cross", maintain_order="left_right"
        )
    )
    consumption = build_matrix(
        pl.concat(data.blocks for data in seasons), "kw", households["meter_id"], steps
    )
    utci, area_rows = build_area_matrix(
        pl.concat(data.weather_blocks for data in seasons), "utci_c", households, steps
    )
    reasons = np.select(
        [
            _count_observed_days(consumption).min(axis=1) < min_days,
            ~(consumption > 0).any(axis=1),
            _count_observed_days(utci).min(axis=1)[area_rows] < min_days,
        ],
        ["too_few_days", "no_use", "no_weather"],
        "",
    )
    valid_rows = np.flatnonzero(reasons == "")
    block_counts = np.isfinite(_reshape_by_day(consumption)).sum(axis=2, dtype=np.uint8)[valid_rows]
    consumption /= ARCSINH_SCALE_KW
    np.arcsinh(consumption, out=consumption)
    consumption -= CONSUMPTION_OFFSET
    utci = (utci - UTCI_OFFSET_C) / UTCI_SCALE_C
    impute_gaps(consumption, valid_rows)
    impute_gaps(utci, np.unique(area_rows[valid_rows]))
    household_reasons = households.select("meter_id", reason=pl.Series(reasons))
    return HouseholdSeries(
        meter_ids=households["meter_id"].gather(valid_rows),
        consumption=InputChannel(consumption, valid_rows),
        utci=InputChannel(utci, area_rows[valid_rows]),
        observed_block_counts=block_counts,
        excluded_households=household_reasons.filter(reasons != ""),
    )


def impute_gaps(values: np.ndarray, row_indices: np.ndarray) -> None:
    """Replace NaN in the rows `row_indices` of `values`, in place, by two-way fixed effects.

    A gap gets the row's mean for that time block plus the mean deviation of all rows at that step.
    So the consumption of a household that was metered only in cool weeks is not underestimated.
    """
    values_by_day = _reshape_by_day(values)
    chunks = [
        row_indices[start : start + ROWS_PER_CHUNK]
        for start in range(0, len(row_indices), ROWS_PER_CHUNK)
    ]
    deviation_sums, observation_counts = np.zeros((2, *values_by_day.shape[1:]))
    for chunk in chunks:
        observed = values_by_day[chunk]
        deviation_sums += np.nansum(observed - np.nanmean(observed, axis=1, keepdims=True), axis=0)
        observation_counts += np.isfinite(observed).sum(axis=0)
    time_effects = (deviation_sums / observation_counts.clip(1)).astype(np.float32)
    for chunk in chunks:
        observed = values_by_day[chunk]
        row_effects = np.nanmean(observed - time_effects, axis=1, keepdims=True)
        values_by_day[chunk] = np.where(np.isnan(observed), row_effects + time_effects, observed)


def _reshape_by_day(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), values.shape[1] // BLOCKS_PER_DAY, BLOCKS_PER_DAY)


def _count_observed_days(values: np.ndarray) -> np.ndarray:
    return np.isfinite(_reshape_by_day(values)).sum(axis=1)


def list_static_variables(reference: SeasonDataset) -> list[str]:
    """Return the names of the static variables: AC ownership, price and each area variable."""
    return [HAS_AC_VARIABLE, PRICE_VARIABLE, *sorted(reference.areas["variable"].unique())]


def select_context_variables(data: SeasonDataset) -> pl.DataFrame:
    """Return meter_id, variable and value, for the known prices and area variables in `data`."""
    area_values = data.households.join(data.areas, "area_id")
    prices = data.households.select(
        "meter_id", variable=pl.lit(PRICE_VARIABLE), value="price_per_kwh"
    )
    frames = [area_values.select(prices.columns), prices]
    return pl.concat(frames, how="vertical_relaxed").drop_nulls()


def build_static_matrix(
    seasons: Sequence[SeasonDataset],
    ownership: pl.DataFrame,
    meter_ids: pl.Series,
    variable_names: Sequence[str],
) -> np.ndarray:
    """Return values of shape (households, variables), with NaN for unknown values.

    `ownership` has meter_id and has_ac. A household's value is averaged over its seasons, each
    shifted to the first season's mean. Otherwise a household that first appears in a year of high
    prices would seem to have an expensive tariff.
    """
    value = pl.col("value")
    season_values = pl.concat(
        select_context_variables(data).with_columns(season=pl.lit(index))
        for index, data in enumerate(seasons)
    )
    has_ac = ownership.select(
        "meter_id", variable=pl.lit(HAS_AC_VARIABLE), value=pl.col("has_ac").cast(float)
    )
    values = (
        season_values.sort("season", "meter_id")
        .with_columns(season_mean=value.mean().over("variable", "season"))
        .with_columns(value + (pl.first("season_mean").over("variable") - pl.col("season_mean")))
        .group_by("meter_id", "variable")
        .agg(value.mean())
        .vstack(has_ac)
    )
    column_keys = pl.DataFrame({"variable": variable_names})
    return build_matrix(values.lazy(), "value", meter_ids, column_keys)
