"""Training of each group in a season: the exact fit, AIRL, calibration and validation."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl
import torch

from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.rewards.config import FitMethod, RewardConfig, detect_fit_method
from meterhouse.ml.rewards.curves import ReferenceConditions, compute_empirical_curve
from meterhouse.ml.rewards.exact_fit import ExactFit, compute_influence
from meterhouse.ml.rewards.fitted_models import (
    GroupModel,
    LoadPredictor,
    SeasonModel,
    build_frame,
    build_row_key,
    use_single_thread,
)
from meterhouse.ml.rewards.panels import Panel, WeatherSequence, sample_panels
from meterhouse.ml.rewards.scoring import HoldoutSplit
from meterhouse.ml.rewards.tables import REWARD_FITS, REWARD_SCORES, Row


@dataclass(frozen=True)
class GroupFitResult:
    diagnostics: Row
    """Columns of reward_fits."""
    scores: list[Row] = field(default_factory=list)
    model: GroupModel | None = None
    """None if the fit was skipped or failed its checks."""


def fit_season(dataset: SeasonDataset, members: pl.DataFrame, config: RewardConfig) -> SeasonModel:
    """Fit each group of `members`, which has meter_id, cluster_id and subcluster_id."""
    season, method = dataset.season, detect_fit_method()
    panels = sample_panels(dataset, members, config)
    results = map_in_parallel(
        partial(fit_group, config=config, method=method),
        list(panels.values()),
        f"Learning rewards for {season.name}",
    )
    fit_rows, score_rows, group_models = [], [], {}
    for group, result in zip(panels, results, strict=True):
        row_key = build_row_key(group, season)
        fit_rows.append(row_key | {"method": method} | result.diagnostics)
        score_rows += [row_key | row for row in result.scores]
        if result.model is not None:
            group_models[group] = result.model
    fits, scores = build_frame(REWARD_FITS, fit_rows), build_frame(REWARD_SCORES, score_rows)
    return SeasonModel(season, config, method, fits, scores, group_models)


@use_single_thread()
def fit_group(panel: Panel, config: RewardConfig, method: FitMethod = "airl") -> GroupFitResult:
    """Fit the published model on all of `panel`, and score a second fit on holdout households."""
    household_count = len(panel.households)
    if household_count < config.min_homes:
        reason = (
            f"{household_count} homes have {config.min_days} days of readings and weather; "
            f"{config.min_homes} are needed"
        )
        return GroupFitResult({"status": "skipped", "reason": reason, "homes": household_count})

    model, diagnostics = train_group_model(ExactFit.from_panel(panel, config), config, method)
    scores, gain_nats = HoldoutSplit.from_panel(panel, config).compute_scores(config, method)
    metrics = {row["model"]: row["combined_metric"] for row in scores}
    diagnostics["adversarial_gain_nats"] = gain_nats
    diagnostics["beats_baseline"] = metrics[method] < metrics["naive"] if metrics else None
    return GroupFitResult(diagnostics, scores, model if diagnostics["status"] == "ok" else None)


def train_group_model(
    exact_fit: ExactFit, config: RewardConfig, method: FitMethod = "airl"
) -> tuple[GroupModel, Row]:
    """Run AIRL from each seed if `method` is "airl". Return the model and its reward_fits row."""
    demonstrations, readings = exact_fit.demonstrations, exact_fit.demonstrations.readings
    trainers = []
    if method == "airl":
        from meterhouse.ml.rewards.airl.trainer import HouseholdAIRL  # imitation is optional

        trainers = [
            HouseholdAIRL.from_exact_fit(exact_fit, config, replicate_index)
            for replicate_index in range(config.seeds)
        ]
    accuracies = [trainer.run_rounds() for trainer in trainers]
    rewards = [exact_fit.build_reward(config), *(trainer.learned_reward for trainer in trainers)]
    grid, is_stationary = demonstrations.grid, config.readout == "settled"
    calibrations = [
        LoadPredictor(grid, reward, is_stationary).calibrate_temperature(demonstrations)
        for reward in rewards
    ]
    exact_predictor, _ = calibrations[0]
    seed_predictors, calibration_errors = zip(*(calibrations[1:] or calibrations), strict=True)
    household_index = readings.household_index
    model = GroupModel(
        exact_predictor=exact_predictor,
        seed_predictors=seed_predictors,
        influence=compute_influence(exact_fit.terms, demonstrations),
        households=readings.households.select("meter_id").with_columns(
            size_kw=demonstrations.household_size_kw,
            mean_kw=np.bincount(household_index, readings.kw) / np.bincount(household_index),
        ),
        weather=readings.sequence.weather,
        empirical_curve=compute_empirical_curve(readings),
    )
    shift_pct = 100 * _compute_adversarial_shift_kw(model, readings.sequence) / model.mean_kw
    error_pct = 100 * float(np.mean(calibration_errors))
    passed_by_message = {
        "the exact fit did not converge": exact_fit.has_converged,
        f"mean use is missed by {error_pct:.1f}%": abs(error_pct) <= config.tolerance_pct,
        f"AIRL and the exact fit differ by {shift_pct:.1f}%": shift_pct <= config.tolerance_pct,
    }
    failures = "; ".join(message for message, passed in passed_by_message.items() if not passed)
    temperatures = [predictor.temperature for predictor in seed_predictors]
    return model, {
        "status": "failed" if failures else "ok",
        "reason": failures or None,
        "homes": len(readings.households),
        "weeks": model.week_count,
        "transitions": len(readings.transition_starts),
        "mean_kw": model.mean_kw,
        "calibration_temperature": float(np.mean(temperatures)),
        "calibration_gap_pct": error_pct,
        "adversarial_shift_pct": shift_pct if trainers else None,
        "discriminator_accuracy": float(np.mean(accuracies)) if trainers else None,
    }


@torch.no_grad()
def _compute_adversarial_shift_kw(model: GroupModel, train_sequence: WeatherSequence) -> float:
    """Return the RMS of AIRL less the exact fit: the larger of `train_sequence` and the curve."""

    def compute_difference_kw(sequence: WeatherSequence) -> np.ndarray:
        exact_kw = model.size_kw * model.exact_predictor.predict_load(sequence).numpy()
        return model.predict_kw_by_seed(sequence).mean(axis=0) - exact_kw

    conditions = ReferenceConditions.from_models([model])
    curve_sequence, weights = conditions.build_weather(model.observed_utci_c)
    differences = (
        compute_difference_kw(train_sequence),
        weights @ compute_difference_kw(curve_sequence),
    )
    return float(np.sqrt(np.max([np.mean(difference**2) for difference in differences])))
