"""A bounded sample of each group's households, with their readings and weather as arrays."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy.cluster import hierarchy

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY, Season, SeasonDataset
from meterhouse.ml.core.matrix import build_area_matrix, build_matrix
from meterhouse.ml.rewards.config import RewardConfig

TIME_INDEX = pl.col("local_date").to_physical() * BLOCKS_PER_DAY + pl.col("block")
"""The number of 4-hour blocks since the Unix epoch."""


class Group(NamedTuple):
    """A sub-cluster, or a whole cluster if `subcluster_id` is None."""

    cluster_id: int
    subcluster_id: int | None

    @property
    def membership_filter(self) -> pl.Expr:
        keys = ((name, value) for name, value in self._asdict().items() if value is not None)
        return pl.all_horizontal(pl.col(name) == value for name, value in keys)

    def __str__(self) -> str:
        suffix = "" if self.subcluster_id is None else f".{self.subcluster_id}"
        return f"cluster {self.cluster_id}{suffix}"


@dataclass(frozen=True)
class WeatherSequence:
    """Weather rows, with the index of each row's neighbours in time (its own index at a gap)."""

    weather: pl.DataFrame
    next_index: np.ndarray
    previous_index: np.ndarray

    @classmethod
    def from_series(cls, weather: pl.DataFrame) -> Self:
        """Link the consecutive rows of `weather`, which is sorted by series, then time."""
        is_consecutive = (TIME_INDEX.diff() == 1) & (pl.col("series").diff() == 0)
        has_previous = weather.select(is_consecutive.fill_null(False)).to_series().to_numpy()
        indices = np.arange(len(weather))
        return cls(weather, indices + np.roll(has_previous, -1), indices - has_previous)

    @classmethod
    def from_constant_weather(cls, weather: pl.DataFrame) -> Self:
        """Link the blocks of each UTCI value and day type in `weather` into a cycle."""
        successor = pl.col("index").shift(-1, fill_value=pl.first("index"))
        next_index = (
            weather.with_columns(index=pl.int_range(pl.len()))
            .select(successor.over("utci_c", "is_working_day"))["index"]
            .to_numpy(writable=True)
        )
        return cls(weather, next_index, np.argsort(next_index))

    @property
    def context(self) -> np.ndarray:
        """The exogenous part of the state (weather and calendar), at about unit scale."""
        angle = 2 * np.pi * pl.col("block") / BLOCKS_PER_DAY
        return (
            self.weather.select(
                (pl.col("utci_c", "utci_24h_c") - 24) / 6,
                angle.sin().alias("sine"),
                angle.cos().alias("cosine"),
                "season_position",
                "is_working_day",
            )
            .cast(pl.Float32)
            .to_numpy(order="c")
        )


@dataclass(frozen=True)
class Readings:
    """A panel in long form, sorted by household, then time. Each array has a value per reading."""

    households: pl.DataFrame
    """meter_id, then the standardised price and area variables."""
    sequence: WeatherSequence
    """Households with the same weather series share its rows."""
    household_index: np.ndarray
    weather_index: np.ndarray
    kw: np.ndarray

    @cached_property
    def has_next(self) -> np.ndarray:
        """Whether each reading is followed, four hours later, by one of the same household."""
        is_same_household = np.diff(self.household_index) == 0
        is_adjacent = self.sequence.next_index[self.weather_index[:-1]] == self.weather_index[1:]
        return np.append(is_same_household & is_adjacent, False)

    @cached_property
    def transition_starts(self) -> np.ndarray:
        """The index of each transition's first reading. It ends at the next reading."""
        return np.flatnonzero(self.has_next)

    @cached_property
    def week_index(self) -> np.ndarray:
        """The dense, zero-based week number of each weather row."""
        return self.sequence.weather["local_date"].dt.truncate("1w").rank("dense").to_numpy() - 1


