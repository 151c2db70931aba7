"""One asset for each result table, and one check for each quality check, of a model stage."""

import typing
from collections.abc import Iterator
from typing import Any, Literal

import dagster as dg

from meterhouse.ml.core.errors import UserError
from meterhouse.ml.core.results import TableSchema
from meterhouse.orchestration.config.loading import override_section, parse_toml
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.defs.assets.materializations import (
    NIGHTLY_FRESHNESS,
    STAGE_TAG,
    get_asset_key,
    get_step_priority_tags,
)
from meterhouse.orchestration.defs.assets.resources import StudyResource
from meterhouse.orchestration.modelling.graph import StageGraph
from meterhouse.orchestration.modelling.stage import ModelStage
from meterhouse.orchestration.storage.table_store import TableStore

TOML_OVERRIDES_KEY = "settings"


def build_model_assets(
    stage: ModelStage, graph: StageGraph, code_version: str
) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=stage.name,
        description=stage.description,
        specs=[_build_table_spec(table, stage, code_version) for table in stage.outputs],
        check_specs=[
            dg.AssetCheckSpec(
                check.code,
                asset=get_asset_key(check.table.qualified_name),
                description=check.description,
            )
            for check in stage.checks
        ],
        config_schema=_build_launchpad_schema(stage),
        op_tags=get_step_priority_tags(graph, stage.name),
        can_subset=True,
    )
    def materialize_stage(
        context: dg.AssetExecutionContext, study: StudyResource
    ) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
        try:
            config = _apply_run_config(
                study.config, stage.name, context.op_execution_context.op_config
            )
        except UserError:
            # An invalid run config is not a failure of the stage.
            with study.track_step(context, stage.name, is_recorded=False):
                raise
        with study.track_step(context, stage.name):
            state = study.update_stage(stage.name, config)
            _store_preview(study.store, stage.name)
            records = study.build_asset_records()
            for key in context.selected_asset_keys:
                yield records.build_result(stage.name, key)
            for check_key in context.selected_asset_check_keys:
                if check := state.checks.get(check_key.name):
                    yield dg.AssetCheckResult(
                        asset_key=check_key.asset_key,
                        check_name=check_key.name,
                        passed=check.passed,
                        description=check.detail,
                        severity=dg.AssetCheckSeverity.WARN,
                    )

    return materialize_stage


def _apply_run_config(
    config: StudyConfig, stage_name: str, run_config: dict[str, Any]
) -> StudyConfig:
    """Return `config` with the typed fields and the TOML lines of `run_config` applied."""
    overrides = dict(run_config)
    toml_text = overrides.pop(TOML_OVERRIDES_KEY, "")
    overrides = parse_toml(toml_text, f"The run config of {stage_name}") | overrides
    return override_section(config, stage_name, overrides) if overrides else config


def _build_table_spec(table: TableSchema, stage: ModelStage, code_version: str) -> dg.AssetSpec:
    columns = [
        dg.TableColumn(name, str(dtype), description)
        for name, (dtype, description) in table.columns.items()
    ]
    return dg.AssetSpec(
        get_asset_key(table.qualified_name),
        deps=[get_asset_key(name) for name in stage.inputs],
        group_name=stage.name,
        description=table.description,
        kinds={"python"},
        tags={STAGE_TAG: stage.name},
        code_version=code_version,
        metadata={"dagster/column_schema": dg.TableSchema(columns)},
        freshness_policy=NIGHTLY_FRESHNESS,
        skippable=True,
    )


def _build_launchpad_schema(stage: ModelStage) -> dict[str, dg.Field]:
    """Return an optional field for each setting. An omitted one keeps the study's value."""
    fields = {
        name: dg.Field(
            _convert_annotation(field.annotation, f"{stage.name}_{name}"),
            is_required=False,
            description=field.description,
        )
        for name, field in stage.config_type.model_fields.items()
    }
    description = f"TOML lines of the [{stage.name}] section, for this run only: count = 4"
    return fields | {TOML_OVERRIDES_KEY: dg.Field(str, is_required=False, description=description)}


def _convert_annotation(annotation: Any, enum_name: str) -> Any:
    """Return the Dagster config type of a setting. Pydantic validates structured values."""
    annotation = getattr(annotation, "__value__", annotation)  # unwraps a type alias
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return dg.Enum(enum_name, [dg.EnumValue(str(value), value) for value in arguments])
    if origin is typing.Union and arguments[1:] == (type(None),):
        return dg.Noneable(_convert_annotation(arguments[0], enum_name))
    return annotation if annotation in (bool, int, float, str) else dg.Any


def _store_preview(store: TableStore, stage_name: str) -> None:
    state = store.manifest.stages[stage_name]
    if state.status == "done" and state.previews is None:
        from meterhouse.orchestration.report.previews import render_preview

        preview = render_preview(stage_name, store.read_table)
        with store.transaction() as manifest:
            manifest.stages[stage_name].previews = dict([preview] if preview else [])
