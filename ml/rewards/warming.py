"""Each season's model under other weather: a uniform warming, or another season's weather."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from meterhouse.ml.core.datasets import BLOCKS_PER_DAY, SeasonDataset
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.rewards.fitted_models import (
    GroupModel,
    SeasonModel,
    build_frame,
    build_row_key,
    use_single_thread,
)
from meterhouse.ml.rewards.inference import estimate_sum, find_paired_households
from meterhouse.ml.rewards.panels import (
    TIME_INDEX,
    Group,
    WeatherSequence,
    build_sample_filter,
    pool_weather,
    select_valid_weather,
)
from meterhouse.ml.rewards.tables import WHAT_IF, Row

# A result is flagged as extrapolated if more of its weather is outside the training range.
MAX_OUT_OF_RANGE_FRACTION = 0.05

_UTCI_COLUMNS = ("utci_c", "utci_24h_c")


class _GroupSeason(NamedTuple):
    """One group's model and pooled weather in one season."""

    row_key: Row
    model: GroupModel
    weather: pl.DataFrame
    is_reference: bool


def compute_warming_scenario(
    season_models: Sequence[SeasonModel],
    datasets: Sequence[SeasonDataset],
    members: pl.DataFrame,
    warming_c: float,
) -> pl.DataFrame:
    """Return the rows of `WHAT_IF`.

    Args:
        season_models: The fitted models. The first is the reference.
        datasets: The households and weather of each model's season.
        members: meter_id, cluster_id and subcluster_id.
        warming_c: The amount added to every UTCI value.
    """
    reference = season_models[0]
    config = reference.config
    groups = (group for model in season_models for group in model.group_models)
    tasks: dict[Group, list[_GroupSeason]] = {group: [] for group in groups}
    for season_model, dataset in zip(season_models, datasets, strict=True):
        area_weather = select_valid_weather(dataset, season_model.season)
        for group, model in season_model.group_models.items():
            meter_ids = members.filter(group.membership_filter)["meter_id"]
            households = dataset.households.filter(pl.col("meter_id").is_in(meter_ids.implode()))
            if households.is_empty():
                continue
            # Only the fit's sample is pooled, because pooling is quadratic in the number of areas.
            sample = households.filter(build_sample_filter(households["meter_id"], config))
            weather, _ = pool_weather(area_weather, sample, config.max_weather_series)
            row_key = build_row_key(group, season_model.season)
            row_key |= {"homes": len(households), "warming_c": warming_c}
            tasks[group].append(_GroupSeason(row_key, model, weather, season_model is reference))
    compute_rows = partial(_compute_group_rows, warming_c=warming_c, min_pairs=config.min_homes)
    results = map_in_parallel(compute_rows, list(tasks.values()), "Predicting warming")
    return build_frame(WHAT_IF, [row for rows in results for row in rows])


@use_single_thread()
def _compute_group_rows(seasons: list[_GroupSeason], warming_c: float, min_pairs: int) -> list[Row]:
    rows = []
    for season in seasons:
        row = season.row_key | _estimate_warming_effect(season.model, season.weather, warming_c)
        if seasons[0].is_reference and not season.is_reference:
            row |= _decompose_change(seasons[0], season, min_pairs)
        rows.append(row)
    return rows


def _estimate_warming_effect(model: GroupModel, weather: pl.DataFrame, warming_c: float) -> Row:
    """Return daily energy and peak load in `weather`, and their increase under `warming_c`."""
    warmed_weather = weather.with_columns(pl.col(_UTCI_COLUMNS) + warming_c)
    sequence, energy_weights, extra_energy_weights = _concat_weather(weather, warmed_weather)
    base_weights, warmed_weights = (
        _compute_peak_weights(weather, kw)
        for kw in np.split(model.predict_kw_by_seed(sequence).mean(axis=0), 2)
    )
    peak_weights = np.append(base_weights, 0 * warmed_weights)
    extra_peak_weights = np.append(-base_weights, warmed_weights)
    weights = np.stack([energy_weights, extra_energy_weights, peak_weights, extra_peak_weights])
    energy, extra_energy, peak, extra_peak = map(
        estimate_sum, model.compute_statistics(sequence, weights)
    )
    out_of_range_fraction = _compute_out_of_range_fraction(model, warmed_weather)
    peak_weather = warmed_weather.filter(warmed_weights > 0)
    return {
        "daily_kwh": energy.value,
        "peak_kw": peak.value,
        **extra_energy.to_columns("extra_daily_kwh"),
        **extra_peak.to_columns("extra_peak_kw"),
        "unseen_weather_pct": 100 * out_of_range_fraction,
        "is_extrapolated": out_of_range_fraction > MAX_OUT_OF_RANGE_FRACTION,
        "is_peak_extrapolated": _compute_out_of_range_fraction(model, peak_weather) > 0,
    }


