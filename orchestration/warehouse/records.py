"""Converts dbt's models and test results to the store's records, and keeps their text current.

A test's `meta` may have `failure_unit` (what its failure count counts), `failure_query` (SQL on
the published tables that lists the failures) and `remedy`.
"""

import re
from pathlib import Path

import pyarrow.parquet as pq

from meterhouse.ml.core.errors import MeterhouseError
from meterhouse.orchestration.hashing import compute_file_digest
from meterhouse.orchestration.storage.manifest import StoredCheck, StoredTable
from meterhouse.orchestration.storage.table_store import TableStore
from meterhouse.orchestration.warehouse.dbt_runner import DbtRun
from meterhouse.orchestration.warehouse.project import (
    Node,
    Nodes,
    get_table_name,
    select_nodes,
)

_FAILURE_COUNT = re.compile(r"-?[\d,]+")


class FailedTestsError(MeterhouseError):
    """A blocking dbt test failed. `checks` has the result of every test that ran."""

    checks: dict[str, StoredCheck]


def is_blocking(test: Node) -> bool:
    return test["config"]["severity"].lower() == "error"


def describe_test(test: Node) -> str:
    """Return the condition that `test` checks, where its failures are listed, and the remedy."""
    condition = test["description"].strip() or f"The dbt test {test['name']} selects no rows."
    return f"{condition} If it fails: {_build_guidance(test)}"


def _build_guidance(test: Node) -> str:
    meta = test["config"]["meta"]
    # After a blocking failure nothing is published, so only dbt can reproduce the rows.
    if (query := meta.get("failure_query")) and not is_blocking(test):
        command = f'meterhouse sql DIR "{query}"'
    else:
        command = f"meterhouse dbt DIR -- show --select {test['name']}"
    remedy = meta.get("remedy") or f"Correct the model, or the test in {get_file_name(test)}."
    return f"List the rows with `{command}`. {remedy}"


def get_file_name(node: Node) -> str:
    """Return the path of a study's own model or test, relative to the study directory."""
    return f"dbt/{node['original_file_path'].removeprefix('dbt/')}"


def _build_check(test: Node, passed: bool, failure_count: int) -> StoredCheck:
    unit = test["config"]["meta"].get("failure_unit", "failing row(s)")
    detail = f"{failure_count:,} {unit}." + ("" if passed else f" {_build_guidance(test)}")
    return StoredCheck(passed=passed, detail=detail, description=describe_test(test))


def evaluate_tests(
    run: DbtRun, nodes: Nodes, error_summary: str, error_code: str
) -> dict[str, StoredCheck]:
    """Return a check for each test in `run`, by name.

    Raises:
        FailedTestsError: A blocking test failed. The message starts with `error_summary`.
    """
    checks, failures = {}, []
    for result in run.results:
        test, status = nodes[result["unique_id"]], result["status"]
        if test["resource_type"] != "test" or status == "skipped":
            continue
        check = checks[test["name"]] = _build_check(test, status == "pass", result["failures"] or 0)
        if status == "fail":
            location = "" if test["package_name"] == "meterhouse" else f" ({get_file_name(test)})"
            failures.append(f"  {test['name']}{location}: {check.detail}")
    if failures:
        error = FailedTestsError("\n".join([error_summary, *failures]), code=error_code)
        error.checks = checks
        raise error
    return checks


def count_rows(parquet_file: Path) -> int:
    return pq.read_metadata(parquet_file).num_rows


def _describe_columns(model: Node, parquet_file: Path) -> dict[str, str]:
    """Return the column descriptions of `model`, omitting columns that `parquet_file` lacks."""
    column_names = {name.lower(): name for name in pq.read_schema(parquet_file).names}
    return {
        column_names[name.lower()]: column["description"]
        for name, column in model["columns"].items()
        if name.lower() in column_names
    }


def store_table(store: TableStore, model: Node, parquet_file: Path) -> StoredTable:
    """Move the output of `model` into `store`. The caller commits the returned record."""
    return StoredTable(
        content_hash=compute_file_digest(parquet_file),
        row_count=count_rows(parquet_file),
        description=model["description"],
        columns=_describe_columns(model, parquet_file),
        is_meter_series=bool(model["config"]["meta"].get("meter_series")),
        files=[store.add_file(parquet_file, model["schema"] + "." + model["name"])],
    )


def commit_descriptions(store: TableStore, stage_name: str, nodes: Nodes) -> None:
    """Update the text of the tables and checks of `stage_name` from its dbt `nodes`."""
    with store.transaction() as manifest:
        state = manifest.stages[stage_name]
        for model in select_nodes(nodes, "model"):
            if table := state.tables.get(get_table_name(model)):
                table.description = model["description"]
                table.columns = _describe_columns(model, store.directory / table.files[0])
        for test in select_nodes(nodes, "test"):
            check = state.checks.get(test["name"])
            if check and (match := _FAILURE_COUNT.match(check.detail)):
                failure_count = int(match[0].replace(",", ""))
                state.checks[test["name"]] = _build_check(test, check.passed, failure_count)
        if state != store.manifest.stages[stage_name]:
            manifest.metadata_version = ""  # results.data_quality copies column descriptions
