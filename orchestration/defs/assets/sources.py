"""An asset for the study's cleaning settings, and one for each type of source."""

from collections.abc import Iterator

import dagster as dg

from meterhouse.orchestration.config.schema import SOURCE_NAMES, StudyConfig
from meterhouse.orchestration.defs.assets.materializations import get_step_priority_tags
from meterhouse.orchestration.defs.assets.resources import StudyResource, log_progress
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.ingest.change_detection import (
    ingest_source,
    list_active_file_versions,
)
from meterhouse.orchestration.modelling.graph import StageGraph
from meterhouse.orchestration.warehouse.batch_builder import DBT_SETTINGS, compute_source_version

SOURCES_GROUP = "sources"


def build_source_assets(config: StudyConfig, graph: StageGraph) -> list[dg.AssetsDefinition]:
    @dg.asset(
        name="study",
        group_name=SOURCES_GROUP,
        description="The settings in study.toml that the dbt models use.",
        code_version=compute_fingerprint(config.model_dump(include=DBT_SETTINGS)),
        op_tags=get_step_priority_tags(graph, SOURCE_NAMES[0]),
    )
    def record_settings(study: StudyResource) -> dg.MaterializeResult:
        settings = study.config.model_dump(mode="json", include=DBT_SETTINGS)
        return dg.MaterializeResult(
            data_version=dg.DataVersion(compute_fingerprint(settings)),
            metadata={"settings": settings},
        )

    return [record_settings, *(_build_landed_asset(name, config, graph) for name in SOURCE_NAMES)]


def _build_landed_asset(
    source_name: str, config: StudyConfig, graph: StageGraph
) -> dg.AssetsDefinition:
    @dg.asset(
        key=["landed", source_name],
        group_name=SOURCES_GROUP,
        kinds={"parquet"},
        description=f"Every file that a [[{source_name}]] block has matched, as typed rows.",
        code_version=compute_fingerprint(config.get_source_configs(source_name)),
        op_tags=get_step_priority_tags(graph, source_name),
    )
    def ingest_files(
        context: dg.AssetExecutionContext, study: StudyResource
    ) -> Iterator[dg.MaterializeResult]:
        with study.track_step(context, source_name):
            result = ingest_source(study.store, study.config, source_name)
            if result.file_count:
                log_progress(source_name, f"read {result.file_count:,} new or changed file(s)")
            for notice in result.notices:
                log_progress(source_name, notice)
            arguments = study.store.manifest, study.config, source_name
            yield dg.MaterializeResult(
                data_version=dg.DataVersion(compute_source_version(*arguments)),
                metadata={
                    "files": len(list_active_file_versions(*arguments)),
                    "files ingested": result.file_count,
                },
            )

    return ingest_files
