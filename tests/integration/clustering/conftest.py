import pytest

from benchmarks.datasets.synthetic_summers import generate_summers


@pytest.fixture(scope="session")
def ground_truth():
    return generate_summers()[0].households


@pytest.fixture(scope="session")
def meter_ids(ground_truth):
    return ground_truth["meter_id"]


@pytest.fixture(scope="session")
def seasons():
    return generate_summers()[1]
