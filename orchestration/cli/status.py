"""`meterhouse status`: each stage's state, and the pending input files."""

from rich.console import Console
from rich.table import Table

from meterhouse.orchestration.api import Study
from meterhouse.orchestration.defs import load_study_config
from meterhouse.orchestration.ingest.change_detection import find_pending_files
from meterhouse.orchestration.modelling.graph import REPORT_STAGE
from meterhouse.orchestration.storage.locking import is_study_locked
from meterhouse.orchestration.storage.table_store import read_manifest


def print_status(study: Study) -> None:
    paths, manifest = study.paths, read_manifest(study.paths)
    table = Table("stage", "state", "finished (UTC)", "failed checks", "note", box=None)
    for name, status in study.get_status().items():
        checks = manifest.stages[name].checks if name in manifest.stages else {}
        shows_stale = status.is_stale and status.finished_at is not None
        notes = [status.note, status.stale_reason if shows_stale else None]
        table.add_row(
            name,
            f"{status.status}, stale" if shows_stale else status.status.replace("_", " "),
            f"{status.finished_at:%Y-%m-%d %H:%M}" if status.finished_at else "",
            "\n".join(code for code, check in checks.items() if not check.passed),
            "\n".join(filter(None, notes)),
        )
    console = Console(markup=False, highlight=False)
    # Piped output is not wrapped, so that scripts can match on a whole row.
    console.width = console.width if console.is_terminal else 250
    console.print(table)
    if failure := manifest.failures.get(REPORT_STAGE):
        print(f"Publishing failed, so the database and report may be out of date: {failure}")
    config = load_study_config(paths.study_file)
    if pending := find_pending_files(paths.directory, config, manifest):
        print(f"{len(pending):,} new or modified file(s) are pending, such as {min(pending)}.")
    if is_study_locked(paths):
        print("A run is in progress.")