@dataclass(frozen=True)
class Panel:
    """A group's readings as a matrix of households by blocks, with NaN for gaps."""

    households: pl.DataFrame
    """meter_id, area_id, then the standardised price and area variables."""
    times: pl.DataFrame
    kw: np.ndarray
    weather: pl.DataFrame

    def filter_households(self, mask: np.ndarray) -> Panel:
        return Panel(self.households.filter(mask), self.times, self.kw[mask], self.weather)

    def drop_ineligible_households(self, min_days: int) -> Panel:
        """Keep net importers that have `min_days` days' worth of readings in transitions."""
        is_valid = np.isfinite(self.kw)
        is_transition = np.pad(is_valid[:, 1:] & is_valid[:, :-1], ((0, 0), (1, 1)))
        reading_counts = (is_transition[:, 1:] | is_transition[:, :-1]).sum(axis=1)
        is_net_importer = np.nansum(self.kw, axis=1) > 0
        is_eligible = (reading_counts >= min_days * BLOCKS_PER_DAY) & is_net_importer
        return self.filter_households(is_eligible)

    def to_readings(self, config: RewardConfig) -> Readings:
        """Return the long form, with weather pooled into `config.max_weather_series` series."""
        weather, series = pool_weather(self.weather, self.households, config.max_weather_series)
        household_index, column_index = np.nonzero(np.isfinite(self.kw))
        time_index = self.times.select(TIME_INDEX).to_series().to_numpy()[column_index]
        weather_keys = weather.select(pl.col("series") * 2**32 + TIME_INDEX).to_series().to_numpy()
        reading_keys = series[household_index].astype(np.int64) * 2**32 + time_index
        weather_index = np.searchsorted(weather_keys, reading_keys)
        has_reading = np.bincount(weather_index, minlength=len(weather)) > 0
        return Readings(
            households=self.households.drop("area_id"),
            sequence=WeatherSequence.from_series(weather.filter(has_reading)),
            household_index=household_index,
            weather_index=(np.cumsum(has_reading) - 1)[weather_index],
            kw=self.kw[household_index, column_index].astype(float),
        )


def hash_meter_ids(meter_ids: Iterable[str], seed: int) -> np.ndarray:
    """Return a 56-bit hash of each id that is stable across seasons, processes and versions."""
    hashes = (
        hashlib.blake2b(f"{seed}:{meter_id}".encode(), digest_size=7) for meter_id in meter_ids
    )
    return np.array([int.from_bytes(id_hash.digest()) for id_hash in hashes], np.int64)


def rank_by_hash(meter_ids: Iterable[str], seed: int) -> np.ndarray:
    """Return each id's zero-based rank in a pseudorandom order determined by `seed`."""
    return np.argsort(np.argsort(hash_meter_ids(meter_ids, seed)))


def build_sample_filter(meter_ids: pl.Series, config: RewardConfig) -> pl.Expr:
    """Return a filter for the `config.max_homes` of `meter_ids` with the lowest hashes."""
    sampled_ids = meter_ids.filter(rank_by_hash(meter_ids, config.seed) < config.max_homes)
    return pl.col("meter_id").is_in(sampled_ids.implode())


def select_groups(members: pl.DataFrame, config: RewardConfig) -> dict[Group, pl.Series]:
    """Return the meter ids of each cluster in `members`, and of its largest sub-clusters."""
    groups = {}
    clustered = members.drop_nulls("cluster_id").sort("cluster_id", "subcluster_id", "meter_id")
    for cluster in clustered.partition_by("cluster_id"):
        cluster_id = cluster["cluster_id"][0]
        groups[Group(cluster_id, None)] = cluster["meter_id"]
        candidates = [
            subcluster
            for subcluster in cluster.drop_nulls("subcluster_id").partition_by("subcluster_id")
            if config.min_subcluster_homes <= len(subcluster) < len(cluster)
        ]
        largest_subclusters = sorted(candidates, key=len, reverse=True)[: config.max_subclusters]
        for subcluster in sorted(largest_subclusters, key=lambda frame: frame["subcluster_id"][0]):
            groups[Group(cluster_id, subcluster["subcluster_id"][0])] = subcluster["meter_id"]
    return groups


def select_valid_weather(dataset: SeasonDataset, season: Season) -> pl.DataFrame:
    """Return blocks with finite UTCI, with `season_position` from -1 to 1 across `season`."""
    elapsed_days = (pl.col("local_date") - season.start).dt.total_days()
    season_position = 2 * elapsed_days / max((season.end - season.start).days, 1) - 1
    return dataset.weather_blocks.filter(
        pl.col("utci_c").is_finite(), pl.col("utci_24h_c").is_finite()
    ).with_columns(season_position=season_position.clip(-1, 1))


