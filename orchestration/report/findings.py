"""Each stage's findings, for report.html and for results.findings."""

from collections.abc import Callable
from pathlib import Path

import duckdb

from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.report.published_tables import (
    PublishedTables,
    ignore_outdated_schema,
)
from meterhouse.orchestration.report.summaries import (
    clusters,
    cooling,
    counterfactual,
    data_quality,
    rewards,
    severity,
)
from meterhouse.orchestration.report.summaries.finding import Finding

FINDING_BUILDERS: dict[str, Callable[[PublishedTables], list[Finding]]] = {
    "warehouse": data_quality.build_findings,
    "cooling": cooling.build_findings,
    "clusters": clusters.build_findings,
    "rewards": rewards.build_findings,
    "counterfactual": counterfactual.build_findings,
    "severity": severity.build_findings,
}


def summarize_stages(
    database: duckdb.DuckDBPyConnection, config: StudyConfig, study_directory: Path
) -> dict[str, list[str]]:
    """Return the sentences of results.findings for each stage in results.stages.

    They are for the study's owner, so small groups are not suppressed, but they name no meter.
    A stage has none if it was skipped, has not run, has no entry in FINDING_BUILDERS, or has
    outdated tables that lack a required column.
    """
    tables = PublishedTables(database, config, study_directory, is_public=False)
    sentences: dict[str, list[str]] = {name: [] for name in tables.stages["stage"]}
    for stage in tables.stages.to_dicts():
        name = stage["stage"]
        if name in FINDING_BUILDERS and stage["status"] in ("done", "failed"):
            with ignore_outdated_schema(stage):
                findings = FINDING_BUILDERS[name](tables)
                sentences[name] = [finding.format_text() for finding in findings]
    return sentences
