"""Upgrades of manifest.json from earlier formats.

They run in memory on every read, and are persisted by the next commit.
"""

from collections.abc import Callable
from typing import Any

from meterhouse.orchestration.hashing import compute_fingerprint

type JsonObject = dict[str, Any]


def _rename_keys(record: JsonObject, **new_names: str) -> None:
    for old_name, new_name in new_names.items():
        record[new_name] = record.pop(old_name)


def _migrate_format_1(manifest: JsonObject) -> None:
    """Rename keys, and give each stage a cache key that matches no current one."""
    _rename_keys(
        manifest,
        deliveries="file_versions",
        seen="file_signatures",
        summaries="metadata_tables",
        summaries_version="metadata_version",
        erased="erased_meter_hashes",
        retired="unreferenced_files",
    )
    for version in manifest["file_versions"]:
        _rename_keys(
            version,
            part="config_index",
            content="content_hash",
            reading="config_hash",
            reader_version="reader_hash",
            file="landed_file",
            reach="statistics",
            timing="timestamp_profile",
        )
        _rename_keys(version["timestamp_profile"], smallest_gap_minutes="min_interval_minutes")
        if version["statistics"]:
            _rename_keys(
                version["statistics"],
                rows="row_count",
                rows_by_month="row_counts_by_month",
                slots_by_month="bucket_masks_by_month",
            )
    for signature in manifest["file_signatures"].values():
        _rename_keys(signature, content="content_hash")
    for partition in [*manifest["partitions"].values(), *manifest["pending_partitions"].values()]:
        _rename_keys(partition, rows="row_counts")
    tables = list(manifest["metadata_tables"].values())
    for stage in manifest["stages"].values():
        _rename_keys(stage, inputs="subset_hash")
        del stage["findings"]  # sentences derived from the tables; results.findings keeps them
        code_hash = stage.pop("fingerprint")
        stage["cache_key"] = {"input_versions": {}, "config_hash": "", "code_hash": code_hash}
        tables += stage["tables"].values()
    for table in tables:
        _rename_keys(table, rows="row_count")
        table["content_hash"] = compute_fingerprint(table["files"])


_MIGRATIONS: dict[int, Callable[[JsonObject], None]] = {1: _migrate_format_1}


def migrate_manifest(manifest: JsonObject) -> None:
    """Upgrade the parsed JSON `manifest` in place to the current format."""
    while migration := _MIGRATIONS.get(manifest["format_version"]):
        migration(manifest)
        manifest["format_version"] += 1
