"""Reading, migrating and committing the manifest."""

import json
import shutil
from datetime import timedelta

import pytest

from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.manifest import FORMAT_VERSION
from meterhouse.orchestration.storage.table_store import open_store, read_manifest
from tests.support.format_1 import extract_format_1_study, read_manifest_json
from tests.support.studies import expect_error


@pytest.fixture(scope="module")
def format_1_study(tmp_path_factory):
    return extract_format_1_study(tmp_path_factory.mktemp("format_1"))


@pytest.fixture
def paths(format_1_study, tmp_path):
    return StudyPaths(shutil.copytree(format_1_study, tmp_path / "study"))


def test_migration_preserves_every_stored_file(paths):
    original, files_directory = read_manifest_json(paths.directory), paths.store_directory / "files"
    stored_files = set(files_directory.iterdir())
    with open_store(paths) as store:
        with store.transaction() as manifest:
            manifest.report_version = "force a commit"
        store.delete_expired_files(retention_period=timedelta())
    assert set(files_directory.iterdir()) == stored_files
    migrated = read_manifest_json(paths.directory)
    assert migrated["format_version"] == FORMAT_VERSION
    assert (migrated["salt"], migrated["erased_meter_hashes"]) == (
        original["salt"],
        original["erased"],
    )
    assert [
        (version["path"], version["landed_file"], version["is_withdrawn"])
        for version in migrated["file_versions"]
    ] == [
        (version["path"], version["file"], version["is_withdrawn"])
        for version in original["deliveries"]
    ]
    assert read_manifest(paths).is_erased("sim-home-000012")


@pytest.mark.parametrize("key", ["file_versions", "is_withdrawn", "erased_meter_hashes", "models"])
def test_unknown_key_is_rejected(paths, key):
    text = read_manifest(paths).model_dump_json()
    paths.manifest.write_text(text.replace(f'"{key}":', '"renamed":'))
    with expect_error("corrupt_manifest", "renamed"):
        read_manifest(paths)


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 1}'])
def test_malformed_manifest_is_rejected(paths, text):
    paths.manifest.write_text(text)
    with expect_error("corrupt_manifest"):
        read_manifest(paths)


def test_newer_format_is_rejected(paths):
    paths.manifest.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with expect_error("store_format_too_new"):
        read_manifest(paths)


def test_failed_transaction_commits_nothing(paths):
    original = paths.manifest.read_bytes()
    with open_store(paths) as store:
        with pytest.raises(RuntimeError), store.transaction() as manifest:
            manifest.file_versions.clear()
            raise RuntimeError
        assert store.manifest.file_versions
    assert paths.manifest.read_bytes() == original
