import pytest

from benchmarks.datasets.severity_scenarios import build_hot_water_scenario


@pytest.fixture(scope="session")
def scenario():
    return build_hot_water_scenario()


@pytest.fixture(scope="session")
def model(scenario):
    return scenario.fit()


@pytest.fixture(scope="session")
def result(scenario, model):
    return scenario.evaluate(model)
