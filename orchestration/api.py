"""The Python interface to a study. Heavy modules are imported by the methods that need them."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.errors import translate_disk_full_error
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.sql import (
    connect_to_warehouse,
    read_publication_record,
    read_published_table,
)

if TYPE_CHECKING:
    import polars as pl

    from meterhouse.orchestration.modelling.graph import StageStatus


class Study:
    """A study directory. Create one with `open_study`."""

    def __init__(self, paths: StudyPaths) -> None:
        self.paths = paths

    def run(self, stages: str | Iterable[str] = ()) -> None:
        """Materialize what is stale through Dagster, and publish.

        Args:
            stages: Run only these stages and their ancestors. By default, run everything.

        Raises:
            UserError: The study file, an input file or `stages` is invalid.
            MeterhouseError: A stage failed. The stages that do not depend on it are published.
        """
        from meterhouse.orchestration.defs.assets.refresh import execute_refresh

        with translate_disk_full_error():
            error = execute_refresh(self.paths, [stages] if isinstance(stages, str) else [*stages])
        if error:
            raise error

    def read_table(self, table_name: str) -> pl.DataFrame:
        """Return the published table `table_name`, such as "results.impacts"."""
        return read_published_table(self.paths, table_name)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> pl.DataFrame:
        """Run the DuckDB query `sql` on the published tables, with `parameters` for its `?`s."""
        try:
            with self.connect() as database:
                rows = database.sql(sql, params=list(parameters) or None)
                if rows is None:
                    raise UserError("The statement returns no rows.", code="invalid_sql")
                return rows.pl()
        except duckdb.Error as error:
            raise UserError(str(error), code="invalid_sql") from None

    def connect(self) -> duckdb.DuckDBPyConnection:
        """Open a read-only connection to the results as they are now."""
        return connect_to_warehouse(self.paths)

    def get_status(self) -> dict[str, StageStatus]:
        """Return each stage's status by name, in execution order."""
        from meterhouse.orchestration.defs import load_stage_graph, load_study_config
        from meterhouse.orchestration.storage.table_store import read_manifest

        config = load_study_config(self.paths.study_file)
        return load_stage_graph(self.paths).compute_statuses(read_manifest(self.paths), config)

    def __repr__(self) -> str:
        return f"Study({str(self.paths.directory)!r})"


def open_study(study_directory: str | os.PathLike[str]) -> Study:
    """Open the study whose study.toml is in `study_directory`.

    If the directory was moved or copied, warehouse.duckdb is republished with the new paths.
    """
    paths = StudyPaths.from_existing(Path(study_directory).expanduser())
    record = read_publication_record(paths.warehouse)
    if record is None or record[0] != str(paths.directory):
        if paths.manifest.exists():
            _republish_database(paths)
        elif record:
            raise UserError(
                f"{paths.directory} was copied without its .meterhouse directory. Copy that too, "
                "or delete warehouse.duckdb to rebuild from the input files.",
                code="store_missing",
            )
    return Study(paths)


def _republish_database(paths: StudyPaths) -> None:
    from meterhouse.orchestration.defs import load_stage_graph, load_study_config
    from meterhouse.orchestration.publication import publish_results
    from meterhouse.orchestration.publishing.database import publish_database
    from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE
    from meterhouse.orchestration.storage.table_store import open_store

    with open_store(paths) as store:
        if WAREHOUSE_STAGE in store.manifest.stages:
            # A killed run may have committed more than it published. An invalid study.toml must
            # not prevent reading the results.
            with contextlib.suppress(UserError):
                publish_results(store, load_study_config(paths.study_file), load_stage_graph(paths))
            publish_database(store)
