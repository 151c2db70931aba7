"""A study's own dbt models, and `meterhouse dbt`, through the command line."""

import json
import os
import re
import shutil
import signal

import dagster as dg
import pytest

from meterhouse.ml.core.fault_injection import FAULT_POINT_VARIABLE
from meterhouse.orchestration.defs import load_stage_graph
from meterhouse.orchestration.defs.assets.refresh import build_definitions
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.table_store import read_manifest
from tests.support.dbt_projects import replace_text
from tests.support.studies import (
    copy_dbt_parse_cache,
    get_error_code,
    query_rows,
    run_cli,
    write_files,
)

DIRECTORY_NAME = 'it\'s "a" [1] é'
STUDY_TOML = 'timezone = "Europe/Rome"\n[[readings]]\npath = "in/*.csv"\n'
USER_FILES = {
    "dbt/totals.sql": """
        select meter_id, {{ sum_kwh() }} as kwh, count_if(consumption > 0) as hour_count
        from {{ ref('meter_hourly') }} group by meter_id -- a trailing comment""",
    "dbt/reports/summary.sql": """
        {{ config(materialized='view') }}
        select sum(kwh) as kwh, (select count(*) from {{ source('results', 'impacts') }}) as impacts
        from {{ ref('totals') }}""",
    "dbt/macros/sums.sql": "{% macro sum_kwh() %} sum(consumption) {% endmacro %}",
    "dbt/tests/days_are_complete.sql": """
        {{ config(severity='warn') }} from {{ ref('meter_daily') }} where coverage < 1""",
    "dbt/totals.yml": """
        models:
          - name: totals
            description: Each meter's total.
            columns:
              - {name: kwh, description: Total consumption., data_tests: [not_null]}
              - {name: no_such_column, description: It is not in the table.}
    """,
}
TOTALS_SQL = "select meter_id, kwh from custom.totals order by all"


def format_readings(month):
    rows = (f"{meter_id},2021-{month}-15 0{hour}:00,1\n" for meter_id in "ab" for hour in range(3))
    return "meter_id,timestamp,value\n" + "".join(rows)