def _decompose_change(reference: _GroupSeason, later: _GroupSeason, min_pairs: int) -> Row:
    """Split the change in daily energy into weather and behaviour, averaged over both orders.

    The result is empty if the two seasons share fewer than `min_pairs` households.
    """
    sequence, reference_weights, change_weights = _concat_weather(reference.weather, later.weather)
    weights = np.stack([change_weights / 2, reference_weights + change_weights / 2])
    reference_half_effect, reference_midpoint = reference.model.compute_statistics(
        sequence, weights
    )
    later_half_effect, later_midpoint = later.model.compute_statistics(sequence, weights)
    if len(find_paired_households(reference_midpoint, later_midpoint)) < min_pairs:
        return {}
    later_weights = reference_weights + change_weights
    (reference_energy,) = reference.model.compute_statistics(sequence, reference_weights[None])
    (later_energy,) = later.model.compute_statistics(sequence, later_weights[None])
    out_of_range_fraction = max(
        _compute_out_of_range_fraction(reference.model, later.weather),
        _compute_out_of_range_fraction(later.model, reference.weather),
    )
    return {
        **estimate_sum(later_energy, -reference_energy).to_columns("change_daily_kwh"),
        **estimate_sum(reference_half_effect, later_half_effect).to_columns("weather_daily_kwh"),
        **estimate_sum(later_midpoint, -reference_midpoint).to_columns("behaviour_daily_kwh"),
        "is_split_extrapolated": out_of_range_fraction > MAX_OUT_OF_RANGE_FRACTION,
    }


def _concat_weather(
    first: pl.DataFrame, second: pl.DataFrame
) -> tuple[WeatherSequence, np.ndarray, np.ndarray]:
    """Return one sequence, with weights for daily kWh in `first` and for `second` less `first`."""
    weather = pl.concat([first, second.with_columns(series=-1 - pl.col("series"))])
    household_count = pl.col("household_count")
    hours = 24 / BLOCKS_PER_DAY * household_count / household_count.sum().over("block")
    first_hours, second_hours = (
        frame.select(hours).to_series().to_numpy() for frame in (first, second)
    )
    return (
        WeatherSequence.from_series(weather),
        np.append(first_hours, 0 * second_hours),
        np.append(-first_hours, second_hours),
    )


def _compute_peak_weights(weather: pl.DataFrame, kw: np.ndarray) -> np.ndarray:
    """Return weights on the rows of `weather` that give the group's mean `kw` in its peak block."""
    weight = pl.col("household_count") / pl.sum("household_count").over("time_index")
    group_kw = (weight * pl.col("kw")).sum().over("time_index")
    is_peak = pl.col("time_index") == pl.col("time_index").get(group_kw.arg_max())
    return (
        weather.with_columns(time_index=TIME_INDEX, kw=kw)
        .select(weight * is_peak)
        .to_series()
        .to_numpy()
    )


def _compute_out_of_range_fraction(model: GroupModel, weather: pl.DataFrame) -> float:
    """Return the household-weighted fraction of `weather` outside the model's training range."""
    train_utci, utci = (
        frame.select(_UTCI_COLUMNS).to_numpy() for frame in (model.weather, weather)
    )
    is_outside = ((utci < train_utci.min(axis=0)) | (utci > train_utci.max(axis=0))).any(axis=1)
    return float(np.average(is_outside, weights=weather["household_count"].to_numpy()))
