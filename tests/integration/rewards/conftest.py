from typing import NamedTuple

import polars as pl
import pytest

from benchmarks.datasets import reward_scenarios
from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.rewards.fitted_models import SeasonModel, use_single_thread
from meterhouse.ml.rewards.training import fit_season
from meterhouse.ml.synthetic.generator import SyntheticDataset


class FittedScenario(NamedTuple):
    dataset: SyntheticDataset
    seasons: list[SeasonDataset]
    members: pl.DataFrame
    models: list[SeasonModel]


@pytest.fixture
def single_thread():
    """Apply the thread limit of `fit_group` to a test that calls the training code directly."""
    with use_single_thread():
        yield


@pytest.fixture(scope="session")
def small_season():
    return reward_scenarios.generate_small_season()


@pytest.fixture(scope="session")
def scenario():
    """Thermostat households in three summers, fitted on their ground-truth clusters."""
    dataset = reward_scenarios.generate_summers(seed=2)
    seasons = reward_scenarios.build_train_seasons(dataset)
    members = reward_scenarios.assign_true_clusters(dataset)
    models = [fit_season(season, members, reward_scenarios.FAST_CONFIG) for season in seasons]
    return FittedScenario(dataset, seasons, members, models)
