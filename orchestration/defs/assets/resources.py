"""The Dagster resource through which every step reads and writes the study."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Self

import dagster as dg
import duckdb
import polars as pl
from pydantic import PrivateAttr

from meterhouse.ml.core.errors import MeterhouseError, UserError
from meterhouse.ml.core.parallel import console
from meterhouse.orchestration.config.schema import SOURCE_NAMES, StudyConfig
from meterhouse.orchestration.defs import load_stage_graph, load_study_config
from meterhouse.orchestration.defs.assets.instance import reduce_event_log_syncs
from meterhouse.orchestration.defs.assets.materializations import (
    AssetRecords,
    sync_materializations,
)
from meterhouse.orchestration.errors import translate_disk_full_error
from meterhouse.orchestration.modelling.executors import ExecutorProvider
from meterhouse.orchestration.modelling.graph import REPORT_STAGE, StageGraph
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.publication import publish_report, publish_results
from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE, StageState
from meterhouse.orchestration.storage.sql import connect_to_warehouse, read_published_table
from meterhouse.orchestration.storage.table_store import TableStore, open_store

logger = logging.getLogger("meterhouse")


def log_progress(step_name: str, message: str) -> None:
    """Write `message` to stderr and to Dagster's event log."""
    console.print(f"{step_name:<15}{message}", soft_wrap=True)
    logger.info("%s: %s", step_name, message)


def get_op_name(step_name: str) -> str:
    return f"landed__{step_name}" if step_name in SOURCE_NAMES else step_name


@contextmanager
def convert_to_dagster_failure() -> Iterator[None]:
    """Replace a MeterhouseError with a dg.Failure that carries its code and exit status."""
    try:
        with translate_disk_full_error():
            yield
    except MeterhouseError as error:
        metadata: dict[str, str | int] = {"code": error.code, "exit_status": error.exit_status}
        raise dg.Failure(str(error), metadata, allow_retries=False) from None


