"""Plans partitions and batches from the statistics of the readings files.

Per-meter series are stored by month and range of hash buckets, and rebuilt one partition at a time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from meterhouse.orchestration.config.readings import UNITS, ReadingsConfig
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.ingest.change_detection import list_active_file_versions
from meterhouse.orchestration.ingest.file_statistics import (
    HASH_BUCKET_COUNT,
    PARTITION_OVERLAP,
    get_next_month,
)
from meterhouse.orchestration.storage.manifest import FileStatistics, Manifest

MAX_PARTITION_WEIGHT = 18_000_000
MAX_BATCH_WEIGHT = 72_000_000
"""What one dbt build can process without spilling to disk: 24 million hourly readings."""


@dataclass(frozen=True)
class ReadingFile:
    """An active version of a readings file, with the settings that dbt applies to it."""

    landed_file: str
    source_file: str
    commodity: str
    source_timezone: str
    unit_scale: float
    is_rate: bool
    is_interval_end: bool
    is_register: bool
    is_newest_first: bool
    min_interval_minutes: int | None
    missing_values: tuple[float, ...]
    statistics: FileStatistics

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(
            {name: value for name, value in vars(self).items() if name != "statistics"}
        )

    @property
    def weight_per_reading(self) -> float:
        """The relative memory cost. An output hour takes about twice that of an input reading."""
        return 1 + 2 * min(24, (self.min_interval_minutes or 60) / 60)


@dataclass(frozen=True)
class PlannedPartition:
    month: date
    hash_buckets: range
    weight: int
    overlap_weight: int
    """The weight of the rows within PARTITION_OVERLAP of the month, which are read with it."""
    file_indices: tuple[int, ...]
    """The indices of the readings files that can affect it."""
    fingerprint: str

    @property
    def name(self) -> str:
        return f"{self.month:%Y-%m}/{self.hash_buckets.start:02d}-{self.hash_buckets.stop:02d}"


type Batch = Sequence[PlannedPartition]


def list_reading_files(manifest: Manifest, config: StudyConfig) -> list[ReadingFile]:
    """Return the active readings files, earliest first."""
    reading_files = []
    for version, source_config in list_active_file_versions(manifest, config, "readings"):
        assert isinstance(source_config, ReadingsConfig)
        assert version.statistics is not None
        profile, unit = version.timestamp_profile, UNITS[source_config.unit]
        reading_files.append(
            ReadingFile(
                landed_file=version.landed_file,
                source_file=version.path,
                commodity=source_config.stored_commodity,
                source_timezone=source_config.clock or config.timezone,
                unit_scale=unit.scale * (source_config.kwh_per_m3 or 1),
                is_rate=unit.is_rate,
                is_interval_end=source_config.cumulative
                or (source_config.stamp == "end" and not profile.has_numbered_periods),
                is_register=source_config.cumulative,
                is_newest_first=profile.is_newest_first,
                min_interval_minutes=profile.min_interval_minutes,
                missing_values=source_config.missing,
                statistics=version.statistics,
            )
        )
    return reading_files


def plan_partitions(
    reading_files: Sequence[ReadingFile], definition_hash: str
) -> list[PlannedPartition]:
    """Return every partition that `reading_files` can affect.

    `definition_hash` is a fingerprint of everything else that a partition depends on.
    """
    weights: Counter[date] = Counter()
    bucket_masks = defaultdict(list)
    for index, file in enumerate(reading_files):
        for month, row_count in file.statistics.row_counts_by_month.items():
            weights[month] += round(row_count * file.weight_per_reading)
        for month, bucket_mask in file.statistics.bucket_masks_by_month.items():
            bucket_masks[month].append((index, bucket_mask))
    file_fingerprints = [file.fingerprint for file in reading_files]

    partitions = []
    for month in sorted(bucket_masks):
        previous_month = (month - PARTITION_OVERLAP).replace(day=1)
        adjacent_weights = weights[previous_month], weights[get_next_month(month)]
        overlap_weight = sum(adjacent_weights) * PARTITION_OVERLAP.days // 30
        # A small month is split like the adjacent ones, so that it can share a batch with them.
        bucket_count, max_weight = HASH_BUCKET_COUNT, max(weights[month], *adjacent_weights)
        while (
            bucket_count > 1
            and max_weight * bucket_count > MAX_PARTITION_WEIGHT * HASH_BUCKET_COUNT
        ):
            bucket_count //= 2
        for first_bucket in range(0, HASH_BUCKET_COUNT, bucket_count):
            partition_mask = ((1 << bucket_count) - 1) << first_bucket
            indices = tuple(index for index, mask in bucket_masks[month] if mask & partition_mask)
            if indices:
                partitions.append(
                    PlannedPartition(
                        month=month,
                        hash_buckets=range(first_bucket, first_bucket + bucket_count),
                        weight=weights[month] * bucket_count // HASH_BUCKET_COUNT,
                        overlap_weight=overlap_weight * bucket_count // HASH_BUCKET_COUNT,
                        file_indices=indices,
                        fingerprint=compute_fingerprint(
                            definition_hash, [file_fingerprints[index] for index in indices]
                        ),
                    )
                )
    return partitions


def _sort_by_bucket_range(partitions: Sequence[PlannedPartition]) -> list[PlannedPartition]:
    return sorted(
        partitions,
        key=lambda partition: (
            len(partition.hash_buckets),
            partition.hash_buckets.start,
            partition.month,
        ),
    )


def _group_consecutive_months(batch: Batch) -> list[list[PlannedPartition]]:
    """Return runs of consecutive months of one bucket range, which share their overlap rows."""
    runs: list[list[PlannedPartition]] = []
    expected_successor = None
    for partition in _sort_by_bucket_range(batch):
        if (partition.hash_buckets, partition.month) != expected_successor:
            runs.append([])
        runs[-1].append(partition)
        expected_successor = partition.hash_buckets, get_next_month(partition.month)
    return runs


def _compute_batch_weight(batch: Batch) -> int:
    runs = _group_consecutive_months(batch)
    overlap_weight = sum(run[0].overlap_weight + run[-1].overlap_weight for run in runs) // 2
    return sum(partition.weight for partition in batch) + overlap_weight


def plan_batches(partitions: Sequence[PlannedPartition]) -> list[list[PlannedPartition]]:
    """Split `partitions` into batches of bounded weight. There is at least one, possibly empty."""
    batches: list[list[PlannedPartition]] = [[]]
    for partition in _sort_by_bucket_range(partitions):
        if batches[-1] and _compute_batch_weight([*batches[-1], partition]) > MAX_BATCH_WEIGHT:
            batches.append([])
        batches[-1].append(partition)
    return batches


def iterate_input_ranges(batch: Batch) -> Iterator[tuple[range, date, date]]:
    """Yield the hash buckets, start date and exclusive end date of the rows that affect `batch`."""
    for run in _group_consecutive_months(batch):
        yield (
            run[0].hash_buckets,
            run[0].month - PARTITION_OVERLAP,
            get_next_month(run[-1].month) + PARTITION_OVERLAP,
        )
