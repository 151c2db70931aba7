"""Reading, adding and committing a study's stored files."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
from pydantic import ValidationError

from meterhouse.ml.core.errors import MeterhouseError, UserError
from meterhouse.ml.core.fault_injection import trigger_fault_point
from meterhouse.ml.core.results import TableSchema
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.locking import lock_study
from meterhouse.orchestration.storage.manifest import FORMAT_VERSION, Manifest, StoredTable
from meterhouse.orchestration.storage.migrations import migrate_manifest

RETENTION_PERIOD = timedelta(days=7)
"""How long unreferenced files are kept for connections to an earlier warehouse.duckdb."""


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_atomically(source: Path, target: Path) -> None:
    """Rename `source` to `target`. After a crash, `target` is the old or the complete new file."""
    for path in [source, *source.rglob("*")]:
        _sync_to_disk(path)
    source.replace(target)


def remove_path(path: Path) -> None:
    """Delete the file or directory `path` if it exists."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def read_manifest(paths: StudyPaths) -> Manifest:
    """Return the study's manifest in the current format, or an empty one for a new study."""
    if not paths.manifest.exists():
        return Manifest()
    try:
        content = json.loads(paths.manifest.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{paths.directory} was stored by a newer Meterhouse (format "
                f"{content['format_version']}; this one reads up to {FORMAT_VERSION}). Upgrade it.",
                code="store_format_too_new",
            )
        migrate_manifest(content)
        return Manifest.model_validate(content)
    except ValidationError as error:
        cause = "; ".join(
            f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()[:3]
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = repr(error)
    raise MeterhouseError(
        f"{paths.manifest} is corrupt ({cause}). Restore {paths.store_directory} from a backup, "
        "or rename it to rebuild from the input files that exist now.",
        code="corrupt_manifest",
    )


class TableStore:
    """A study's stored files. Reading needs no lock; writing needs `open_store`."""

    def __init__(self, paths: StudyPaths) -> None:
        self.paths = paths
        self.directory = paths.store_directory
        self.manifest = read_manifest(paths)
        # Unique, because a killed run's dbt subprocess may still be writing to the previous one.
        self.temporary_directory = self.directory / "scratch" / uuid.uuid4().hex

    def create_temporary_path(self, suffix: str = "") -> Path:
        """Return an unused path, which is deleted when the store is closed."""
        return self.temporary_directory / f"{uuid.uuid4().hex}{suffix}"

    def add_file(self, temporary_path: Path, name_prefix: str) -> str:
        """Move a finished file or directory into the store, and return its unique name."""
        name = f"files/{name_prefix}-{uuid.uuid4().hex[:16]}{temporary_path.suffix}"
        replace_atomically(temporary_path, self.directory / name)
        return name

    def add_table(self, table: TableSchema, frame: pl.DataFrame) -> StoredTable:
        """Store `frame` with the columns of `table`. The caller commits the returned record."""
        frame, temporary_path = table.conform(frame), self.create_temporary_path(".parquet")
        frame.write_parquet(temporary_path)
        return StoredTable(
            files=[self.add_file(temporary_path, table.name)],
            content_hash=compute_fingerprint(frame),
            row_count=len(frame),
            description=table.description,
            columns=table.column_descriptions,
        )

    def scan_files(self, files: list[str]) -> pl.LazyFrame:
        """Return a lazy scan of stored Parquet `files`."""
        paths = [self.directory / file for file in files]
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False)

    def scan_table(
        self, table_name: str, start_date: date = date.min, end_date: date = date.max
    ) -> pl.LazyFrame:
        """Return a lazy scan of `table_name`. The dates prune partitions but filter no rows."""
        return self.scan_files(self.manifest.list_table_files(table_name, start_date, end_date))

    def read_table(self, table_name: str) -> pl.DataFrame:
        return self.scan_table(table_name).collect()

    @contextmanager
    def transaction(self) -> Iterator[Manifest]:
        """Yield a copy of the manifest, and commit it atomically if the block succeeds."""
        updated = self.manifest.model_copy(deep=True)
        yield updated
        if updated != self.manifest:
            temporary_path = self.create_temporary_path()
            temporary_path.write_text(updated.model_dump_json(), encoding="utf-8")
            _sync_to_disk(self.directory / "files")
            trigger_fault_point("before_manifest_commit")
            replace_atomically(temporary_path, self.paths.manifest)
            _sync_to_disk(self.directory)
            self.manifest = updated

    def delete_expired_files(self, retention_period: timedelta = RETENTION_PERIOD) -> None:
        """Delete files unreferenced for `retention_period`. Call it only after publishing."""
        now = datetime.now(UTC)
        stored_files = {f"files/{path.name}" for path in (self.directory / "files").iterdir()}
        with self.transaction() as manifest:
            previous, manifest.unreferenced_files = manifest.unreferenced_files, {}
            for file in sorted(stored_files - manifest.list_referenced_files()):
                unreferenced_at = previous.get(file, now)
                if now - unreferenced_at < retention_period:
                    manifest.unreferenced_files[file] = unreferenced_at
                else:
                    remove_path(self.directory / file)


@contextmanager
def open_store(paths: StudyPaths) -> Iterator[TableStore]:
    """Yield a writable store, holding the study's lock."""
    with lock_study(paths):
        store = TableStore(paths)
        remove_path(store.temporary_directory.parent)
        store.temporary_directory.mkdir(parents=True)
        (store.directory / "files").mkdir(exist_ok=True)
        try:
            yield store
        finally:
            remove_path(store.temporary_directory)
