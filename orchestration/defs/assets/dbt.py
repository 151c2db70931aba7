"""One asset for each dbt model, and one check for each dbt test."""

import graphlib
from collections.abc import Iterator, Mapping, Sequence

import dagster as dg

from meterhouse.orchestration.defs.assets.materializations import (
    STAGE_TAG,
    get_asset_key,
    get_step_priority_tags,
)
from meterhouse.orchestration.defs.assets.resources import StudyResource
from meterhouse.orchestration.defs.user_models import DEFAULT_INPUT, UserModelsStage
from meterhouse.orchestration.modelling.graph import StageGraph
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE, StoredCheck
from meterhouse.orchestration.warehouse.dbt_runner import load_project_nodes
from meterhouse.orchestration.warehouse.project import (
    Node,
    Nodes,
    get_table_name,
    list_parents,
    select_nodes,
)
from meterhouse.orchestration.warehouse.records import FailedTestsError, describe_test, is_blocking
from meterhouse.orchestration.warehouse.user_project import USER_SCHEMA, UserProject

type Specs = tuple[list[dg.AssetSpec], list[dg.AssetCheckSpec]]


def build_dbt_assets(
    paths: StudyPaths, graph: StageGraph, code_versions: Mapping[str, str]
) -> list[dg.AssetsDefinition]:
    """Return the assets of the warehouse stage and, if `graph` has it, the user_models stage."""
    nodes = load_project_nodes(paths)
    specs_by_stage = {WAREHOUSE_STAGE: _build_specs(nodes, nodes)}
    for stage in graph:
        if isinstance(stage, UserModelsStage):
            specs_by_stage[stage.name] = _build_user_specs(stage)
    return [
        _build_stage_assets(name, *specs, graph, code_versions[name])
        for name, specs in specs_by_stage.items()
    ]


def _get_node_key(node: Node) -> dg.AssetKey:
    if node["resource_type"] == "source" and node["source_name"] == "study":
        return dg.AssetKey("study")
    return get_asset_key(get_table_name(node))


def _build_specs(stage_nodes: Nodes, all_nodes: Nodes) -> Specs:
    """Return the specs of the models and tests in `stage_nodes`."""
    models = select_nodes(stage_nodes, "model")
    parents = {model["unique_id"]: list_parents(model, all_nodes) for model in models}
    check_specs = []
    for test in select_nodes(stage_nodes, "test"):
        # A check belongs to an asset of its own step, which a singular test need not read.
        candidate_ids = test.get("attached_node", ""), *test["depends_on"]["nodes"], *parents
        model_id = next(unique_id for unique_id in candidate_ids if unique_id in parents)
        parents[model_id] += [
            parent
            for parent in list_parents(test, all_nodes)
            if parent["unique_id"] not in stage_nodes
        ]
        check_specs.append(
            dg.AssetCheckSpec(
                test["name"],
                asset=_get_node_key(stage_nodes[model_id]),
                description=describe_test(test),
                blocking=is_blocking(test),
            )
        )
    return [_build_model_spec(model, parents[model["unique_id"]]) for model in models], check_specs


def _build_model_spec(model: Node, parents: Sequence[Node]) -> dg.AssetSpec:
    columns = [
        dg.TableColumn(name, description=column["description"])
        for name, column in model["columns"].items()
    ]
    return dg.AssetSpec(
        _get_node_key(model),
        deps={*map(_get_node_key, parents)} or {get_asset_key(DEFAULT_INPUT)},
        description=model["description"],
        kinds={"dbt", "duckdb"},
        metadata={"dagster/column_schema": dg.TableSchema(columns)},
    )


def _build_user_specs(stage: UserModelsStage) -> Specs:
    """Return the specs of the study's models, or a placeholder whose step reports their error."""
    if isinstance(stage.project, UserProject):
        return _build_specs(stage.project.user_nodes, stage.project.nodes)
    placeholder = dg.AssetSpec(
        [USER_SCHEMA, stage.name],
        deps=map(get_asset_key, stage.inputs),
        description=str(stage.project),
    )
    return [placeholder], []


def _build_stage_assets(
    stage_name: str,
    asset_specs: Sequence[dg.AssetSpec],
    check_specs: Sequence[dg.AssetCheckSpec],
    graph: StageGraph,
    code_version: str,
) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=stage_name,
        specs=[
            spec.replace_attributes(
                group_name=stage_name, code_version=code_version, skippable=True
            ).merge_attributes(tags={STAGE_TAG: stage_name})
            for spec in asset_specs
        ],
        check_specs=check_specs,
        can_subset=True,
        op_tags=get_step_priority_tags(graph, stage_name),
    )
    def materialize_models(
        context: dg.AssetExecutionContext, study: StudyResource
    ) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
        # A stage's models are committed together, so selecting one updates them all.
        with study.track_step(context, stage_name):
            try:
                state = study.update_stage(stage_name)
            except FailedTestsError as error:
                yield from _iterate_check_results(context, error.checks)
                raise
            records = study.build_asset_records()
            for key in _sort_selected_keys(context.assets_def):
                yield records.build_result(stage_name, key)
            yield from _iterate_check_results(context, state.checks)

    return materialize_models


def _sort_selected_keys(assets: dg.AssetsDefinition) -> list[dg.AssetKey]:
    """Return the selected keys of `assets` in topological order."""
    order = graphlib.TopologicalSorter(assets.asset_deps).static_order()
    return [key for key in order if key in assets.keys]


def _iterate_check_results(
    context: dg.AssetExecutionContext, checks: Mapping[str, StoredCheck]
) -> Iterator[dg.AssetCheckResult]:
    for spec in context.assets_def.check_specs:
        if check := checks.get(spec.name):
            yield dg.AssetCheckResult(
                asset_key=spec.asset_key,
                check_name=spec.name,
                passed=check.passed,
                description=check.detail,
                severity=dg.AssetCheckSeverity.ERROR
                if spec.blocking
                else dg.AssetCheckSeverity.WARN,
            )