def pool_weather(
    weather: pl.DataFrame, households: pl.DataFrame, max_series_count: int
) -> tuple[pl.DataFrame, np.ndarray]:
    """Return at most `max_series_count` weather series, and the series of each household.

    The cost of a fit is proportional to the weather rows. A series is the mean over its
    households, so pooling is a Berkson error and does not attenuate slopes.
    """
    areas = households.group_by("area_id").agg(household_count=pl.len()).sort("area_id")
    series = np.arange(len(areas))
    if len(areas) > max_series_count:
        times = weather.select("local_date", "block").unique().sort(pl.all())
        utci, _ = build_area_matrix(weather, "utci_c", areas, times)
        anomalies = np.ma.masked_invalid(utci).anom(axis=0).filled(0)
        series = hierarchy.fcluster(hierarchy.ward(anomalies), max_series_count, "maxclust")
    weight = pl.col("household_count")
    pooled = (
        weather.join(areas.with_columns(series=series.astype(np.int64)), on="area_id")
        .sort("series", "local_date", "block", "area_id")
        .group_by("series", "local_date", "block", maintain_order=True)
        .agg(
            ((pl.col("utci_c", "utci_24h_c") * weight).sum() / weight.sum()).round(3),
            pl.first("is_working_day", "season_position", "basis"),
            weight.sum(),
        )
    )
    return pooled, series[areas["area_id"].search_sorted(households["area_id"]).to_numpy()]


def sample_panels(
    dataset: SeasonDataset, members: pl.DataFrame, config: RewardConfig
) -> dict[Group, Panel]:
    """Return each group's panel. Only the sampled households' readings are held in memory."""
    households_by_group = {}
    for group, meter_ids in select_groups(members, config).items():
        households = dataset.households.filter(build_sample_filter(meter_ids, config))
        households_by_group[group] = _add_static_features(households, dataset.areas)
    panels = read_panels(dataset, dataset.season, households_by_group)
    return {
        group: panel.drop_ineligible_households(config.min_days) for group, panel in panels.items()
    }


def read_panels(
    dataset: SeasonDataset, season: Season, households_by_group: Mapping[Group, pl.DataFrame]
) -> dict[Group, Panel]:
    """Read every group's panel in one pass. A reading without weather becomes a gap.

    `season` defines `season_position`, and may be shorter than `dataset.season`.
    """
    if not households_by_group:
        return {}
    dates = pl.date_range(dataset.season.start, dataset.season.end, eager=True)
    blocks = pl.int_range(BLOCKS_PER_DAY, eager=True).to_frame("block")
    times = dates.to_frame("local_date").join(blocks, how="cross").sort(pl.all())
    meters = pl.concat(
        households.select("meter_id", "area_id") for households in households_by_group.values()
    )
    meters = meters.unique().sort("meter_id")
    weather = select_valid_weather(dataset, season)
    utci, area_index = build_area_matrix(weather, "utci_c", meters, times)
    kw = build_matrix(dataset.blocks, "kw", meters["meter_id"], times)
    kw[np.isnan(utci)[area_index] | np.isinf(kw)] = np.nan
    return {
        group: Panel(
            households,
            times,
            kw[meters["meter_id"].search_sorted(households["meter_id"]).to_numpy()],
            weather.join(households, on="area_id", how="semi"),
        )
        for group, households in households_by_group.items()
    }


def _add_static_features(households: pl.DataFrame, areas: pl.DataFrame) -> pl.DataFrame:
    """Return `households` sorted by meter_id, with standardised price and area variables."""
    households = households.sort("meter_id").select("meter_id", "area_id", "price_per_kwh")
    for (name,), values in areas.sort("variable").group_by("variable", maintain_order=True):
        column = values.select("area_id", pl.col("value").alias(f"area:{name}"))
        households = households.join(column, on="area_id", how="left", maintain_order="left")
    features = pl.exclude("meter_id", "area_id").cast(pl.Float64).fill_nan(None)
    scale = features.std() + 1e-6 * features.abs().mean() + 1e-12
    return households.with_columns(((features - features.mean()) / scale).fill_null(0.0))
