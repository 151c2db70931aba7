"""A study's own dbt models in DIR/dbt: their validation, and their build on the stored tables.

They form a dbt package next to a copy of the built-in project. The built-in models are built
without that package, so a mistake in it cannot affect them.
"""

import graphlib
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import duckdb

from meterhouse.ml.core.errors import MeterhouseError, UserError
from meterhouse.ml.core.results import TableSchema
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.manifest import StoredCheck, StoredTable
from meterhouse.orchestration.storage.sql import (
    COMPATIBLE_STORAGE,
    build_parquet_scan,
    connect_duckdb,
    quote_identifier,
    quote_literal,
    quote_table_name,
)
from meterhouse.orchestration.storage.table_store import TableStore
from meterhouse.orchestration.warehouse.dbt_runner import (
    OUTPUT_DIRECTORY,
    DbtParseError,
    load_project_nodes,
    prepare_working_directory,
    run_dbt_build,
)
from meterhouse.orchestration.warehouse.project import (
    DbtProject,
    Node,
    Nodes,
    compute_project_hash,
    compute_semantic_hash,
    get_table_name,
    is_stored,
    list_parents,
    load_builtin_project,
    read_project_files,
    select_nodes,
)
from meterhouse.orchestration.warehouse.records import evaluate_tests, get_file_name, store_table
from meterhouse.orchestration.warehouse.sources import INPUTS_DATABASE, create_table

USER_PACKAGE = "study"
USER_SCHEMA = "custom"
SANDBOX_DATABASE = "sandbox.duckdb"

_PACKAGE_DIRECTORY = f"dbt_packages/{USER_PACKAGE}"
_NON_MODEL_DIRECTORIES = ("macros", "tests")
_IGNORED_FILES = {"dbt_project.yml", "profiles.yml", "packages.yml"}
_PACKAGE_CONFIG = {
    "name": USER_PACKAGE,
    "model-paths": ["dbt"],
    "models": {
        USER_PACKAGE: {
            "+schema": USER_SCHEMA,
            "+materialized": "table",
            "+pre-hook": "reset disabled_optimizers",
        }
    },
}
_ENVIRONMENT_VARIABLE = re.compile(rb"""env_var\(\s*['"](\w+)""")
# Dagster's rule for the names of assets and checks.
_VALID_NAME = re.compile(r"[A-Za-z0-9_]+")


@dataclass(frozen=True)
class UserProject:
    """The validated models and tests of a study, with the built-in project that they refer to."""

    dbt_project: DbtProject
    nodes: Nodes
    """Those of both the study and the built-in project."""
    code_hash: str

    @property
    def user_nodes(self) -> Nodes:
        return {
            unique_id: node
            for unique_id, node in self.nodes.items()
            if node["package_name"] == USER_PACKAGE and node["resource_type"] in ("model", "test")
        }

    @property
    def input_tables(self) -> list[str]:
        """The qualified names of the stored tables that its models and tests read."""
        user_nodes = self.user_nodes
        parents = (
            parent for node in user_nodes.values() for parent in list_parents(node, self.nodes)
        )
        return sorted(
            {get_table_name(parent) for parent in parents if parent["unique_id"] not in user_nodes}
        )


def read_user_files(paths: StudyPaths) -> dict[str, bytes]:
    """Return the files in the study's dbt directory, or nothing if none of them is a model."""
    files = {
        name: content
        for name, content in read_project_files(paths.user_dbt_directory).items()
        if name not in _IGNORED_FILES and not name.endswith(".py")
    }
    return files if any(map(_is_model_file, files)) else {}


def _is_in_model_directory(file_name: str) -> bool:
    return PurePosixPath(file_name).parts[0] not in _NON_MODEL_DIRECTORIES


def _is_model_file(file_name: str) -> bool:
    return file_name.endswith(".sql") and _is_in_model_directory(file_name)


