"""The base class of every model. It follows scikit-learn's conventions."""

import json
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import polars as pl

from meterhouse.ml.core.config import Config
from meterhouse.ml.core.errors import UserError
from meterhouse.ml.core.parallel import use_executor
from meterhouse.ml.core.results import ModelResult, TableSchema
from meterhouse.ml.core.table_set import TableSet

METADATA_FILE = "estimator.json"


class SerializableModel(Protocol):
    def save(self, directory: Path, /) -> None: ...

    @classmethod
    def load(cls, directory: Path, /) -> Self: ...


@dataclass(frozen=True)
class FitTask[Model: SerializableModel]:
    """One independently cached fit, such as one season's."""

    name: str
    cache_inputs: Any
    """All training data and settings that the fitted model depends on."""
    fit: Callable[[], Model]


class ModelCache(Protocol):
    def load_or_fit[Model: SerializableModel](
        self, task: FitTask[Model], model_type: type[Model]
    ) -> Model: ...


class Estimator[ConfigType: Config, Model: SerializableModel](ABC):
    """A model with `fit`, `predict`, `evaluate`, `save` and `load`.

    Subclasses select their own training and holdout data from the dataset, so that the pipeline
    and a notebook apply the same leakage guards.
    """

    section_name: ClassVar[str]
    """The section of study.toml whose keys are this estimator's parameters."""
    prediction_table: ClassVar[TableSchema]
    config_type: type[ConfigType]
    model_type: type[Model]
    models_: dict[str, Model]
    """The fitted models by `FitTask.name`. Set by `fit`."""

    def __init__(self, config: ConfigType | None = None, /, **parameters: Any) -> None:
        """Validate `parameters`, which override the values in `config`."""
        if config is not None and not isinstance(config, self.config_type):
            raise UserError(
                f"Pass the parameters of {type(self).__name__} as keyword arguments.",
                code="invalid_argument",
            )
        values = config.model_dump(exclude_unset=True) if config else {}
        self.config = self.config_type.parse_values(values | parameters, type(self).__name__)

    @abstractmethod
    def _plan_fits(self, dataset: TableSet) -> Iterable[FitTask[Model]]:
        """Select the training data from `dataset`, and return the fits to run on it."""

    @abstractmethod
    def _evaluate(self, dataset: TableSet) -> ModelResult:
        """Apply `self.models_` to `dataset`."""

    def fit(
        self,
        dataset: TableSet,
        *,
        executor: Executor | None = None,
        cache: ModelCache | None = None,
    ) -> Self:
        """Fit on `dataset`, with tasks on `executor` and fitted models reused from `cache`."""
        self._validate_dataset(dataset)
        with use_executor(executor):
            self.models_ = {
                task.name: cache.load_or_fit(task, self.model_type) if cache else task.fit()
                for task in self._plan_fits(dataset)
            }
        return self

    def evaluate(self, dataset: TableSet, *, executor: Executor | None = None) -> ModelResult:
        """Return all result tables and quality checks for `dataset`, with tasks on `executor`."""
        self._validate_dataset(dataset)
        self._require_fitted()
        with use_executor(executor):
            return replace(self._evaluate(dataset), settings={self.section_name: self.config})

    def predict(self, dataset: TableSet) -> pl.DataFrame:
        """Return `prediction_table` for `dataset`, with the columns that the pipeline publishes."""
        predictions = self.evaluate(dataset).tables[self.prediction_table.name]
        return predictions.with_columns(is_simulated=dataset.settings.get("simulated", False))

    def save(self, model_directory: str | os.PathLike[str]) -> None:
        """Write the config and fitted models to `model_directory`, which must be new or empty."""
        self._require_fitted()
        target = Path(model_directory)
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UserError(f"{target} already exists. Choose a new path.", code="target_exists")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as temporary_parent:
            directory = Path(temporary_parent) / "model"
            for index, model in enumerate(self.models_.values()):
                (directory / str(index)).mkdir(parents=True)
                model.save(directory / str(index))
            metadata = {
                "estimator": type(self).__name__,
                "config": self.config.model_dump(mode="json", exclude_unset=True),
                "models": list(self.models_),
            }
            (directory / METADATA_FILE).write_text(json.dumps(metadata), encoding="utf-8")
            directory.rename(target)

    @classmethod
    def load(cls, model_directory: str | os.PathLike[str]) -> Self:
        """Return the fitted estimator that `save` wrote to `model_directory`."""
        directory = Path(model_directory)
        metadata_file = directory / METADATA_FILE
        metadata = json.loads(metadata_file.read_bytes()) if metadata_file.is_file() else {}
        if metadata.get("estimator") != cls.__name__:
            raise UserError(
                f"{directory} does not contain a saved {cls.__name__}.", code="model_not_found"
            )
        estimator = cls(**metadata["config"])
        estimator.models_ = {
            name: estimator.model_type.load(directory / str(index))
            for index, name in enumerate(metadata["models"])
        }
        return estimator

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return every parameter's value."""
        return self.config.model_dump()

    def set_params(self, **parameters: Any) -> Self:
        """Replace `parameters` and discard any fitted models."""
        self.config = type(self)(self.config, **parameters).config
        vars(self).pop("models_", None)
        return self

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.config)

    def __repr__(self) -> str:
        parameters = self.config.model_dump(mode="json", exclude_defaults=True)
        arguments = ", ".join(f"{name}={value!r}" for name, value in parameters.items())
        return f"{type(self).__name__}({arguments})"

    def _require_fitted(self) -> None:
        if not hasattr(self, "models_"):
            raise UserError(
                f"{type(self).__name__} is not fitted. Call fit(dataset) first.", code="not_fitted"
            )

    def _validate_dataset(self, dataset: object) -> None:
        if not isinstance(dataset, TableSet):
            raise UserError(
                f"dataset must be a MeterDataset, not {type(dataset).__name__}. Build one with "
                "MeterDataset.from_frames(readings, weather, timezone=...).",
                code="invalid_dataset",
            )

    def _get_season_model(self, season_name: str) -> Model:
        """Return the model of `season_name`, for estimators that fit each season separately."""
        if season_name not in self.models_:
            raise UserError(
                f"{type(self).__name__} was fitted on {', '.join(self.models_)}, not on season "
                f"{season_name}. Call fit(dataset) with this dataset.",
                code="season_not_fitted",
            )
        return self.models_[season_name]
