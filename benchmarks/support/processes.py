"""Wall time and peak memory of commands, and wall time of code blocks."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

METERHOUSE_COMMAND = [str(Path(sys.executable).with_name("meterhouse"))]


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.1f} GB"


def build_python_command(code: str) -> list[str]:
    return [sys.executable, "-c", code]


@contextlib.contextmanager
def record_duration(name: str, durations: dict[str, float]) -> Iterator[None]:
    """Store the block's wall time, in seconds, in `durations[name]`."""
    started_at = time.perf_counter()
    yield
    durations[name] = time.perf_counter() - started_at


def measure_median_seconds(function: Callable[[], object], repeat_count: int) -> float:
    durations: dict[str, float] = {}
    for index in range(repeat_count):
        with record_duration(str(index), durations):
            function()
    return statistics.median(durations.values())


def measure_command(command: Sequence[str]) -> ResourceUsage:
    """Run `command`, sampling its process tree's memory, less mapped files, at 10 Hz."""
    started_at, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while True:
            with contextlib.suppress(psutil.NoSuchProcess):
                tree = [process, *process.children(recursive=True)]
                samples = (member.memory_info() for member in tree)
                total_bytes = sum(sample.rss - getattr(sample, "shared", 0) for sample in samples)
                peak_bytes = max(peak_bytes, total_bytes)
            with contextlib.suppress(psutil.TimeoutExpired):
                exit_status = process.wait(0.1)
                break
    if exit_status:
        raise subprocess.CalledProcessError(exit_status, command)
    return ResourceUsage(time.perf_counter() - started_at, peak_bytes / 1e9)
