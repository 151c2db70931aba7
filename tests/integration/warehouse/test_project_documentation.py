"""The declarations and descriptions of the built-in dbt project."""

import subprocess

import duckdb
import pytest

from meterhouse.orchestration.api import open_study
from meterhouse.orchestration.defs import load_study_config
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.table_store import open_store, read_manifest
from meterhouse.orchestration.warehouse.batch_readings import build_readings_query
from meterhouse.orchestration.warehouse.dbt_runner import load_project_nodes
from meterhouse.orchestration.warehouse.partition_planner import list_reading_files, plan_partitions
from meterhouse.orchestration.warehouse.project import get_table_name, select_nodes
from meterhouse.orchestration.warehouse.sources import INPUTS_DATABASE, BatchInputs, write_sources
from tests.support.dbt_projects import copy_builtin_project, replace_text
from tests.support.studies import build_study, query_rows, write_files

SOURCE_FILES = {
    "readings.csv": "meter_id,timestamp,value\nm,2021-06-14 00:00,1\nm,2021-06-14 01:00,2\n"
    "m,2021-06-14 01:00,3\n",
    "meters.csv": "meter_id,area_id\nm,x\n",
    "weather.csv": "timestamp,temperature_c\n2021-06-14 00:00,20\n2021-06-14 01:00,21\n",
    "mobility.csv": "date,retail_recreation_pct\n2021-06-14,-5\n",
    "areas.csv": "area_id,gvi\nx,0.5\n",
    "income.csv": "area_id,year,bracket,taxpayers,total_income\nx,2020,low,30,300\n",
    "prices.csv": "month,price_per_kwh\n2021-06,0.2\n",
    "contracts.csv": "meter_id,start,price_per_kwh\nm,2021-01-01,0.1\n",
}
STUDY_TOML = 'timezone = "UTC"\n' + "".join(
    f'[[{name.removesuffix(".csv")}]]\npath = "{name}"\n' for name in SOURCE_FILES
)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    files = {"study.toml": STUDY_TOML, **SOURCE_FILES}
    return build_study(write_files(tmp_path_factory.mktemp("documentation"), files))


@pytest.mark.parametrize("has_files", [True, False])
def test_sources_declare_provided_columns(study, tmp_path, has_files):
    paths = StudyPaths(study if has_files else write_files(tmp_path, {"study.toml": STUDY_TOML}))
    config = load_study_config(paths.study_file)
    with open_store(paths) as store:
        reading_files = list_reading_files(store.manifest, config)
        batch = plan_partitions(reading_files, "")
        query = build_readings_query(store, reading_files, batch)
        write_sources(store, config, BatchInputs(reading_files, batch, query, {}), tmp_path)
    with duckdb.connect(tmp_path / INPUTS_DATABASE, read_only=True) as database:
        actual = {
            f"{schema}.{name}": dict(zip(column_names, column_types, strict=True))
            for _, schema, name, column_names, column_types, _ in database.sql(
                "show all tables"
            ).fetchall()
        }
    sources = select_nodes(load_project_nodes(StudyPaths(study)), "source")
    assert actual == {
        get_table_name(source): {
            name: column["data_type"].upper() for name, column in source["columns"].items()
        }
        for source in sources
    }
    for source in sources:
        assert source["description"]
        assert all(column["description"] for column in source["columns"].values())


def test_every_test_has_description_unit_and_remedy(study):
    tests = select_nodes(load_project_nodes(StudyPaths(study)), "test")
    checks = read_manifest(StudyPaths(study)).stages["warehouse"].checks
    assert checks.keys() == {test["name"] for test in tests}
    for test in tests:
        meta, check = test["config"]["meta"], checks[test["name"]]
        assert test["description"]
        assert meta["failure_unit"] in check.detail
        assert check.description.startswith(test["description"])
        assert check.description.endswith(meta["remedy"])
        if "failure_query" in meta:
            assert (query_rows(study, meta["failure_query"]) == []) == check.passed


def test_description_edit_is_published_without_rebuild(study, tmp_path, monkeypatch):
    old_manifest = read_manifest(StudyPaths(study))
    project_directory = copy_builtin_project(tmp_path / "project", monkeypatch)
    for file_name, old_text, new_text in [
        ("clean/_meters.yml", "One row per meter that is", "Edited table that is"),
        ("clean/_meters.yml", "Input readings.", "Edited column."),
        ("clean/meters.sql", "with attributes", "-- An added comment.\nwith attributes"),
        ("internal/_internal.yml", "No reading contradicts", "Edited test contradicts"),
        ("internal/_internal.yml", "Add a later file", "Edited remedy"),
    ]:
        replace_text(project_directory / "models" / file_name, old_text, new_text)

    with monkeypatch.context() as patch:
        patch.delattr(subprocess, "Popen")
        assert not open_study(study).get_status()["warehouse"].is_stale
    open_study(study).run("warehouse")
    new_manifest = read_manifest(StudyPaths(study))
    assert new_manifest.partitions == old_manifest.partitions
    assert (
        new_manifest.stages["warehouse"].finished_at == old_manifest.stages["warehouse"].finished_at
    )
    ((comment,),) = query_rows(
        study, "select comment from duckdb_tables() where table_name = 'meters'"
    )
    assert comment.startswith("Edited table")
    assert query_rows(
        study, "select table_name from duckdb_columns() where comment = 'Edited column.' order by 1"
    ) == [("data_quality",), ("meter_quality",)]
    ((description, detail),) = query_rows(
        study, "select description, detail from results.checks where not passed"
    )
    assert description.startswith("Edited test")
    assert detail.startswith("2 conflicting reading(s)")
    assert "Edited remedy" in detail

    # With unchanged bytes, dbt does not start.
    monkeypatch.setattr("meterhouse.orchestration.warehouse.dbt_runner._invoke_dbt", None)
    open_study(study).run("warehouse")
    assert read_manifest(StudyPaths(study)) == new_manifest
