"""The Python API: the example notebook, and every estimator against the pipeline."""

import shutil
import subprocess
import sys
from datetime import datetime

import nbclient
import nbformat
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone

import meterhouse
from benchmarks.support.paths import REPOSITORY
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.scenario import Scenario
from tests.support.studies import copy_dbt_parse_cache, expect_error, write_files

SEASONS = {"summer": ("2020-05-04", "2020-07-12")}
ESTIMATORS = (
    meterhouse.CoolingDetector(),
    meterhouse.HouseholdClusterer(count=2),
    meterhouse.RewardEstimator(seeds=1, adversarial_rounds=2, environments=64, min_homes=5),
    meterhouse.BaselineRegressor(baseline=("2019-05-16", "2020-02-29")),
    meterhouse.SeverityClassifier(),
)
STUDY_TOML = """
timezone = "Europe/Rome"
holidays = "IT"
readings = [{ path = "readings.parquet", clock = "UTC" }]
weather = [{ path = "weather.parquet", clock = "UTC" }]
mobility = [{ path = "mobility.parquet" }]
seasons = { summer = [2020-05-04, 2020-07-12] }
clusters = { count = 2 }
rewards = { seeds = 1, adversarial_rounds = 2, environments = 64, min_homes = 5 }
counterfactual = { baseline = [2019-05-16, 2020-02-29] }
"""


@pytest.fixture(scope="module")
def frames():
    scenario = Scenario(household_count=14, start="2019-05-15", end="2020-07-12", areas_per_type=1)
    data = SyntheticDataset(scenario)
    is_first_area = pl.col("area_id") == pl.min("area_id")
    return {
        "readings": pl.concat(data.generate_household_readings()).select(
            "meter_id", timestamp="hour_utc", value="consumption"
        ),
        "weather": data.weather.filter(is_first_area).select("temperature_c", timestamp="hour_utc"),
        "mobility": data.mobility.filter(is_first_area).drop("area_id"),
    }


@pytest.fixture(scope="module")
def study(frames, tmp_path_factory):
    directory = write_files(tmp_path_factory.mktemp("api"), {"study.toml": STUDY_TOML})
    for name, frame in frames.items():
        frame.write_parquet(directory / f"{name}.parquet")
    copy_dbt_parse_cache(directory)
    study = meterhouse.open_study(directory)
    study.run()
    return study


def test_every_estimator_reproduces_the_pipeline_after_save_and_load(frames, study, tmp_path):
    dataset = meterhouse.MeterDataset.from_frames(
        frames["readings"].to_pandas().set_index("timestamp"),
        frames["weather"].lazy(),
        mobility=frames["mobility"],
        timezone="Europe/Rome",
        holidays="IT",
        seasons=SEASONS,
        options={"readings": {"clock": "UTC"}, "weather": {"clock": "UTC"}},
    )
    for estimator in map(clone, ESTIMATORS):
        model_directory = tmp_path / estimator.section_name
        estimator.fit(dataset).save(model_directory)
        result = type(estimator).load(model_directory).evaluate(dataset)
        assert len(result.tables[estimator.prediction_table.name])
        for name, actual in result.tables.items():
            expected = study.read_table(f"results.{name}").drop("is_simulated")
            assert_frame_equal(actual, expected, check_row_order=False, rel_tol=1e-7)
        dataset = dataset.with_results(result)


def test_study_reads_its_tables_and_reports_errors(study):
    assert study.query("select count(*) from clean.meters where meter_id <> ?", ["x"]).item() == 14
    assert_frame_equal(study.read_table("impacts"), study.read_table("results.impacts"))
    assert repr(meterhouse.MeterDataset.from_study(study)).startswith("MeterDataset(14 meters")
    with expect_error("unknown_table"):
        study.read_table("results.impacts; drop table clean.meters")
    with expect_error("invalid_sql"):
        study.query("select nothing")
    with expect_error("unknown_stage"):
        study.run("cluster")


@pytest.mark.slow
def test_new_connection_sees_a_new_run_while_an_old_one_is_open(study, tmp_path):
    copy = meterhouse.open_study(shutil.copytree(study.paths.directory, tmp_path / "copy"))
    query = "select count(*) from results.stages where is_stale"
    with copy.connect() as old_connection:
        write_files(tmp_path, {"copy/study.toml": STUDY_TOML.replace("count = 2", "count = 3")})
        copy.run("warehouse")
        assert copy.query(query).item() == 4
        assert old_connection.sql(query).fetchall() == [(0,)]
    with expect_error("stage_stale", "results.clusters"):
        meterhouse.BaselineRegressor(ESTIMATORS[3].config).fit(
            meterhouse.MeterDataset.from_study(copy)
        )


@pytest.mark.parametrize(
    ("overrides", "code", "message"),
    [
        ({"readings": [1]}, "invalid_dataset", "readings must be a Polars or pandas DataFrame"),
        ({"readings": pd.DataFrame({"value": [1, "a"]})}, "invalid_dataset", "readings"),
        (
            {"readings": pl.DataFrame({"meter_id": ["a"], "kwh": [1]})},
            "missing_column",
            "timestamp",
        ),
        ({"timezone": "Rome"}, "invalid_config", "is not a time zone"),
        ({"holiday": "IT"}, "invalid_config", "Did you mean holidays?"),
        ({"options": {"weather": {"clock": "UTC"}}}, "invalid_config", "'weather'"),
    ],
)
def test_from_frames_rejects_invalid_input(overrides, code, message):
    readings = pl.DataFrame({"meter_id": ["a"], "timestamp": [datetime(2020, 1, 1)], "value": [1]})
    with expect_error(code, message):
        meterhouse.MeterDataset.from_frames(**{"readings": readings, "timezone": "UTC"} | overrides)


@pytest.mark.slow
def test_integer_ids_that_pandas_stores_as_float_match_the_register():
    readings = pd.DataFrame({"meter_id": [12, 12, None], "value": 1})
    readings["timestamp"] = pd.date_range("2020-01-01", periods=3, freq="h")
    meters = pd.DataFrame({"meter_id": [12], "area_id": ["north"]})
    dataset = meterhouse.MeterDataset.from_frames(readings, meters=meters, timezone="UTC")
    assert dataset.read_table("clean.meters").select("meter_id", "area_id").rows() == [
        ("12", "north")
    ]


def test_status_imports_neither_dagster_nor_a_learner(study):
    script = "import meterhouse, sys; meterhouse.open_study('.').get_status(); print(*sys.modules)"
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=study.paths.directory, text=True
    )
    assert not {"dagster", "dbt", "torch", "scipy", "sklearn", "ml"} & set(output.split())


def test_example_notebook_recovers_its_injected_effect(tmp_path):
    notebook = nbformat.read(REPOSITORY / "examples/python_api.ipynb", as_version=4)
    notebook.cells.append(
        nbformat.v4.new_code_cell(
            "assert abs(impact['change_pct'].item() + 15) < 2, impact\n"
            "assert abs(published['change_pct'].item() - impact['change_pct'].item()) < 1e-9"
        )
    )
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
