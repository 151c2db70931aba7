"""`meterhouse ui`: Dagster's web server and daemon, on loopback."""

import os
import signal
import socket
import sys
from pathlib import Path

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.defs.assets.instance import ensure_dagster_home
from meterhouse.orchestration.defs.assets.refresh import build_definitions
from meterhouse.orchestration.paths import STUDY_VARIABLE, StudyPaths

LOOPBACK_ADDRESS = "127.0.0.1"
DEFINITIONS_MODULE = "meterhouse.orchestration.definitions"


def start_ui(paths: StudyPaths, port: int, workspace_file: Path | None) -> None:
    """Replace this process with `dagster dev`."""
    try:
        socket.create_server((LOOPBACK_ADDRESS, port)).close()
    except OSError as error:
        raise UserError(
            f"Port {port} is unavailable ({error.strerror}). Choose another with --port.",
            code="port_unavailable",
        ) from None
    build_definitions(paths)  # reports invalid definitions here, and caches dbt's parse
    dagster_home = ensure_dagster_home(paths)
    command = [sys.executable, "-m", "dagster", "dev", "--log-level", "warning"]
    command += ["--host", LOOPBACK_ADDRESS, "--port", str(port)]
    if workspace_file:
        command += ["--workspace", str(workspace_file.resolve())]
    else:
        command += ["--module-name", DEFINITIONS_MODULE]
    os.environ.update(
        {
            STUDY_VARIABLE: str(paths.directory),
            "DAGSTER_HOME": str(dagster_home),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "PYTHONWARNINGS": "ignore",
        }
    )
    # Dagster imports from its working directory, and loads any .env file there.
    os.chdir(dagster_home)
    # A shell starts background jobs with SIGINT ignored, and Dagster handles SIGTERM as SIGINT.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    print(
        f"Dagster is starting at http://{LOOPBACK_ADDRESS}:{port}. Stop it with Ctrl-C.", flush=True
    )
    os.execv(sys.executable, command)
