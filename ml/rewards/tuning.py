"""Bayesian hyperparameter search, minimising the Combined Metric of holdout households."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import polars as pl
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.core.errors import InsufficientDataError
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.fitted_models import use_single_thread
from meterhouse.ml.rewards.panels import Panel, sample_panels
from meterhouse.ml.rewards.scoring import HoldoutSplit

SEARCH_SPACE: dict[str, BaseDistribution] = {
    "network_learning_rate": FloatDistribution(1e-4, 1e-2, log=True),
    "terms_learning_rate": FloatDistribution(3e-5, 3e-3, log=True),
    "policy_learning_rate": FloatDistribution(3e-5, 1e-2, log=True),
    "adversarial_rounds": CategoricalDistribution([6, 12, 18]),
    "width": CategoricalDistribution([16, 32, 64]),
    "activation": CategoricalDistribution(["tanh", "relu"]),
    "loss": CategoricalDistribution(["logistic", "hinge"]),
    "label_smoothing": CategoricalDistribution([0.0, 0.1]),
    "spectral_norm": CategoricalDistribution([False, True]),
    "batch_norm": CategoricalDistribution([False, True]),
    "dropout": CategoricalDistribution([0.0, 0.1, 0.3]),
    "input_noise": CategoricalDistribution([0.0, 0.05]),
}


@dataclass(frozen=True)
class TuningResult:
    """Both metrics use a new split and seed, because the best trial's value has selection bias."""

    best_parameters: dict[str, Any]
    """Values by key of `[rewards]`."""
    best_metric: float
    current_metric: float
    """The metric of the config that was passed in."""
    trial_count: int
    """Completed trials, including those of earlier calls."""


def tune_hyperparameters(
    dataset: SeasonDataset,
    members: pl.DataFrame,
    config: RewardConfig,
    journal_path: Path,
    trial_count: int,
) -> TuningResult:
    """Search until `journal_path` has `trial_count` completed trials for this data and `config`."""
    panels = [
        panel
        for group, panel in sample_panels(dataset, members, config).items()
        if group.subcluster_id is None and len(panel.households) >= config.min_homes
    ]
    if not panels:
        raise InsufficientDataError(
            f"No cluster has {config.min_homes} households (min_homes) with {config.min_days} days "
            f"of readings (min_days) in {dataset.season.name}. Tune on another season, or form "
            "fewer clusters.",
            code="too_few_households",
        )
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    journal_path.parent.mkdir(parents=True, exist_ok=True)
    study = optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(journal_path))),
        study_name=compute_study_name(panels, config),
        direction="minimize",
        load_if_exists=True,
    )
    completed_count = len(study.get_trials(states=[TrialState.COMPLETE]))
    splits = _fit_splits(panels, config) if completed_count < trial_count else []
    for trial_index in range(completed_count, trial_count):
        # The sampler is seeded per trial, so a resumed search equals an uninterrupted one.
        study.sampler = optuna.samplers.TPESampler(seed=config.seed + trial_index)
        trial = study.ask(SEARCH_SPACE)
        trial_config = config.model_copy(update=trial.params)
        description = f"Trial {trial_index + 1} of {trial_count}"
        study.tell(trial, _compute_mean_metric(splits, trial_config, description))

    current_config = config.model_copy(update={"seed": config.seed + 2})
    best_config = current_config.model_copy(update=study.best_params)
    splits = _fit_splits(panels, current_config)
    return TuningResult(
        best_parameters=study.best_params,
        best_metric=_compute_mean_metric(splits, best_config, "Scoring the best trial"),
        current_metric=_compute_mean_metric(splits, current_config, "Scoring the current config"),
        trial_count=max(completed_count, trial_count),
    )


def compute_study_name(panels: Sequence[Panel], config: RewardConfig) -> str:
    """Hash `panels` and the untuned keys of `config`, so that trials on other data are not reused.

    Journals store this value. Changing how it is computed discards their trials.
    """
    digest = hashlib.blake2b(config.model_dump_json(exclude=set(SEARCH_SPACE)).encode())
    for panel in panels:
        digest.update(panel.kw.tobytes())
        digest.update(np.sort(panel.weather["utci_c"].to_numpy()).round(3).tobytes())
    return digest.hexdigest()[:16]


def _fit_splits(panels: Sequence[Panel], config: RewardConfig) -> list[HoldoutSplit]:
    return map_in_parallel(partial(_fit_split, config=config), panels, "Running the exact fits")


@use_single_thread()
def _fit_split(panel: Panel, config: RewardConfig) -> HoldoutSplit:
    return HoldoutSplit.from_panel(panel, config)


def _compute_mean_metric(
    splits: Sequence[HoldoutSplit], config: RewardConfig, description: str
) -> float:
    """Score `splits` in parallel. Trials are sequential, since each depends on the earlier ones."""
    metrics = map_in_parallel(partial(_compute_metric, config=config), splits, description)
    return float(np.mean(metrics))


@use_single_thread()
def _compute_metric(split: HoldoutSplit, config: RewardConfig) -> float:
    scores, _ = split.compute_scores(config)
    return next(row["combined_metric"] for row in scores if row["model"] == "airl")
