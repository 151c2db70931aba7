"""Model tasks on local worker processes, and on a real Dask cluster."""

import multiprocessing
import os
import shutil
import socket
from contextlib import closing

import distributed
import pytest

from meterhouse.ml.core.fault_injection import FAULT_POINT_VARIABLE
from meterhouse.ml.core.parallel import map_in_parallel, use_executor
from meterhouse.ml.synthetic.scenario import Scenario
from meterhouse.orchestration.cli.demo import write_demo
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.modelling import executors
from meterhouse.orchestration.paths import StudyPaths
from tests.support.studies import (
    FAST_REWARDS_CONFIG,
    build_study,
    expect_error,
    query_rows,
    run_cli,
    write_files,
)


def create_provider(**settings):
    config = StudyConfig(timezone="UTC", readings=[{"path": "r"}], **settings)
    return closing(executors.ExecutorProvider(config))


def map_on_provider(provider, function, tasks):
    with provider.open_executor() as executor, use_executor(executor):
        return map_in_parallel(function, tasks, "Testing")


@pytest.mark.slow
def test_dask_results_equal_local_results_when_a_worker_is_killed(tmp_path):
    local = tmp_path / "local"
    write_demo(StudyPaths(local), Scenario(household_count=60, summers_only=True))
    toml = (local / "study.toml").read_text() + FAST_REWARDS_CONFIG
    build_study(write_files(local, {"study.toml": toml}))
    remote = shutil.copytree(local, tmp_path / "remote")
    assert run_cli("run", local, "--stage", "rewards").returncode == 0

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", local_directory=tmp_path, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        address, process_id = client.run(os.getpid).popitem()
        fault = {FAULT_POINT_VARIABLE: "worker_task"}  # its replacement does not inherit this
        client.run(lambda: os.environ.update(fault), workers=[address])
        write_files(
            remote, {"study.toml": f'dask_scheduler = "{cluster.scheduler_address}"\n{toml}'}
        )
        result = run_cli("run", remote, "--stage", "rewards")
        assert result.returncode == 0, result.stderr
        assert process_id not in client.run(os.getpid).values()
    for table in ("clusters", "reward_curves", "behaviour_shifts"):
        query = f"from results.{table} order by all"
        assert query_rows(remote, query) == query_rows(local, query) != []


def test_unreachable_scheduler_raises(monkeypatch):
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        with (
            create_provider(dask_scheduler=address) as provider,
            expect_error("dask_unreachable", address),
        ):
            map_on_provider(provider, abs, [-1, -2])


def test_killed_local_worker_raises_and_the_pool_is_replaced():
    with create_provider() as provider:
        with expect_error("worker_killed", "`workers`"):
            map_on_provider(provider, os._exit, [1, 1])
        assert map_on_provider(provider, abs, [-1, -2]) == [1, 2]


def test_closing_the_provider_terminates_its_workers():
    """Dagster's run process waits for its children, so it would otherwise never exit."""
    initial_children = set(multiprocessing.active_children())
    with create_provider() as provider:
        map_on_provider(provider, abs, [-1, -2])
        assert set(multiprocessing.active_children()) - initial_children
    assert set(multiprocessing.active_children()) <= initial_children
