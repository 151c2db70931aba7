"""Runs of the refresh job as the UI launches them, and Dagster's view of the assets."""

from contextlib import contextmanager

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.loader import LoadingContextForTest

from meterhouse.orchestration.defs.assets.instance import ensure_dagster_home
from meterhouse.orchestration.defs.assets.materializations import STAGE_TAG, get_asset_key
from meterhouse.orchestration.defs.assets.refresh import JOB_NAME, build_definitions
from meterhouse.orchestration.paths import StudyPaths


@contextmanager
def open_instance(study_directory):
    dagster_home = ensure_dagster_home(StudyPaths(study_directory))
    with dg.DagsterInstance.from_config(str(dagster_home)) as instance:
        yield instance


def materialize_assets(study_directory, table_names, **config_by_stage):
    """Run the refresh job for `table_names`, or for every asset if there are none."""
    job = build_definitions(StudyPaths(study_directory)).resolve_job_def(JOB_NAME)
    run_config = {"ops": {name: {"config": config} for name, config in config_by_stage.items()}}
    with open_instance(study_directory) as instance:
        return job.execute_in_process(
            run_config,
            instance=instance,
            asset_selection=[get_asset_key(name) for name in table_names] or None,
            raise_on_error=False,
        )


def list_stale_stages_in_dagster(study_directory):
    """Return the stages with an asset that the UI shows as stale or missing."""
    graph = build_definitions(StudyPaths(study_directory)).resolve_asset_graph()
    stale_by_stage = {}
    with open_instance(study_directory) as instance:
        resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
        for asset in graph.asset_nodes:
            if (stage_name := asset.tags.get(STAGE_TAG)) not in (None, "report"):
                is_stale = resolver.get_status(asset.key) != StaleStatus.FRESH
                stale_by_stage.setdefault(stage_name, set()).add(is_stale)
    assert all(len(values) == 1 for values in stale_by_stage.values()), stale_by_stage
    return {name for name, values in stale_by_stage.items() if True in values}


def read_row_count_in_dagster(study_directory, table_name):
    with open_instance(study_directory) as instance:
        event = instance.get_latest_materialization_event(get_asset_key(table_name))
    return event.asset_materialization.metadata["dagster/row_count"].value
