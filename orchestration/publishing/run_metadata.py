"""Tables that describe the runs: stage statuses, checks, findings, input files and history."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

import polars as pl

from meterhouse.ml.core.results import TableSchema
from meterhouse.orchestration.config.schema import SOURCE_NAMES, StudyConfig
from meterhouse.orchestration.hashing import get_library_version
from meterhouse.orchestration.ingest.change_detection import list_active_file_versions
from meterhouse.orchestration.modelling.graph import StageGraph, StageStatus
from meterhouse.orchestration.storage.manifest import Manifest, StageState
from meterhouse.orchestration.storage.table_store import TableStore

LIBRARIES = ("meterhouse", "duckdb", "polars", "dbt-core", "torch", "scikit-learn", "lightgbm")

_STAGE_COLUMN = {"stage": (pl.String, "The stage.")}
STAGES = TableSchema(
    "stages",
    "One row per stage: whether its tables are current.",
    {
        **_STAGE_COLUMN,
        "status": (
            pl.String,
            "done, skipped, failed (its tables are an earlier run's) or not_run.",
        ),
        "is_stale": (pl.Boolean, "Its data, settings or code have changed since it last finished."),
        "finished_at": (pl.Datetime("us"), "When it last finished, in UTC."),
        "note": (pl.String, "What it did, why it was skipped, or why it failed."),
        "stale_reason": (pl.String, "What changed, or which upstream stage is stale."),
    },
)
CHECKS = TableSchema(
    "checks",
    "One row per dbt test and model check.",
    {
        **_STAGE_COLUMN,
        "code": (pl.String, "The check's stable identifier."),
        "passed": (pl.Boolean, "Whether it passed."),
        "description": (pl.String, "The condition that it tests, and what to do if it fails."),
        "detail": (pl.String, "What it measured."),
    },
)
FINDINGS = TableSchema(
    "findings",
    "One row per sentence that summarizes a stage.",
    {
        **_STAGE_COLUMN,
        "position": (pl.Int32, "Its position among the stage's sentences, from 1."),
        "finding": (pl.String, "The sentence."),
    },
)
DELIVERIES = TableSchema(
    "deliveries",
    "One row per active version of an input file. A later one corrects an earlier one.",
    {
        "source": (pl.String, "The type of source block that matches it."),
        "position": (pl.Int32, "Its position among that source's files, from the earliest."),
        "path": (pl.String, "Its last known path."),
        "content": (pl.String, "The first 24 digits of its SHA-256."),
        "readings": (pl.Int64, "The number of readings in it."),
    },
)
RUNS = TableSchema(
    "runs",
    "One row for each time that a stage finished with new inputs, settings or code.",
    {
        **_STAGE_COLUMN,
        "finished_at": (pl.Datetime("us"), "When it finished, in UTC."),
        "status": (pl.String, "done or skipped."),
        "note": (pl.String, "What it fitted, or why it was skipped."),
        "fingerprint": (pl.String, "Of its inputs, settings and code."),
        "inputs": (pl.String, "JSON: the data version of each table that it read."),
        "settings": (pl.String, "JSON: its settings."),
        "versions": (pl.String, "JSON: the versions of Meterhouse and its main libraries."),
    },
)


def build_metadata_frames(
    store: TableStore, config: StudyConfig, graph: StageGraph, statuses: Mapping[str, StageStatus]
) -> dict[TableSchema, pl.DataFrame]:
    """Return results.stages, checks, deliveries and runs.

    A stage that has never run also gets its tables, empty, so that queries on them succeed.
    """
    manifest = store.manifest
    states = {name: manifest.stages[name] for name in graph.stages if name in manifest.stages}
    rows_by_table: dict[TableSchema, list[tuple]] = {
        STAGES: [
            (name, row.status, row.is_stale, _get_utc_finish_time(row), row.note, row.stale_reason)
            for name, row in statuses.items()
        ],
        CHECKS: [
            (name, code, check.passed, check.description or code.replace("_", " "), check.detail)
            for name, state in states.items()
            for code, check in state.checks.items()
        ],
        DELIVERIES: list(_iterate_delivery_rows(manifest, config)),
        RUNS: list(_iterate_run_rows(states)),
        **{table: [] for stage in graph if stage.name not in states for table in stage.outputs},
    }
    frames = {
        table: pl.DataFrame(rows, table.schema, orient="row")
        for table, rows in rows_by_table.items()
    }
    if RUNS.qualified_name in manifest.metadata_tables:
        history = pl.concat([store.read_table(RUNS.qualified_name), frames[RUNS]], how="diagonal")
        frames[RUNS] = history.unique(["stage", "finished_at"], keep="first", maintain_order=True)
    return frames


def build_findings_frame(sentences_by_stage: Mapping[str, Sequence[str]]) -> pl.DataFrame:
    """Return the rows of results.findings."""
    rows = [
        (stage_name, position, sentence)
        for stage_name, sentences in sentences_by_stage.items()
        for position, sentence in enumerate(sentences, 1)
    ]
    return pl.DataFrame(rows, FINDINGS.schema, orient="row")


def _get_utc_finish_time(state: StageState | StageStatus) -> datetime | None:
    return state.finished_at and state.finished_at.astimezone(UTC).replace(tzinfo=None)


def _iterate_delivery_rows(manifest: Manifest, config: StudyConfig) -> Iterator[tuple]:
    for source_name in SOURCE_NAMES:
        active_versions = list_active_file_versions(manifest, config, source_name)
        for position, (version, _) in enumerate(active_versions, 1):
            row_count = version.statistics and version.statistics.row_count
            yield source_name, position, version.path, version.content_hash, row_count


def _iterate_run_rows(states: Mapping[str, StageState]) -> Iterator[tuple]:
    library_versions = json.dumps({name: get_library_version(name) for name in LIBRARIES})
    for name, state in states.items():
        yield (
            name,
            _get_utc_finish_time(state),
            state.status,
            state.note,
            state.cache_key.fingerprint,
            json.dumps(state.cache_key.input_versions),
            state.settings,
            library_versions,
        )
