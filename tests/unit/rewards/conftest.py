import pytest

from benchmarks.datasets.reward_scenarios import generate_small_season


@pytest.fixture(scope="session")
def small_season():
    return generate_small_season()
