"""`meterhouse dbt`: run a dbt command on a study's data. It stores and publishes nothing."""

from collections.abc import Sequence

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.api import Study
from meterhouse.orchestration.defs import discover_model_stages, load_study_config
from meterhouse.orchestration.storage.table_store import open_store, read_manifest
from meterhouse.orchestration.warehouse.sandbox import DOCS_COMMAND, DbtCommand, Sandbox
from meterhouse.orchestration.warehouse.user_project import load_user_project, read_user_files


def run_dbt_command(study: Study, arguments: Sequence[str]) -> None:
    """Run dbt with `arguments` on the built-in models and those in the study's dbt directory."""
    paths, command = study.paths, DbtCommand.from_arguments(arguments)
    config = load_study_config(paths.study_file)
    if not read_manifest(paths).file_versions:
        raise UserError(
            f"{paths.directory} has no data yet. Read its input files with "
            "`meterhouse run --stage warehouse`.",
            code="no_results",
        )
    result_tables = [table for stage in discover_model_stages().values() for table in stage.outputs]
    project = load_user_project(paths, read_user_files(paths), result_tables)
    with open_store(paths) as store:
        sandbox = Sandbox(store, config, project, result_tables)
        sandbox.run_command(command)
        if command.name == DOCS_COMMAND and "help" not in command.options:
            docs_file = sandbox.move_docs(paths.store_directory / "dbt_docs")
            print(f"Documentation: {docs_file}")
