"""Incremental ingestion: compare input files with the manifest, and land new or changed ones."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from meterhouse.ml.core.errors import UserError
from meterhouse.ml.core.parallel import track_progress
from meterhouse.orchestration.config.schema import SOURCE_NAMES, StudyConfig
from meterhouse.orchestration.config.source import SourceConfig
from meterhouse.orchestration.hashing import (
    compute_code_hash,
    compute_file_digest,
    compute_fingerprint,
)
from meterhouse.orchestration.ingest.discovery import find_files, match_path
from meterhouse.orchestration.ingest.landing import DiscoveredFile, land_file, supersedes_version
from meterhouse.orchestration.ingest.parsers.input_errors import (
    attribute_errors_to_file,
    translate_os_error,
)
from meterhouse.orchestration.storage.manifest import FileSignature, Manifest, SourceFileVersion
from meterhouse.orchestration.storage.table_store import TableStore

MAX_CONCURRENT_FILES = 2
PARSING_KEYS = (
    "encoding",
    "decimal",
    "date_order",
    "timestamp_format",
    "interval_minutes",
    "exports",
)
"""Config keys that change how values are parsed, but not which values are selected."""


@dataclass
class IngestResult:
    """The number of files that were read, and operational notices for the user."""

    file_count: int = 0
    notices: list[str] = field(default_factory=list)


class _ConfigMatch(NamedTuple):
    """A source config whose `path` matches a file, and the values of its placeholders."""

    config: SourceConfig
    placeholders: dict[str, str]


def ingest_source(store: TableStore, config: StudyConfig, source_name: str) -> IngestResult:
    """Land the new and changed files of `source_name`, in path order and in one transaction."""
    study_directory, notices = store.paths.directory, []
    with store.transaction() as manifest:
        discovered_files = _discover_files(study_directory, config, source_name, manifest)
        versions = [version for version in manifest.file_versions if version.source == source_name]
        _update_renamed_paths(discovered_files, versions, manifest.file_signatures)
        _update_config_indices(versions, config, source_name)
        known_paths = {file.path for file in discovered_files} | {
            version.path for version in versions
        }
        _validate_patterns_match(config, source_name, known_paths, study_directory)
        latest_versions = {(version.path, version.config_index): version for version in versions}
        pending_files = [
            file
            for file in discovered_files
            if _needs_landing(file, latest_versions.get((file.path, file.config_index)))
        ]
        executor = ThreadPoolExecutor(MAX_CONCURRENT_FILES)
        try:
            landed = executor.map(
                lambda file: land_file(file, store, config.timezone), pending_files
            )
            new_versions = track_progress(landed, f"Reading {source_name}", len(pending_files))
            for version, file in zip(new_versions, pending_files, strict=True):
                expected_stat = manifest.file_signatures[file.path].stat
                if _read_file_stat(study_directory / file.path) != expected_stat:
                    message = f"{file.path} changed while it was being read. Run again."
                    raise UserError(message, code="file_changed")
                previous = latest_versions.get((file.path, file.config_index))
                notices += _record_version(version, previous, file.config, manifest, store)
        finally:
            executor.shutdown(cancel_futures=True)
    notices += _describe_unmatched_files(versions, config, source_name)
    if pending_files:
        notices += _describe_outdated_versions(manifest, config, source_name)
    return IngestResult(len(pending_files), notices)


def list_active_file_versions(
    manifest: Manifest, config: StudyConfig, source_name: str
) -> list[tuple[SourceFileVersion, SourceConfig]]:
    """Return the active file versions of `source_name` with their configs, earliest first.

    A version is active while a config matches its path, even if the file has been deleted.
    """
    active_versions = []
    for version in manifest.file_versions:
        if version.source == source_name and not version.is_withdrawn:
            matches = _match_configs(version.path, config, source_name)
            if version.config_index < len(matches):
                active_versions.append((version, matches[version.config_index].config))
    return active_versions


def find_pending_files(
    study_directory: Path, config: StudyConfig, manifest: Manifest
) -> dict[str, tuple[int, ...]]:
    """Return the stat of each input file that differs from `manifest`. No file is opened."""
    stats = {
        path: _read_file_stat(study_directory / path)
        for source_name in SOURCE_NAMES
        for path in _list_input_files(study_directory, config, source_name)
    }
    stored_stats = {path: signature.stat for path, signature in manifest.file_signatures.items()}
    return {path: stat for path, stat in stats.items() if stored_stats.get(path) != stat}


def _match_configs(path: str, config: StudyConfig, source_name: str) -> list[_ConfigMatch]:
    return [
        _ConfigMatch(source_config, placeholders)
        for source_config in config.get_source_configs(source_name)
        if (placeholders := match_path(source_config.path, path)) is not None
    ]


def _list_input_files(study_directory: Path, config: StudyConfig, source_name: str) -> list[str]:
    patterns = (source_config.path for source_config in config.get_source_configs(source_name))
    return sorted({path for pattern in patterns for path in find_files(pattern, study_directory)})


def _read_file_stat(path: Path) -> tuple[int, ...]:
    """Return size, mtime, ctime and inode. Unlike mtime, ctime cannot be set to a past value."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def _discover_files(
    study_directory: Path, config: StudyConfig, source_name: str, manifest: Manifest
) -> list[DiscoveredFile]:
    """Return each pair of input file and matching config, and update the manifest's signatures."""
    signatures = manifest.file_signatures

    def compute_content_hash(path: str) -> str:
        with attribute_errors_to_file(path), translate_os_error():
            stat = _read_file_stat(study_directory / path)
            if path not in signatures or signatures[path].stat != stat:
                content_hash = compute_file_digest(study_directory / path)
                signatures[path] = FileSignature(stat=stat, content_hash=content_hash)
        return signatures[path].content_hash

    discovered_files = []
    paths = _list_input_files(study_directory, config, source_name)
    for path in track_progress(paths, f"Looking for new {source_name}"):
        matches = _match_configs(path, config, source_name)
        if len({_compute_selection_hash(match.config) for match in matches}) < len(matches):
            raise UserError(
                f"{path} is matched by two [[{source_name}]] blocks that select the same values. "
                "Narrow one `path`.",
                code="ambiguous_path",
            )
        for config_index, (source_config, placeholders) in enumerate(matches):
            constant_columns = source_config.get_constant_columns() | placeholders
            if manifest.is_erased(constant_columns.get("meter_id")):
                continue
            auxiliary_hashes = [*map(compute_content_hash, source_config.list_auxiliary_files())]
            discovered_files.append(
                DiscoveredFile(
                    source_name=source_name,
                    path=path,
                    config_index=config_index,
                    config=source_config,
                    constant_columns=constant_columns,
                    content_hash=compute_content_hash(path),
                    config_hash=_compute_config_hash(source_config, placeholders),
                    reader_hash=compute_fingerprint(
                        compute_code_hash("orchestration/ingest/**/*.py"), auxiliary_hashes
                    ),
                )
            )
    return discovered_files


