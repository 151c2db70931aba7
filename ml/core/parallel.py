"""Parallel execution of model tasks, with a progress bar."""

import os
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar

import rich.progress
from rich.console import Console

from meterhouse.ml.core.fault_injection import trigger_fault_point
from meterhouse.ml.core.startup import configure_garbage_collector

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS"), "1"
)
PARENT_POLL_SECONDS = 0.5

console = Console(stderr=True, highlight=False, markup=False, force_jupyter=False)
_current_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    """Iterate over `items`, with a progress bar if stderr is a terminal."""
    return rich.progress.track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )


def limit_to_one_thread() -> None:
    """Limit numerical libraries to one thread. Call it before they are imported."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)


def _initialize_worker(parent_pid: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    configure_garbage_collector()
    threading.Thread(target=exit_with_parent, daemon=True).start()


def create_process_pool(worker_count: int) -> Executor:
    """Return a pool of single-threaded workers that exit if this process is killed.

    Unlike multiprocessing's workers, loky's do not re-execute the calling script, so a script
    needs no `if __name__ == "__main__"` guard.
    """
    import loky

    return loky.ProcessPoolExecutor(
        worker_count,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        # loky would mistake the import of PyTorch for a memory leak, and restart the worker.
        env=SINGLE_THREAD_ENVIRONMENT | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"},
    )


@contextmanager
def use_executor(executor: Executor | None) -> Iterator[None]:
    """Make `map_in_parallel` submit to `executor` within the block. It is not shut down."""
    token = _current_executor.set(executor)
    try:
        yield
    finally:
        _current_executor.reset(token)


def _run_pickled_task(payload: bytes) -> bytes:
    """Run a pickled (function, argument) pair and return the pickled result.

    Tasks are sent as bytes because PyTorch opens a file descriptor for each tensor that
    multiprocessing sends, and Dask interprets tuples as task graphs.
    """
    trigger_fault_point("worker_task")
    function, task = pickle.loads(payload)
    return pickle.dumps(function(task))


def map_in_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], description: str
) -> list[Result]:
    """Apply `function` to `tasks` on the current executor, or serially, and keep their order.

    `function` and `tasks` must be picklable, single-threaded and deterministic.
    """
    executor = _current_executor.get()
    if executor is None or len(tasks) < 2:
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):  # as in a worker, so that sums round identically
            return [function(task) for task in track_progress(tasks, description)]
    futures = [executor.submit(_run_pickled_task, pickle.dumps((function, task))) for task in tasks]
    try:
        return [pickle.loads(future.result()) for future in track_progress(futures, description)]
    finally:
        for future in futures:
            future.cancel()
