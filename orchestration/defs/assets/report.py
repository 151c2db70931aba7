"""The asset for report.html, downstream of every stage."""

from collections.abc import Iterator

import dagster as dg

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.defs.assets.materializations import (
    NIGHTLY_FRESHNESS,
    STAGE_TAG,
    get_asset_key,
    get_step_priority_tags,
)
from meterhouse.orchestration.defs.assets.resources import StudyResource
from meterhouse.orchestration.modelling.graph import REPORT_STAGE, StageGraph


def build_report_asset(graph: StageGraph, code_version: str) -> dg.AssetsDefinition:
    result_tables = (table.qualified_name for stage in graph for table in stage.outputs)

    @dg.asset(
        name=REPORT_STAGE,
        group_name=REPORT_STAGE,
        description="report.html: the findings, in one file that works offline.",
        deps=[get_asset_key(name) for name in ("clean.meter_quality", *result_tables)],
        tags={STAGE_TAG: REPORT_STAGE},
        code_version=code_version,
        freshness_policy=NIGHTLY_FRESHNESS,
        op_tags=get_step_priority_tags(graph, REPORT_STAGE),
    )
    def write_report(
        context: dg.AssetExecutionContext, study: StudyResource
    ) -> Iterator[dg.MaterializeResult]:
        with study.track_step(context, REPORT_STAGE):
            if not study.can_publish:
                raise UserError(
                    "The report needs the warehouse. Materialize the upstream assets first.",
                    code="upstream_not_built",
                )
            study.publish(include_report=True)
            yield study.build_asset_records().build_result(REPORT_STAGE, context.asset_key)

    return write_report
