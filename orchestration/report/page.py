"""report.html: a summary of the findings, a section for each stage, and the checks."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jinja2

from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.report.elements import SectionFigures
from meterhouse.orchestration.report.figures import (
    clusters,
    cooling,
    counterfactual,
    data_quality,
    rewards,
    severity,
)
from meterhouse.orchestration.report.figures.checks import Check, build_status_tables, read_checks
from meterhouse.orchestration.report.findings import FINDING_BUILDERS
from meterhouse.orchestration.report.formatting import (
    STAGE_TITLES,
    Row,
    format_date,
    format_name,
    format_sentence,
    format_stage_title,
)
from meterhouse.orchestration.report.published_tables import (
    PublishedTables,
    ignore_outdated_schema,
    is_outdated,
)
from meterhouse.orchestration.report.summaries.finding import Finding
from meterhouse.orchestration.storage.sql import connect_duckdb


@dataclass(frozen=True)
class SectionSpec:
    summary_heading: str
    introduction: str = ""
    build_figures: Callable[[PublishedTables], SectionFigures] | None = None


SECTION_SPECS = {
    "counterfactual": SectionSpec(
        "How much did use change?", counterfactual.INTRODUCTION, counterfactual.build_figures
    ),
    "rewards": SectionSpec(
        "Did homes change how they respond to heat?", rewards.INTRODUCTION, rewards.build_figures
    ),
    "severity": SectionSpec(
        "How severe are things now?", severity.INTRODUCTION, severity.build_figures
    ),
    "clusters": SectionSpec(
        "Which homes are alike?", clusters.INTRODUCTION, clusters.build_figures
    ),
    "cooling": SectionSpec("How many homes cool?", cooling.INTRODUCTION, cooling.build_figures),
    "warehouse": SectionSpec(
        "What does this rest on?", data_quality.INTRODUCTION, data_quality.build_figures
    ),
}
"""In the order of the summary at the top of the page."""


@dataclass(frozen=True)
class Section:
    stage_name: str
    status: str
    title: str
    spec: SectionSpec
    findings: list[Finding]
    figures: SectionFigures
    notice: str
    """Why the results are missing or outdated. Empty if they are current."""
    failed_conditions: list[str]
    badges: list[str]
    """The badges that apply to every element of the section."""


def render_report(warehouse: Path, config: StudyConfig) -> str:
    """Return the HTML page for the published DuckDB file at `warehouse`."""
    with connect_duckdb(warehouse, read_only=True) as database:
        tables = PublishedTables(database, config, warehouse.parent, is_public=True)
        checks = read_checks(tables)
        stages_by_name: dict[str, Row] = {row["stage"]: row for row in tables.stages.to_dicts()}
        stages = _sort_values(stages_by_name, list(STAGE_TITLES))
        sections = {
            stage["stage"]: _build_section(stage, tables, checks)
            for stage in stages
            if _needs_section(stage, checks)
        }
    template = _create_template_environment().get_template("page.html")
    return template.render(
        sections=list(sections.values()),
        summary_sections=_sort_values(sections, list(SECTION_SPECS)),
        status_tables=build_status_tables(stages, checks),
        is_simulated=tables.stages["is_simulated"].any(),
        updated_date=format_date(tables.stages["finished_at"].max()),
        timezone=format_name(config.timezone),
    )


def _create_template_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("meterhouse.orchestration.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["type_name"] = lambda value: type(value).__name__
    return environment


def _sort_values[Value](values: dict[str, Value], leading_keys: list[str]) -> list[Value]:
    """Return the `values` of `leading_keys` in that order, followed by the other values."""
    return [values[key] for key in dict.fromkeys([*leading_keys, *values]) if key in values]


def _list_failed_conditions(stage: Row, checks: list[Check]) -> list[str]:
    return [
        check.condition
        for check in checks
        if check.stage_name == stage["stage"] and not check.passed
    ]


def _needs_section(stage: Row, checks: list[Check]) -> bool:
    """Return whether `stage` has a SectionSpec, or has a problem to report in a generic section."""
    if stage["stage"] in SECTION_SPECS:
        return True
    has_problem = is_outdated(stage) or bool(_list_failed_conditions(stage, checks))
    return has_problem and stage["status"] != "skipped"


def _build_section(stage: Row, tables: PublishedTables, checks: list[Check]) -> Section:
    name, title = stage["stage"], format_stage_title(stage["stage"])
    spec = SECTION_SPECS.get(name, SectionSpec(title))
    findings, figures = list[Finding](), SectionFigures()
    if spec.build_figures:
        with ignore_outdated_schema(stage):
            findings, figures = FINDING_BUILDERS[name](tables), spec.build_figures(tables)
    notice = _describe_status(stage, bool(findings))
    if spec.build_figures and not notice and not findings:
        notice = "This ran, but has no figures that can be shown."
    conditions = {"Simulated data": stage["is_simulated"], "Out of date": is_outdated(stage)}
    return Section(
        stage_name=name,
        status=stage["status"],
        title=title,
        spec=spec,
        findings=findings,
        figures=figures,
        notice=notice,
        failed_conditions=_list_failed_conditions(stage, checks),
        badges=[badge for badge, applies in conditions.items() if applies],
    )


def _describe_status(stage: Row, has_findings: bool) -> str:
    """Return why `stage` is not current. Error messages are omitted, as they can name a meter."""
    finished_date = format_date(stage["finished_at"])
    if stage["status"] == "skipped":
        return f"This was skipped. {format_sentence(stage['note'] or '')}"
    if stage["status"] == "not_run":
        return "This has not been run yet, so there are no figures."
    if stage["status"] == "failed":
        results = (
            f"These figures are from {finished_date}." if has_findings else "It has no figures."
        )
        return (
            f"The last run of this stage failed. {results} "
            "The command “meterhouse status” says why."
        )
    if stage["is_stale"]:
        return (
            "This is out of date: the data, the settings or Meterhouse itself have changed since "
            f"it was worked out on {finished_date}."
        )
    return ""