def load_user_project(
    paths: StudyPaths, user_files: Mapping[str, bytes], result_tables: Sequence[TableSchema]
) -> UserProject:
    """Parse and validate `user_files`, in which source('results', ...) offers `result_tables`.

    Raises:
        UserError: A file is invalid. The message names it.
    """
    builtin_files = load_builtin_project().files
    _validate_files(user_files, builtin_files)
    package_files = {
        f"dbt/{name}" if _is_in_model_directory(name) else name: content
        for name, content in user_files.items()
    } | {"dbt_project.yml": json.dumps(_PACKAGE_CONFIG).encode()}
    variable_names = _ENVIRONMENT_VARIABLE.findall(b"\n".join(user_files.values()))
    project = DbtProject(
        {
            **builtin_files,
            "packages.yml": json.dumps({"packages": [{"local": _PACKAGE_DIRECTORY}]}).encode(),
            "models/_results.yml": json.dumps(_build_results_source(result_tables)).encode(),
            **{f"{_PACKAGE_DIRECTORY}/{name}": content for name, content in package_files.items()},
        },
        "sandbox",
        tuple(
            (name, os.environ.get(name)) for name in sorted({*map(bytes.decode, variable_names)})
        ),
    )
    try:
        nodes = load_project_nodes(paths, project)
    except DbtParseError as error:
        message = str(error).split("Encountered an error:\n")[-1]
        raise UserError(
            f"dbt could not parse {paths.user_dbt_directory}:\n{message}", code="invalid_user_model"
        ) from None
    code_hash = compute_fingerprint(
        compute_semantic_hash(paths.user_dbt_directory, tuple(user_files), project.parse_key),
        project.environment,
        compute_project_hash(),
    )
    user_project = UserProject(project, nodes, code_hash)
    _validate_nodes(user_project, {table.qualified_name for table in result_tables})
    return user_project


def _build_results_source(result_tables: Sequence[TableSchema]) -> dict[str, Any]:
    tables = [
        {
            "name": table.name,
            "description": table.description,
            "columns": [
                {"name": name, "description": description}
                for name, description in table.column_descriptions.items()
            ],
        }
        for table in result_tables
    ]
    description = "The tables of the model stages."
    return {"sources": [{"name": "results", "description": description, "tables": tables}]}


def _build_user_error(file_name: str, cause: str) -> UserError:
    return UserError(f"{file_name}: {cause}", code="invalid_user_model")


def _validate_files(user_files: Mapping[str, bytes], builtin_files: Iterable[str]) -> None:
    """Raise for the mistakes that dbt reports without the file's name."""
    builtin_models = {
        PurePosixPath(name).stem for name in builtin_files if name.startswith("models/")
    }
    for name, content in user_files.items():
        if _is_model_file(name) and (stem := PurePosixPath(name).stem) in builtin_models:
            raise _build_user_error(f"dbt/{name}", f"{stem} is a built-in model. Rename the file.")
        try:
            content.decode()
        except UnicodeDecodeError:
            raise _build_user_error(f"dbt/{name}", "invalid encoding. Save it as UTF-8.") from None


def _validate_nodes(project: UserProject, result_table_names: set[str]) -> None:
    """Raise if a model or test cannot be built on the stored tables, or be a Dagster definition."""
    user_nodes, identifiers = project.user_nodes, set()
    for node in user_nodes.values():
        file_name, resource_type = get_file_name(node), node["resource_type"]
        name = node["alias"] if resource_type == "model" else node["name"]
        if not _VALID_NAME.fullmatch(name):
            cause = f'the {resource_type} name "{name}" may have only A-Z, a-z, 0-9 and _.'
            raise _build_user_error(file_name, cause)
        if (resource_type, name.lower()) in identifiers:
            raise _build_user_error(file_name, f"another {resource_type} is also named {name}.")
        identifiers.add((resource_type, name.lower()))
        if resource_type == "model" and (node["schema"] != USER_SCHEMA or is_stored(node)):
            cause = f"a model must be a table or view in schema {USER_SCHEMA}. Remove its config."
            raise _build_user_error(file_name, cause)
        for parent in list_parents(node, project.nodes):
            table_name = get_table_name(parent)
            is_readable = is_stored(parent) or table_name in result_table_names
            if not is_readable and parent["unique_id"] not in user_nodes:
                raise _build_user_error(
                    file_name,
                    f"{table_name} is not a stored table. Use ref() on a clean or marts model, or "
                    "source('results', ...).",
                )
    dependencies = {key: node["depends_on"]["nodes"] for key, node in user_nodes.items()}
    try:
        graphlib.TopologicalSorter(dependencies).prepare()
    except graphlib.CycleError as error:
        cycle = [get_file_name(user_nodes[unique_id]) for unique_id in error.args[1]]
        cause = f"its ref() calls form a cycle: {' -> '.join(cycle)}."
        raise _build_user_error(cycle[0], cause) from None


