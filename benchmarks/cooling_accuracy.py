"""Cooling detection accuracy on synthetic data, Sydney's survey, and London, where AC is rare."""

import polars as pl

from benchmarks.datasets.public_households import (
    LONDON_SUMMERS,
    SYDNEY_SUMMERS,
    load_london_season,
    load_sydney_labels,
    load_sydney_season,
)
from benchmarks.datasets.synthetic_summers import generate_summers
from meterhouse.ml.thermal.config import CoolingConfig
from meterhouse.ml.thermal.detection import detect_cooling

SEED_COUNT = 10
PREDICTED, GROUND_TRUTH = pl.col("has_ac"), pl.col("owns_ac")


def format_fraction(condition: pl.Expr, population: pl.Expr) -> pl.Expr:
    """Return "n/m", where n of the m rows in `population` meet `condition`."""
    return pl.format("{}/{}", (condition & population).sum(), population.sum())


def score_detections(dataset_name: str, households: pl.DataFrame) -> pl.DataFrame:
    """Return one row of metrics. `households` is results.cooling with the label owns_ac."""
    is_classified = PREDICTED.is_not_null()
    return households.select(
        dataset=pl.lit(dataset_name),
        classified=pl.format("{}/{}", is_classified.sum(), pl.len()),
        accuracy=format_fraction(PREDICTED == GROUND_TRUTH, is_classified),
        sensitivity=format_fraction(PREDICTED, is_classified & GROUND_TRUTH),
        specificity=format_fraction(~PREDICTED, is_classified & ~GROUND_TRUTH),
        holdout_rmse_kwh=pl.mean("unseen_rmse_kwh").round(2),
        control_rmse_kwh=pl.mean("control_rmse_kwh").round(2),
    )


def main() -> None:
    config, synthetic_results = CoolingConfig(), []
    for seed in range(SEED_COUNT):
        dataset, seasons = generate_summers(1, seed=seed)
        labels = dataset.households.select("meter_id", owns_ac="has_ac")
        synthetic_results.append(detect_cooling(seasons[0], config).join(labels, "meter_id"))
    accuracy = (PREDICTED == GROUND_TRUTH).mean()
    worst_result = min(synthetic_results, key=lambda frame: frame.select(accuracy).item())
    rows = [
        score_detections("synthetic", pl.concat(synthetic_results)),
        score_detections("worst seed", worst_result),
    ]
    for summer in SYDNEY_SUMMERS:
        households = detect_cooling(load_sydney_season(summer), config)
        labelled = households.join(load_sydney_labels(), "meter_id")
        rows.append(score_detections(f"Sydney {summer.name}", labelled))
    for summer in LONDON_SUMMERS:
        labelled = detect_cooling(load_london_season(summer), config).with_columns(owns_ac=False)
        rows.append(score_detections(f"London {summer.name}", labelled))
    with pl.Config(tbl_width_chars=140, tbl_hide_column_data_types=True):
        print(pl.concat(rows))


if __name__ == "__main__":
    main()
