"""The user_models stage: the dbt models in a study's own dbt directory."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Self

from meterhouse.ml.core.errors import MeterhouseError, UserError
from meterhouse.ml.core.results import TableSchema
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.modelling.executors import ExecutorProvider
from meterhouse.orchestration.modelling.graph import Stage
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.manifest import CacheKey, Manifest, StageState
from meterhouse.orchestration.storage.table_store import TableStore
from meterhouse.orchestration.warehouse.project import select_nodes
from meterhouse.orchestration.warehouse.records import commit_descriptions
from meterhouse.orchestration.warehouse.user_project import (
    UserProject,
    build_user_models,
    load_user_project,
    read_user_files,
)

DEFAULT_INPUT = "clean.meters"
"""The input of a stage that reads no stored table, since only a built warehouse is published."""


class UserModelsStage(Stage):
    """Holds either the parsed `project` or the error that parsing raised.

    The error is raised only when the stage runs, so that it affects no other stage or command.
    """

    name = "user_models"

    def __init__(self, project: UserProject | MeterhouseError) -> None:
        self.project = project
        input_tables = project.input_tables if isinstance(project, UserProject) else None
        self.inputs = input_tables or [DEFAULT_INPUT]

    @classmethod
    def from_study(cls, paths: StudyPaths, result_tables: Sequence[TableSchema]) -> Self | None:
        """Return the stage of the study at `paths`, or None if it has no enabled model."""
        try:
            if not (user_files := read_user_files(paths)):
                return None
            project = load_user_project(paths, user_files, result_tables)
        except MeterhouseError as error:
            return cls(error)
        except OSError as error:
            message = f"{paths.user_dbt_directory} could not be parsed: {error}"
            return cls(MeterhouseError(message, code="dbt_parse_failed"))
        return cls(project) if select_nodes(project.user_nodes, "model") else None

    def compute_key(self, manifest: Manifest, config: StudyConfig) -> CacheKey:
        return CacheKey(
            input_versions={name: manifest.compute_table_version(name) for name in self.inputs},
            config_hash=compute_fingerprint(config.simulated),
            code_hash=self.project.code_hash
            if isinstance(self.project, UserProject)
            else "invalid",
        )

    def materialize(
        self,
        store: TableStore,
        config: StudyConfig,
        executors: ExecutorProvider,
        is_trial: bool = False,
    ) -> None:
        if isinstance(self.project, MeterhouseError):
            raise self.project
        cache_key = self.compute_key(store.manifest, config)
        for table_name, version in cache_key.input_versions.items():
            if not version:
                raise UserError(
                    f"{self.name} reads {table_name}, which has not been built. Materialize the "
                    "upstream assets first.",
                    code="upstream_not_built",
                )
        tables, checks = build_user_models(store, config, self.project)
        with store.transaction() as manifest:
            manifest.stages[self.name] = StageState(
                cache_key=cache_key,
                status="done",
                finished_at=datetime.now(UTC),
                tables=tables,
                checks=checks,
            )

    def update_descriptions(self, store: TableStore) -> None:
        if isinstance(self.project, UserProject):
            commit_descriptions(store, self.name, self.project.user_nodes)