def _compute_selection_hash(config: SourceConfig) -> str:
    """Hash the keys that determine which of a file's values `config` selects."""
    return compute_fingerprint(
        config.model_dump(exclude={*config.KEYS_APPLIED_BY_DBT, *PARSING_KEYS})
    )


def _compute_config_hash(config: SourceConfig, placeholders: dict[str, str]) -> str:
    """Hash the keys that affect the landed rows. The value is stored, so must not change."""
    values = config.model_dump(exclude=set(config.KEYS_APPLIED_BY_DBT), exclude_defaults=True)
    # A named format's reader validates that a calorific value applies to the file's commodity.
    has_calorific_value = "format" in values and bool(getattr(config, "kwh_per_m3", None))
    return compute_fingerprint(values, placeholders, has_calorific_value)


def _update_renamed_paths(
    discovered_files: list[DiscoveredFile],
    versions: list[SourceFileVersion],
    signatures: dict[str, FileSignature],
) -> None:
    """Update the path of each renamed file, so that it keeps its precedence and is not reread.

    A rename preserves mtime. A new file with the same content does not, and is a later version.
    """

    def get_identity(file: DiscoveredFile | SourceFileVersion) -> tuple:
        size_and_mtime = signatures[file.path].stat[:2]
        return file.content_hash, file.config_hash, file.config_index, size_and_mtime

    current_paths = {file.path for file in discovered_files}
    stored_paths = {version.path for version in versions}
    removed_paths = {
        get_identity(version): version.path
        for version in versions
        if version.path not in current_paths
    }
    new_paths = {
        (removed_paths.pop(get_identity(file)), file.config_index): file.path
        for file in discovered_files
        if file.path not in stored_paths and get_identity(file) in removed_paths
    }
    for version in versions:
        version.path = new_paths.get((version.path, version.config_index), version.path)


