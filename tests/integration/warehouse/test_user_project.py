"""Validation of a study's own dbt files, and of the arguments of `meterhouse dbt`."""

import pytest

from meterhouse.orchestration.defs import load_stage_graph
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.warehouse.sandbox import DbtCommand
from tests.support.studies import expect_error, write_files


@pytest.mark.parametrize(
    ("files", "message_parts"),
    [
        ({"a.sql": "from {{ ref('missing') }}"}, ["dbt/a.sql", "missing"]),
        ({"a.sql": "select 1", "a.yml": "models: ["}, ["a.yml"]),
        ({"a.sql": "from {{ ref('int_meter_hours') }}"}, ["dbt/a.sql", "not a stored table"]),
        ({"a.sql": "{{ config(schema='clean') }} select 1"}, ["dbt/a.sql", "schema custom"]),
        ({"a.sql": "from {{ ref('b') }}", "b.sql": "from {{ ref('a') }}"}, ["dbt/b.sql", "cycle"]),
        ({"a-b.sql": "select 1"}, ["dbt/a-b.sql", "A-Z"]),
        ({"marts/meters.sql": "select 1"}, ["dbt/marts/meters.sql", "built-in"]),
        ({"a.sql": "select 'é'".encode("cp1252")}, ["dbt/a.sql", "UTF-8"]),
    ],
)
def test_invalid_file_is_reported_by_name(tmp_path, files, message_parts):
    write_files(tmp_path / "dbt", files)
    stage = load_stage_graph(StudyPaths(tmp_path)).stages["user_models"]
    with expect_error("invalid_user_model", *message_parts):
        stage.materialize(None, None, None)


def test_stage_is_absent_without_models(tmp_path):
    write_files(tmp_path / "dbt", {"macros/a.sql": "", "notes.md": "", ".a.sql": ""})
    assert "user_models" not in load_stage_graph(StudyPaths(tmp_path)).stages


@pytest.mark.parametrize(
    ("arguments", "message_part"),
    [
        ("deps", "`dbt deps` is not supported"),
        ("docs serve", "`dbt docs serve` is not supported"),
        ("build --target-path elsewhere", "--target-path"),
        ("build --project-dir=elsewhere", "--project-dir"),
        ("test --no-such-option", "--no-such-option"),
        ("show meters", '"meters"'),
    ],
)
def test_unsupported_command_or_option_is_rejected(arguments, message_part):
    with expect_error("unsupported_dbt_command", message_part):
        DbtCommand.from_arguments(arguments.split())


def test_selection_options_are_extracted():
    command = DbtCommand.from_arguments(["build", "-s", "a", "+b", "--exclude", "c", "--fail-fast"])
    assert command.list_selection_arguments() == ["--select", "a", "+b", "--exclude", "c"]
