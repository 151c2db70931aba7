"""The estimator's validation of a dataset, before any readings are loaded."""

import polars as pl
import pytest

from benchmarks.datasets.counterfactual_scenarios import BASELINE
from meterhouse.ml.core.table_set import TableSet
from meterhouse.ml.counterfactual.baseline import BaselineModel
from meterhouse.ml.counterfactual.estimator import MODEL_NAME, BaselineRegressor
from tests.support.studies import expect_error


def create_table_set(timezone, temperatures):
    tables = {"clean.weather_hourly": pl.LazyFrame({"temperature_c": temperatures})}
    return TableSet(lambda name, start_date, end_date: tables.get(name), {"timezone": timezone})


@pytest.fixture
def loaded_estimator(tmp_path):
    estimator = BaselineRegressor(baseline=BASELINE)
    estimator.models_ = {MODEL_NAME: BaselineModel([], timezone="Europe/Rome")}
    estimator.save(tmp_path / "model")
    return BaselineRegressor.load(tmp_path / "model")


def test_predict_rejects_dataset_in_another_timezone(loaded_estimator):
    with expect_error("timezone_mismatch", "dataset is in UTC", "timezone='Europe/Rome'"):
        loaded_estimator.predict(create_table_set("UTC", [20.0]))


def test_predict_rejects_dataset_without_weather(loaded_estimator):
    with expect_error("missing_weather"):
        loaded_estimator.predict(create_table_set("Europe/Rome", []))
