import polars as pl
import pytest

from benchmarks.datasets.clustering_runs import run_clustering
from benchmarks.datasets.public_households import (
    LONDON_SUMMERS,
    SYDNEY_SUMMERS,
    load_london_season,
    load_sydney_labels,
    load_sydney_season,
)
from meterhouse.ml.thermal.config import CoolingConfig
from meterhouse.ml.thermal.detection import detect_cooling
from tests.support.studies import requires_real_data

pytestmark = requires_real_data


def test_sydney_cooling_matches_survey_labels():
    households = detect_cooling(load_sydney_season(SYDNEY_SUMMERS[0]), CoolingConfig())
    classified = households.join(load_sydney_labels(), "meter_id").drop_nulls("has_ac")
    assert (classified["has_ac"] == classified["owns_ac"]).mean() >= 14 / 17
    assert len(classified) >= 17


@pytest.mark.parametrize("summer", LONDON_SUMMERS, ids=lambda season: season.name)
def test_london_cooling_false_positive_rate_is_low(summer):
    households = detect_cooling(load_london_season(summer), CoolingConfig())
    assert households.select(pl.count("has_ac") / pl.len()).item() >= 0.5
    assert households["has_ac"].mean() <= 0.05


@pytest.mark.parametrize("count", [None, 2, 3])
def test_sydney_clusters_are_large_enough_for_rewards(count):
    model, _ = run_clustering([load_sydney_season(SYDNEY_SUMMERS[0])], count=count)
    assert model.members["cluster_id"].value_counts()["count"].min() >= 10
