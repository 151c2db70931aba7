"""The counterfactual stage."""

from meterhouse.ml.core.dataset_loader import CONSUMPTION_TABLES
from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.counterfactual.config import CounterfactualConfig
from meterhouse.ml.counterfactual.tables import CHECKS, TABLES
from meterhouse.orchestration.modelling.stage import XGBOOST_DISTRIBUTION, StageContext, model_stage


@model_stage(
    inputs=CONSUMPTION_TABLES,
    optional_inputs=["results.clusters"],
    outputs=TABLES,
    checks=CHECKS,
    libraries=("lightgbm", "scikit-learn", "skops", XGBOOST_DISTRIBUTION),
)
def counterfactual(context: StageContext, config: CounterfactualConfig) -> ModelResult:
    """Fit the baseline, and measure the change in consumption against its predictions."""
    from meterhouse.ml.counterfactual.estimator import BaselineRegressor

    return context.fit_and_evaluate(BaselineRegressor(config))
