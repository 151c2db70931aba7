"""The rewards stage."""

from meterhouse.ml.core.dataset_loader import SEASON_TABLES, load_seasons
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.inputs import load_extended_season
from meterhouse.ml.rewards.tables import CHECKS, TABLES
from meterhouse.orchestration.modelling.stage import StageContext, model_stage


@model_stage(
    inputs=[*SEASON_TABLES, "results.clusters"],
    outputs=TABLES,
    checks=CHECKS,
    settings=["seasons"],
    libraries=("imitation", "stable-baselines3", "tensorboard", "torch"),
)
def rewards(context: StageContext, config: RewardConfig) -> ModelResult:
    """Learn each cluster's response to heat in each season, and whether a change lasted."""
    seasons = load_seasons(context.dataset)
    extended_seasons = [load_extended_season(context.dataset, data.season) for data in seasons]
    context.skip_if_unchanged(
        [data.cache_inputs for data in seasons + extended_seasons],
        context.dataset.read_table("results.clusters"),
    )
    from meterhouse.ml.rewards.estimator import RewardEstimator

    return context.fit_and_evaluate(RewardEstimator(config))
