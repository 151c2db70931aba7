"""The cooling stage."""

from meterhouse.ml.core.dataset_loader import SEASON_TABLES, load_seasons
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.thermal.config import CoolingConfig
from meterhouse.ml.thermal.tables import CHECKS, TABLES
from meterhouse.orchestration.modelling.stage import StageContext, model_stage


@model_stage(inputs=SEASON_TABLES, outputs=TABLES, checks=CHECKS, settings=["seasons"])
def cooling(context: StageContext, config: CoolingConfig) -> ModelResult:
    """Detect which households cool, from what temperature, and by how much."""
    context.skip_if_unchanged([season.cache_inputs for season in load_seasons(context.dataset)])
    from meterhouse.ml.thermal.estimator import CoolingDetector

    return context.fit_and_evaluate(CoolingDetector(config))
