"""The examples in docs/extending.md, run as written."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import meterhouse
from benchmarks.support.paths import REPOSITORY
from meterhouse.orchestration.defs.assets.refresh import build_definitions
from meterhouse.orchestration.paths import StudyPaths
from tests.support.studies import build_study, get_error_code, query_rows, run_cli, write_files

MANUAL = (REPOSITORY / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLE_FILES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", MANUAL, re.DOTALL))
STUDY_TOML = 'timezone = "UTC"\n[[readings]]\npath = "in/*.csv"\n'


def build_day_csv(day, value):
    rows = (f"m,2021-06-{day} {hour:02d}:00,{value}\n" for hour in range(24))
    return "meter_id,timestamp,value\n" + "".join(rows)


@pytest.fixture(scope="module")
def shared_study(tmp_path_factory):
    files = {"study.toml": STUDY_TOML, "in/1.csv": build_day_csv(14, 1)}
    return build_study(write_files(tmp_path_factory.mktemp("extension"), files))


@pytest.fixture
def study(shared_study, tmp_path):
    return shutil.copytree(shared_study, tmp_path / "study")


def test_user_asset_is_in_the_lineage_and_reads_the_results_of_its_own_run(study):
    files = {
        "definitions.py": EXAMPLE_FILES["DIR/definitions.py"],
        "in/2.csv": build_day_csv(15, 2),
    }
    definitions = build_definitions(StudyPaths(write_files(study, files)))
    scheduled_job = definitions.resolve_job_def(
        definitions.resolve_schedule_def("nightly").job_name
    )
    graph = scheduled_job.asset_layer.asset_graph
    (asset,) = (asset for asset in graph.asset_nodes if asset.key.path == ["daily_totals"])
    assert [key.path for key in asset.parent_keys] == [["marts", "meter_daily"]]

    result = run_cli("run", study)
    assert result.returncode == 0, result.stderr
    lines = (study / "daily_totals.csv").read_text().splitlines()
    assert lines[1:] == ["2021-06-14,24.0", "2021-06-15,48.0"]


@pytest.mark.slow
def test_failing_user_asset_fails_the_run_after_publishing(study):
    source = "import dagster as dg\n@dg.asset\ndef broken():\n    return 1 / 0\n"
    result = run_cli("run", write_files(study, {"definitions.py": source}))
    assert (result.returncode, get_error_code(result)) == (1, "step_failed")
    assert "broken failed: ZeroDivisionError" in result.stderr
    assert (study / "report.html").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import dagster as dg\n\ndg.missing_name\n", "line 3"),
        ("import dagster as dg\n@dg.asset\ndef report(): ...\n", "report"),
    ],
)
def test_invalid_user_definitions_name_the_file(study, source, message):
    result = run_cli("run", write_files(study, {"definitions.py": source}))
    assert (result.returncode, get_error_code(result)) == (2, "invalid_definitions")
    assert "definitions.py" in result.stderr
    assert message in result.stderr


def test_new_stage_needs_only_new_files_and_a_comment_edit_refits_nothing(study, tmp_path):
    package = shutil.copytree(Path(meterhouse.__file__).parent, tmp_path / "code/meterhouse")
    new_files = {path: text for path, text in EXAMPLE_FILES.items() if not path.startswith("DIR")}
    assert not any((package / path).exists() for path in new_files)
    write_files(package, new_files)
    write_files(study, {"study.toml": f"{STUDY_TOML}[peaks]\nquantile = 0.5\n"})
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(package.parent), *sys.path])}

    def run_and_capture_log():
        result = run_cli("run", study, env=environment)
        assert result.returncode == 0, result.stderr
        return result.stderr

    assert re.search(r"peaks +fitted", run_and_capture_log())
    assert query_rows(study, "select meter_id, peak_kw from results.peaks") == [("m", 1.0)]
    assert query_rows(study, "select status from results.stages where stage = 'peaks'") == [
        ("done",)
    ]

    edited_files = {path: f"# A comment.\n{text}" for path, text in new_files.items()}
    edited_files["ml/peaks/tables.py"] = new_files["ml/peaks/tables.py"].replace(
        "The meter.", "Its id."
    )
    write_files(package, edited_files)
    assert re.search(r"peaks +up to date", run_and_capture_log())
    comment_query = "select comment from duckdb_columns() where table_name = 'peaks' limit 1"
    assert query_rows(study, comment_query) == [("Its id.",)]
