"""CPU time to fit one series, including weights and intervals, against the paper's recipe."""

import argparse
import time

import numpy as np
import polars as pl
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.counterfactual_common import TWO_YEAR_BASELINE
from benchmarks.datasets.public_consumption import load_city
from benchmarks.support.printing import print_table
from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.counterfactual.baseline import fit_baseline
from meterhouse.ml.counterfactual.config import CounterfactualConfig
from meterhouse.ml.counterfactual.cross_validation import compute_member_weights
from meterhouse.ml.counterfactual.ensemble import create_learners
from meterhouse.ml.counterfactual.features import build_paper_features


def fit_paper_recipe(history: ConsumptionDataset, fold_count: int) -> np.ndarray:
    """Trim 5% from each tail, cross-validate and refit five learners, and return their weights."""
    consumption = pl.col("consumption")
    rows = (
        history.calendar.join(history.hours.collect(), "hour_utc")
        .join(history.weather.drop_nulls("temperature_c"), "hour_utc")
        .filter(consumption.is_between(consumption.quantile(0.05), consumption.quantile(0.95)))
    )
    features, target = build_paper_features(rows), rows["consumption"].to_numpy()
    folds = KFold(fold_count, shuffle=True, random_state=0)
    holdout_predictions = []
    for learner in create_learners("paper", len(target), seed=0).values():
        holdout_predictions.append(cross_val_predict(learner, features, target, cv=folds))
        learner.fit(features, target)
    return compute_member_weights(target, np.column_stack(holdout_predictions), "rmse")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, default=10, help="folds of the paper's recipe")
    fold_count = parser.parse_args().folds
    history = load_city("new_york", *TWO_YEAR_BASELINE)
    start_time = time.process_time()
    fit_baseline(history, CounterfactualConfig(baseline=TWO_YEAR_BASELINE))
    meterhouse_seconds = time.process_time() - start_time
    fit_paper_recipe(history, fold_count)
    paper_seconds = time.process_time() - start_time - meterhouse_seconds
    timings = {
        "meterhouse_s": meterhouse_seconds,
        "paper_s": paper_seconds,
        "speedup": paper_seconds / meterhouse_seconds,
    }
    title = f"New York, two years of hours; the paper's recipe with {fold_count} folds"
    print_table(title, pl.DataFrame(timings), 1)


if __name__ == "__main__":
    main()
