"""The `@model_stage` declaration, and how a model stage is run and stored."""

import inspect
import sys
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import polars as pl
import pydantic_core

from meterhouse.ml.core.config import Config
from meterhouse.ml.core.errors import InsufficientDataError, MissingInputError, UserError
from meterhouse.ml.core.estimator import Estimator
from meterhouse.ml.core.results import CheckSpec, ModelResult, TableSchema
from meterhouse.ml.core.table_set import TableSet
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.hashing import compute_code_hash, compute_fingerprint
from meterhouse.orchestration.modelling.cache import StoredModelCache
from meterhouse.orchestration.modelling.executors import ExecutorProvider
from meterhouse.orchestration.modelling.graph import Stage
from meterhouse.orchestration.storage.manifest import CacheKey, Manifest, StageState, StoredCheck
from meterhouse.orchestration.storage.table_store import TableStore

XGBOOST_DISTRIBUTION = "xgboost" if sys.platform == "darwin" else "xgboost-cpu"

# The day digests in a model's cache key are computed before this SQL shapes the readings.
_SHARED_CODE = (
    "ml/core/*.py",
    "dbt_project/macros/readings.sql",
    "dbt_project/models/clean/meter_hourly.sql",
    "dbt_project/models/marts/meter_*.sql",
)
_SHARED_LIBRARIES = ("numpy", "polars", "scipy")

type StageFunction = Callable[[StageContext, Any], ModelResult]


class UndeclaredInputError(LookupError):
    """A stage read a table that is not in its `inputs`. It is a programming error."""


class _InputsUnchanged(Exception):
    """Raised by `StageContext.skip_if_unchanged` to leave the stage function."""


class StageContext:
    """A running stage's access to its declared inputs, the model cache and the executor."""

    def __init__(
        self, stage: ModelStage, store: TableStore, config: StudyConfig, executors: ExecutorProvider
    ) -> None:
        self._stage, self._store, self._executors = stage, store, executors
        self.cache_key = stage.compute_key(store.manifest, config)
        self.dataset = TableSet(self._scan_input, stage.select_settings(config))
        self.model_cache = StoredModelCache(store, stage.name, self.cache_key.code_hash)
        self.subset_hash: str | None = None

    def skip_if_unchanged(self, *used_data: Any) -> None:
        """Stop, and keep the stored outputs, if `used_data`, the settings and the code match.

        `used_data` must cover every input row that the outputs depend on.
        """
        key = self.cache_key
        self.subset_hash = compute_fingerprint(used_data, key.config_hash, key.code_hash)
        state = self._store.manifest.stages.get(self._stage.name)
        if state and state.subset_hash == self.subset_hash:
            raise _InputsUnchanged

    def fit_and_evaluate(self, estimator: Estimator) -> ModelResult:
        """Fit `estimator` on the inputs, reusing cached models, and evaluate it."""
        with self._executors.open_executor() as executor:
            estimator.fit(self.dataset, executor=executor, cache=self.model_cache)
            return estimator.evaluate(self.dataset, executor=executor)

    def _scan_input(self, table_name: str, start_date: date, end_date: date) -> pl.LazyFrame | None:
        if table_name not in self._stage.inputs:
            raise UndeclaredInputError(
                f"stage {self._stage.name} read {table_name}, which is not in its inputs"
            )
        if not self._store.manifest.compute_table_version(table_name):
            return None
        return self._store.scan_table(table_name, start_date, end_date)


