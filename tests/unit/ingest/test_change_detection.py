"""Which file versions are active, and in what order, as input files change."""

import os

import pytest

from meterhouse.orchestration.defs import load_study_config
from meterhouse.orchestration.ingest import landing
from meterhouse.orchestration.ingest.change_detection import (
    ingest_source,
    list_active_file_versions,
)
from meterhouse.orchestration.ingest.discovery import find_files, match_path
from meterhouse.orchestration.ingest.file_statistics import compute_hash_bucket
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.table_store import open_store, read_manifest
from tests.support.studies import expect_error, ingest_rows, write_files

TIMEZONE = 'timezone = "UTC"\n'
STUDY_TOML = TIMEZONE + '[[readings]]\npath = "in/**/*.csv"\n'


def build_csv(*values, first_hour=0):
    rows = (
        f"m,2021-06-14 {hour:02d}:00,{value}\n" for hour, value in enumerate(values, first_hour)
    )
    return "meter_id,timestamp,value\n" + "".join(rows)


def ingest_changes(study_directory, files=None):
    """Write `files` and ingest. Return the count of files read, and the active values in order."""
    paths = StudyPaths(write_files(study_directory, files or {}))
    with open_store(paths) as store:
        result = ingest_source(store, load_study_config(paths.study_file), "readings")
    return result.file_count, ingest_rows(study_directory)["value"].to_list()


def test_versions_are_ordered_by_run_then_path_and_not_by_mtime(tmp_path):
    files = {"study.toml": STUDY_TOML, "in/c.csv": build_csv(2), "in/b.csv": build_csv(1)}
    assert ingest_changes(tmp_path, files) == (2, [1, 2])
    write_files(tmp_path, {"in/a.csv": build_csv(3)})
    os.utime(tmp_path / "in/a.csv", (0, 0))
    os.utime(tmp_path / "in/b.csv")
    assert ingest_changes(tmp_path) == (1, [1, 2, 3])


