"""The commands sql, status, export, withdraw and erase, on a small study."""

import csv
import io
import os
import pty
import shutil
import subprocess
import zipfile

import duckdb
import polars as pl
import pytest

from meterhouse.orchestration.defs.assets.instance import ensure_dagster_home
from meterhouse.orchestration.paths import StudyPaths
from tests.support.studies import (
    CLI_COMMAND,
    build_study,
    get_error_code,
    query_rows,
    run_cli,
    write_files,
)

TOTALS_QUERY = "select meter_id, sum(consumption) from clean.meter_hourly group by 1 order by 1"
FORMULA = "=1+1"


def build_readings_csv(*meter_ids, value=1):
    rows = (
        f"{meter_id},2021-06-14 {hour:02d}:00,{value}\n"
        for meter_id in meter_ids
        for hour in range(24)
    )
    return "meter_id,timestamp,value\n" + "".join(rows)


@pytest.fixture(scope="module")
def shared_study(tmp_path_factory):
    files = {
        "study.toml": """
            timezone = "UTC"
            readings = [{ path = "in/*.csv" }, { path = "by/{meter_id}.csv" }]
            meters = [{ path = "meters.csv" }]
        """,
        "in/1.csv": build_readings_csv("kept", "secret-1", FORMULA) + "secret-1,never,1\n",
        "in/2.csv": build_readings_csv("kept", value=2),
        "by/secret-2.csv": build_readings_csv("ignored"),
        "meters.csv": "meter_id,tariff\nkept,flat\nsecret-1,night\n",
    }
    return build_study(write_files(tmp_path_factory.mktemp("built"), files))


@pytest.fixture
def study(shared_study, tmp_path):
    return shutil.copytree(shared_study, tmp_path / "study")


def test_sql_prints_csv_when_piped_and_escapes_formulas(shared_study):
    result = run_cli(
        "sql", shared_study, "select meter_id, -1 as n, null as n from clean.meters limit 2"
    )
    assert list(csv.reader(io.StringIO(result.stdout))) == [
        ["meter_id", "n", "n"],
        ["'=1+1", "-1", ""],
        ["kept", "-1", ""],
    ]


def test_sql_prints_a_table_on_a_terminal(shared_study):
    primary_fd, secondary_fd = pty.openpty()
    subprocess.run(
        [*CLI_COMMAND, "sql", shared_study, "select 42 as answer"], stdout=secondary_fd, check=True
    )
    assert "│     42 │" in os.read(primary_fd, 10_000).decode()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["sql", "{}", "select nothing"], "invalid_sql", '"nothing"'),
        (["sql", "{}", "drop table clean.meters"], "invalid_sql", "read-only"),
        (["sql", "{}/in", "select 1"], "study_not_found", "has no study.toml"),
        (["run", "{}", "--stage", "cluster"], "unknown_stage", "Choose from warehouse, cooling"),
        (["demo", "{}"], "target_exists", "already contains another study"),
        (["init", "{}"], "target_exists", "study.toml"),
        (["withdraw", "{}", "in/9.csv"], "unknown_file", "in/9.csv"),
        (["erase", "{}", "kept", "unknown"], "unknown_meter", "nothing was erased"),
        (["export", "{}", "{}/study.toml", "--format", "csv"], "target_exists", "study.toml"),
        (["whatif", "{}"], "stage_stale", "--stage rewards"),
    ],
)
def test_invalid_call_exits_2_with_its_code(shared_study, arguments, code, message):
    result = run_cli(*(argument.format(shared_study) for argument in arguments))
    assert (result.returncode, result.stdout, get_error_code(result)) == (2, "", code)
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert len(query_rows(shared_study, TOTALS_QUERY)) == 4


def test_every_published_table_and_column_has_a_comment(shared_study):
    uncommented_query = """
        select table_name, column_name from duckdb_columns()
        where schema_name in ('clean', 'marts', 'results') and coalesce(comment, '') = ''
        union all
        select table_name, null from duckdb_tables()
        where schema_name <> 'main' and coalesce(comment, '') = ''
    """
    assert query_rows(shared_study, uncommented_query) == []


def test_status_shows_stale_stages_and_pending_files(study):
    toml = 'holidays = "IT"\n' + (study / "study.toml").read_text()
    output = run_cli("status", write_files(study, {"study.toml": toml, "in/3.csv": ""})).stdout
    assert "done, stale" in output
    assert "settings changed" in output
    assert "file(s) are pending" in output


def test_exported_database_is_self_contained(study, tmp_path):
    exported_file = tmp_path / "board.duckdb"
    assert run_cli("export", study, exported_file, "--table", "clean").returncode == 0
    expected = query_rows(study, TOTALS_QUERY)
    shutil.rmtree(study)
    with duckdb.connect(str(exported_file), read_only=True) as database:
        assert database.sql(TOTALS_QUERY).fetchall() == expected
        assert (
            database.sql("from duckdb_columns() where comment is null and not internal").shape[0]
            == 0
        )


def test_exports_do_not_create_formulas(shared_study, tmp_path):
    for file_format in ("csv", "parquet", "xlsx"):
        assert (
            run_cli(
                "export", shared_study, tmp_path / file_format, "--format", file_format
            ).returncode
            == 0
        )
    assert pl.read_csv(tmp_path / "csv/results.data_quality.csv")["meter_id"][0] == "'" + FORMULA
    assert (
        pl.read_parquet(tmp_path / "parquet/results.data_quality.parquet")["meter_id"][0] == FORMULA
    )
    sheet = pl.read_excel((tmp_path / "xlsx").read_bytes(), sheet_name="data_quality")
    assert sheet["meter_id"][0] == FORMULA
    with zipfile.ZipFile(tmp_path / "xlsx") as workbook:
        assert not any(b"<f>" in workbook.read(name) for name in workbook.namelist())


@pytest.mark.slow
def test_withdrawing_a_correction_restores_the_original_readings(study):
    assert run_cli("withdraw", study, "in/2.csv").returncode == 0
    assert dict(query_rows(study, TOTALS_QUERY))["kept"] == 24
    assert (study / "in/2.csv").exists()


def test_erased_meter_is_in_no_stored_file_and_is_not_reingested(study):
    ensure_dagster_home(StudyPaths(study))
    write_files(study, {".meterhouse/dagster/storage/user_asset.pickle": "secret-1"})
    result = run_cli("erase", study, "secret-1", "secret-2")
    assert result.returncode == 0, result.stderr
    assert query_rows(study, TOTALS_QUERY) == [(FORMULA, 24), ("kept", 48)]
    for file in [study / "warehouse.duckdb", *(study / ".meterhouse").rglob("*.*")]:
        if file.suffix == ".parquet":
            assert "secret-" not in pl.read_parquet(file).write_json(), file
        elif file.is_file():
            assert b"secret-" not in file.read_bytes(), file

    write_files(
        study,
        {"in/3.csv": build_readings_csv("secret-1", "new"), "meters.csv": "meter_id\nsecret-1\n"},
    )
    assert query_rows(build_study(study), "select meter_id from clean.meters") == [
        (FORMULA,),
        ("kept",),
        ("new",),
    ]