@dataclass(frozen=True, kw_only=True)
class ModelStage(Stage):
    """A stage that runs an estimator. See `model_stage` for the fields."""

    name: str
    description: str
    function: StageFunction
    config_type: type[Config]
    inputs: Sequence[str]
    optional_inputs: Sequence[str]
    outputs: Sequence[TableSchema]
    checks: Sequence[CheckSpec]
    settings: Sequence[str]
    libraries: tuple[str, ...]

    def select_settings(self, config: StudyConfig) -> dict[str, Any]:
        """Return the stage's own section of `config`, and the others that it declares."""
        return {name: config.get_section(name) for name in (self.name, *self.settings)}

    def compute_key(self, manifest: Manifest, config: StudyConfig) -> CacheKey:
        module_path = "/".join(self.function.__module__.split(".")[1:])
        package_path = "/".join(self.config_type.__module__.split(".")[1:3])
        code_patterns = f"{module_path}.py", f"{package_path}/**/*.py", *_SHARED_CODE
        return CacheKey(
            input_versions={name: manifest.compute_table_version(name) for name in self.inputs},
            config_hash=compute_fingerprint(self.select_settings(config)),
            code_hash=compute_code_hash(
                *code_patterns, libraries=(*_SHARED_LIBRARIES, *self.libraries)
            ),
        )

    def materialize(
        self,
        store: TableStore,
        config: StudyConfig,
        executors: ExecutorProvider,
        is_trial: bool = False,
    ) -> None:
        context = StageContext(self, store, config, executors)
        cache = context.model_cache
        try:
            self._require_inputs(store.manifest, config)
            result = self.function(context, config.get_section(self.name))
        except _InputsUnchanged:
            state = store.manifest.stages[self.name].model_copy()
            state.cache_key, state.finished_at = context.cache_key, datetime.now(UTC)
            state.note = "reused its results: the rows that it uses are unchanged"
        except MissingInputError as error:
            empty_tables = {table.name: table.schema.to_frame() for table in self.outputs}
            state = self._store_result(store, context, ModelResult(empty_tables))
            state.status, state.note = "skipped", str(error)
        except InsufficientDataError as error:
            raise InsufficientDataError(f"{self.name}: {error}", code=error.code) from None
        else:
            state = self._store_result(store, context, result)
            state.models, state.subset_hash = cache.used_models, context.subset_hash
            fitted = ", ".join(cache.fitted_names)
            state.note = f"fitted {fitted}" if fitted else "scored with stored models"
        state.retained_models = cache.study_models if is_trial else {}
        with store.transaction() as manifest:
            manifest.stages[self.name] = state

    def update_descriptions(self, store: TableStore) -> None:
        with store.transaction() as manifest:
            state = manifest.stages[self.name]
            for table in self.outputs:
                stored = state.tables[table.qualified_name]
                stored.description, stored.columns = table.description, table.column_descriptions
            for check in self.checks:
                if check.code in state.checks:
                    state.checks[check.code].description = check.description

    def _require_inputs(self, manifest: Manifest, config: StudyConfig) -> None:
        """Raise MissingInputError if a required input was skipped or the section is missing."""
        states = {name: state for state in manifest.stages.values() for name in state.tables}
        for table_name in self.inputs:
            if table_name in self.optional_inputs:
                continue
            if table_name not in states:
                raise UserError(
                    f"{self.name} reads {table_name}, which has not been built. Materialize the "
                    "upstream assets first.",
                    code="upstream_not_built",
                )
            if states[table_name].status == "skipped":
                raise MissingInputError(states[table_name].note, code="upstream_skipped")
        if config.get_section(self.name) is None:
            fields = self.config_type.model_fields
            keys = " and ".join(name for name, field in fields.items() if field.is_required())
            raise MissingInputError(
                f"add [{self.name}] with its {keys} to study.toml", code="missing_section"
            )

    def _store_result(
        self, store: TableStore, context: StageContext, result: ModelResult
    ) -> StageState:
        state = StageState(
            cache_key=context.cache_key,
            status="done",
            finished_at=datetime.now(UTC),
            settings=pydantic_core.to_json(context.dataset.settings).decode(),
            notices=list(result.notices),
        )
        for table in self.outputs:
            state.tables[table.qualified_name] = store.add_table(table, result.tables[table.name])
        for check in self.checks:
            if outcome := result.checks.get(check.code):
                state.checks[check.code] = StoredCheck(
                    passed=outcome.passed, detail=outcome.detail, description=check.description
                )
        return state


def model_stage(
    *,
    inputs: Sequence[str],
    outputs: Sequence[TableSchema],
    checks: Sequence[CheckSpec] = (),
    optional_inputs: Sequence[str] = (),
    settings: Sequence[str] = (),
    libraries: tuple[str, ...] = (),
) -> Callable[[StageFunction], ModelStage]:
    """Declare a stage from a function `(context: StageContext, config: SomeConfig)`.

    The function's name is the stage's name and its section of study.toml. The annotation of
    `config` is that section's schema, and the `ml` package that defines it is in the code hash.

    Args:
        inputs: The tables that it reads. It is skipped if the stage that writes one is skipped.
        outputs: The tables that it writes.
        checks: Its quality checks.
        optional_inputs: Tables that it reads if they exist.
        settings: Other top-level keys of study.toml that it reads, from `dataset.settings`.
        libraries: Distributions whose versions are in the code hash, besides NumPy, Polars, SciPy.
    """

    def declare_stage(function: StageFunction) -> ModelStage:
        return ModelStage(
            name=function.__name__,
            description=inspect.getdoc(function) or "",
            function=function,
            config_type=typing.get_type_hints(function)["config"],
            inputs=(*inputs, *optional_inputs),
            optional_inputs=optional_inputs,
            outputs=outputs,
            checks=checks,
            settings=settings,
            libraries=libraries,
        )

    return declare_stage
