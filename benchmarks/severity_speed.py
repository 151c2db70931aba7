"""CPU time of the default severity stage and of the paper's method, on synthetic hot water."""

import argparse
import time
from dataclasses import replace
from datetime import date

import polars as pl

from benchmarks.datasets.severity_scenarios import SeverityScenario
from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.severity import paper_recipe
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_consumption_dataset
from meterhouse.ml.synthetic.scenario import BASELINE, Scenario

END_DATE = date(2021, 12, 31)
HOUSEHOLDS_PER_BLOCK = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--blocks", type=int, default=10, help="apartment blocks, 2 to 100; the paper has 10"
    )
    block_count = parser.parse_args().blocks
    household_count = HOUSEHOLDS_PER_BLOCK * block_count
    dataset = SyntheticDataset(Scenario(household_count=household_count, end=END_DATE))
    consumption = build_consumption_dataset(dataset, BASELINE[0], END_DATE)
    hours, days = (
        rows.filter(commodity="hot_water").collect()
        for rows in (consumption.hours, consumption.days)
    )

    def load_consumption(start_date: date, end_date: date) -> ConsumptionDataset:
        is_in_range = pl.col("local_date").is_between(start_date, end_date)
        calendar = consumption.calendar.filter(is_in_range)
        return replace(
            consumption,
            hours=hours.join(calendar, "hour_utc", "semi").lazy(),
            days=days.filter(is_in_range).lazy(),
            calendar=calendar,
        )

    start_time = time.process_time()
    scenario = SeverityScenario.from_counterfactual(
        load_consumption, BASELINE[1], END_DATE, dataset.mobility
    )
    counterfactual_end_time = time.process_time()
    scenario.fit_and_evaluate()
    severity_end_time = time.process_time()
    sample = paper_recipe.sample_meter_hours(scenario, len(hours), seed=0)
    paper_recipe.fit_and_predict(*paper_recipe.split_random_rows(sample, seed=0), seed=0)
    paper_seconds = time.process_time() - severity_end_time
    severity_seconds = severity_end_time - counterfactual_end_time

    print(f"{block_count} blocks, {len(sample):,} hourly rows\n{'':48}CPU s  times faster")
    for name, seconds in {
        "the paper's recipe: one fit and one test": paper_seconds,
        "the default stage: every learner, test and table": severity_seconds,
        "the same with its counterfactual": severity_end_time - start_time,
    }.items():
        print(f"{name:48}{seconds:5.1f}  {paper_seconds / seconds:5.1f}")


if __name__ == "__main__":
    main()
