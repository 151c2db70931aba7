"""The build's key ignores documentation, and the parse cache's key does not."""

import pytest

from meterhouse.orchestration.warehouse.project import (
    compute_project_hash,
    compute_semantic_hash,
    load_builtin_project,
)
from tests.support.dbt_projects import copy_builtin_project, replace_text

METERS_YAML = "models/clean/_meters.yml"
INTERNAL_YAML = "models/internal/_internal.yml"


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "changes_build_key"),
    [
        (METERS_YAML, "One row per meter, commodity", "A row per meter, commodity", False),
        (
            METERS_YAML,
            "      - {name: occupants, description: The number of residents.}\n",
            "",
            False,
        ),
        (INTERNAL_YAML, "Add a later file", "Add a newer file", False),
        (INTERNAL_YAML, "# Stored for later runs", "# Stored", False),
        ("models/clean/prices.sql", "-- A contract ends", "-- Each contract ends", False),
        ("macros/readings.sql", "{# Rounding makes", "{# It's rounding that makes", False),
        ("models/intermediate/_unit_tests.yml", "minute: 26948160", "minute: 0", False),
        ("models/staging/_sources.yml", "data_type: bigint", "data_type: integer", False),
        (METERS_YAML, "coverage <= 1", "coverage <= 2", True),
        (METERS_YAML, "name: unique_meters_meter_id", "name: unique_meter_ids", True),
        (METERS_YAML, "meta: {meter_series: true}", "meta: {meter_series: false}", True),
        (INTERNAL_YAML, "severity: warn", "severity: error", True),
        ("macros/readings.sql", "4320", "4321", True),
        ("profiles.yml", "4GB", "5GB", True),
    ],
)
def test_edit_changes_build_key_only_if_semantic(
    tmp_path, monkeypatch, file_name, old_text, new_text, changes_build_key
):
    build_key, parse_key = compute_project_hash(), load_builtin_project().parse_key
    directory = copy_builtin_project(tmp_path / "project", monkeypatch)
    assert load_builtin_project().parse_key == parse_key
    replace_text(directory / file_name, old_text, new_text)
    assert load_builtin_project().parse_key != parse_key
    assert (compute_project_hash() != build_key) == changes_build_key


def test_test_with_only_description_hashes_like_its_name(tmp_path):
    def hash_test(test):
        text = f"models: [{{name: a, columns: [{{name: b, data_tests: [{test}]}}]}}]"
        (tmp_path / "a.yml").write_text(text)
        return compute_semantic_hash(tmp_path, ("a.yml",), text)

    assert hash_test("{unique: {description: Text.}}") == hash_test("unique")
    assert hash_test("{not_null: {description: Text.}}") != hash_test("unique")
