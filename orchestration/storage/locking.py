"""The exclusive lock on a study. The operating system releases it if the process is killed."""

from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from meterhouse.ml.core.parallel import console
from meterhouse.orchestration.paths import StudyPaths


def _get_lock(paths: StudyPaths) -> filelock.BaseFileLock:
    paths.store_directory.mkdir(exist_ok=True)
    return filelock.FileLock(paths.store_directory / "lock", is_singleton=True)


@contextmanager
def lock_study(paths: StudyPaths) -> Iterator[None]:
    """Hold the lock, waiting for it if necessary. It is reentrant within a thread."""
    lock = _get_lock(paths)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        console.print("Another run holds this study's lock. Waiting for it to finish.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_study_locked(paths: StudyPaths) -> bool:
    """Return whether another process holds the lock. False without write permission."""
    try:
        with _get_lock(paths).acquire(blocking=False):
            return False
    except filelock.Timeout:
        return True
    except PermissionError:
        return False
