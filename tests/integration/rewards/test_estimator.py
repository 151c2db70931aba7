"""RewardEstimator's public methods, with and without the optional imitation package."""

import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets.reward_scenarios import FAST_CONFIG, assign_true_clusters
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.rewards import tables
from meterhouse.ml.rewards.config import INSTALL_HINT, OUT_OF_SEASON_WINDOW
from meterhouse.ml.rewards.estimator import RewardEstimator
from meterhouse.ml.rewards.inputs import load_cluster_members, load_train_seasons
from meterhouse.ml.rewards.warming import compute_warming_scenario
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_season_dataset
from meterhouse.ml.synthetic.scenario import SUMMERS, Scenario
from tests.support.studies import expect_error

SEASON = SUMMERS[1]
TEST_NAMES = ["held_out_homes", "weeks_before", "weeks_after"]


@pytest.fixture(scope="module")
def dataset():
    """One cluster in one season and its adjacent weeks, with the season cache prefilled."""
    start, end = SEASON.start - OUT_OF_SEASON_WINDOW, SEASON.end + OUT_OF_SEASON_WINDOW
    synthetic = SyntheticDataset(Scenario(household_count=60, start=start, end=end))
    members = assign_true_clusters(synthetic).filter(cluster_id=0)
    frames = {
        "clean.weather_hourly": synthetic.weather,
        "clean.meter_quality": pl.DataFrame(
            {"commodity": ["electricity"], "last_date": [end + timedelta(days=1)]}
        ),
        "results.clusters": members.with_columns(is_fitted_on_all_seasons=True),
    }
    return TableSet(
        scanner=lambda name, *_: frames[name].lazy(),
        settings={"seasons": {SEASON.name: (SEASON.start, SEASON.end)}, "simulated": True},
        season_cache={
            season: build_season_dataset(synthetic, season)
            for season in (SEASON, replace(SEASON, start=start, end=end))
        },
    )


@pytest.fixture(scope="module")
def airl_estimator(dataset):
    return RewardEstimator(FAST_CONFIG).fit(dataset)


@pytest.fixture
def missing_imitation(monkeypatch):
    """Make imitation, and the subpackage that may already have imported it, unimportable."""
    airl_package = "meterhouse.ml.rewards.airl"
    for module_name in ("imitation", f"{airl_package}.trainer", f"{airl_package}.generator"):
        monkeypatch.setitem(sys.modules, module_name, None)


def test_exact_fit_is_published_without_imitation(
    dataset, airl_estimator, missing_imitation, tmp_path
):
    RewardEstimator(FAST_CONFIG).fit(dataset).save(tmp_path)
    estimator = RewardEstimator.load(tmp_path)
    result = estimator.evaluate(dataset)

    fit = result.tables["reward_fits"].row(0, named=True)
    assert (fit["method"], fit["status"], fit["beats_baseline"]) == ("exact", "ok", True)
    assert fit["adversarial_shift_pct"] is None
    assert fit["adversarial_gain_nats"] is None
    assert fit["discriminator_accuracy"] is None

    metrics = result.tables["reward_scores"].pivot("model", index="test", values="combined_metric")
    assert metrics.columns == ["test", "exact", "naive"]
    assert metrics["test"].to_list() == TEST_NAMES
    assert (metrics["exact"] < metrics["naive"]).all()

    assert all(result.checks[check.code].passed for check in tables.CHECKS)
    assert (
        f"{metrics['exact'][0]:.2f} for exact" in result.checks[tables.BEATS_BASELINE.code].detail
    )
    assert result.notices == [f"Rewards come from the exact fit alone. {INSTALL_HINT}"]

    curve = result.tables["reward_curves"]
    assert curve["optimal_kw"].to_list() == pytest.approx(curve["exact_kw"].to_list())
    assert curve["exact_kw"].to_list() == airl_estimator.predict(dataset)["exact_kw"].to_list()
    assert estimator.predict_warming(dataset, 2)["extra_daily_kwh_low"].item() > 0


def test_airl_model_is_evaluated_without_imitation(dataset, airl_estimator, missing_imitation):
    result = airl_estimator.evaluate(dataset)
    assert result.tables["reward_fits"]["method"].to_list() == ["airl"]
    scores = result.tables["reward_scores"]
    assert scores.filter(model="airl")["test"].to_list() == ["held_out_homes"]
    assert scores.filter(model="exact")["test"].to_list() == TEST_NAMES
    assert result.notices == [f"Out-of-season scores omit the AIRL policy. {INSTALL_HINT}"]


def test_predict_warming_is_identical_for_cached_models(dataset, airl_estimator, tmp_path):
    model = airl_estimator.models_[SEASON.name]
    expected = compute_warming_scenario(
        [model], load_train_seasons(dataset), load_cluster_members(dataset), 3.0
    ).with_columns(is_simulated=True)
    assert expected.columns == [*tables.WHAT_IF.columns, "is_simulated"]
    assert_frame_equal(airl_estimator.predict_warming(dataset, 3), expected)

    model.save(tmp_path)
    cached_estimator = RewardEstimator.from_season_directories([tmp_path])
    assert cached_estimator.config == FAST_CONFIG
    assert_frame_equal(cached_estimator.predict_warming(dataset, 3), expected)


@pytest.mark.parametrize("warming_c", [10.5, -11, float("nan"), "2", None])
def test_predict_warming_rejects_invalid_warming(dataset, airl_estimator, warming_c):
    with expect_error("invalid_argument", "warming_c", "-10 to 10", repr(warming_c)):
        airl_estimator.predict_warming(dataset, warming_c)


def test_predict_warming_requires_fitted_seasons(dataset, airl_estimator):
    with expect_error("not_fitted"):
        RewardEstimator().predict_warming(dataset, 2)
    with expect_error("invalid_dataset"):
        airl_estimator.predict_warming(pl.DataFrame(), 2)
    other_season = replace(SEASON, name="other")
    renamed_dataset = replace(
        dataset,
        settings={"seasons": {"other": (SEASON.start, SEASON.end)}},
        season_cache={other_season: replace(dataset.season_cache[SEASON], season=other_season)},
    )
    with expect_error("season_not_fitted", "other"):
        airl_estimator.predict_warming(renamed_dataset, 2)


@pytest.mark.parametrize(
    ("module_names", "forbidden_names"),
    [
        (["config", "inputs", "tables"], {"torch", "scipy"}),
        (["estimator", "tuning"], {"imitation", "stable_baselines3"}),
    ],
)
def test_modules_do_not_import_heavy_dependencies(module_names, forbidden_names):
    script = (
        f"import sys; from meterhouse.ml.rewards import {', '.join(module_names)}\n"
        f"assert not {forbidden_names} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
