"""The public `MeterDataset`: cleaned tables from data frames or from a study."""

import tempfile
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl
import polars.selectors as cs

from meterhouse.ml.core.errors import UserError
from meterhouse.ml.core.table_set import TableSet
from meterhouse.orchestration.config.schema import SOURCE_NAMES, StudyConfig
from meterhouse.orchestration.defs import load_study_config
from meterhouse.orchestration.ingest.change_detection import ingest_source
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE
from meterhouse.orchestration.storage.table_store import TableStore, open_store
from meterhouse.orchestration.warehouse.batch_builder import build_warehouse

if TYPE_CHECKING:
    import pandas as pd

    from meterhouse.orchestration.api import Study

type Frame = pl.DataFrame | pl.LazyFrame | pd.DataFrame


class MeterDataset(TableSet):
    """Validated and cleaned meter data, the input of every estimator."""

    @classmethod
    def from_frames(
        cls,
        readings: Frame,
        weather: Frame | None = None,
        *,
        timezone: str,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        **inputs: Any,
    ) -> Self:
        """Clean frames with the pipeline's own parsers and dbt models, into memory.

        Args:
            readings: Columns meter_id, timestamp and value. Naive timestamps are in `timezone`.
            weather: Columns timestamp and temperature_c, and any optional weather columns.
            timezone: The local time zone, such as "Europe/Rome".
            options: Keys of each source's block, such as `{"readings": {"unit": "Wh"}}`.
            **inputs: Frames of the other sources (`meters`, `mobility`, `areas`, `income`,
                `prices`, `contracts`), and top-level settings such as `holidays` and `seasons`.
        """
        inputs |= {"readings": readings, "weather": weather, "timezone": timezone}
        values = {name: value for name, value in inputs.items() if value is not None}
        frames = {name: values[name] for name in SOURCE_NAMES if name in values}
        options = options or {}
        if unused := options.keys() - frames.keys():
            raise UserError(
                f"options has the key {min(unused)!r}. Its keys must name a frame that was "
                f"passed: {', '.join(frames)}.",
                code="invalid_config",
            )
        for name in frames:
            values[name] = [{**options.get(name, {}), "path": f"{name}.parquet"}]
        config = StudyConfig.parse_values(values, "MeterDataset.from_frames")
        with (
            tempfile.TemporaryDirectory(prefix="meterhouse-") as directory,
            open_store(StudyPaths(Path(directory))) as store,
        ):
            for name, frame in frames.items():
                _convert_to_polars(frame, name).sink_parquet(Path(directory, f"{name}.parquet"))
                ingest_source(store, config, name)
            build_warehouse(store, config)
            tables = {name: store.read_table(name) for name in store.manifest.get_tables()}

        def scan_table(name: str, start_date: date, end_date: date) -> pl.LazyFrame | None:
            return tables[name].lazy() if name in tables else None

        return cls(scan_table, dict(config))

    @classmethod
    def from_study(cls, study: Study) -> Self:
        """Return lazy access to the cleaned and result tables that `study` has stored."""
        store = TableStore(study.paths)
        if WAREHOUSE_STAGE not in store.manifest.stages:
            raise UserError(
                f'{study.paths.directory} has no cleaned tables. Call study.run("warehouse").',
                code="no_results",
            )
        statuses = study.get_status()
        stale_stage_by_table = {
            table_name: name
            for name, state in store.manifest.stages.items()
            if name in statuses and statuses[name].is_stale
            for table_name in state.tables
        }

        def scan_table(name: str, start_date: date, end_date: date) -> pl.LazyFrame | None:
            if name in stale_stage_by_table:
                stage_name = stale_stage_by_table[name]
                raise UserError(
                    f"{name} is stale ({statuses[stage_name].stale_reason}). "
                    f"Call study.run({stage_name!r}), or replace it with dataset.with_results.",
                    code="stage_stale",
                )
            is_stored = store.manifest.compute_table_version(name)
            return store.scan_table(name, start_date, end_date) if is_stored else None

        return cls(scan_table, dict(load_study_config(study.paths.study_file)))

    def __repr__(self) -> str:
        quality = self.read_table("clean.meter_quality")
        meter_count, first_date, last_date = quality.select(
            pl.n_unique("meter_id"), pl.min("first_date"), pl.max("last_date")
        ).row(0)
        return f"MeterDataset({meter_count:,} meters, {first_date} to {last_date})"


def _convert_to_polars(frame: Frame, argument_name: str) -> pl.LazyFrame:
    """Convert `frame`. The named levels of a pandas index become columns."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if not type(frame).__module__.startswith("pandas") or not hasattr(frame, "columns"):
        raise UserError(
            f"{argument_name} must be a Polars or pandas DataFrame, not {type(frame).__name__}.",
            code="invalid_dataset",
        )
    index_names = [name for name in frame.index.names if name and name not in frame.columns]
    try:
        rows = pl.from_pandas(frame.reset_index(index_names) if index_names else frame)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{argument_name} cannot be converted ({error}). Give each column one type.",
            code="invalid_dataset",
        ) from None
    # pandas stores an integer column as float if it has a missing value. Id 12 must not be "12.0".
    float_ids = cs.by_name("meter_id", "area_id", require_all=False) & cs.float()
    return rows.lazy().with_columns(float_ids.cast(pl.String).str.strip_suffix(".0"))
