"""Helpers for small studies on disk, built with the real DuckDB and dbt."""

import functools
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl
import pytest

from benchmarks.support.paths import DATA_DIRECTORY
from meterhouse.ml.core.errors import MeterhouseError
from meterhouse.orchestration.config.schema import SOURCE_NAMES
from meterhouse.orchestration.defs import load_stage_graph, load_study_config
from meterhouse.orchestration.ingest.change_detection import (
    ingest_source,
    list_active_file_versions,
)
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.publication import publish_results
from meterhouse.orchestration.storage.table_store import open_store, read_manifest
from meterhouse.orchestration.warehouse.batch_builder import build_warehouse, compute_warehouse_key
from meterhouse.orchestration.warehouse.dbt_runner import parse_project

CLI_COMMAND = [sys.executable, "-c", "from meterhouse.orchestration.cli.app import main; main()"]
FAST_REWARDS_CONFIG = (
    "[rewards]\nseeds = 1\nadversarial_rounds = 2\nenvironments = 64\nmax_subclusters = 0\n"
)

requires_real_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="../shared/data is absent"
)


def write_files(directory, contents_by_path):
    for name, content in contents_by_path.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


@functools.cache
def _parse_project_once():
    directory = tempfile.TemporaryDirectory()
    return directory, parse_project(StudyPaths(Path(directory.name)))


def copy_dbt_parse_cache(study_directory):
    """Save a dbt parse. The built-in project is the same for every study."""
    _, cache = _parse_project_once()
    target = StudyPaths(study_directory).store_directory / "dbt" / cache.name
    shutil.copytree(cache, target, dirs_exist_ok=True)


def ingest_rows(study_directory, source_name="readings"):
    """Ingest one source and return its landed rows, without running dbt."""
    paths = StudyPaths(study_directory)
    config = load_study_config(paths.study_file)
    with open_store(paths) as store:
        ingest_source(store, config, source_name)
        versions = list_active_file_versions(store.manifest, config, source_name)
        scans = (store.scan_files([version.landed_file]) for version, _ in versions)
        return pl.concat(scans).collect()


def build_study(study_directory):
    """Do the work of `meterhouse run --stage warehouse`, without Dagster."""
    copy_dbt_parse_cache(study_directory)
    paths = StudyPaths(study_directory)
    config = load_study_config(paths.study_file)
    with open_store(paths) as store:
        for source_name in SOURCE_NAMES:
            ingest_source(store, config, source_name)
        state = store.manifest.stages.get("warehouse")
        if state is None or state.cache_key != compute_warehouse_key(store.manifest, config):
            build_warehouse(store, config)
        publish_results(store, config, load_stage_graph(paths))
    return study_directory


def query_rows(study_directory, sql, *parameters):
    with duckdb.connect(str(study_directory / "warehouse.duckdb"), read_only=True) as database:
        return database.execute(sql, parameters).fetchall()


def read_model_directories(study_directory):
    stages = read_manifest(StudyPaths(study_directory)).stages
    return {name: state.models for name, state in stages.items()}


def run_cli(*arguments, **options):
    command = [*CLI_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def get_error_code(result):
    """Return the code at the end of a CLI process's error message, or None."""
    match = re.search(r"\[(\w+)\]\s*\Z", result.stderr)
    return match and match[1]


@contextmanager
def expect_error(code, *message_parts):
    """Assert that the block raises an error with `code`, whose message has `message_parts`."""
    with pytest.raises(MeterhouseError) as exc_info:
        yield exc_info
    assert exc_info.value.code == code, exc_info.value
    for part in message_parts:
        assert part in str(exc_info.value)
