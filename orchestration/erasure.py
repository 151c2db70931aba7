"""Permanent removal of meters from everything that a study stores."""

from collections.abc import Collection

import polars as pl

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.ingest.discovery import match_path
from meterhouse.orchestration.ingest.file_statistics import compute_file_statistics
from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE, Manifest
from meterhouse.orchestration.storage.table_store import TableStore


def erase_meters(store: TableStore, config: StudyConfig, meter_ids: Collection[str]) -> None:
    """Remove the rows of `meter_ids`, and every model and result, since all were fitted on them.

    The superseded files stay on disk until `delete_expired_files` is called.
    """
    is_erased = pl.col("meter_id").is_in(list(meter_ids))
    matched_ids: set[str] = set()

    def rewrite_file(file: str) -> tuple[str, int]:
        """Return the replacement of `file`, and the number of rows removed."""
        rows = store.scan_files([file])
        if "meter_id" not in rows.collect_schema():
            return file, 0
        counts = rows.filter(is_erased).group_by("meter_id").len().collect(engine="streaming")
        if counts.is_empty():
            return file, 0
        matched_ids.update(counts["meter_id"])
        temporary_path = store.create_temporary_path(".parquet")
        rows.remove(is_erased).sink_parquet(temporary_path)
        return store.add_file(temporary_path, "rewritten"), int(counts["len"].sum())

    def rewrite_files(files: list[str]) -> int:
        """Replace `files` in place, and return the number of rows removed."""
        replacements = [rewrite_file(file) for file in files]
        files[:] = [file for file, _ in replacements]
        return sum(removed_count for _, removed_count in replacements)

    with store.transaction() as manifest:
        for version in manifest.file_versions:
            version.landed_file, removed_count = rewrite_file(version.landed_file)
            if removed_count and version.statistics:
                version.statistics = compute_file_statistics(
                    store.scan_files([version.landed_file])
                )
        for meter_id in meter_ids:
            if meter_id not in matched_ids and not manifest.is_erased(meter_id):
                raise UserError(
                    f'No meter "{meter_id}" is stored, so nothing was erased.', code="unknown_meter"
                )
        hashes = {*manifest.erased_meter_hashes, *map(manifest.hash_meter_id, meter_ids)}
        manifest.erased_meter_hashes = sorted(hashes)
        _remove_paths_with_meter_ids(manifest, config, meter_ids)

        warehouse = manifest.stages.get(WAREHOUSE_STAGE)
        manifest.stages = {WAREHOUSE_STAGE: warehouse} if warehouse else {}
        manifest.failures, manifest.pending_partitions = {}, {}
        for name, table in warehouse.tables.items() if warehouse else ():
            table.row_count -= rewrite_files(table.files)
            table.content_hash = compute_fingerprint(table.files)
            for partition in manifest.partitions.values():
                if removed_count := rewrite_files(partition.files.get(name, [])):
                    partition.row_counts[name] -= removed_count
                    table.row_count -= removed_count


def _remove_paths_with_meter_ids(
    manifest: Manifest, config: StudyConfig, meter_ids: Collection[str]
) -> None:
    """Remove the records of input files whose `{meter_id}` placeholder is in `meter_ids`."""

    def contains_meter_id(path: str) -> bool:
        matches = (match_path(source.path, path) or {} for source in config.readings)
        return any(match.get("meter_id") in meter_ids for match in matches)

    manifest.file_versions = [
        version for version in manifest.file_versions if not contains_meter_id(version.path)
    ]
    manifest.file_signatures = {
        path: signature
        for path, signature in manifest.file_signatures.items()
        if not contains_meter_id(path)
    }
