"""Command-line arguments. Each command imports its implementation, to keep start-up fast."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meterhouse.ml.core.errors import MeterhouseError
from meterhouse.ml.core.startup import configure_garbage_collector
from meterhouse.orchestration.errors import translate_disk_full_error
from meterhouse.orchestration.paths import StudyPaths

if TYPE_CHECKING:
    from meterhouse.orchestration.api import Study

app = typer.Typer(
    help="Who changed their energy use in a shock, by how much, and whether it lasted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

StudyDirectory = Annotated[
    Path, typer.Argument(metavar="DIR", help="The study directory.", file_okay=False)
]


def _open_study(study_directory: Path) -> Study:
    from meterhouse.orchestration.api import open_study

    return open_study(study_directory)


@app.command("init")
def handle_init(study_directory: StudyDirectory) -> None:
    """Write a commented study.toml."""
    from meterhouse.orchestration.cli.init import write_study_template

    write_study_template(StudyPaths(study_directory))


@app.command("demo")
def handle_demo(
    study_directory: StudyDirectory,
    meters: Annotated[
        int, typer.Option(min=12, max=1_000_000, help="Households to simulate.")
    ] = 240,
    seed: Annotated[int, typer.Option(min=0, help="The simulation's random seed.")] = 0,
) -> None:
    """Write a simulated study, then run it."""
    from meterhouse.ml.synthetic.scenario import Scenario
    from meterhouse.orchestration.cli.demo import write_demo
    from meterhouse.orchestration.cli.run import run_study

    write_demo(StudyPaths(study_directory), Scenario(household_count=meters, seed=seed))
    run_study(_open_study(study_directory))


@app.command("run")
def handle_run(
    study_directory: StudyDirectory,
    stage: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Run only this stage and its ancestors: report, or a stage that "
            "`meterhouse status` lists, such as warehouse. May be repeated.",
        ),
    ] = None,
) -> None:
    """Materialize what is stale, and publish."""
    from meterhouse.orchestration.cli.run import run_study

    run_study(_open_study(study_directory), stage or ())


@app.command("sql")
def handle_sql(
    study_directory: StudyDirectory, query: Annotated[str, typer.Argument(help="DuckDB SQL.")]
) -> None:
    """Query the results: a table on a terminal, CSV when piped."""
    from meterhouse.orchestration.cli.sql import print_query_result

    print_query_result(_open_study(study_directory), query)


@app.command("ui")
def handle_ui(
    study_directory: StudyDirectory,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 3000,
    workspace: Annotated[
        Path | None, typer.Option(exists=True, help="A Dagster workspace file to load.")
    ] = None,
) -> None:
    """Start Dagster's web UI and the nightly schedule."""
    from meterhouse.orchestration.cli.ui import start_ui

    start_ui(_open_study(study_directory).paths, port, workspace)


@app.command("dbt")
def handle_dbt(
    study_directory: StudyDirectory,
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="build, test, show or docs generate."),
    ],
) -> None:
    """Run a dbt command on the study's data."""
    from meterhouse.orchestration.cli.dbt import run_dbt_command

    run_dbt_command(_open_study(study_directory), arguments)


@app.command("inspect")
def handle_inspect(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A file of readings.")],
    encoding: Annotated[str, typer.Option(help="Its text encoding, such as cp1252.")] = "utf-8",
) -> None:
    """Describe a file, and print a [[readings]] block for it."""
    from meterhouse.orchestration.cli.inspect import inspect_file

    inspect_file(file, encoding)


@app.command("status")
def handle_status(study_directory: StudyDirectory) -> None:
    """Show which stages are current, stale or failed, and which files are pending."""
    from meterhouse.orchestration.cli.status import print_status

    print_status(_open_study(study_directory))


@app.command("export")
def handle_export(
    study_directory: StudyDirectory,
    target: Annotated[
        Path, typer.Argument(help="A new file, or a new directory for CSV and Parquet.")
    ],
    file_format: Annotated[
        str | None,
        typer.Option(
            "--format", help="csv, parquet, xlsx or duckdb. Default: the target's extension."
        ),
    ] = None,
    table: Annotated[
        list[str] | None,
        typer.Option(help="A table or a schema. May be repeated. Default: results."),
    ] = None,
) -> None:
    """Copy published tables out of the study."""
    from meterhouse.orchestration.cli.export import export_tables

    export_tables(_open_study(study_directory), target, file_format, table or ())


@app.command("withdraw")
def handle_withdraw(
    study_directory: StudyDirectory,
    file: Annotated[Path, typer.Argument(help="Its path when it was read.")],
    earlier_versions: Annotated[
        bool, typer.Option("--earlier-versions", help="Keep the file's latest version.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Include it again.")] = False,
) -> None:
    """Exclude a file that was read, and update the results."""
    from meterhouse.orchestration.cli.removal import withdraw_file

    withdraw_file(_open_study(study_directory), file, earlier_versions, undo)


@app.command("erase")
def handle_erase(
    study_directory: StudyDirectory,
    meter_ids: Annotated[list[str], typer.Argument(metavar="METER_ID...")],
) -> None:
    """Permanently remove meters from everything stored, and update the results."""
    from meterhouse.orchestration.cli.removal import erase_and_refresh

    erase_and_refresh(_open_study(study_directory), meter_ids)


@app.command("tune")
def handle_tune(
    study_directory: StudyDirectory,
    trials: Annotated[int, typer.Option(min=1, help="In total, including earlier calls.")] = 20,
) -> None:
    """Search for better [rewards] settings. It can be interrupted and resumed."""
    from meterhouse.orchestration.cli.rewards import print_tuned_settings

    print_tuned_settings(_open_study(study_directory), trials)


@app.command("whatif")
def handle_whatif(
    study_directory: StudyDirectory,
    warming: Annotated[float, typer.Option(min=-10, max=10, help="Added to UTCI, in C.")] = 2.0,
) -> None:
    """Print each cluster's energy and peak in a warmer climate, for each season's behaviour."""
    from meterhouse.orchestration.cli.rewards import print_warming_scenario

    print_warming_scenario(_open_study(study_directory), warming)


def main() -> None:
    configure_garbage_collector()
    # Polars otherwise returns memory to the OS between batches, which slows reading by a third.
    os.environ.setdefault("POLARS_THP", "1")
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:5000,muzzy_decay_ms:0")
    try:
        with translate_disk_full_error():
            app()
    except MeterhouseError as error:
        print(f"Error: {error} [{error.code}]", file=sys.stderr)
        sys.exit(error.exit_status)
    except PermissionError as error:
        print(f"Error: {error} [permission_denied]", file=sys.stderr)
        sys.exit(1)
