"""Start Dagster's web server on a free loopback port, and query its GraphQL API."""

import contextlib
import json
import os
import signal
import socket
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psutil


def wait_until[Result](condition: Callable[[], Result], timeout_seconds: float = 240) -> Result:
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the condition was still false after {timeout_seconds} s")
        time.sleep(1)
    return result


def query_graphql(address: str, query: str) -> Any:
    """Return the response's `data`, or None if the server is not reachable."""
    body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(f"{address}/graphql", body, headers)) as response:
            return json.load(response)["data"]
    except OSError:
        return None


@contextlib.contextmanager
def start_server(
    build_command: Callable[[int], Sequence[Any]], **popen_options: Any
) -> Iterator[tuple[str, psutil.Popen]]:
    """Run `build_command(port)`, and yield its address and process once it responds."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    process = psutil.Popen(build_command(port), start_new_session=True, **popen_options)
    try:
        wait_until(lambda: process.poll() is not None or query_graphql(address, "{ version }"))
        if process.poll() is not None:
            raise RuntimeError(f"the server exited with status {process.returncode}")
        yield address, process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
