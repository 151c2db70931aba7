"""The clusters stage."""

from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.tables import CHECKS, TABLES
from meterhouse.ml.core.dataset_loader import SEASON_TABLES, load_seasons
from meterhouse.ml.core.results import ModelResult
from meterhouse.orchestration.modelling.stage import StageContext, model_stage


@model_stage(
    inputs=[*SEASON_TABLES, "results.cooling"],
    outputs=TABLES,
    checks=CHECKS,
    settings=["seasons"],
    libraries=("tensorly", "torch"),
)
def clusters(context: StageContext, config: ClusterConfig) -> ModelResult:
    """Cluster households by consumption pattern and context."""
    context.skip_if_unchanged(
        [season.cache_inputs for season in load_seasons(context.dataset)],
        context.dataset.read_table("results.cooling"),
    )
    from meterhouse.ml.clustering.estimator import HouseholdClusterer

    clusterer = HouseholdClusterer(config)
    clusterer.previous_model_directory = context.model_cache.find_previous_directory()
    return context.fit_and_evaluate(clusterer)
