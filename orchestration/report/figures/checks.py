"""The status of every stage and check. A check's `detail` can name a meter, so it is omitted."""

import re
from dataclasses import dataclass

from meterhouse.orchestration.report.elements import Cell, Element, HtmlTable
from meterhouse.orchestration.report.formatting import (
    FAILED_CHECK_BADGE,
    MISSING_VALUE,
    STAGE_TITLES,
    Row,
    format_date,
    format_sentence,
    format_stage_title,
    format_title,
)
from meterhouse.orchestration.report.published_tables import PublishedTables

REDACTED_DESCRIPTION = "A check whose description names a meter."
_SENTENCE_BOUNDARY = re.compile(r"(?<=\.)(?<!e\.g\.)(?<!i\.e\.)\s+")


@dataclass(frozen=True)
class Check:
    stage_name: str
    passed: bool
    condition: str
    """The first sentence of the check's description."""
    advice: str
    """The rest of the description: where to look and what to do."""


def split_description(description: str) -> tuple[str, str]:
    """Return the first sentence of `description` and the remainder, without Markdown backticks."""
    text = " ".join(description.replace("`", "").split())
    condition, *remainder = _SENTENCE_BOUNDARY.split(text, maxsplit=1)
    return format_sentence(condition), "".join(remainder)


def read_checks(tables: PublishedTables) -> list[Check]:
    """Return results.checks, redacting a description that contains a meter id.

    The stages in STAGE_TITLES have constant descriptions, which match an id only by chance.
    """
    checks = tables.read_result("checks")
    custom_checks = checks.filter(~checks["stage"].is_in(list(STAGE_TITLES)))
    redacted = tables.find_texts_with_meter_id(custom_checks["description"])
    return [
        Check(
            stage_name,
            passed,
            *split_description(REDACTED_DESCRIPTION if text in redacted else text),
        )
        for stage_name, passed, text in checks.select("stage", "passed", "description").iter_rows()
    ]


def build_status_tables(stages: list[Row], checks: list[Check]) -> list[Element]:
    """Return a table of `stages`, the rows of results.stages, and one of `checks`, failed first."""
    checks_by_stage = {
        stage["stage"]: [check for check in checks if check.stage_name == stage["stage"]]
        for stage in stages
    }
    stage_rows = [_build_stage_row(stage, checks_by_stage[stage["stage"]]) for stage in stages]
    ordered_checks = [check for stage_checks in checks_by_stage.values() for check in stage_checks]
    check_rows = [
        {
            "Section": format_stage_title(check.stage_name),
            "What the check asks": Cell(check.condition, "" if check.passed else check.advice),
            "Result": Cell("Passed") if check.passed else Cell("", badges=["Missed"]),
        }
        for check in sorted(ordered_checks, key=lambda check: check.passed)
    ]
    caption = "results.checks has what each one found."
    return [
        HtmlTable("Stages", "", stage_rows, text_column_count=3),
        HtmlTable("Every check", caption, check_rows, text_column_count=3, is_collapsed=True),
    ]


def _build_stage_row(stage: Row, checks: list[Check]) -> Row:
    is_stale = stage["is_stale"] and stage["status"] == "done"
    passed_count = sum(check.passed for check in checks)
    return {
        "Section": format_stage_title(stage["stage"]),
        "State": "Out of date" if is_stale else format_title(stage["status"]),
        "Worked out": format_date(stage["finished_at"]),
        "Checks passed": Cell(
            f"{passed_count} of {len(checks)}" if checks else MISSING_VALUE,
            badges=[] if passed_count == len(checks) else [FAILED_CHECK_BADGE],
        ),
    }
