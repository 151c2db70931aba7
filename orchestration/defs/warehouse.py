"""The warehouse stage: the dbt project, built on the landed files."""

from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.modelling.executors import ExecutorProvider
from meterhouse.orchestration.modelling.graph import Stage
from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE, CacheKey, Manifest
from meterhouse.orchestration.storage.table_store import TableStore
from meterhouse.orchestration.warehouse.batch_builder import build_warehouse, compute_warehouse_key
from meterhouse.orchestration.warehouse.dbt_runner import load_project_nodes
from meterhouse.orchestration.warehouse.records import commit_descriptions


class WarehouseStage(Stage):
    name = WAREHOUSE_STAGE

    def compute_key(self, manifest: Manifest, config: StudyConfig) -> CacheKey:
        return compute_warehouse_key(manifest, config)

    def materialize(
        self,
        store: TableStore,
        config: StudyConfig,
        executors: ExecutorProvider,
        is_trial: bool = False,
    ) -> None:
        build_warehouse(store, config)

    def update_descriptions(self, store: TableStore) -> None:
        commit_descriptions(store, self.name, load_project_nodes(store.paths))