def test_change_is_detected_with_same_size_and_mtime(tmp_path):
    ingest_changes(tmp_path, {"study.toml": STUDY_TOML, "in/a.csv": build_csv(1)})
    stat = (tmp_path / "in/a.csv").stat()
    write_files(tmp_path, {"in/a.csv": build_csv(2)})
    os.utime(tmp_path / "in/a.csv", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert ingest_changes(tmp_path) == (1, [2])


@pytest.fixture
def two_file_study(tmp_path):
    files = {"study.toml": STUDY_TOML, "in/a.csv": build_csv(1), "in/b.csv": build_csv(2)}
    ingest_changes(tmp_path, files)
    return tmp_path


def test_renamed_file_keeps_its_order_and_deleted_file_keeps_its_rows(two_file_study):
    (two_file_study / "in/z").mkdir()
    (two_file_study / "in/a.csv").rename(two_file_study / "in/z/a.csv")
    (two_file_study / "in/b.csv").unlink()
    assert ingest_changes(two_file_study) == (0, [1, 2])


def test_new_file_with_deleted_content_is_a_later_version(two_file_study):
    (two_file_study / "in/a.csv").unlink()
    assert ingest_changes(two_file_study, {"in/c.csv": build_csv(1)}) == (1, [1, 2, 1])


def test_appended_file_supersedes_its_version_and_rolling_file_keeps_history(tmp_path):
    ingest_changes(tmp_path, {"study.toml": STUDY_TOML, "in/a.csv": build_csv(1)})
    assert ingest_changes(tmp_path, {"in/a.csv": build_csv(1, 2)}) == (1, [1, 2])
    assert ingest_changes(tmp_path, {"in/a.csv": build_csv(3, first_hour=2)}) == (1, [1, 2, 3])


def test_blank_in_changed_file_keeps_previous_value(tmp_path):
    ingest_changes(tmp_path, {"study.toml": STUDY_TOML, "in/a.csv": build_csv(1)})
    assert ingest_changes(tmp_path, {"in/a.csv": build_csv("", 2)}) == (1, [1, 2, None])


def test_invalid_file_aborts_transaction_and_preserves_order(tmp_path):
    files = {"study.toml": STUDY_TOML, "in/a.csv": "invalid", "in/b.csv": build_csv(2)}
    with expect_error("missing_column", "in/a.csv"):
        ingest_changes(tmp_path, files)
    assert ingest_changes(tmp_path, {"in/a.csv": build_csv(1)}) == (2, [1, 2])


def test_fault_point_is_after_file_write_and_before_commit(tmp_path, monkeypatch):
    paths, observed_states = StudyPaths(tmp_path), []

    def record_state(name):
        stored_files = list((paths.store_directory / "files").iterdir())
        observed_states.append((name, len(stored_files), read_manifest(paths).file_versions))

    monkeypatch.setattr(landing, "trigger_fault_point", record_state)
    ingest_changes(tmp_path, {"study.toml": STUDY_TOML, "in/a.csv": build_csv(1)})
    assert observed_states == [("after_file_landed", 1, [])]


def test_versions_keep_their_configs_when_blocks_are_reordered(tmp_path):
    import_block = '[[readings]]\npath = "a.csv"\n'
    export_block = import_block + 'channel = "export"\ncolumns = { value = "exported" }\n'
    content = "meter_id,timestamp,value,exported\nm,2021-06-14 00:00,1,9\n"
    ingest_changes(
        tmp_path, {"study.toml": TIMEZONE + import_block + export_block, "a.csv": content}
    )
    (tmp_path / "a.csv").unlink()
    ingest_changes(tmp_path, {"study.toml": TIMEZONE + export_block + import_block})
    paths = StudyPaths(tmp_path)
    versions = list_active_file_versions(
        read_manifest(paths), load_study_config(paths.study_file), "readings"
    )
    totals = {config.channel: version.statistics.value_total for version, config in versions}
    assert totals == {"import": 1, "export": 9}


def test_hash_bucket_values_are_stable():
    assert [compute_hash_bucket(meter_id) for meter_id in (None, "a", "123456789")] == [0, 3, 38]


@pytest.mark.parametrize(
    ("study_toml", "code", "message"),
    [
        (
            STUDY_TOML.replace("in/", "out/"),
            "no_matching_files",
            'readings[1].path: no file matches "out/',
        ),
        (
            STUDY_TOML + '[[readings]]\npath = "in/a.csv"\nunit = "Wh"',
            "ambiguous_path",
            "matched by two",
        ),
        (
            STUDY_TOML + '[[readings]]\npath = "in/a.csv"\nchannel = "export"',
            "ambiguous_path",
            "matched by two",
        ),
    ],
)
def test_unmatched_or_overlapping_patterns_are_rejected(tmp_path, study_toml, code, message):
    with expect_error(code, message):
        ingest_changes(tmp_path, {"study.toml": study_toml, "in/a.csv": build_csv(1)})


def test_ambiguous_placeholder_is_rejected():
    with expect_error("ambiguous_path", "site or site_1"):
        match_path("{meter_id}_*.csv", "site_1_2021.csv")
    assert match_path("{meter_id}_????.csv", "site_1_2021.csv") == {"meter_id": "site_1"}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a [1]/*.csv", ["a [1]/X.CSV"]),
        ("a [0-9]/*.csv", ["a 1/y.csv"]),
        ("./a 1/*", ["a 1/y.csv"]),
        ("**/*.csv", ["a 1/y.csv", "a [1]/X.CSV"]),
        ("a 1/{meter_id}.csv", ["a 1/y.csv"]),
    ],
)
def test_find_files_agrees_with_match_path(tmp_path, pattern, expected):
    paths = ["a [1]/X.CSV", "a 1/y.csv", "a 1/~$y.csv", ".hidden/z.csv"]
    write_files(tmp_path, dict.fromkeys(paths, ""))
    assert find_files(pattern, tmp_path) == expected
    assert all(match_path(pattern, path) is not None for path in expected)
