"""Latency of Dagster's web UI, measured in Chromium and through its GraphQL API."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.support.browser import open_page
from benchmarks.support.processes import METERHOUSE_COMMAND, record_duration
from benchmarks.support.servers import query_graphql, start_server, wait_until

LOCATION_NAME = "meterhouse.orchestration.definitions"
LAUNCH_MUTATION = f"""mutation {{
    launchRun(executionParams: {{selector: {{
        repositoryLocationName: "{LOCATION_NAME}",
        repositoryName: "__repository__",
        jobName: "refresh"
    }}}}) {{ ... on LaunchRunSuccess {{ run {{ runId }} }} }}
}}"""
PAGES = {
    "the lineage": (f"locations/{LOCATION_NAME}/asset-groups/rewards", "reward_curves"),
    "an asset's page": ("assets/results/cooling", "is simulated"),
}
"""Each page's URL path, and a text that appears once it has loaded."""


@contextmanager
def start_timed_ui(study_directory: Path) -> Iterator[tuple[dict[str, float], Callable[[], float]]]:
    """Yield the start-up and page load times, and a function that times one refresh."""

    def build_command(port: int) -> list[str]:
        return [*METERHOUSE_COMMAND, "ui", str(study_directory), "--port", str(port)]

    started_at, discard = time.perf_counter(), subprocess.DEVNULL
    with start_server(build_command, stdout=discard, stderr=discard) as (address, _):
        durations = {"UI: start": time.perf_counter() - started_at}
        with open_page("data:text/html,", 1600, 2400) as session:
            for name, (path, text) in PAGES.items():
                with record_duration(f"UI: {name}", durations):
                    session.page.goto(f"{address}/{path}")
                    session.page.get_by_text(text, exact=True).first.wait_for()
        yield durations, lambda: _time_refresh(address)


def _time_refresh(address: str) -> float:
    """Return the seconds from the launch request to the run's end time."""
    launched_at = time.time()
    run_id = query_graphql(address, LAUNCH_MUTATION)["launchRun"]["run"]["runId"]
    query = f'{{ runOrError(runId: "{run_id}") {{ ... on Run {{ status endTime }} }} }}'
    wait_until(lambda: query_graphql(address, query)["runOrError"]["endTime"], 3600)
    run = query_graphql(address, query)["runOrError"]
    if run["status"] != "SUCCESS":
        raise RuntimeError(f"the run ended with status {run['status']}")
    return run["endTime"] - launched_at
