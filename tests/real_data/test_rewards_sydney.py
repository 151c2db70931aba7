"""The rewards model on Sydney's public households."""

from benchmarks.datasets.reward_scenarios import (
    FAST_CONFIG,
    assign_single_cluster,
    drop_grouping_weeks,
)
from benchmarks.datasets.sydney_summers import SUMMERS, load_sydney_season
from meterhouse.ml.rewards.evaluation import compare_seasons
from meterhouse.ml.rewards.training import fit_season
from tests.support.studies import requires_real_data


@requires_real_data
def test_sydney_has_valid_curves_and_an_inconclusive_verdict():
    reference, later = map(load_sydney_season, SUMMERS)
    members = assign_single_cluster(reference.households)
    seasons = drop_grouping_weeks(reference), later
    models = [fit_season(season, members, FAST_CONFIG) for season in seasons]
    assert [model.fits["status"].item() for model in models] == ["ok", "ok"]
    tables = compare_seasons(models, FAST_CONFIG).tables
    assert tables["reward_curves"]["optimal_kw"].is_between(0.25, 0.6).all()
    assert tables["behaviour_shifts"]["verdict"].to_list() == ["inconclusive"]
