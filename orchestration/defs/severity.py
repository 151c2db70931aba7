"""The severity stage."""

from meterhouse.ml.core.results import ModelResult
from meterhouse.ml.severity.config import SeverityConfig
from meterhouse.ml.severity.dataset import INPUT_TABLES
from meterhouse.ml.severity.tables import CHECKS, TABLES
from meterhouse.orchestration.modelling.stage import XGBOOST_DISTRIBUTION, StageContext, model_stage


@model_stage(
    inputs=INPUT_TABLES,
    outputs=TABLES,
    checks=CHECKS,
    settings=["counterfactual", "mobility"],
    libraries=("lightgbm", "scikit-learn", "skops", XGBOOST_DISTRIBUTION),
)
def severity(context: StageContext, config: SeverityConfig) -> ModelResult:
    """Predict each area's daily severity level from the counterfactual's residuals."""
    from meterhouse.ml.severity.estimator import SeverityClassifier

    return context.fit_and_evaluate(SeverityClassifier(config))