def _update_config_indices(
    versions: list[SourceFileVersion], config: StudyConfig, source_name: str
) -> None:
    """Keep each version with its config when the configs that match one file are reordered."""
    stored_hashes_by_path: dict[str, dict[int, str]] = defaultdict(dict)
    for version in versions:
        stored_hashes_by_path[version.path][version.config_index] = version.config_hash
    new_indices = {}
    for path, stored_hashes in stored_hashes_by_path.items():
        current_hashes = [
            _compute_config_hash(*match) for match in _match_configs(path, config, source_name)
        ]
        free_indices = list(range(len(current_hashes) + len(stored_hashes)))
        # Unchanged configs are assigned first. Changed ones take the lowest remaining indices.
        for old_index, config_hash in sorted(
            stored_hashes.items(), key=lambda item: (item[1] not in current_hashes, item[0])
        ):
            matching_indices = (
                index
                for index, current_hash in enumerate(current_hashes)
                if current_hash == config_hash and index in free_indices
            )
            new_indices[path, old_index] = next(matching_indices, free_indices[0])
            free_indices.remove(new_indices[path, old_index])
    for version in versions:
        version.config_index = new_indices[version.path, version.config_index]


def _validate_patterns_match(
    config: StudyConfig, source_name: str, known_paths: set[str], study_directory: Path
) -> None:
    """Raise UserError if a config's `path` matches neither `known_paths` nor a file on disk."""
    for number, source_config in enumerate(config.get_source_configs(source_name), 1):
        pattern = source_config.path
        has_match = any(match_path(pattern, path) is not None for path in known_paths)
        if not has_match and not find_files(pattern, study_directory):
            raise UserError(
                f'{source_name}[{number}].path: no file matches "{pattern}". Add the files, or '
                f"correct the path, which is relative to {study_directory}.",
                code="no_matching_files",
            )


def _needs_landing(file: DiscoveredFile, latest: SourceFileVersion | None) -> bool:
    if latest is None or latest.content_hash != file.content_hash:
        return True
    return not latest.is_withdrawn and (
        (latest.config_hash, latest.reader_hash) != (file.config_hash, file.reader_hash)
    )


def _record_version(
    version: SourceFileVersion,
    previous: SourceFileVersion | None,
    config: SourceConfig,
    manifest: Manifest,
    store: TableStore,
) -> list[str]:
    """Add `version` to `manifest`, drop `previous` if it is redundant, and return any notices."""
    versions = manifest.file_versions
    if previous and previous.content_hash == version.content_hash:
        versions[versions.index(previous)] = version
        return []
    versions.append(version)
    if previous is None or previous.is_withdrawn:
        return []
    if supersedes_version(version, previous, config, store):
        versions.remove(previous)
        return []
    return [
        f"{version.path} has changed, and the rows removed from it are kept as history. If they "
        "were wrong, drop them with `meterhouse withdraw --earlier-versions`."
    ]


def _describe_unmatched_files(
    versions: list[SourceFileVersion], config: StudyConfig, source_name: str
) -> list[str]:
    """Return a notice if stored files are inactive because no config matches their path."""
    paths = {
        version.path
        for version in versions
        if not _match_configs(version.path, config, source_name) and not version.is_withdrawn
    }
    if not paths:
        return []
    return [
        f"{len(paths):,} ingested file(s), such as {min(paths)}, are excluded because no "
        f"[[{source_name}]] block matches them. Add a matching `path` to include them again."
    ]


def _describe_outdated_versions(
    manifest: Manifest, config: StudyConfig, source_name: str
) -> list[str]:
    """Return a notice if active versions were parsed with another config and cannot be reread."""
    paths = {
        version.path
        for version, source_config in list_active_file_versions(manifest, config, source_name)
        if version.config_hash
        != _compute_config_hash(source_config, match_path(source_config.path, version.path) or {})
    }
    if not paths:
        return []
    return [
        f"{len(paths):,} deleted or modified file(s), such as {min(paths)}, remain as they were "
        "parsed with earlier settings. Restore the files, or withdraw them."
    ]
