"""Publication of a run: metadata tables, then warehouse.duckdb, then report.html."""

import json

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.hashing import (
    compute_code_hash,
    compute_file_digest,
    compute_fingerprint,
)
from meterhouse.orchestration.modelling.graph import StageGraph
from meterhouse.orchestration.publishing.data_quality import build_data_quality_table
from meterhouse.orchestration.publishing.database import connect_to_stored_tables, publish_database
from meterhouse.orchestration.publishing.run_metadata import (
    FINDINGS,
    build_findings_frame,
    build_metadata_frames,
)
from meterhouse.orchestration.storage.table_store import TableStore, replace_atomically


def publish_results(store: TableStore, config: StudyConfig, graph: StageGraph) -> None:
    """Update the metadata tables and warehouse.duckdb, and delete expired files."""
    # The stages of deleted definitions would otherwise stay published.
    with store.transaction() as manifest:
        for name in manifest.stages.keys() - graph.stages.keys():
            del manifest.stages[name]
    _update_metadata_tables(store, config, graph)
    publish_database(store)
    store.delete_expired_files()


def publish_report(store: TableStore, config: StudyConfig) -> None:
    """Render report.html from warehouse.duckdb, so that the two agree, unless it is current."""
    paths = store.paths
    polygon_file = config.map and paths.directory / config.map.path
    version = compute_fingerprint(
        store.manifest.metadata_version,
        config.map,
        compute_file_digest(polygon_file) if polygon_file and polygon_file.is_file() else None,
    )
    if version == store.manifest.report_version and paths.report.exists():
        return
    from meterhouse.orchestration.report.page import render_report

    temporary_path = store.create_temporary_path()
    temporary_path.write_text(
        render_report(paths.warehouse, _restore_stage_settings(store, config)), encoding="utf-8"
    )
    replace_atomically(temporary_path, paths.report)
    with store.transaction() as manifest:
        manifest.report_version = version


def _restore_stage_settings(store: TableStore, config: StudyConfig) -> StudyConfig:
    """Return `config` with each stage's section as it was when its stored tables were computed."""
    sections = {
        name: settings[name]
        for name, state in store.manifest.stages.items()
        if name in (settings := json.loads(state.settings) or {})
    }
    try:
        return config.parse_values(config.model_dump(exclude_unset=True) | sections, "")
    except UserError:  # an earlier release stored settings that are no longer valid
        return config


def _update_metadata_tables(store: TableStore, config: StudyConfig, graph: StageGraph) -> None:
    statuses = graph.compute_statuses(store.manifest, config)
    version = compute_fingerprint(
        statuses,
        [state.checks for state in store.manifest.stages.values()],
        config.simulated,
        store.manifest.erased_meter_hashes,
        compute_code_hash("orchestration/publishing/*.py", "orchestration/report/**/*"),
    )
    if version == store.manifest.metadata_version:
        return
    from meterhouse.orchestration.report.findings import summarize_stages

    frames = build_metadata_frames(store, config, graph, statuses)
    frames.update([build_data_quality_table(store)])
    with store.transaction() as manifest:
        manifest.is_simulated = config.simulated
        manifest.metadata_tables = {
            table.qualified_name: store.add_table(table, frame) for table, frame in frames.items()
        }
        # The findings are queried from the other tables, including those not yet committed.
        with connect_to_stored_tables(store, manifest) as database:
            findings = summarize_stages(
                database, _restore_stage_settings(store, config), store.paths.directory
            )
        sentences = {
            name: [*findings.get(name, ()), *manifest.stages[name].notices]
            for name in graph.stages
            if name in manifest.stages
        }
        manifest.metadata_tables[FINDINGS.qualified_name] = store.add_table(
            FINDINGS, build_findings_frame(sentences)
        )
        manifest.metadata_version = version
