"""The stage interface, and the dependency graph derived from the stages' inputs."""

import graphlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from meterhouse.ml.core.errors import UserError
from meterhouse.ml.core.results import TableSchema
from meterhouse.orchestration.config.schema import SOURCE_NAMES, StudyConfig
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.modelling.executors import ExecutorProvider
from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE, CacheKey, Manifest
from meterhouse.orchestration.storage.table_store import TableStore

REPORT_STAGE = "report"
"""Selectable like a stage. It depends on all of them, and writes no table."""


class Stage(ABC):
    """A unit of work that reads stored tables and commits its own tables together."""

    name: str
    inputs: Sequence[str] = ()
    """Qualified names of the tables that it reads. The only statement of the graph."""
    outputs: Sequence[TableSchema] = ()
    """Its tables in the `results` schema."""

    @abstractmethod
    def compute_key(self, manifest: Manifest, config: StudyConfig) -> CacheKey:
        """Return the cache key for the inputs in `manifest` and the settings in `config`."""

    @abstractmethod
    def materialize(
        self,
        store: TableStore,
        config: StudyConfig,
        executors: ExecutorProvider,
        is_trial: bool = False,
    ) -> None:
        """Compute the outputs and commit a StageState under `name`.

        `is_trial` is true if `config` or an input does not reflect study.toml, so that the next
        refresh will replace the outputs.
        """

    @abstractmethod
    def update_descriptions(self, store: TableStore) -> None:
        """Commit the current table, column and check descriptions, which are in no cache key."""


@dataclass(frozen=True)
class StageStatus:
    """Whether a stage's tables are current. The CLI, the UI and the report all show this."""

    stage: str
    status: Literal["done", "skipped", "failed", "not_run"]
    is_stale: bool
    stale_reason: str | None
    finished_at: datetime | None
    note: str | None


class StageGraph:
    """Stages in topological order. A stage depends on those that write its inputs."""

    def __init__(self, stages: Iterable[Stage]) -> None:
        by_name = {stage.name: stage for stage in sorted(stages, key=lambda stage: stage.name)}
        self._producers = {
            table.qualified_name: stage.name
            for stage in by_name.values()
            for table in stage.outputs
        }
        self.dependencies = {
            name: sorted({self.get_producer(table_name) for table_name in stage.inputs})
            for name, stage in by_name.items()
        }
        self.stages = {name: by_name[name] for name in _sort_topologically(self.dependencies)}

    def __iter__(self) -> Iterator[Stage]:
        return iter(self.stages.values())

    def get_producer(self, table_name: str) -> str:
        """Return the name of the stage that writes `table_name`."""
        if not table_name.startswith("results."):
            return WAREHOUSE_STAGE
        if table_name not in self._producers:
            raise ValueError(f"no stage writes the input table {table_name}")
        return self._producers[table_name]

    def select_with_upstream(self, names: Iterable[str]) -> set[str]:
        """Return the stages in `names` and all their ancestors."""
        dependencies = self.dependencies | {REPORT_STAGE: list(self.stages)}
        selected: set[str] = set()
        for name in names:
            if name not in dependencies:
                choices = ", ".join([*self.stages, REPORT_STAGE])
                raise UserError(
                    f'"{name}" is not a stage. Choose from {choices}.',
                    code="unknown_stage",
                )
            selected |= {name} | self.select_with_upstream(dependencies[name])
        return selected

    def compute_definition_versions(self, config: StudyConfig) -> dict[str, str]:
        """Return, by stage, a fingerprint of its settings and code and those of its ancestors."""
        source_configs = [config.get_source_configs(name) for name in SOURCE_NAMES]
        versions: dict[str, str] = {}
        for stage in self:
            key = stage.compute_key(Manifest(), config)
            upstream = [versions[name] for name in self.dependencies[stage.name]]
            versions[stage.name] = compute_fingerprint(
                key.config_hash, key.code_hash, upstream or source_configs
            )
        return versions | {REPORT_STAGE: compute_fingerprint(versions)}

    def compute_statuses(self, manifest: Manifest, config: StudyConfig) -> dict[str, StageStatus]:
        """Return each stage's status. A stage is stale if its key changed or a parent is stale."""
        statuses: dict[str, StageStatus] = {}
        for name, stage in self.stages.items():
            state = manifest.stages.get(name)
            stale_parents = [
                parent for parent in self.dependencies[name] if statuses[parent].is_stale
            ]
            reason: str | None
            if state is None:
                reason = "never run"
            elif changes := stage.compute_key(manifest, config).list_changes(state.cache_key):
                reason = f"{', '.join(changes)} changed"
            else:
                reason = f"{stale_parents[0]} is stale" if stale_parents else None
            # A source that cannot be read counts as a failure of the warehouse.
            steps = (*SOURCE_NAMES, name) if name == WAREHOUSE_STAGE else (name,)
            failure = " ".join(filter(None, map(manifest.failures.get, steps)))
            statuses[name] = StageStatus(
                stage=name,
                status="failed" if failure else state.status if state else "not_run",
                is_stale=reason is not None,
                stale_reason=reason,
                finished_at=state.finished_at if state else None,
                note=failure or (state.note if state else None),
            )
        return statuses


def _sort_topologically(dependencies: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a topological order in which, among ready stages, those without dependents lead."""
    sorter, order = graphlib.TopologicalSorter(dependencies), list[str]()
    parents = {parent for names in dependencies.values() for parent in names}
    sorter.prepare()
    while sorter.is_active():
        ready = sorted(sorter.get_ready(), key=lambda name: (name in parents, name))
        order += ready
        sorter.done(*ready)
    return order
