"""The behaviour that every estimator inherits."""

import pickle
from dataclasses import dataclass

import polars as pl
import pytest
from sklearn.base import clone

from meterhouse.ml.core.config import Config
from meterhouse.ml.core.estimator import Estimator, FitTask
from meterhouse.ml.core.results import ModelResult, TableSchema
from meterhouse.ml.core.table_set import TableSet
from meterhouse.orchestration.errors import InputError
from tests.support.studies import expect_error

TOTALS = TableSchema("totals", "One row.", {"total": (pl.Float64, "The scaled total.")})
DATASET = TableSet(lambda *_: None, {}, {"clean.values": pl.DataFrame({"value": [1.0, 2.0]})})


class ScaleConfig(Config):
    scale: int = 1


@dataclass
class TotalModel:
    total: float

    def save(self, directory):
        (directory / "total").write_text(str(self.total))

    @classmethod
    def load(cls, directory):
        return cls(float((directory / "total").read_text()))


class TotalEstimator(Estimator[ScaleConfig, TotalModel]):
    section_name, prediction_table = "totals", TOTALS
    config_type, model_type = ScaleConfig, TotalModel

    def _plan_fits(self, dataset):
        total = dataset.read_table("clean.values")["value"].sum()
        return [FitTask("total", total, lambda: TotalModel(total))]

    def _evaluate(self, dataset):
        frame = pl.DataFrame({"total": [self.models_["total"].total * self.config.scale]})
        return ModelResult.from_frames({TOTALS: frame}, {})


def test_saved_estimator_predicts_the_same(tmp_path):
    TotalEstimator(scale=2).fit(DATASET).save(tmp_path / "model")
    loaded = TotalEstimator.load(tmp_path / "model")
    assert loaded.predict(DATASET).rows() == [(6.0, False)]
    with expect_error("target_exists"):
        loaded.save(tmp_path / "model")
    with expect_error("model_not_found"):
        TotalEstimator.load(tmp_path)


def test_parameters_follow_scikit_learn_conventions():
    estimator = TotalEstimator(scale=2).fit(DATASET)
    assert clone(estimator).get_params() == {"scale": 2}
    assert repr(estimator.set_params(scale=3)) == "TotalEstimator(scale=3)"
    with expect_error("not_fitted"):
        estimator.predict(DATASET)


def test_invalid_arguments_have_coded_errors():
    with expect_error("invalid_config", "Did you mean scale?"):
        TotalEstimator(scael=2)
    with expect_error("invalid_argument", "keyword"):
        TotalEstimator({"scale": 2})
    with expect_error("invalid_argument", "evaluate"):
        DATASET.with_results(pl.DataFrame())
    with expect_error("unknown_table", "clean.valeus"):
        DATASET.read_table("clean.valeus")
    with expect_error("invalid_dataset", "from_frames"):
        TotalEstimator().fit(pl.DataFrame())
    with expect_error("missing_table", "results.totals", "with_results"):
        DATASET.read_table("results.totals")


def test_results_are_passed_downstream_without_changing_the_dataset():
    estimator = TotalEstimator(scale=2).fit(DATASET)
    extended = DATASET.with_results(estimator.evaluate(DATASET))
    assert extended.read_table("results.totals").item() == pytest.approx(6)
    assert (extended.settings, DATASET.settings) == ({"totals": estimator.config}, {})


def test_error_code_survives_pickling():
    error = pickle.loads(pickle.dumps(InputError("bad value", 7, code="invalid_number")))
    assert (type(error), str(error), error.line, error.code) == (
        InputError,
        "bad value",
        7,
        "invalid_number",
    )
