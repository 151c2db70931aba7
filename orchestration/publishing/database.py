"""Builds warehouse.duckdb from the manifest, and replaces it atomically."""

from datetime import UTC, datetime

import duckdb

from meterhouse.ml.core.fault_injection import trigger_fault_point
from meterhouse.orchestration.hashing import compute_code_hash, compute_fingerprint
from meterhouse.orchestration.storage.manifest import (
    FORMAT_VERSION,
    WAREHOUSE_STAGE,
    Manifest,
    StoredTable,
)
from meterhouse.orchestration.storage.sql import (
    COMPATIBLE_STORAGE,
    build_parquet_scan,
    connect_duckdb,
    quote_identifier,
    quote_literal,
    quote_table_name,
    read_publication_record,
)
from meterhouse.orchestration.storage.table_store import TableStore, replace_atomically


def publish_database(store: TableStore) -> None:
    """Write warehouse.duckdb, unless it is current or the warehouse has never been built."""
    paths, manifest = store.paths, store.manifest
    if WAREHOUSE_STAGE not in manifest.stages:
        return
    tables = _select_published_tables(manifest)
    version = compute_fingerprint(
        tables,
        [manifest.list_table_files(name) for name in tables],
        manifest.is_simulated,
        compute_code_hash("orchestration/publishing/database.py"),
    )
    # A read-write connection's write-ahead log would be replayed into the new file and corrupt it.
    write_ahead_log = paths.warehouse.with_name(paths.warehouse.name + ".wal")
    if write_ahead_log.exists():
        timestamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S}"
        write_ahead_log.replace(store.directory / f"orphaned-{timestamp}.wal")
    if read_publication_record(paths.warehouse) == (str(paths.directory), version):
        return
    temporary_path = store.create_temporary_path(".duckdb")
    with connect_duckdb(temporary_path, **COMPATIBLE_STORAGE) as database:
        _create_relations(database, store, manifest, copy_rows=True)
        database.execute(
            "create table main.about as select ? as study_folder, ? as version, "
            "? as format_version, ? as is_simulated",
            [str(paths.directory), version, FORMAT_VERSION, manifest.is_simulated],
        )
        database.execute("checkpoint")  # raises on a full disk, instead of truncating the file
    temporary_path.chmod(temporary_path.stat().st_mode & 0o444)
    trigger_fault_point("before_database_replace")
    replace_atomically(temporary_path, paths.warehouse)


def connect_to_stored_tables(store: TableStore, manifest: Manifest) -> duckdb.DuckDBPyConnection:
    """Return an in-memory database with a view of each publishable table in `manifest`."""
    database = connect_duckdb(":memory:", temp_directory=str(store.create_temporary_path()))
    _create_relations(database, store, manifest, copy_rows=False)
    return database


def _select_published_tables(manifest: Manifest) -> dict[str, StoredTable]:
    tables = manifest.get_tables()
    return {name: table for name, table in tables.items() if not name.startswith("internal.")}


def _create_relations(
    database: duckdb.DuckDBPyConnection,
    store: TableStore,
    manifest: Manifest,
    copy_rows: bool,
) -> None:
    """Create the published tables with comments. Per-meter series are always views."""
    tables, is_simulated = _select_published_tables(manifest), manifest.is_simulated
    schemas = sorted({name.partition(".")[0] for name in tables})
    statements = [f"create schema {quote_identifier(schema)}" for schema in schemas]
    for name, table in tables.items():
        relation_type = "table" if copy_rows and not table.is_meter_series else "view"
        relation = quote_table_name(name)
        files = (store.directory / file for file in manifest.list_table_files(name))
        columns, projection = dict(table.columns), "*"
        if name.startswith("results."):
            columns["is_simulated"] = "The study's data is simulated."
            projection = f"*, {is_simulated} as is_simulated"
        description = ("Simulated data. " if is_simulated else "") + table.description
        statements += [
            f"create {relation_type} {relation} as select {projection} "
            f"from {build_parquet_scan(files)}",
            f"comment on {relation_type} {relation} is {quote_literal(description)}",
            *(
                f"comment on column {relation}.{quote_identifier(column)} is {quote_literal(text)}"
                for column, text in columns.items()
            ),
        ]
    database.execute(";\n".join(["begin", *statements, "commit"]))