def run_successfully(*arguments):
    result = run_cli(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def built_study(tmp_path_factory):
    """A study with its own models, run once on January and again after April was added."""
    files = {"study.toml": STUDY_TOML, "in/1.csv": format_readings("01"), **USER_FILES}
    directory = write_files(tmp_path_factory.mktemp("dbt") / DIRECTORY_NAME, files)
    copy_dbt_parse_cache(directory)
    run_successfully("run", directory, "--stage", "user_models")
    assert query_rows(directory, TOTALS_SQL) == [("a", 3), ("b", 3)]
    run_successfully("run", write_files(directory, {"in/2.csv": format_readings("04")}))
    return directory


@pytest.fixture
def study(built_study, tmp_path):
    """A copy of `built_study` that the test may modify."""
    return shutil.copytree(built_study, tmp_path / DIRECTORY_NAME)


def test_user_models_read_all_history_and_are_published(built_study):
    assert query_rows(built_study, "from custom.totals order by all") == [("a", 6, 6), ("b", 6, 6)]
    assert query_rows(built_study, "from custom.summary") == [(12, 0)]
    assert query_rows(
        built_study, "select comment from duckdb_tables() where table_name = 'totals'"
    ) == [("Each meter's total.",)]
    warning, passed = query_rows(
        built_study,
        "select code, passed, detail from results.checks where stage = 'user_models' order by 1",
    )
    assert passed[:2] == ("not_null_totals_kwh", True)
    assert warning[:2] == ("days_are_complete", False)
    assert warning[2].startswith("4 failing row(s).")
    assert "dbt/tests/days_are_complete.sql" in warning[2]


def test_user_models_are_in_stage_graph_and_lineage(built_study):
    paths = StudyPaths(built_study)
    stage_graph = load_stage_graph(paths)
    expected_inputs = ["clean.meter_hourly", "marts.meter_daily", "results.impacts"]
    assert stage_graph.stages["user_models"].inputs == expected_inputs
    assert stage_graph.dependencies["user_models"] == ["counterfactual", "warehouse"]
    asset_graph = build_definitions(paths).resolve_asset_graph()
    totals = asset_graph.get(dg.AssetKey(["custom", "totals"]))
    assert totals.group_name == "user_models"
    assert dg.AssetKey(["clean", "meter_hourly"]) in totals.parent_keys
    assert totals.child_keys == {dg.AssetKey(["custom", "summary"])}
    assert "not_null_totals_kwh" in {key.name for key in totals.check_keys}
    assert all(asset_graph.get_check_spec(key).description for key in asset_graph.asset_check_keys)


@pytest.mark.slow
def test_edits_rebuild_only_user_models(study):
    paths = StudyPaths(study)
    old_manifest = read_manifest(paths)
    replace_text(study / "dbt/totals.yml", "Total consumption.", "Edited.")
    replace_text(study / "dbt/totals.sql", "a trailing comment", "edited")
    result = run_successfully("run", study)
    assert "user_models    up to date" in result.stderr
    assert "Failed check days_are_complete: 4 failing row(s)." in result.stdout
    assert query_rows(
        study, "select column_name from duckdb_columns() where comment = 'Edited.'"
    ) == [("kwh",)]

    replace_text(study / "dbt/macros/sums.sql", "sum(consumption)", "2 * sum(consumption)")
    (study / "dbt/reports/summary.sql").unlink()
    assert "code changed" in run_successfully("status", study).stdout
    run_successfully("run", study)
    assert query_rows(study, TOTALS_SQL) == [("a", 12), ("b", 12)]
    custom_tables = "select table_name from duckdb_tables() where schema_name = 'custom'"
    assert query_rows(study, custom_tables) == [("totals",)]

    shutil.rmtree(study / "dbt")
    run_successfully("run", study)
    assert query_rows(study, custom_tables) == []
    new_manifest = read_manifest(paths)
    assert new_manifest.partitions == old_manifest.partitions
    assert new_manifest.stages == {
        name: old_manifest.stages[name] for name in old_manifest.stages.keys() - {"user_models"}
    }


@pytest.mark.parametrize(
    ("file_name", "content", "code", "exit_status"),
    [
        ("dbt/broken.sql", "select {{ 1", "invalid_user_model", 2),
        (
            "dbt/broken.sql",
            "select no_such_column from {{ ref('meters') }}",
            "invalid_user_model",
            2,
        ),
        ("dbt/tests/broken.sql", "from {{ ref('totals') }}", "user_model_check_failed", 1),
    ],
    ids=["parse error", "SQL error", "failed test"],
)
@pytest.mark.slow
def test_user_error_does_not_block_builtin_stages(study, file_name, content, code, exit_status):
    write_files(study, {file_name: content, "in/3.csv": format_readings("07")})
    (study / "report.html").unlink()
    result = run_cli("run", study)
    assert (get_error_code(result), result.returncode) == (code, exit_status), result.stderr
    assert file_name in result.stderr
    assert (study / "report.html").exists()
    assert query_rows(study, "select sum(consumption) from clean.meter_hourly") == [(18,)]
    assert query_rows(study, TOTALS_SQL) == [("a", 6), ("b", 6)]
    failed_stages = query_rows(study, "select stage from results.stages where status = 'failed'")
    assert failed_stages == [("user_models",)]
    assert "failed" in run_successfully("status", study).stdout


@pytest.mark.slow
def test_erase_and_sql_work_with_invalid_user_model(study):
    write_files(study, {"dbt/broken.sql": "select {{ 1"})
    assert run_successfully("sql", study, TOTALS_SQL).stdout.split()[1:] == ["a,6.0", "b,6.0"]
    result = run_cli("erase", study, "a")
    assert "Erased 1 meter(s)" in result.stdout
    assert query_rows(study, "select distinct meter_id from clean.meter_hourly") == [("b",)]
    assert query_rows(study, "from duckdb_tables() where schema_name = 'custom'") == []
    assert not [*study.glob(".meterhouse/files/custom.*")]
    assert (study / "report.html").exists()


def show_rows(study, *arguments):
    result = run_successfully("dbt", study, "--", "show", "-q", "--output", "json", *arguments)
    return json.loads(result.stdout)["show"]


def test_dbt_build_runs_all_models_and_tests_without_publishing(built_study):
    def read_outputs():
        paths = StudyPaths(built_study)
        return paths.manifest.read_bytes(), paths.warehouse.read_bytes()

    original_outputs = read_outputs()
    output = run_successfully("dbt", built_study, "--", "build").stdout
    for expected in ("clean.meter_hourly", "custom.totals", "::timestamp_in_spring_gap_is_null"):
        assert expected in output
    assert "WARN=1 ERROR=0 SKIP=0" in output
    assert read_outputs() == original_outputs
    assert not [*built_study.glob(".meterhouse/scratch/*")]


@pytest.mark.slow
def test_dbt_build_selection_builds_unstored_parents(built_study):
    result = run_successfully(
        "dbt", built_study, "--", "build", "--select", "meter_months", "summary"
    )
    assert "PASS=2 WARN=0 ERROR=0" in result.stdout


def test_dbt_test_runs_unit_and_data_tests_and_exits_1_on_failure(study):
    write_files(study, {"dbt/tests/no_hours.sql": "from {{ ref('meter_hourly') }}"})
    result = run_cli("dbt", study, "--", "test")
    assert (get_error_code(result), result.returncode) == ("dbt_command_failed", 1)
    assert "FAIL 12 no_hours" in result.stdout
    assert "PASS int_ambiguous_readings::ambiguous_readings_follow_row_order" in result.stdout
    assert "WARN=1 ERROR=1 SKIP=0" in result.stdout


def test_dbt_show_reads_all_history(built_study):
    query = "select sum(kwh) as kwh from {{ ref('totals') }}"
    assert show_rows(built_study, "--inline", query) == [{"kwh": 12}]
    assert len(show_rows(built_study, "--select", "meter_hourly", "--limit", "100")) == 12


def test_dbt_docs_generate_prints_site_path(built_study):
    result = run_successfully("dbt", built_study, "--", "docs", "generate")
    docs_file = built_study / ".meterhouse" / "dbt_docs" / "index.html"
    assert result.stdout.endswith(f"Documentation: {docs_file}\n")
    page = docs_file.read_text(encoding="utf-8")
    assert "model.study.totals" in page
    catalog = json.loads(docs_file.with_name("catalog.json").read_bytes())
    assert "hour_count" in catalog["nodes"]["model.study.totals"]["columns"]
    assert "minute" in catalog["nodes"]["model.meterhouse.int_reading_timestamps"]["columns"]
    assert '"send_anonymous_usage_stats": false' in page


@pytest.mark.slow
def test_blocking_failure_names_command_that_lists_rows(tmp_path):
    files = {
        "study.toml": STUDY_TOML + 'commodity = "gas"\nunit = "m3"\nkwh_per_m3 = 1e308\n',
        "in/1.csv": "meter_id,timestamp,value\nsecret-id,2021-01-15 00:00,0\n"
        "secret-id,2021-01-15 01:00,10\n",  # overflows to infinity in kWh
    }
    copy_dbt_parse_cache(write_files(tmp_path, files))
    result = run_cli("run", tmp_path)
    assert (get_error_code(result), result.returncode) == ("warehouse_check_failed", 1)
    assert "hours_have_a_value_and_coverage: 1 invalid hour(s)" in result.stderr
    assert "secret-id" not in result.stderr
    assert not (tmp_path / "warehouse.duckdb").exists()
    arguments = re.search(r"`meterhouse dbt DIR (.+?)`", result.stderr)[1].split()
    assert "secret-id" in run_successfully("dbt", tmp_path, *arguments).stdout


def test_dbt_requires_ingested_study(tmp_path):
    result = run_cli("dbt", write_files(tmp_path, {"study.toml": STUDY_TOML}), "--", "build")
    assert (get_error_code(result), result.returncode) == ("no_results", 2)
    assert "meterhouse run" in result.stderr


@pytest.mark.slow
def test_run_recovers_from_kill_during_dbt_build(tmp_path):
    study = write_files(tmp_path, {"study.toml": STUDY_TOML, "in/1.csv": format_readings("01")})
    copy_dbt_parse_cache(study)
    environment = os.environ | {FAULT_POINT_VARIABLE: "during_dbt_build"}
    assert run_cli("run", study, env=environment).returncode == -signal.SIGKILL
    assert [*study.glob(".meterhouse/scratch/*/*/out/*")]
    run_successfully("run", study, "--stage", "warehouse")
    assert query_rows(study, "select sum(consumption) from clean.meter_hourly") == [(6,)]
