"""Ablation of each training option, on curves with a known ground truth.

Run as `python -m benchmarks.rewards_ablation [SEED_COUNT]`. Each row overrides the default config.
"""

import sys
from typing import Any

import numpy as np
import polars as pl

from benchmarks.datasets import reward_scenarios
from benchmarks.datasets.soft_optimal import ChangePointReward
from benchmarks.support.printing import print_table
from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.curves import ReferenceConditions, compute_reward_curve
from meterhouse.ml.rewards.fitted_models import GroupModel, use_single_thread
from meterhouse.ml.rewards.panels import Group, sample_panels
from meterhouse.ml.rewards.scoring import HoldoutSplit
from meterhouse.ml.rewards.training import train_group_model
from meterhouse.ml.synthetic.model_inputs import build_season_dataset
from meterhouse.ml.synthetic.scenario import SUMMERS

FIRST_SEED = 100
HOUSEHOLD_COUNT = 600
PAPER_OVERRIDES: dict[str, Any] = {
    "initial_action_scale": 0.1,
    "spectral_norm": True,
    "batch_norm": True,
    "dropout": 0.1,
    "loss": "hinge",
    "label_smoothing": 0.1,
    "input_noise": 0.05,
    "static_embedding": 2,
}
COLD_START_OVERRIDES = {"warm_start": False, "adversarial_rounds": 30, "terms_learning_rate": 0.02}
OVERRIDES_BY_VARIANT: dict[str, dict[str, Any]] = {
    "defaults": {},
    "30 rounds": {"adversarial_rounds": 30},
    "tanh": {"activation": "tanh"},
    "no warm start": {"warm_start": False},
    "no warm start, 30 rounds, higher learning rate": COLD_START_OVERRIDES,
    "the same, with the paper's stabilisers": COLD_START_OVERRIDES | PAPER_OVERRIDES,
    "the paper's softmax": {"readout": "softmax"},
    "action scale from 0.1": {"initial_action_scale": 0.1},
    "spectral normalisation": {"spectral_norm": True},
    "batch normalisation": {"batch_norm": True},
    "dropout 0.1": {"dropout": 0.1},
    "hinge loss, smoothed labels": {"loss": "hinge", "label_smoothing": 0.1},
    "input noise 0.05": {"input_noise": 0.05},
    "no orthogonal initialisation": {"orthogonal_init": False},
    "no gradient clipping": {"gradient_clip": 1e9},
    "no warm-up": {"warm_up_share": 0.0},
    "no weight decay": {"weight_decay": 0.0},
    "static encoder": {"static_embedding": 2},
    "all of the paper's stabilisers": PAPER_OVERRIDES,
}


def compute_curve(model: GroupModel) -> pl.DataFrame:
    """Return the reward curve, with the typical-load regression as `regression_kw`."""
    conditions = ReferenceConditions.from_models([model])
    sequence, weights = conditions.build_weather(model.observed_utci_c)
    typical_load = model.exact_predictor.grid.predict_typical_load(sequence.weather)
    return pl.DataFrame(compute_reward_curve(model, conditions)).with_columns(
        regression_kw=model.size_kw * weights @ typical_load.to_load(1)
    )


def evaluate_variants(seed: int) -> list[dict[str, Any]]:
    """Return each variant's errors on one soft-optimal and one thermostat dataset."""
    reward, base_config = ChangePointReward(), RewardConfig(seed=seed)
    dataset = reward_scenarios.generate_summers(seed=seed, household_count=HOUSEHOLD_COUNT)
    members = reward_scenarios.assign_true_clusters(dataset)
    season = reward_scenarios.generate_soft_optimal_season(reward, HOUSEHOLD_COUNT, seed)
    thermostat_season = build_season_dataset(dataset, SUMMERS[0])
    panels = (
        reward_scenarios.build_single_panel(season, base_config),
        sample_panels(thermostat_season, members, base_config)[Group(0, None)],
    )
    splits = [HoldoutSplit.from_panel(panel, base_config) for panel in panels]
    train_households = dataset.households.join(
        splits[1].train_fit.demonstrations.readings.households, on="meter_id", how="semi"
    )
    true_response_kw = reward_scenarios.compute_true_response_kw(train_households, season_index=0)

    def compute_errors(curves: list[pl.DataFrame], column_name: str) -> dict[str, float]:
        soft_optimal_curve, thermostat_curve = curves
        error_kw = reward_scenarios.compute_curve_error_kw(soft_optimal_curve, reward, column_name)
        response_kw = reward_scenarios.compute_response_kw(thermostat_curve, column_name)
        return {
            "curve_error_kw": error_kw,
            "response_error_pct": 100 * abs(response_kw / true_response_kw - 1),
        }

    rows = []
    for variant, overrides in OVERRIDES_BY_VARIANT.items():
        config = base_config.model_copy(update=overrides)
        results = [train_group_model(split.train_fit, config) for split in splits]
        curves = [compute_curve(model) for model, _ in results]
        if not overrides:
            rows.append({"variant": "regression alone", **compute_errors(curves, "regression_kw")})
            rows.append({"variant": "exact fit alone", **compute_errors(curves, "exact_kw")})
        gains = np.array([split.compute_scores(config)[1] for split in splits])
        rows.append(
            {
                "variant": variant,
                **compute_errors(curves, "optimal_kw"),
                "gain_nats": gains.mean(),
                "failure_rate": np.mean([row["status"] == "failed" for _, row in results]),
            }
        )
    return rows


@use_single_thread()
def main(seed_count: int = 3) -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
    rows = [row for seed in seeds for row in evaluate_variants(seed)]
    print_table("Variants", pl.DataFrame(rows).group_by("variant", maintain_order=True).mean(), 4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
