"""Meterhouse's public Python API. Names are imported on first use, to keep start-up fast."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meterhouse.ml.clustering.estimator import HouseholdClusterer as HouseholdClusterer
    from meterhouse.ml.core.errors import MeterhouseError as MeterhouseError
    from meterhouse.ml.core.errors import UserError as UserError
    from meterhouse.ml.core.results import ModelResult as ModelResult
    from meterhouse.ml.counterfactual.estimator import BaselineRegressor as BaselineRegressor
    from meterhouse.ml.rewards.estimator import RewardEstimator as RewardEstimator
    from meterhouse.ml.severity.estimator import SeverityClassifier as SeverityClassifier
    from meterhouse.ml.thermal.estimator import CoolingDetector as CoolingDetector
    from meterhouse.orchestration.api import Study as Study
    from meterhouse.orchestration.api import open_study as open_study
    from meterhouse.orchestration.dataset import MeterDataset as MeterDataset
    from meterhouse.orchestration.defs.assets.resources import StudyResource as StudyResource

_MODULE_BY_NAME = {
    "BaselineRegressor": "ml.counterfactual.estimator",
    "CoolingDetector": "ml.thermal.estimator",
    "HouseholdClusterer": "ml.clustering.estimator",
    "MeterDataset": "orchestration.dataset",
    "MeterhouseError": "ml.core.errors",
    "ModelResult": "ml.core.results",
    "RewardEstimator": "ml.rewards.estimator",
    "SeverityClassifier": "ml.severity.estimator",
    "Study": "orchestration.api",
    "StudyResource": "orchestration.defs.assets.resources",
    "UserError": "ml.core.errors",
    "open_study": "orchestration.api",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
