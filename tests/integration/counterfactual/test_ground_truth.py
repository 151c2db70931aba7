"""Recovery of the synthetic generator's lockdown effect."""

import numpy as np
import polars as pl

from benchmarks.datasets.counterfactual_scenarios import BASELINE, create_config, fit_model
from meterhouse.ml.counterfactual.baseline import score_reporting_period
from meterhouse.ml.counterfactual.tables import EQUITY, IMPACTS
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_consumption_dataset
from meterhouse.ml.synthetic.scenario import PHASES, Scenario

HOUSEHOLD_FILTER = {
    "period": "lockdown",
    "commodity": "electricity",
    "building_class": "residential",
}


def generate_lockdown_dataset(strength):
    end_date = PHASES["lockdown"][1]
    scenario = Scenario(areas_per_type=4, end=end_date, lockdown_strength=strength)
    return build_consumption_dataset(SyntheticDataset(scenario), BASELINE[0], end_date)


def test_intervals_cover_true_effect_and_income_slope_and_zero_in_control():
    config = create_config(phases=PHASES, grain="daily")
    shocked, control = generate_lockdown_dataset(1), generate_lockdown_dataset(0)
    model = fit_model(shocked, config)
    results = [score_reporting_period(model, dataset, config) for dataset in (shocked, control)]
    impacts, control_impacts = (
        result.tables[IMPACTS.name].filter(period="lockdown") for result in results
    )
    impacts = impacts.with_columns(
        true_pct=100 * (impacts["observed_total"] / control_impacts["observed_total"] - 1)
    )
    study, control_study = impacts.filter(scope="study"), control_impacts.filter(scope="study")
    assert set(study["building_class"]) == {"residential", "commercial", "all"}
    is_covered = pl.col("true_pct").is_between("change_pct_low", "change_pct_high")
    assert study.select(is_covered.all()).item()
    assert control_study["change_pct_low"].max() < 0 < control_study["change_pct_high"].min()

    income = shocked.areas.filter(variable="mean_income").sort("area_id")["value"]
    area_changes = impacts.filter(scope="area", **HOUSEHOLD_FILTER)["true_pct"]
    true_slope = np.polyfit(income, area_changes, 1)[0]
    regression, control_regression = (
        result.tables[EQUITY.name]
        .filter(variable="mean_income", **HOUSEHOLD_FILTER)
        .row(0, named=True)
        for result in results
    )
    assert 0 < regression["slope_low"] < true_slope < regression["slope_high"]
    assert control_regression["slope_low"] < 0 < control_regression["slope_high"]
