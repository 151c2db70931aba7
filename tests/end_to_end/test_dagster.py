"""The Dagster definitions, and the real web server and daemon that `make ui` starts."""

from urllib.parse import urlparse

import dagster as dg
import pytest

from benchmarks.support.browser import open_page
from benchmarks.support.paths import REPOSITORY
from benchmarks.support.servers import query_graphql, start_server, wait_until
from benchmarks.support.ui_timing import LOCATION_NAME
from meterhouse.orchestration import publication
from meterhouse.orchestration.defs.assets.refresh import build_definitions
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.table_store import read_manifest
from meterhouse.orchestration.warehouse.dbt_runner import load_project_manifest
from tests.support.dagster_runs import materialize_assets
from tests.support.studies import (
    build_study,
    copy_dbt_parse_cache,
    expect_error,
    query_rows,
    run_cli,
    write_files,
)

READINGS_CSV = "meter_id,timestamp,value\nm,2021-06-14 00:00,1\nm,2021-06-14 01:00,2\n"


def write_study(directory, top_level_toml=""):
    toml = f'timezone = "Australia/Sydney"\n{top_level_toml}[[readings]]\npath = "in/*.csv"\n'
    copy_dbt_parse_cache(write_files(directory, {"study.toml": toml, "in/1.csv": READINGS_CSV}))
    return StudyPaths(directory)


def list_finished_run_statuses(address, is_scheduled):
    query = "{ runsOrError { ... on Runs { results { status tags { key } } } } }"
    return [
        run["status"]
        for run in query_graphql(address, query)["runsOrError"]["results"]
        if run["status"] in ("SUCCESS", "FAILURE")
        and ({"key": "dagster/schedule_name"} in run["tags"]) == is_scheduled
    ]


def test_lineage_connects_every_source_to_the_results(tmp_path):
    paths = write_study(tmp_path)
    definitions = build_definitions(paths)
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    keys = graph.get_all_asset_keys()
    assert keys == graph.materializable_asset_keys
    assert all(graph.get(key).description for key in keys)
    roots = {key.to_user_string() for key in keys if not graph.get(key).parent_keys}
    assert all(root == "study" or root.startswith("landed/") for root in roots)
    ancestors = dg.AssetSelection.assets(["results", "severity_daily"]).upstream().resolve(graph)
    assert roots <= {key.to_user_string() for key in ancestors}

    nodes = load_project_manifest(paths)["nodes"].values()
    model_names = {node["name"] for node in nodes if node["resource_type"] == "model"}
    test_names = {node["name"] for node in nodes if node["resource_type"] == "test"}
    assert model_names <= {key.path[-1] for key in keys}
    assert test_names <= {check.name for check in graph.asset_check_keys}
    assert all(graph.get_check_spec(check).description for check in graph.asset_check_keys)


def test_nightly_schedule_is_running_in_the_study_timezone(tmp_path):
    schedule = build_definitions(write_study(tmp_path)).resolve_schedule_def("nightly")
    assert (schedule.cron_schedule, schedule.execution_timezone) == (
        "30 4 * * *",
        "Australia/Sydney",
    )
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    with expect_error("invalid_config", "cron"):
        build_definitions(write_study(tmp_path, 'schedule = "nightly"\n'))


def test_changed_setting_changes_the_code_versions_of_the_stage_and_its_descendants(tmp_path):
    def list_code_versions(top_level_toml):
        specs = build_definitions(write_study(tmp_path, top_level_toml)).resolve_all_asset_specs()
        return {(spec.group_name, spec.code_version) for spec in specs}

    changed = list_code_versions("clusters = { count = 4 }\n") - list_code_versions("")
    expected = {"clusters", "rewards", "counterfactual", "severity", "report"}
    assert {group_name for group_name, _ in changed} == expected


def test_launchpad_config_is_typed_from_the_settings(tmp_path):
    job = build_definitions(write_study(tmp_path)).resolve_job_def("refresh")
    dg.validate_run_config(job, {"ops": {"rewards": {"config": {"seeds": 2, "loss": "hinge"}}}})
    for config in ({"seeds": "two"}, {"loss": "other"}, {"sedes": 2}):
        with pytest.raises(dg.DagsterInvalidConfigError):
            dg.validate_run_config(job, {"ops": {"rewards": {"config": config}}})


def test_sensor_waits_until_new_files_are_unchanged(tmp_path):
    sensor = build_definitions(write_study(tmp_path)).resolve_sensor_def("new_files")
    context = dg.build_sensor_context()
    assert isinstance(sensor(context), dg.SkipReason)
    write_files(tmp_path, {"in/1.csv": READINGS_CSV * 2})
    assert isinstance(sensor(context), dg.SkipReason)
    assert isinstance(sensor(context), dg.RunRequest)


def test_failed_publication_fails_a_run_that_omits_the_report(tmp_path, monkeypatch):
    def raise_disk_full(store):
        raise OSError(28, "No space left on device")

    build_study(write_study(tmp_path).directory)
    assert materialize_assets(tmp_path, ["results.cooling"]).success
    monkeypatch.setattr(publication, "publish_database", raise_disk_full)
    result = materialize_assets(tmp_path, ["results.clusters"])
    assert not result.success
    assert (
        result.failure_data_for_node("clusters").user_failure_data.metadata["code"].value
        == "disk_full"
    )
    assert "Publishing failed" in run_cli("status", tmp_path).stdout

    monkeypatch.undo()
    # An invalid run config fails the run, but not the stage.
    assert not materialize_assets(
        tmp_path, ["results.clusters"], clusters={"settings": "cuont = 4"}
    ).success
    assert read_manifest(StudyPaths(tmp_path)).failures == {}


def test_make_ui_runs_the_schedule_shows_the_lineage_and_materializes(tmp_path):
    study = write_study(tmp_path, 'schedule = "* * * * *"\n').directory

    def build_command(port):
        return ["make", "ui", f"DEMO={study}", f"PORT={port}"]

    with start_server(build_command, cwd=REPOSITORY) as (address, make_process):
        assert set(wait_until(lambda: list_finished_run_statuses(address, True))) == {"SUCCESS"}
        assert query_rows(study, "select sum(consumption) from clean.meter_hourly") == [(3,)]
        assert (study / "report.html").exists()

        with open_page(
            f"{address}/locations/{LOCATION_NAME}/asset-groups/rewards", 1600, 2400
        ) as session:
            page = session.page
            page.set_default_timeout(120_000)
            for asset_name in ("reward_curves", "meter_4hourly", "clusters"):
                page.get_by_text(asset_name, exact=True).first.wait_for()
            page.goto(f"{address}/assets/results/cooling")
            page.get_by_role("button", name="Materialize").first.click()
            assert wait_until(lambda: list_finished_run_statuses(address, False)) == ["SUCCESS"]
            assert {urlparse(url).hostname for url in session.requests} <= {"127.0.0.1", None}

        # SIGTERM, as a service manager would send.
        children = make_process.children(recursive=True)
        next(child for child in children if "dev" in child.cmdline()).terminate()
        make_process.wait(120)
        assert query_graphql(address, "{ version }") is None
