"""Executors for model tasks: a local process pool, or a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import AbstractContextManager, contextmanager

import loky

from meterhouse.ml.core.errors import MeterhouseError, UserError
from meterhouse.ml.core.parallel import create_process_pool, limit_to_one_thread
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.hashing import compute_code_hash

CONNECT_TIMEOUT_SECONDS = 10


class ExecutorProvider:
    """Opens the executor that `config` selects.

    The process pool is reused between stages, because its workers take seconds to import their
    libraries. `close` shuts it down.
    """

    def __init__(self, config: StudyConfig) -> None:
        self._config = config
        self._process_pool: Executor | None = None

    def open_executor(self) -> AbstractContextManager[Executor]:
        address = self._config.dask_scheduler
        return _open_dask_executor(address) if address else self._open_process_pool()

    def close(self) -> None:
        if self._process_pool:
            self._process_pool.shutdown(kill_workers=True)  # type: ignore[call-arg]
        self._process_pool = None

    @contextmanager
    def _open_process_pool(self) -> Iterator[Executor]:
        if self._process_pool is None:
            self._process_pool = create_process_pool(self._config.workers or loky.cpu_count())
        try:
            yield self._process_pool
        except BrokenExecutor:
            self.close()
            raise MeterhouseError(
                "A worker process was killed, most likely because memory ran out. "
                "Lower `workers` in study.toml, and run again.",
                code="worker_killed",
            ) from None


def _compute_model_code_hash() -> str:
    return compute_code_hash("ml/**/*.py", libraries=("imitation",))


@contextmanager
def _open_dask_executor(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise UserError(
            "dask_scheduler needs the `dask` extra: pip install '.[dask]'", code="missing_extra"
        ) from None
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
    except ValueError as error:
        raise UserError(
            f'dask_scheduler: "{address}" is not an address ({error}).', code="invalid_config"
        ) from None
    except OSError:
        raise MeterhouseError(
            f"No Dask scheduler with a worker responded at {address} within "
            f"{CONNECT_TIMEOUT_SECONDS} s. Start one, or remove dask_scheduler to run locally.",
            code="dask_unreachable",
        ) from None
    with client:
        # Fits in one process would share its random state.
        if max(client.nthreads().values()) > 1:
            raise UserError(
                'Start the Dask workers with --nworkers "$(nproc)" --nthreads 1.',
                code="dask_worker_multithreaded",
            )
        client.run(limit_to_one_thread)
        if set(client.run(_compute_model_code_hash).values()) != {_compute_model_code_hash()}:
            raise UserError(
                "Install the same Meterhouse release and extras on every Dask worker.",
                code="dask_version_mismatch",
            )
        # The scheduler retains each task's arguments, so it can reassign a lost task.
        with client.get_executor(pure=False) as executor:
            yield executor
