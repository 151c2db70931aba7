"""The stored format. Replacing manifest.json is the only way to commit a change.

File paths are relative to the store directory, so a study can be moved or copied. A change to
these classes needs a new `FORMAT_VERSION` and a migration.
"""

import hashlib
import secrets
from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from meterhouse.orchestration.hashing import compute_fingerprint

FORMAT_VERSION = 2
WAREHOUSE_STAGE = "warehouse"


class StoredRecord(BaseModel):
    """Rejects unknown keys: ignoring one would drop its data at the next commit."""

    model_config = ConfigDict(extra="forbid")


class FileStatistics(StoredRecord):
    """A summary of a file of readings, sufficient to plan a build without opening it."""

    row_count: int
    value_total: float
    first_day: date | None
    last_day: date | None
    row_counts_by_month: dict[date, int]
    bucket_masks_by_month: dict[date, int]
    """For each month that the readings can affect, one bit for each hash bucket of meter ids."""


class TimestampProfile(StoredRecord):
    """Properties of a file's timestamps, inferred when it is ingested."""

    min_interval_minutes: int | None = None
    is_newest_first: bool = False
    has_numbered_periods: bool = False


class SourceFileVersion(StoredRecord):
    """One version of an input file, as read with one source config."""

    source: str
    path: str
    config_index: int
    """The index of that config among those whose `path` matches the file."""
    content_hash: str
    config_hash: str
    """Fingerprint of the settings that it was read with."""
    reader_hash: str
    landed_file: str
    statistics: FileStatistics | None = None
    timestamp_profile: TimestampProfile = TimestampProfile()
    is_withdrawn: bool = False


class FileSignature(StoredRecord):
    """An input file's content hash, valid for as long as its `stat` is unchanged."""

    stat: tuple[int, ...]
    content_hash: str


class Partition(StoredRecord):
    """One month of one range of hash buckets. `files` and `row_counts` are by table name."""

    fingerprint: str
    month: date
    files: dict[str, list[str]]
    row_counts: dict[str, int]


class StoredTable(StoredRecord):
    """A table's rows are those of `files` and of the partitions' files under its name."""

    files: list[str]
    content_hash: str
    """Of the rows in `files`."""
    row_count: int
    description: str
    columns: dict[str, str]
    """Descriptions by column name."""
    is_meter_series: bool = False


class StoredCheck(StoredRecord):
    passed: bool
    detail: str
    description: str = ""


class CacheKey(StoredRecord):
    """Everything that a stage's outputs depend on."""

    input_versions: dict[str, str]
    """The data version of each input table."""
    config_hash: str
    code_hash: str

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(self)

    def list_changes(self, previous: CacheKey) -> list[str]:
        """Return which of data, settings and code differ from `previous`."""
        differences = {
            "data": self.input_versions != previous.input_versions,
            "settings": self.config_hash != previous.config_hash,
            "code": self.code_hash != previous.code_hash,
        }
        return [name for name, differs in differences.items() if differs]


class StageState(StoredRecord):
    cache_key: CacheKey
    status: Literal["done", "skipped"]
    finished_at: datetime
    subset_hash: str | None = None
    """Fingerprint of the settings, the code, and only those input rows that the stage uses."""
    note: str = ""
    settings: str = "null"
    tables: dict[str, StoredTable] = {}
    checks: dict[str, StoredCheck] = {}
    notices: list[str] = []
    previews: dict[str, str] | None = None
    """Markdown with an embedded chart, by table name. None until they are rendered."""
    models: dict[str, str] = {}
    """Each fitted model's directory, by the fingerprint of its training data, settings and code."""
    retained_models: dict[str, str] = {}
    """After a trial with overridden settings, the `models` of the study's own settings."""


class Manifest(StoredRecord):
    format_version: int = FORMAT_VERSION
    file_versions: list[SourceFileVersion] = []
    """Earliest first."""
    file_signatures: dict[str, FileSignature] = {}
    partitions: dict[str, Partition] = {}
    pending_partitions: dict[str, Partition] = {}
    """The completed batches of an unfinished build. No table includes them."""
    stages: dict[str, StageState] = {}
    failures: dict[str, str] = {}
    """The error message of each step whose last attempt failed. "report" covers publishing."""
    metadata_tables: dict[str, StoredTable] = {}
    """Tables that describe the stages, such as results.stages."""
    metadata_version: str = ""
    report_version: str = ""
    is_simulated: bool = False
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    erased_meter_hashes: list[str] = []
    """Salted hashes of erased meter ids, used to filter them from input files."""
    unreferenced_files: dict[str, datetime] = {}
    """Stored files that only open readers may still use, and since when."""

    def get_tables(self) -> dict[str, StoredTable]:
        """Return every stored table by qualified name."""
        tables = dict(self.metadata_tables)
        for stage in self.stages.values():
            tables |= stage.tables
        return tables

    def list_table_files(
        self, table_name: str, start_date: date = date.min, end_date: date = date.max
    ) -> list[str]:
        """Return the files of `table_name`, omitting partitions outside the date range."""
        return self.get_tables()[table_name].files + self._list_partition_files(
            table_name, start_date, end_date
        )

    def compute_table_version(self, table_name: str) -> str:
        """Return a fingerprint of the rows of `table_name`, or "" if no stage has written it."""
        for stage in self.stages.values():
            if table := stage.tables.get(table_name):
                partition_files = self._list_partition_files(table_name, date.min, date.max)
                return compute_fingerprint(table.content_hash, partition_files)
        return ""

    def _list_partition_files(self, table_name: str, start_date: date, end_date: date) -> list[str]:
        return [
            file
            for _, partition in sorted(self.partitions.items())
            if start_date.replace(day=1) <= partition.month <= end_date
            for file in partition.files.get(table_name, [])
        ]

    def list_referenced_files(self) -> set[str]:
        """Return every stored file and model directory that must not be deleted."""
        referenced = {version.landed_file for version in self.file_versions}
        for table_name in self.get_tables():
            referenced.update(self.list_table_files(table_name))
        for partition in self.pending_partitions.values():
            referenced.update(*partition.files.values())
        for stage in self.stages.values():
            referenced.update(stage.models.values(), stage.retained_models.values())
        return referenced

    def hash_meter_id(self, meter_id: str | None) -> str:
        return hashlib.sha256(f"{self.salt}{meter_id}".encode()).hexdigest()

    def is_erased(self, meter_id: str | None) -> bool:
        hashes = self.erased_meter_hashes
        return bool(hashes) and self.hash_meter_id(meter_id) in hashes
