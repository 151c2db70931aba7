"""Result tables, checks, determinism and serialisation of fitted seasons."""

from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.datasets.reward_scenarios import (
    FAST_CONFIG,
    assign_single_cluster,
    assign_true_clusters,
    fit_single_cluster,
)
from meterhouse.ml.core.parallel import create_process_pool, use_executor
from meterhouse.ml.rewards import tables
from meterhouse.ml.rewards.config import OUT_OF_SEASON_WINDOW
from meterhouse.ml.rewards.evaluation import compare_seasons
from meterhouse.ml.rewards.fitted_models import SeasonModel
from meterhouse.ml.rewards.scoring import add_out_of_season_scores
from meterhouse.ml.rewards.training import fit_season
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.model_inputs import build_season_dataset
from meterhouse.ml.synthetic.scenario import SUMMERS, Scenario

# Enables every option that adds network state, which must survive pickling and saving.
STATEFUL_CONFIG = FAST_CONFIG.model_copy(
    update={"spectral_norm": True, "batch_norm": True, "input_noise": 0.1, "static_embedding": 2}
)


def evaluate_models(*models):
    return compare_seasons(models, FAST_CONFIG)


def assert_results_equal(actual, expected):
    for table in tables.TABLES:
        assert_frame_equal(
            actual.tables[table.name], expected.tables[table.name], rel_tol=1e-9, abs_tol=1e-12
        )


@pytest.fixture(scope="module")
def small_model(small_season):
    return fit_single_cluster(small_season)


def test_result_has_every_table_and_check(scenario):
    result = evaluate_models(*scenario.models)
    schemas = {name: frame.schema for name, frame in result.tables.items()}
    assert schemas == {table.name: table.schema for table in tables.TABLES}
    assert all(result.checks[check.code].passed for check in tables.CHECKS)
    assert result.checks[tables.FITS_ARE_SOUND.code].detail == "0 of 9 fits failed"
    curves = result.tables["reward_curves"]
    is_in_interval = pl.col("optimal_kw").is_between("optimal_kw_low", "optimal_kw_high")
    assert curves.select(is_in_interval.all()).item()
    distinct_counts = curves.group_by("cluster_id", "utci_c").agg(pl.n_unique("utci_24h_c"))
    assert distinct_counts["utci_24h_c"].max() == 1
    assert result.tables["behaviour_shifts"]["verdict"][0] == "persistent"
    assert not result.notices


def test_empirical_curve_is_mean_load_by_integer_utci(small_season, small_model):
    curve = evaluate_models(small_model).tables["reward_curves"]
    expected = (
        small_season.blocks.collect()
        .join(small_season.weather_blocks, on=["local_date", "block"])
        .group_by(pl.col("utci_c").round(3).round())
        .agg(empirical_kw=pl.mean("kw"), observations=pl.len(), days=pl.n_unique("local_date"))
        .sort("utci_c")
    )
    assert_frame_equal(curve.select(expected.columns), expected, check_dtypes=False)
    assert (curve["empirical_kw_se"].is_null() == (curve["days"] == 1)).all()


def test_result_is_independent_of_row_order_and_executor(small_season):
    shuffled_season = replace(
        small_season,
        blocks=small_season.blocks.collect().sample(fraction=1, shuffle=True, seed=0).lazy(),
        weather_blocks=small_season.weather_blocks.reverse(),
    )
    members = assign_single_cluster(small_season.households).with_columns(
        cluster_id=pl.int_range(pl.len(), dtype=pl.Int32) % 2
    )
    serial_model = fit_season(small_season, members, STATEFUL_CONFIG)
    with create_process_pool(2) as pool, use_executor(pool):
        actual = evaluate_models(fit_season(shuffled_season, members.reverse(), STATEFUL_CONFIG))
    assert len(serial_model.group_models) == 2
    assert_results_equal(actual, evaluate_models(serial_model))


def test_save_and_load_preserve_result(small_season, tmp_path):
    model = fit_single_cluster(small_season, STATEFUL_CONFIG.model_copy(update={"seeds": 2}))
    model.save(tmp_path)
    assert len(model.group_models) == 1
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".json", ".parquet", ".safetensors"}
    assert_results_equal(evaluate_models(SeasonModel.load(tmp_path)), evaluate_models(model))


