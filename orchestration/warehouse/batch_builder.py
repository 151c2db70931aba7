"""Builds the warehouse incrementally: the stale partitions in batches, then the other models."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import rich.progress

from meterhouse.ml.core.errors import MeterhouseError
from meterhouse.ml.core.fault_injection import trigger_fault_point
from meterhouse.ml.core.parallel import console
from meterhouse.orchestration.config.schema import SOURCE_NAMES, StudyConfig
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.ingest.change_detection import list_active_file_versions
from meterhouse.orchestration.storage.manifest import (
    WAREHOUSE_STAGE,
    CacheKey,
    Manifest,
    Partition,
    StageState,
    StoredCheck,
)
from meterhouse.orchestration.storage.table_store import TableStore, remove_path
from meterhouse.orchestration.warehouse.batch_readings import iterate_readings_queries
from meterhouse.orchestration.warehouse.dbt_runner import (
    OUTPUT_DIRECTORY,
    DbtRun,
    load_project_nodes,
    prepare_working_directory,
    run_dbt_build,
)
from meterhouse.orchestration.warehouse.partition_planner import (
    Batch,
    list_reading_files,
    plan_batches,
    plan_partitions,
)
from meterhouse.orchestration.warehouse.project import (
    Node,
    Nodes,
    build_selection_arguments,
    compute_project_hash,
    find_ancestors,
    get_table_name,
    is_partitioned,
    is_stored,
    load_builtin_project,
    select_nodes,
)
from meterhouse.orchestration.warehouse.records import (
    FailedTestsError,
    count_rows,
    evaluate_tests,
    store_table,
)
from meterhouse.orchestration.warehouse.sources import BatchInputs, write_sources

DBT_SETTINGS = {"timezone", "holidays", "building_classes", "hot_water", "labels"}
"""The keys of study.toml that the built-in models read."""

_BATCH_SOURCES = {"source.meterhouse.landed.readings", "source.meterhouse.study.partitions"}


def compute_source_version(manifest: Manifest, config: StudyConfig, source_name: str) -> str:
    """Return a fingerprint of the active files of `source_name` and of their settings."""
    return compute_fingerprint(
        [
            (version.landed_file, version.path, source_config.model_dump(exclude={"path"}))
            for version, source_config in list_active_file_versions(manifest, config, source_name)
        ]
    )


def compute_warehouse_key(manifest: Manifest, config: StudyConfig) -> CacheKey:
    return CacheKey(
        input_versions={
            f"landed.{name}": compute_source_version(manifest, config, name)
            for name in SOURCE_NAMES
        },
        config_hash=compute_fingerprint(config.model_dump(include=DBT_SETTINGS)),
        code_hash=compute_project_hash(),
    )


def build_warehouse(store: TableStore, config: StudyConfig) -> None:
    """Rebuild the stale partitions and every unpartitioned table, and commit them together.

    Each batch is stored as pending once its row-level tests pass, so an interrupted build resumes
    after it. Test definitions are in a partition's fingerprint: a changed test reruns on every row.

    Raises:
        FailedTestsError: A blocking test failed. The stored tables are unchanged.
    """
    project, cache_key = load_builtin_project(), compute_warehouse_key(store.manifest, config)
    nodes = load_project_nodes(store.paths, project)
    stored_models = [model for model in select_nodes(nodes, "model") if is_stored(model)]
    partitioned_models = [model for model in stored_models if is_partitioned(model)]
    _validate_unpartitioned_models(stored_models, nodes)

    reading_files = list_reading_files(store.manifest, config)
    plan = plan_partitions(reading_files, compute_fingerprint(config.timezone, cache_key.code_hash))
    partitions = {
        planned.name: stored[planned.name]
        for stored in (store.manifest.pending_partitions, store.manifest.partitions)
        for planned in plan
        if planned.name in stored and stored[planned.name].fingerprint == planned.fingerprint
    }
    batches = plan_batches([planned for planned in plan if planned.name not in partitions])
    batch_nodes = _select_batch_nodes(partitioned_models, nodes)
    all_nodes = select_nodes(nodes, "model") + select_nodes(nodes, "test")

    working_directory = store.create_temporary_path()
    output_directory = working_directory / OUTPUT_DIRECTORY
    with rich.progress.Progress(
        console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        node_count = (len(batches) - 1) * len(batch_nodes) + len(all_nodes)
        task = progress.add_task("Building the warehouse", total=node_count)

        def handle_node_finished() -> None:
            progress.advance(task)
            if any(output_directory.iterdir()):
                trigger_fault_point("during_dbt_build")

        queries = iterate_readings_queries(store, reading_files, batches)
        for batch, readings_query in zip(batches, queries, strict=True):
            # Only the last batch builds the unpartitioned models, which read all of history.
            is_last = batch is batches[-1]
            history = _list_partition_files(partitioned_models, partitions if is_last else {})
            remove_path(working_directory)
            prepare_working_directory(store.paths, project, working_directory)
            inputs = BatchInputs(reading_files, batch, readings_query, history)
            write_sources(store, config, inputs, working_directory)
            selection = [] if is_last else build_selection_arguments(batch_nodes)
            run = run_dbt_build(project, working_directory, selection, handle_node_finished)
            checks = _evaluate_run(store, run, nodes, is_last)
            partitions |= _store_partitions(store, batch, partitioned_models, output_directory)
            if not is_last:
                with store.transaction() as manifest:
                    manifest.pending_partitions = dict(partitions)
                trigger_fault_point("after_warehouse_batch")

    tables = {}
    for model in stored_models:
        name = get_table_name(model)
        table = tables[name] = store_table(store, model, output_directory / f"{name}.parquet")
        table.row_count += sum(stored.row_counts.get(name, 0) for stored in partitions.values())
    with store.transaction() as manifest:
        manifest.partitions, manifest.pending_partitions = partitions, {}
        manifest.stages[WAREHOUSE_STAGE] = StageState(
            cache_key=cache_key,
            status="done",
            finished_at=datetime.now(UTC),
            settings=config.model_dump_json(
                include={*DBT_SETTINGS, *SOURCE_NAMES}, exclude_defaults=True
            ),
            tables=tables,
            checks=checks,
        )


def _validate_unpartitioned_models(stored_models: Sequence[Node], nodes: Nodes) -> None:
    """Raise if an unpartitioned table reads readings other than through a partitioned model."""
    for model in stored_models:
        if is_partitioned(model):
            continue
        ancestors = find_ancestors([model], nodes, lambda _, parent: not is_partitioned(parent))
        if ancestors.keys() & _BATCH_SOURCES:
            raise MeterhouseError(
                f"{model['original_file_path']} is not partitioned, but reads a relation that "
                "holds only one batch of readings. Read a partitioned model, such as "
                "ref('meter_hourly'), or set meta.partitioned.",
                code="dbt_build_failed",
            )


def _select_batch_nodes(partitioned_models: Sequence[Node], nodes: Nodes) -> list[Node]:
    """Return `partitioned_models`, their ancestor models, and the row-level tests on those."""
    models = {model["unique_id"]: model for model in partitioned_models}
    models |= find_ancestors(
        partitioned_models, nodes, lambda _, parent: parent["resource_type"] == "model"
    )
    tests = [
        test
        for test in select_nodes(nodes, "test")
        if "row_level" in test["tags"] and models.keys() >= {*test["depends_on"]["nodes"]}
    ]
    return [*models.values(), *tests]


def _list_partition_files(
    models: Sequence[Node], partitions: Mapping[str, Partition]
) -> dict[str, list[str]]:
    """Return the files that `partitions` have for each of `models`, by model name."""
    return {
        model["name"]: [
            file
            for partition in partitions.values()
            for file in partition.files.get(get_table_name(model), [])
        ]
        for model in models
    }


def _evaluate_run(
    store: TableStore, run: DbtRun, nodes: Nodes, is_last_batch: bool
) -> dict[str, StoredCheck]:
    """Return the checks of `run`. Raise if dbt or a blocking test failed."""
    if run.error_text:
        raise MeterhouseError(
            f"dbt failed to build the warehouse:\n{run.error_text}", code="dbt_build_failed"
        )
    summary = "The warehouse failed its tests, so nothing was published."
    if not is_last_batch:
        summary += " The build stopped at the first batch that failed, so there may be more rows."
    try:
        return evaluate_tests(run, nodes, summary, "warehouse_check_failed")
    except FailedTestsError:
        with store.transaction() as manifest:
            manifest.pending_partitions = {}  # any of them may have caused the failure
        raise


def _store_partitions(
    store: TableStore, batch: Batch, models: Sequence[Node], output_directory: Path
) -> dict[str, Partition]:
    """Move the files of `batch` into `store`, and return the partitions' records by name."""
    partitions = {}
    for partition_key, planned in enumerate(batch):
        partition = partitions[planned.name] = Partition(
            fingerprint=planned.fingerprint, month=planned.month, files={}, row_counts={}
        )
        for name in map(get_table_name, models):
            directory = output_directory / name / f"partition_key={partition_key}"
            if files := sorted(directory.glob("*.parquet")):
                partition.row_counts[name] = sum(map(count_rows, files))
                name_prefix = f"{name}-{planned.month:%Y-%m}"
                partition.files[name] = [store.add_file(file, name_prefix) for file in files]
    return partitions
