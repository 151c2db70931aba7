"""A study's Dagster definitions, and in-process execution of its refresh job."""

from collections.abc import Collection

import dagster as dg

from meterhouse.ml.core.errors import MeterhouseError, UserError
from meterhouse.orchestration.defs import load_stage_graph, load_study_config
from meterhouse.orchestration.defs.assets.automation import (
    build_new_files_sensor,
    build_nightly_schedule,
)
from meterhouse.orchestration.defs.assets.dbt import build_dbt_assets
from meterhouse.orchestration.defs.assets.instance import (
    ensure_dagster_home,
    reduce_event_log_syncs,
)
from meterhouse.orchestration.defs.assets.models import build_model_assets
from meterhouse.orchestration.defs.assets.report import build_report_asset
from meterhouse.orchestration.defs.assets.resources import StudyResource
from meterhouse.orchestration.defs.assets.sources import SOURCES_GROUP, build_source_assets
from meterhouse.orchestration.defs.assets.user_definitions import load_user_definitions
from meterhouse.orchestration.modelling.graph import REPORT_STAGE
from meterhouse.orchestration.modelling.stage import ModelStage
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.locking import lock_study
from meterhouse.orchestration.storage.table_store import read_manifest

JOB_NAME = "refresh"
_SILENT_RUN_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def build_definitions(paths: StudyPaths) -> dg.Definitions:
    """Return the built-in definitions of the study at `paths`, merged with its own."""
    config, graph = load_study_config(paths.study_file), load_stage_graph(paths)
    code_versions = graph.compute_definition_versions(config)
    job = dg.define_asset_job(JOB_NAME, description="Materialize what is stale, and publish.")
    built_in = dg.Definitions(
        assets=[
            *build_source_assets(config, graph),
            *build_dbt_assets(paths, graph, code_versions),
            *(
                build_model_assets(stage, graph, code_versions[stage.name])
                for stage in graph
                if isinstance(stage, ModelStage)
            ),
            build_report_asset(graph, code_versions[REPORT_STAGE]),
        ],
        jobs=[job],
        schedules=[build_nightly_schedule(job, config)],
        sensors=[build_new_files_sensor(job, paths)],
        resources={"study": StudyResource(study_directory=str(paths.directory))},
        # One process holds the study's lock. The models start their own workers.
        executor=dg.in_process_executor,
    )
    if not paths.user_definitions_file.is_file():
        return built_in
    try:
        merged = dg.Definitions.merge(built_in, load_user_definitions(paths.user_definitions_file))
        dg.Definitions.validate_loadable(merged)
    except dg.DagsterError as error:
        raise UserError(
            f"{paths.user_definitions_file} is invalid: {error}", code="invalid_definitions"
        ) from None
    return merged


def execute_refresh(paths: StudyPaths, stage_names: Collection[str]) -> MeterhouseError | None:
    """Run `stage_names` and their ancestors, or every asset if there are none.

    Returns the error of the steps that failed, if any did. Errors before the run are raised.
    """
    selected = load_stage_graph(paths).select_with_upstream(stage_names)
    load_study_config(paths.study_file)  # reports an invalid file without waiting for the lock
    with lock_study(paths), reduce_event_log_syncs():
        read_manifest(paths)
        definitions, keys = build_definitions(paths), None
        if selected:
            selection = dg.AssetSelection.groups(SOURCES_GROUP, *selected)
            keys = list(selection.resolve(definitions.resolve_asset_graph()))
        with dg.DagsterInstance.from_config(str(ensure_dagster_home(paths))) as instance:
            result = definitions.resolve_job_def(JOB_NAME).execute_in_process(
                _SILENT_RUN_CONFIG, instance=instance, raise_on_error=False, asset_selection=keys
            )
    return None if result.success else _combine_failures(result)


def _combine_failures(result: dg.ExecuteInProcessResult) -> MeterhouseError:
    """Return one error with every failed step's message. It is a UserError if all of them are."""
    messages, codes, exit_statuses = [], [], set()
    for event in result.all_events:
        error_info = getattr(event.event_specific_data, "error", None)
        if error_info is None or event.is_run_failure:
            continue
        if error_info.cls_name == dg.DagsterExecutionInterruptedError.__name__:
            return MeterhouseError("The run was interrupted.", code="interrupted")
        failure = getattr(event.event_specific_data, "user_failure_data", None)
        if failure and {"code", "exit_status"} <= failure.metadata.keys():
            messages.append(failure.description)
            codes.append(failure.metadata["code"].value)
            exit_statuses.add(failure.metadata["exit_status"].value)
        else:
            details = (error_info.cause or error_info).to_string().rstrip()
            messages.append(f"{event.step_key} failed: {details}")
            codes.append("step_failed")
            exit_statuses.add(MeterhouseError.exit_status)
    error_type = UserError if exit_statuses == {UserError.exit_status} else MeterhouseError
    message = "\n".join(dict.fromkeys(messages)) or "The run was interrupted."
    return error_type(message, code=codes[0] if codes else "interrupted")
