"""Severity on Cambridge's electricity: forward holdout, cross-validation, noise and episodes."""

from datetime import date

import polars as pl

from benchmarks.datasets.severity_scenarios import (
    SeverityScenario,
    compute_mean_error,
    load_cambridge_scenario,
)
from meterhouse.ml.severity import tables
from meterhouse.ml.severity.config import SeverityConfig
from meterhouse.ml.severity.predictors import CONTROLS, LEARNERS

TRAIN_END, HOLDOUT_END = date(2020, 10, 31), date(2021, 12, 31)
NOISE_SEED_COUNT = 10
PAPER_RECIPE_ROWS = 20_000
SCORE_COLUMNS = ["split", "model", "mean_error", "accuracy", "interval_coverage"]


def compute_forward_error(scenario: SeverityScenario, model_name: str = "ordinal") -> float:
    """Return the mean absolute error of `model_name` from `TRAIN_END` to `HOLDOUT_END`."""
    return compute_mean_error(scenario.predict_forward(model_name, TRAIN_END, HOLDOUT_END))


def main() -> None:
    pl.Config(tbl_rows=40, float_precision=3, tbl_hide_dataframe_shape=True)
    scenario = load_cambridge_scenario()
    result = scenario.truncate_labels(TRAIN_END).fit_and_evaluate()
    holdout = scenario.join_holdout_labels(result, TRAIN_END)
    is_covered = pl.col("label_level").is_between("predicted_level_low", "predicted_level_high")
    print(f"Labels up to {TRAIN_END}, tested to {HOLDOUT_END}")
    print(f"  published: {compute_mean_error(holdout):.3f}")
    print(f"  without days off: {compute_mean_error(holdout.filter(~pl.col('is_day_off'))):.3f}")
    print(f"  90% interval coverage: {holdout.select(is_covered.mean()).item():.0%}")
    for model_name in LEARNERS | CONTROLS:
        print(f"  {model_name}: {compute_forward_error(scenario, model_name):.3f}")
    for offset in (0, 1):
        subset = load_cambridge_scenario(meter_slice=slice(offset, None, 2))
        print(f"  half {offset + 1} of the buildings: {compute_forward_error(subset):.3f}")
    for noise_name, build_noise_scenario in (
        ("shuffled", scenario.shuffle_observed),
        ("random walk", scenario.replace_with_random_walk),
    ):
        min_error = min(
            compute_forward_error(build_noise_scenario(seed)) for seed in range(NOISE_SEED_COUNT)
        )
        print(f"  {noise_name}, best of {NOISE_SEED_COUNT}: {min_error:.3f}")

    print(f"Splits within those labels\n{result.tables[tables.SCORES.name].select(SCORE_COLUMNS)}")
    result = scenario.fit_and_evaluate(SeverityConfig(paper_recipe_rows=PAPER_RECIPE_ROWS))
    print(f"Labels up to {HOLDOUT_END}\n{result.tables[tables.SCORES.name].select(SCORE_COLUMNS)}")
    result = load_cambridge_scenario(baseline_end=date(2018, 12, 31)).fit_and_evaluate()
    print(f"Episodes on a 2018 baseline\n{result.tables[tables.EPISODES.name]}")


if __name__ == "__main__":
    main()
