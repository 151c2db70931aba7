"""Runs a user's dbt command in this process, on all of a study's data, in a temporary database.

Stored tables appear as views. Any other model that the command reads is built first.
"""

import contextlib
import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import click
from dbt.cli.main import cli, dbtRunner, dbtRunnerResult

from meterhouse.ml.core.errors import MeterhouseError, UserError
from meterhouse.ml.core.parallel import console
from meterhouse.ml.core.results import TableSchema
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE
from meterhouse.orchestration.storage.table_store import TableStore
from meterhouse.orchestration.warehouse.batch_builder import compute_warehouse_key
from meterhouse.orchestration.warehouse.batch_readings import build_readings_query
from meterhouse.orchestration.warehouse.dbt_runner import (
    build_common_arguments,
    build_dbt_environment,
    prepare_working_directory,
)
from meterhouse.orchestration.warehouse.partition_planner import list_reading_files, plan_partitions
from meterhouse.orchestration.warehouse.project import (
    Node,
    build_selection_arguments,
    find_ancestors,
    get_table_name,
    is_partitioned,
    list_parents,
    select_nodes,
)
from meterhouse.orchestration.warehouse.sources import BatchInputs, write_sources
from meterhouse.orchestration.warehouse.user_project import UserProject, write_sandbox_database

DOCS_COMMAND = ("docs", "generate")
_COMMANDS = (("build",), ("test",), ("show",), DOCS_COMMAND)
_SELECTION_OPTIONS = ("select", "exclude", "resource_type", "exclude_resource_type")
# Other options could write outside the study, use the network, or replace the project or profile.
_SUPPORTED_OPTIONS = {
    *_SELECTION_OPTIONS,
    *("indirect_selection", "inline", "limit", "output", "vars", "empty", "full_refresh"),
    *("fail_fast", "warn_error", "threads", "compile", "empty_catalog", "static", "show"),
    *("debug", "quiet", "log_format", "log_level", "use_colors", "printer_width", "help"),
}


@dataclass(frozen=True)
class DbtCommand:
    """A supported dbt command line. `options` has its values by dbt's parameter name."""

    name: tuple[str, ...]
    arguments: tuple[str, ...]
    options: Mapping[str, Any]

    @classmethod
    def from_arguments(cls, arguments: Sequence[str]) -> Self:
        """Parse `arguments`. Raise UserError for an unsupported command or option."""
        name = next((name for name in _COMMANDS if tuple(arguments[: len(name)]) == name), None)
        if name is None:
            raise UserError(
                f"`dbt {' '.join(arguments[:2])}` is not supported. Start with build, test, show "
                "or docs generate. To update the published tables, use `meterhouse run`.",
                code="unsupported_dbt_command",
            )
        command: Any = cli
        for word in name:
            command = command.commands[word]
        context = click.Context(command, help_option_names=["-h", "--help"])
        try:
            # The parser alone runs no callback, such as the one of --version that queries PyPI.
            values, positional, parameters = command.make_parser(context).parse_args(
                list(arguments[len(name) :])
            )
            for parameter in parameters:
                if parameter.name not in _SUPPORTED_OPTIONS:
                    raise click.UsageError(f"The option {parameter.opts[0]} is not supported.")
            if positional:
                raise click.UsageError(f'Unexpected argument "{positional[0]}".')
        except click.UsageError as error:
            raise UserError(
                f"dbt {' '.join(name)}: {error.format_message()}", code="unsupported_dbt_command"
            ) from None
        options = {parameter.name: values[parameter.name] for parameter in parameters}
        return cls(name, tuple(arguments), options)

    def list_selection_arguments(self) -> list[str]:
        """Return the options that make `dbt ls` list the nodes that this command executes."""
        arguments = []
        for name in _SELECTION_OPTIONS:
            for values in self.options.get(name, ()):
                arguments += [f"--{name.replace('_', '-')}", *values]
        for name in ("indirect_selection", "vars"):
            if name in self.options:
                arguments += [f"--{name.replace('_', '-')}", self.options[name]]
        return arguments


