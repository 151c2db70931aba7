"""Runs dbt in a subprocess, on a copy of the project, and caches the parsed project."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meterhouse.ml.core.errors import MeterhouseError
from meterhouse.orchestration.errors import DISK_FULL_MESSAGES
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.warehouse.project import DbtProject, Node, load_builtin_project

OUTPUT_DIRECTORY = "out"
"""Where the `parquet` materialization writes, relative to dbt's working directory."""

_CACHE_DIRECTORIES = {"batch": "dbt", "sandbox": "dbt-sandbox"}
_PARTIAL_PARSE_FILE = "partial_parse.msgpack"
_PARSE_ERROR_FILE = "parse_error.txt"
_DBT_ERROR_EXIT_STATUS = 2
_DBT_MAIN = (
    "from meterhouse.ml.core.startup import configure_garbage_collector as configure; configure(); "
    "from dbt.cli.main import cli; cli()"
)


class DbtParseError(MeterhouseError):
    """dbt rejected the project's files. The message is dbt's own."""


@dataclass(frozen=True)
class DbtRun:
    """The outcome of one dbt invocation."""

    results: list[dict[str, Any]]
    """The entries of run_results.json."""
    error_text: str
    """dbt's error messages, unless it succeeded or only tests failed."""


def build_dbt_environment() -> dict[str, str]:
    """Return this process's environment without DBT_ variables, which are for other projects."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DBT_")}
    return environment | {"DO_NOT_TRACK": "1"}


def build_common_arguments(project: DbtProject) -> list[str]:
    """Return the options of every dbt command that runs in a copy of `project`."""
    return [
        *("--project-dir", ".", "--profiles-dir", ".", "--target", project.target),
        *("--log-level-file", "none"),
    ]


def _write_project(project: DbtProject, working_directory: Path) -> None:
    project.write_files(working_directory)
    # dbt would otherwise load DBT_ variables from a .env file in a parent directory.
    (working_directory / ".env").touch()


def _invoke_dbt(
    project: DbtProject,
    working_directory: Path,
    arguments: Sequence[str],
    on_node_finished: Callable[[], None] | None = None,
) -> tuple[int, str]:
    """Run dbt with `arguments`. Return its exit status and its error messages."""
    command = [
        *(sys.executable, "-c", _DBT_MAIN, *arguments, *build_common_arguments(project)),
        *("--log-format", "json", "--no-populate-cache"),
    ]
    messages = []
    with subprocess.Popen(
        command,
        cwd=working_directory,
        env=build_dbt_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    ) as process:
        try:
            for line in process.stdout or ():
                event = json.loads(line)["info"] if line.startswith('{"data"') else {"msg": line}
                if event.get("name") in ("LogModelResult", "LogTestResult"):
                    if on_node_finished:
                        on_node_finished()
                elif event.get("level", "error") == "error":
                    messages.append(event["msg"].rstrip())
        except BaseException:
            process.kill()
            raise
    return process.returncode, "\n".join(messages or [f"exit status {process.returncode}"])


def parse_project(paths: StudyPaths, project: DbtProject | None = None) -> Path:
    """Return the directory with dbt's manifest.json for `project`, by default the built-in one.

    dbt starts only if the project's bytes have changed. A parse error is cached too.
    """
    project = project or load_builtin_project()
    cache_directory = paths.store_directory / _CACHE_DIRECTORIES[project.target]
    entry = cache_directory / project.parse_key
    if not entry.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_directory, prefix=".") as working_directory:
            target_directory = _run_parse(project, Path(working_directory))
            for outdated_entry in cache_directory.glob("[!.]*"):
                if outdated_entry != entry:
                    shutil.rmtree(outdated_entry, ignore_errors=True)
            try:
                target_directory.rename(entry)
            except OSError:
                if not entry.exists():  # otherwise a concurrent process has created it
                    raise
    if (entry / _PARSE_ERROR_FILE).exists():
        error_text = (entry / _PARSE_ERROR_FILE).read_text(encoding="utf-8")
        raise DbtParseError(error_text, code="dbt_parse_failed")
    return entry


def _run_parse(project: DbtProject, working_directory: Path) -> Path:
    """Run `dbt parse`, and return a directory with either the manifest or the parse error."""
    _write_project(project, working_directory)
    target_directory = working_directory / "target"
    target_directory.mkdir()
    exit_status, error_text = _invoke_dbt(project, working_directory, ["parse"])
    if exit_status:
        is_disk_full = any(message in error_text for message in DISK_FULL_MESSAGES)
        if exit_status != _DBT_ERROR_EXIT_STATUS or is_disk_full:  # transient, so not cached
            raise MeterhouseError(f"dbt parse failed:\n{error_text}", code="dbt_parse_failed")
        (target_directory / _PARSE_ERROR_FILE).write_text(error_text, encoding="utf-8")
    return target_directory


def load_project_manifest(paths: StudyPaths, project: DbtProject | None = None) -> dict[str, Any]:
    """Return dbt's manifest for `project`, by default the built-in one."""
    return json.loads((parse_project(paths, project) / "manifest.json").read_bytes())


def load_project_nodes(paths: StudyPaths, project: DbtProject | None = None) -> dict[str, Node]:
    """Return the models, tests, unit tests and sources of `project` by unique id."""
    manifest = load_project_manifest(paths, project)
    return manifest["nodes"] | manifest["sources"] | manifest["unit_tests"]


def prepare_working_directory(
    paths: StudyPaths, project: DbtProject, working_directory: Path
) -> None:
    """Create `working_directory` with a copy of `project` and of its cached parse."""
    (working_directory / OUTPUT_DIRECTORY).mkdir(parents=True)
    (working_directory / "target").mkdir()
    _write_project(project, working_directory)
    shutil.copy(parse_project(paths, project) / _PARTIAL_PARSE_FILE, working_directory / "target")


def run_dbt_build(
    project: DbtProject,
    working_directory: Path,
    selection_arguments: Sequence[str],
    on_node_finished: Callable[[], None] | None = None,
) -> DbtRun:
    """Run `dbt build`, without unit tests, in a prepared `working_directory`."""
    arguments = ["build", *selection_arguments, "--exclude-resource-type", "unit_test"]
    exit_status, error_text = _invoke_dbt(project, working_directory, arguments, on_node_finished)
    results_file = working_directory / "target" / "run_results.json"
    results = json.loads(results_file.read_bytes())["results"] if results_file.exists() else []
    statuses = {result["status"] for result in results}
    has_only_test_failures = "fail" in statuses and "error" not in statuses
    return DbtRun(results, error_text if exit_status and not has_only_test_failures else "")
