"""Derives Dagster's materialization records from the manifest, so that the two agree.

A stage commits all its tables even if a run selects one, and it is stale if any ancestor is.
Dagster knows neither, so `sync_materializations` reports the differences to it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import dagster as dg

from meterhouse.orchestration.config.schema import SOURCE_NAMES, StudyConfig
from meterhouse.orchestration.modelling.graph import REPORT_STAGE, StageGraph, StageStatus
from meterhouse.orchestration.storage.table_store import TableStore

STAGE_TAG = "meterhouse/stage"
"""The asset tag that names the stage that writes an asset."""
NIGHTLY_FRESHNESS = dg.FreshnessPolicy.time_window(
    warn_window=timedelta(hours=30), fail_window=timedelta(hours=54)
)
"""One missed night is a warning, and two are a failure."""

_CODE_VERSION_TAG = "dagster/code_version"
_DATA_VERSION_TAG = "dagster/data_version"
_INPUT_VERSION_TAG = "dagster/input_data_version"
_INPUT_POINTER_TAG = "dagster/input_event_pointer"


def get_asset_key(table_name: str) -> dg.AssetKey:
    return dg.AssetKey(table_name.split(".", 1))


def get_step_priority_tags(graph: StageGraph, step_name: str) -> dict[str, str]:
    """Return op tags that order built-in steps like `graph`, and before any user-defined asset."""
    steps = [*SOURCE_NAMES, *graph.stages, REPORT_STAGE]
    return {"dagster/priority": str(1000 - steps.index(step_name))}


@dataclass(frozen=True)
class AssetRecord:
    """What Dagster should show for one asset."""

    data_version: str
    code_version: str
    metadata: dict[str, Any]


class AssetRecords:
    """The expected record of each stage's assets, for one state of the manifest."""

    def __init__(self, store: TableStore, config: StudyConfig, graph: StageGraph) -> None:
        manifest = self._manifest = store.manifest
        self.has_failed_publication = REPORT_STAGE in manifest.failures
        self._paths, self._is_simulated = store.paths, config.simulated
        self._statuses: Mapping[str, StageStatus] = graph.compute_statuses(manifest, config)
        self._code_versions = graph.compute_definition_versions(config)

    def is_stale(self, stage_name: str) -> bool:
        if stage_name == REPORT_STAGE:
            return any(status.is_stale for status in self._statuses.values())
        return self._statuses[stage_name].is_stale

    def build_result(self, stage_name: str, key: dg.AssetKey) -> dg.MaterializeResult:
        """Return the materialization that a step yields for its selected asset `key`."""
        record = self.build_record(stage_name, key)
        assert record is not None
        return dg.MaterializeResult(
            asset_key=key,
            data_version=dg.DataVersion(record.data_version),
            metadata=record.metadata,
            tags={_CODE_VERSION_TAG: record.code_version},
        )

    def build_record(self, stage_name: str, key: dg.AssetKey) -> AssetRecord | None:
        """Return the record of asset `key` of `stage_name`, or None if the stage has never run."""
        # Dagster marks an asset stale if its record's code version differs from the definition's.
        code_version = "stale" if self.is_stale(stage_name) else self._code_versions[stage_name]
        if stage_name == REPORT_STAGE:
            version, path = self._manifest.report_version, self._paths.report
            return AssetRecord(version, code_version, {"path": path}) if version else None
        state, table_name = self._manifest.stages.get(stage_name), ".".join(key.path)
        if state is None:
            return None
        metadata: dict[str, Any] = {"is simulated": self._is_simulated}
        if table := state.tables.get(table_name):
            metadata["dagster/row_count"] = table.row_count
        if state.note:
            metadata["status"] = f"{state.status}: {state.note}"
        if reason := self._statuses[stage_name].stale_reason:
            metadata["stale"] = reason
        if chart := (state.previews or {}).get(table_name):
            metadata["preview"] = dg.MetadataValue.md(chart)
        # An intermediate dbt model is not stored, and so has no version of its own.
        data_version = (
            self._manifest.compute_table_version(table_name) or state.cache_key.fingerprint
        )
        return AssetRecord(data_version, code_version, metadata)


def sync_materializations(context: dg.AssetExecutionContext, records: AssetRecords) -> None:
    """Report a materialization for each asset whose latest one contradicts `records`."""
    # The job's graph contains only the selected assets.
    asset_graph, instance = (
        context.job_def.asset_layer.asset_graph.source_asset_graph,
        context.instance,
    )
    keys = asset_graph.toposorted_asset_keys
    events = instance.get_latest_materialization_events(keys)
    tags_by_key = {
        key: dict(event.asset_materialization.tags or {})
        for key, event in events.items()
        if event and event.asset_materialization
    }
    for key in keys:
        asset = asset_graph.get(key)
        stage_name = asset.tags.get(STAGE_TAG)
        if stage_name == REPORT_STAGE and records.has_failed_publication:
            continue
        if not stage_name or not (record := records.build_record(stage_name, key)):
            continue
        tags = {_CODE_VERSION_TAG: record.code_version, _DATA_VERSION_TAG: record.data_version}
        pointer_tags = {}
        for parent_key in asset.parent_keys:
            name = parent_key.to_user_string()
            parent_tags = tags_by_key.get(parent_key, {})
            tags[f"{_INPUT_VERSION_TAG}/{name}"] = parent_tags.get(_DATA_VERSION_TAG, "NULL")
            pointer_tags[f"{_INPUT_POINTER_TAG}/{name}"] = "NULL"
        latest_tags = tags_by_key.get(key, {})
        differing = {name for name, value in tags.items() if latest_tags.get(name) != value}
        if records.is_stale(stage_name):
            # Any difference already shows as stale, unless it hides changed rows.
            shows_as_stale = latest_tags.get(_CODE_VERSION_TAG) != asset.code_version or (
                differing - {_CODE_VERSION_TAG}
            )
            if shows_as_stale and _DATA_VERSION_TAG not in differing:
                continue
        elif not differing:
            continue
        instance.report_runless_asset_event(
            dg.AssetMaterialization(
                key,
                description="Recorded from the manifest, after a run that did not select it.",
                metadata=record.metadata,
                tags=tags | pointer_tags,
            )
        )
        tags_by_key[key] = tags