def test_single_season_has_curve_and_inconclusive_verdict(small_model):
    result = evaluate_models(small_model)
    shift = result.tables["behaviour_shifts"].row(0, named=True)
    assert (shift["verdict"], shift["change_kw"]) == ("inconclusive", None)
    assert "No later season" in shift["reason"]
    assert len(result.tables["reward_curves"]) > 20


@pytest.mark.parametrize(
    ("frame_name", "row_count"), [("households", 4), ("blocks", 0), ("weather_blocks", 0)]
)
def test_insufficient_data_skips_fit(small_season, frame_name, row_count, tmp_path):
    truncated_frame = getattr(small_season, frame_name).head(row_count)
    season = replace(small_season, **{frame_name: truncated_frame})
    members = assign_single_cluster(small_season.households)
    model = fit_season(season, members, FAST_CONFIG)
    add_out_of_season_scores(model, season, members, season).save(tmp_path)
    result = evaluate_models(SeasonModel.load(tmp_path))
    assert result.tables["reward_fits"]["status"].to_list() == ["skipped"]
    assert result.tables["behaviour_shifts"]["verdict"].to_list() == ["inconclusive"]
    assert result.tables["reward_curves"].is_empty()
    check = result.checks[tables.CLUSTERS_HAVE_DATA.code]
    assert not check.passed
    assert check.detail.startswith("1 of 1 cluster fits")
    assert f"cluster 0 in {season.season.name}: {row_count} homes" in check.detail


def test_cluster_absent_from_season_is_skipped(small_season):
    members = assign_single_cluster(pl.DataFrame({"meter_id": ["unknown"]}))
    assert fit_season(small_season, members, FAST_CONFIG).fits["status"].to_list() == ["skipped"]


def test_failed_fit_is_flagged_and_has_no_curve(small_season):
    divergent_config = FAST_CONFIG.model_copy(update={"terms_learning_rate": 0.3})
    result = evaluate_models(fit_single_cluster(small_season, divergent_config))
    assert result.tables["reward_fits"]["status"].to_list() == ["failed"]
    assert result.tables["reward_curves"].is_empty()
    assert result.tables["behaviour_shifts"]["has_failed_fit"].item()
    check = result.checks[tables.FITS_ARE_SOUND.code]
    assert not check.passed
    assert check.detail.startswith("1 of 1 fits failed: cluster 0")


def test_seasons_are_compared_over_common_utci_range(small_season, small_model):
    def fit_shifted_season(max_utci_c):
        offset_c = small_season.weather_blocks["utci_c"].max() - max_utci_c
        weather = small_season.weather_blocks.with_columns(
            pl.col("utci_c", "utci_24h_c") - offset_c
        )
        season = replace(small_season.season, name=f"max_{max_utci_c}", is_provisional=True)
        return fit_single_cluster(replace(small_season, season=season, weather_blocks=weather))

    result = evaluate_models(small_model, fit_shifted_season(31), fit_shifted_season(25))
    shift = result.tables["behaviour_shifts"].row(0, named=True)
    assert 28 <= shift["hot_utci_c"] <= 31
    assert "Not compared: max_25" in shift["reason"]
    assert shift["is_provisional"]


@pytest.mark.parametrize(
    ("days_after", "expected_tests"),
    [
        (0, ["held_out_homes", "weeks_before"]),
        (14, ["held_out_homes", "weeks_before", "weeks_after"]),
    ],
)
def test_frozen_reward_is_scored_out_of_season(days_after, expected_tests, tmp_path):
    season = SUMMERS[1]
    start, end = season.start - OUT_OF_SEASON_WINDOW, season.end + timedelta(days_after)
    dataset = SyntheticDataset(Scenario(household_count=60, start=start, end=end))
    members = assign_true_clusters(dataset).filter(cluster_id=0)
    train_data = build_season_dataset(dataset, season)
    fit_season(train_data, members, FAST_CONFIG).save(tmp_path)

    def compute_scores():
        extended_data = build_season_dataset(dataset, replace(season, start=start, end=end))
        model = SeasonModel.load(tmp_path)
        return add_out_of_season_scores(model, train_data, members, extended_data).scores

    scores = compute_scores()
    metrics = scores.pivot("model", index="test", values="combined_metric")
    assert metrics["test"].to_list() == expected_tests
    assert (metrics["airl"] < metrics["naive"]).all()
    assert_frame_equal(compute_scores(), scores)
