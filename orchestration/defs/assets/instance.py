"""The Dagster instance, stored inside the study."""

import atexit
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import sqlalchemy

from meterhouse.ml.core.fault_injection import trigger_fault_point
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.locking import lock_study

INSTANCE_CONFIG = """\
telemetry:
  enabled: false
nux:
  enabled: false
# The study's lock serializes runs. A queue would count a killed run as running indefinitely.
run_coordinator:
  module: dagster.core.run_coordinator
  class: DefaultRunCoordinator
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
python_logs:
  managed_python_loggers: [meterhouse]
  python_log_level: INFO
"""


def ensure_dagster_home(paths: StudyPaths) -> Path:
    """Return the study's DAGSTER_HOME, creating it atomically if it does not exist."""
    if not paths.dagster_home.exists():
        with lock_study(paths), tempfile.TemporaryDirectory(dir=paths.store_directory) as parent:
            if not paths.dagster_home.exists():
                directory = Path(parent) / "dagster"
                directory.mkdir()
                (directory / "dagster.yaml").write_text(INSTANCE_CONFIG, encoding="utf-8")
                dg.DagsterInstance.from_config(str(_get_safe_path(directory))).dispose()
                trigger_fault_point("before_dagster_home_rename")
                directory.rename(paths.dagster_home)
    return _get_safe_path(paths.dagster_home)


def _get_safe_path(directory: Path) -> Path:
    """Return `directory`, or a symlink to it if Dagster would parse its path as a glob or URL."""
    if not set(str(directory)) & set("[*?%#"):
        return directory
    link = Path(tempfile.mkdtemp(prefix="meterhouse-")) / "dagster"
    link.symlink_to(directory)
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    return link


@contextmanager
def reduce_event_log_syncs() -> Iterator[None]:
    """Keep Dagster's SQLite databases open, and sync them only at checkpoints.

    Dagster otherwise reconnects and syncs twice for each event, which is several times slower.
    With SQLite's write-ahead log this cannot corrupt the database.
    """
    open_connections: dict[str, sqlite3.Connection] = {}

    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return  # a user's asset connected to another database
        file = connection.execute("pragma database_list").fetchone()[2]
        if connection.execute("pragma journal_mode").fetchone() == ("wal",):
            connection.execute("pragma synchronous = normal")
            if file not in open_connections:
                open_connections[file] = sqlite3.connect(file, check_same_thread=False)
                open_connections[file].execute("pragma schema_version").fetchall()

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", configure_connection)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "connect", configure_connection)
        for connection in open_connections.values():
            connection.close()
