"""Detection of crisis episodes in the predicted levels, with hysteresis."""

from datetime import timedelta

import polars as pl

from meterhouse.ml.core.results import CheckResult
from meterhouse.ml.severity import tables
from meterhouse.ml.severity.config import SeverityConfig


def find_episodes(daily: pl.DataFrame, config: SeverityConfig) -> pl.DataFrame:
    """Return `tables.EPISODES` from `daily`, which has the columns of `tables.DAILY`.

    Days off and days with a fallback level are ignored: they neither extend nor interrupt a run.
    """
    level, date = pl.col("predicted_level"), pl.col("date")
    is_elevated = level >= config.episode_level
    run_length = pl.len().over("area_id", "run_id")
    # Runs of at least `calm_days` below `episode_level` delimit segments. A segment's episode
    # starts with its first elevated run of at least `episode_days`.
    segments = (
        daily.filter(pl.col("basis").is_in(["own_labels", "other_areas"]), ~pl.col("is_day_off"))
        .sort("area_id", "date")
        .with_columns(run_id=is_elevated.rle_id().over("area_id"))
        .with_columns(
            starts_episode=is_elevated & (run_length >= config.episode_days),
            segment_id=(~is_elevated & (run_length >= config.calm_days)).cum_sum().over("area_id"),
        )
        .with_columns(
            has_started=pl.col("starts_episode").cum_max().over("area_id", "segment_id"),
            is_last_segment=pl.col("segment_id") == pl.max("segment_id").over("area_id"),
        )
    )
    expected_level = pl.sum_horizontal(
        index * pl.col(name) for index, name in enumerate(tables.PROBABILITY_COLUMNS)
    )
    new_episode_cutoff = pl.lit(daily["date"].max(), pl.Date) - timedelta(config.new_episode_days)
    return tables.EPISODES.conform(
        segments.filter(pl.col("has_started") & is_elevated)
        .group_by("area_id", "segment_id", maintain_order=True)
        .agg(
            start_date=date.min(),
            peak_date=date.sort_by(level, expected_level, maintain_order=True).last(),
            end_date=pl.when(~pl.first("is_last_segment")).then(date.max()),
            peak_level=level.max(),
            is_new=pl.first("is_last_segment") & (date.min() > new_episode_cutoff),
            is_reliable=pl.all("is_reliable"),
        )
    )


def check_new_episodes(episodes: pl.DataFrame) -> CheckResult:
    """Return a result that fails if any row of `episodes` has `is_new`."""
    new_episodes = episodes.filter("is_new")
    if new_episodes.is_empty():
        return CheckResult(True, f"0 of {len(episodes):,} episode(s) are new.")
    detail = (
        f"A new episode is in progress in {len(new_episodes):,} area(s), since "
        f"{new_episodes['start_date'].min()!s}, at up to level "
        f"{new_episodes['peak_level'].max()!s}."
    )
    if not new_episodes["is_reliable"].any():
        detail += " Its levels are not marked reliable."
    return CheckResult(False, detail)
