"""Interval coverage of ground-truth effects in synthetic data, and of zero without an effect.

Datasets with the same seed share their noise, so the true change is the ratio of their totals.
"""

import argparse
from collections.abc import Iterator

import polars as pl

from benchmarks.datasets.counterfactual_scenarios import (
    FLAT_TARIFF,
    IS_TREATED,
    LOCAL_DATE,
    add_tariffs,
    build_multiplier,
    create_config,
    fit_model,
    scale_readings,
)
from benchmarks.support.printing import print_table
from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.counterfactual import tables
from meterhouse.ml.counterfactual.baseline import score_reporting_period
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_consumption_dataset
from meterhouse.ml.synthetic.scenario import BASELINE, PHASES, Scenario

LOCKDOWN = PHASES["lockdown"]
TARIFF_EFFECT, COMMON_DRIFT = -0.08, 0.06
HOUSEHOLD_FILTER = {
    "period": "lockdown",
    "commodity": "electricity",
    "building_class": "residential",
}


def _generate_dataset(seed: int, household_count: int, strength: float) -> ConsumptionDataset:
    scenario = Scenario(
        seed=seed, household_count=household_count, end=LOCKDOWN[1], lockdown_strength=strength
    )
    dataset = build_consumption_dataset(SyntheticDataset(scenario), BASELINE[0], LOCKDOWN[1])
    return add_tariffs(dataset)


def _select_estimates(
    rows: pl.DataFrame, test_name: str, column_name: str, ground_truth: str | float
) -> pl.DataFrame:
    """Return `column_name` and its bounds. `ground_truth` is a column name or a constant."""
    return rows.with_columns(ground_truth=ground_truth).select(
        test=pl.lit(test_name),
        ground_truth=pl.col("ground_truth").cast(float),
        estimate=column_name,
        low=f"{column_name}_low",
        high=f"{column_name}_high",
    )


def run_trials(seed: int, household_count: int, grain: str) -> Iterator[pl.DataFrame]:
    """Yield rows with the test's name, the ground truth, and the estimate with its interval."""
    shocked, control = (_generate_dataset(seed, household_count, strength) for strength in (1, 0))
    drift = build_multiplier(LOCAL_DATE.gt(BASELINE[1]), 1 + COMMON_DRIFT)
    tariff = build_multiplier(IS_TREATED & LOCAL_DATE.ge(LOCKDOWN[0]), 1 + TARIFF_EFFECT)
    config = create_config(phases=PHASES, comparison=FLAT_TARIFF, grain=grain)
    model = fit_model(control, config)
    datasets = {
        "lockdown": shocked,
        "no effect": control,
        "tariff": scale_readings(control, drift * tariff),
    }
    results = {
        name: score_reporting_period(model, dataset, config).tables
        for name, dataset in datasets.items()
    }
    control_impacts = results["no effect"][tables.IMPACTS.name].filter(period="lockdown")
    true_pct = 100 * (pl.col("observed_total") / control_impacts["observed_total"] - 1)
    income = control.areas.filter(variable="mean_income").rename({"area_id": "scope_id"})
    true_slope = pl.cov("true_pct", "value") / pl.std("value")
    for name in ("lockdown", "no effect"):
        impacts = results[name][tables.IMPACTS.name].filter(period="lockdown")
        impacts = impacts.with_columns(true_pct=true_pct).filter(**HOUSEHOLD_FILTER)
        study, areas = impacts.filter(scope="study"), impacts.filter(scope="area")
        yield _select_estimates(study, f"{name}: all households", "change_pct", "true_pct")
        yield _select_estimates(areas, f"{name}: households by area", "change_pct", "true_pct")
        yield _select_estimates(
            results[name][tables.EQUITY.name].filter(variable="mean_income", **HOUSEHOLD_FILTER),
            f"{name}: points per sd of income",
            "slope_per_sd",
            areas.join(income, "scope_id").select(true_slope).item(),
        )
    for name, true_net_pct in (("tariff", 100 * TARIFF_EFFECT), ("no effect", 0)):
        net = results[name][tables.NET.name].filter(**HOUSEHOLD_FILTER)
        yield _select_estimates(net, f"{name}: net of comparison", "change_pct", true_net_pct)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--homes", dest="household_count", type=int, default=240)
    parser.add_argument("--grain", default="hourly")
    arguments = parser.parse_args()
    trials = pl.concat(
        rows
        for seed in range(arguments.seeds)
        for rows in run_trials(seed, arguments.household_count, arguments.grain)
    )
    low, high = pl.col("low"), pl.col("high")
    summary = trials.group_by("test", maintain_order=True).agg(
        pl.mean("ground_truth", "estimate"),
        width=(high - low).mean(),
        trials=pl.len(),
        covers_truth=pl.col("ground_truth").is_between(low, high).sum(),
        excludes_zero=(low * high > 0).sum(),
    )
    print_table("Means in %, and counts of 90% intervals", summary, 1)


if __name__ == "__main__":
    main()