def write_sandbox_database(
    store: TableStore,
    config: StudyConfig,
    working_directory: Path,
    table_names: Iterable[str],
    empty_tables: Iterable[TableSchema] = (),
) -> None:
    """Create the sandbox target's database, with a view of each stored table in `table_names`.

    `empty_tables` are result tables that no stage has written.
    """
    queries = {}
    for name in table_names:
        files = (store.directory / file for file in store.manifest.list_table_files(name))
        queries[name] = build_parquet_scan(files)
    with connect_duckdb(working_directory / SANDBOX_DATABASE) as database:
        database.execute("begin")
        for table in empty_tables:
            queries[table.qualified_name] = f"main.{quote_identifier(table.name)}"
            create_table(database, queries[table.qualified_name], table.schema.to_frame())
        for name, relation in queries.items():
            schema = name.partition(".")[0]
            # The columns are those of the published table.
            projection = f"*, {config.simulated} as is_simulated" if schema == "results" else "*"
            database.execute(
                f"create schema if not exists {quote_identifier(schema)}; "
                f"create view {quote_table_name(name)} as select {projection} from {relation}"
            )
        database.execute("commit; checkpoint")


def build_user_models(
    store: TableStore, config: StudyConfig, project: UserProject
) -> tuple[dict[str, StoredTable], dict[str, StoredCheck]]:
    """Build and test the models of `project`. The caller commits the returned tables and checks.

    Raises:
        UserError: A model or test has invalid SQL.
        FailedTestsError: A blocking test failed.
    """
    working_directory = store.create_temporary_path()
    prepare_working_directory(store.paths, project.dbt_project, working_directory)
    connect_duckdb(working_directory / INPUTS_DATABASE).close()  # the profile attaches it
    write_sandbox_database(store, config, working_directory, project.input_tables)
    selection = ["--indirect-selection", "empty", "--select", f"package:{USER_PACKAGE}"]
    run = run_dbt_build(project.dbt_project, working_directory, selection)
    errors = [
        f"{get_file_name(project.nodes[result['unique_id']])}: {result['message']}"
        for result in run.results
        if result["status"] == "error"
    ]
    if errors:
        raise UserError("\n".join(errors), code="invalid_user_model")
    if run.error_text:
        raise MeterhouseError(
            f"dbt failed to build {store.paths.user_dbt_directory}:\n{run.error_text}",
            code="dbt_build_failed",
        )
    summary = f"The study's dbt models failed their tests, so schema {USER_SCHEMA} is unchanged."
    checks = evaluate_tests(run, project.nodes, summary, "user_model_check_failed")
    models = [
        model
        for model in select_nodes(project.user_nodes, "model")
        if model["config"]["materialized"] != "ephemeral"
    ]
    files = _export_models(models, working_directory)
    tables = {
        get_table_name(model): store_table(store, model, file)
        for model, file in zip(models, files, strict=True)
    }
    return tables, checks


def _export_models(models: Sequence[Node], working_directory: Path) -> list[Path]:
    """Copy each of `models` from the sandbox database to a Parquet file that can be published."""
    files = []
    with (
        connect_duckdb(working_directory / SANDBOX_DATABASE) as sandbox,
        connect_duckdb(working_directory / "trial.duckdb", **COMPATIBLE_STORAGE) as trial,
    ):
        for model in models:
            name = get_table_name(model)
            file = working_directory / OUTPUT_DIRECTORY / f"{name}.parquet"
            try:
                rows = sandbox.sql(f"from {quote_table_name(name)}")
                # Parquet would store a HUGEINT, the type of an integer sum, as a double.
                projection = ", ".join(
                    f"{column}::decimal(38) as {column}" if dtype.id == "hugeint" else column
                    for column, dtype in zip(
                        map(quote_identifier, rows.columns), rows.types, strict=True
                    )
                )
                sandbox.execute(
                    f"copy (select {projection} from {quote_table_name(name)}) "
                    f"to {quote_literal(str(file))} (format parquet, compression zstd)"
                )
                # A type that warehouse.duckdb's storage version lacks would fail its publication.
                trial.execute(
                    f"create or replace table trial as from {build_parquet_scan([file])} limit 0"
                )
            except duckdb.IOException:
                raise
            except duckdb.Error as error:
                raise _build_user_error(get_file_name(model), str(error)) from None
            files.append(file)
    return files