class Sandbox:
    """A temporary copy of the dbt project, in which all of the study's readings form one batch."""

    def __init__(
        self,
        store: TableStore,
        config: StudyConfig,
        project: UserProject,
        result_tables: Sequence[TableSchema],
    ) -> None:
        self._project, self._nodes, manifest = project, project.nodes, store.manifest
        self._directory = store.create_temporary_path()
        prepare_working_directory(store.paths, project.dbt_project, self._directory)

        reading_files = list_reading_files(manifest, config)
        batch = plan_partitions(reading_files, "")
        readings_query = build_readings_query(store, reading_files, batch)
        history = {node["name"]: () for node in self._nodes.values() if is_partitioned(node)}
        inputs = BatchInputs(reading_files, batch, readings_query, history)
        write_sources(store, config, inputs, self._directory)

        state = manifest.stages.get(WAREHOUSE_STAGE)
        is_current = state and state.cache_key == compute_warehouse_key(manifest, config)
        self._stored_names = set(state.tables) if state and is_current else set()
        if not is_current:
            console.print(
                "The stored warehouse is out of date, so models are built from the landed files."
            )
        written_results = {table.qualified_name for table in result_tables} & {
            name for stage in manifest.stages.values() for name in stage.tables
        }
        empty_tables = [
            table for table in result_tables if table.qualified_name not in written_results
        ]
        write_sandbox_database(
            store, config, self._directory, self._stored_names | written_results, empty_tables
        )

    def run_command(self, command: DbtCommand) -> None:
        """Build the models that `command` reads, then run it with dbt's output on the terminal."""
        arguments = list(command.arguments)
        if command.name == DOCS_COMMAND:
            arguments.append("--static")
        elif command.name == ("show",) and "indirect_selection" not in command.options:
            arguments += ["--indirect-selection", "empty"]  # a model's tests are not previewed
            command = DbtCommand.from_arguments(arguments)
        with contextlib.chdir(self._directory), _replace_environment(build_dbt_environment()):
            if "help" not in command.options:
                self._build_prerequisites(command)
            _raise_on_failure(self._invoke(arguments), f"dbt {' '.join(command.name)} failed.")

    def _invoke(self, arguments: Sequence[str]) -> dbtRunnerResult:
        return dbtRunner().invoke([*arguments, *build_common_arguments(self._project.dbt_project)])

    def _list_selected_nodes(self, command: DbtCommand) -> list[Node]:
        """Return the models and tests that `command` executes."""
        if command.name == ("show",) and not command.options.get("select"):
            return []
        options = ["--output", "json", "--output-keys", "unique_id", "--log-level", "none"]
        with contextlib.redirect_stdout(io.StringIO()):
            result = self._invoke(["ls", *command.list_selection_arguments(), *options])
        # The command itself reports an invalid selection.
        lines: Any = result.result or ()
        selected = (self._nodes.get(json.loads(line)["unique_id"]) for line in lines)
        excluded_types = ("source", "model") if command.name == ("test",) else ("source",)
        return [node for node in selected if node and node["resource_type"] not in excluded_types]

    def _list_prerequisites(self, command: DbtCommand) -> tuple[list[Node], list[Node]]:
        """Return the missing models whose rows `command` reads, and those that may be empty."""
        models = select_nodes(self._nodes, "model")
        if command.name == DOCS_COMMAND:
            return [], self._list_missing(models)
        selected = self._list_selected_nodes(command)
        inline_words = re.findall(r"\w+", command.options.get("inline", ""))
        with_rows = self._list_missing([model for model in models if model["name"] in inline_words])
        with_columns = []
        for node in selected:
            if node["resource_type"] == "unit_test":  # its fixtures take their inputs' types
                with_columns += self._list_missing_parents(list_parents(node, self._nodes))
            else:
                with_rows += self._list_missing_parents([node])
        built_by_command = selected if command.name == ("build",) else []
        with_rows, with_columns = (
            self._add_missing_ancestors([model for model in group if model not in built_by_command])
            for group in (with_rows, with_columns)
        )
        return with_rows, self._list_missing(
            [model for model in with_columns if model not in with_rows]
        )

    def _build_prerequisites(self, command: DbtCommand) -> None:
        with_rows, with_columns = self._list_prerequisites(command)
        shared_options = ["--vars", command.options["vars"]] if "vars" in command.options else []
        for prerequisites, options in ((with_rows, []), (with_columns, ["--empty"])):
            if prerequisites:
                selection = build_selection_arguments(prerequisites)
                result = self._invoke(["run", *selection, *options, *shared_options, "--quiet"])
                # A model that cannot be built only lacks its column types in the documentation.
                if command.name != DOCS_COMMAND:
                    _raise_on_failure(result, "A model that the command reads failed to build.")

    def _list_missing(self, models: Sequence[Node]) -> list[Node]:
        return [model for model in models if get_table_name(model) not in self._stored_names]

    def _is_missing_parent(self, child: Node, parent: Node) -> bool:
        # A partitioned model reads its parent's `partition_key`, which is not stored.
        return parent["resource_type"] == "model" and (
            is_partitioned(child) or get_table_name(parent) not in self._stored_names
        )

    def _list_missing_parents(self, children: Sequence[Node]) -> list[Node]:
        return [
            parent
            for child in children
            for parent in list_parents(child, self._nodes)
            if self._is_missing_parent(child, parent)
        ]

    def _add_missing_ancestors(self, models: Sequence[Node]) -> list[Node]:
        ancestors = find_ancestors(models, self._nodes, self._is_missing_parent)
        return list((ancestors | {model["unique_id"]: model for model in models}).values())

    def move_docs(self, output_directory: Path) -> Path:
        """Move the output of `docs generate`, and return the path of its self-contained page."""
        output_directory.mkdir(exist_ok=True)
        target_directory = self._directory / "target"
        for name in ("manifest.json", "catalog.json"):
            (target_directory / name).replace(output_directory / name)
        return (target_directory / "static_index.html").replace(output_directory / "index.html")


def _raise_on_failure(result: dbtRunnerResult, message: str) -> None:
    """Raise with dbt's exit status: 1 if a model or test failed, and 2 if dbt itself raised."""
    if isinstance(result.exception, KeyboardInterrupt):
        raise result.exception
    if result.exception:
        raise UserError(f"{message} {result.exception}", code="dbt_command_failed")
    if not result.success:
        raise MeterhouseError(message, code="dbt_command_failed")


@contextlib.contextmanager
def _replace_environment(environment: Mapping[str, str]) -> Iterator[None]:
    original_environment = dict(os.environ)
    os.environ.clear()
    os.environ.update(environment)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original_environment)