class StudyResource(dg.ConfigurableResource):
    """Holds the study's exclusive lock during a run, and gives access to its tables.

    The results are published by the last built-in step of a run, before any user-defined asset.
    """

    study_directory: str

    _store: TableStore = PrivateAttr()
    _config: StudyConfig = PrivateAttr()
    _graph: StageGraph = PrivateAttr()
    _executors: ExecutorProvider = PrivateAttr()
    _finished_steps: set[str] = PrivateAttr()
    _failed_steps: set[str] = PrivateAttr()

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        paths = StudyPaths(Path(self.study_directory))
        # matplotlib would otherwise write its cache to the home directory.
        os.environ.setdefault("MPLCONFIGDIR", str(paths.store_directory / "cache"))
        with convert_to_dagster_failure(), open_store(paths) as self._store:
            self._config, self._graph = load_study_config(paths.study_file), load_stage_graph(paths)
            self._finished_steps, self._failed_steps = set(), set()
            with (
                closing(ExecutorProvider(self._config)) as self._executors,
                reduce_event_log_syncs(),
            ):
                yield self

    @property
    def store(self) -> TableStore:
        return self._store

    @property
    def config(self) -> StudyConfig:
        return self._config

    def connect(self) -> duckdb.DuckDBPyConnection:
        """Open a read-only connection to warehouse.duckdb."""
        return connect_to_warehouse(self._store.paths)

    def read_table(self, table_name: str) -> pl.DataFrame:
        """Return the published table `table_name`, such as "results.impacts"."""
        return read_published_table(self._store.paths, table_name)

    def build_asset_records(self) -> AssetRecords:
        return AssetRecords(self._store, self._config, self._graph)

    def update_stage(self, stage_name: str, config: StudyConfig | None = None) -> StageState:
        """Materialize a stage unless it is current. `config` overrides the study's for this run."""
        stage, store, config = self._graph.stages[stage_name], self._store, config or self._config
        self._require_current_upstream_code(stage_name)
        statuses = self._graph.compute_statuses(store.manifest, self._config)
        is_trial = config != self._config or any(
            statuses[parent].is_stale for parent in self._graph.dependencies[stage_name]
        )
        state, started_at = store.manifest.stages.get(stage_name), time.monotonic()
        if state and state.cache_key == stage.compute_key(store.manifest, config):
            stage.update_descriptions(store)
            if state.retained_models and not is_trial:
                with store.transaction() as manifest:  # study.toml has adopted the overrides
                    manifest.stages[stage_name].retained_models = {}
            message = "up to date"
        else:
            stage.materialize(store, config, self._executors, is_trial)
            state = store.manifest.stages[stage_name]
            message = f"{state.note or 'built'} in {time.monotonic() - started_at:.0f} s"
        log_progress(stage_name, f"skipped: {state.note}" if state.status == "skipped" else message)
        return store.manifest.stages[stage_name]

    @contextmanager
    def track_step(
        self, context: dg.AssetExecutionContext, step_name: str, is_recorded: bool = True
    ) -> Iterator[None]:
        """Track a built-in step, which yields inside the block, and publish if it is the last.

        Publishing inside the step, not at teardown, makes a failure to publish fail the run.
        With `is_recorded` false, the step's outcome is not stored in the manifest.
        """
        with convert_to_dagster_failure():
            try:
                with self._record_outcome(step_name) if is_recorded else nullcontext():
                    yield
            except Exception:
                self._failed_steps.add(step_name)
                self._finish_step(context, step_name)
                raise
            self._finish_step(context, step_name)

    @property
    def can_publish(self) -> bool:
        """False after a source or the warehouse has failed in this run, or before any build."""
        has_failed_input = self._failed_steps & {*SOURCE_NAMES, WAREHOUSE_STAGE}
        return not has_failed_input and WAREHOUSE_STAGE in self._store.manifest.stages

    def publish(self, include_report: bool) -> None:
        publish_results(self._store, self._config, self._graph)
        if include_report:
            publish_report(self._store, self._config)

    def _require_current_upstream_code(self, stage_name: str) -> None:
        """Raise if other code built an input, because its columns may differ."""
        manifest = self._store.manifest
        for parent in self._graph.dependencies[stage_name]:
            key = self._graph.stages[parent].compute_key(manifest, self._config)
            if (
                parent in manifest.stages
                and manifest.stages[parent].cache_key.code_hash != key.code_hash
            ):
                raise UserError(
                    f"{stage_name} reads the tables of {parent}, whose code has changed since they "
                    f"were built. Materialize {parent} first.",
                    code="stage_stale",
                )

    @contextmanager
    def _record_outcome(self, step_name: str) -> Iterator[None]:
        """Store the block's error in the manifest's `failures`, or clear the previous one."""
        try:
            with translate_disk_full_error():
                yield
        except Exception as error:
            with self._store.transaction() as manifest:
                manifest.failures[step_name] = str(error) or repr(error)
            raise
        if step_name in self._store.manifest.failures:
            with self._store.transaction() as manifest:
                del manifest.failures[step_name]

    def _finish_step(self, context: dg.AssetExecutionContext, step_name: str) -> None:
        self._finished_steps.add(step_name)
        if self._has_remaining_steps(context):
            return
        if step_name != REPORT_STAGE and self.can_publish:
            with self._record_outcome(REPORT_STAGE):
                # Dagster skips the report's step after a failure, which the report must show.
                self.publish(self._store.paths.report.exists() or bool(self._failed_steps))
        sync_materializations(context, self.build_asset_records())

    def _has_remaining_steps(self, context: dg.AssetExecutionContext) -> bool:
        """Return whether a selected built-in step has yet to run and has no failed ancestor."""
        op_names = context.run.step_keys_to_execute or context.job_def.graph.node_names()
        for name in (*SOURCE_NAMES, *self._graph.stages, REPORT_STAGE):
            if get_op_name(name) in op_names and name not in self._finished_steps:
                ancestors = set[str]()
                if name not in SOURCE_NAMES:
                    # The report's asset depends only on the stages that write result tables.
                    producers = [stage.name for stage in self._graph if stage.outputs]
                    stage_names = producers if name == REPORT_STAGE else [name]
                    ancestors = self._graph.select_with_upstream(stage_names) | {*SOURCE_NAMES}
                if not ancestors & self._failed_steps:
                    return True
        return False
