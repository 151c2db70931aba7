"""Synthetic summers as model inputs, cached for the tests and benchmarks that share them."""

from datetime import date
from functools import cache

from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_season_dataset
from meterhouse.ml.synthetic.scenario import SUMMERS, Scenario

START_DATE = date(2021, 4, 1)


@cache
def generate_summers(
    summer_count: int = 2, seed: int = 0
) -> tuple[SyntheticDataset, list[SeasonDataset]]:
    """Return the synthetic dataset, and its first `summer_count` summers."""
    summers = SUMMERS[:summer_count]
    scenario = Scenario(start=START_DATE, end=summers[-1].end, summers_only=True, seed=seed)
    dataset = SyntheticDataset(scenario)
    return dataset, [build_season_dataset(dataset, summer) for summer in summers]
