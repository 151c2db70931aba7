"""The cooling and clusters stages applied to in-memory seasons, and filters on those seasons."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.estimator import evaluate_cluster_model
from meterhouse.ml.clustering.model import ClusterModel, IdHistory
from meterhouse.ml.clustering.training import fit_cluster_model
from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.thermal.config import CoolingConfig
from meterhouse.ml.thermal.detection import detect_cooling
from meterhouse.ml.thermal.estimator import summarize_seasons
from meterhouse.ml.thermal.tables import COOLING


def run_cooling(seasons: Sequence[SeasonDataset]) -> ModelResult:
    """Return the cooling stage's result for `seasons`, with the default config."""
    config = CoolingConfig()
    return summarize_seasons([detect_cooling(data, config) for data in seasons], seasons[0], config)


def build_cooling_table(seasons: Sequence[SeasonDataset]) -> pl.DataFrame:
    """Return results.cooling for `seasons`."""
    return run_cooling(seasons).tables[COOLING.name]


def run_clustering(
    seasons: Sequence[SeasonDataset], id_history: IdHistory | None = None, **parameters: Any
) -> tuple[ClusterModel, ModelResult]:
    """Fit and evaluate clusters on `seasons`. `parameters` are fields of `ClusterConfig`."""
    cooling, config = build_cooling_table(seasons), ClusterConfig(**parameters)
    model = fit_cluster_model(seasons, cooling, config, id_history)
    return model, evaluate_cluster_model(model, seasons, cooling, config)


def select_households(data: SeasonDataset, meter_ids: Iterable[str]) -> SeasonDataset:
    """Return `data` with only the households in `meter_ids`."""
    is_selected = pl.col("meter_id").is_in(list(meter_ids))
    return replace(
        data,
        households=data.households.filter(is_selected),
        days=data.days.filter(is_selected),
        blocks=data.blocks.filter(is_selected),
    )


def merge_areas(data: SeasonDataset) -> SeasonDataset:
    """Return `data` with one area and no area variables, like a study without an areas file."""
    households = data.households.with_columns(area_id=pl.min("area_id"))
    return replace(data, households=households, areas=data.areas.clear())
