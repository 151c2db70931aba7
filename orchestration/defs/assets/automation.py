"""The schedule and the sensor that launch the refresh job."""

from typing import Any

import dagster as dg

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.config.schema import StudyConfig
from meterhouse.orchestration.defs import load_study_config
from meterhouse.orchestration.hashing import compute_fingerprint
from meterhouse.orchestration.ingest.change_detection import find_pending_files
from meterhouse.orchestration.paths import StudyPaths
from meterhouse.orchestration.storage.table_store import read_manifest


def build_nightly_schedule(job: Any, config: StudyConfig) -> dg.ScheduleDefinition:
    """Return a running schedule for `job`, from the study's `schedule` and `timezone`."""
    try:
        return dg.ScheduleDefinition(
            name="nightly",
            job=job,
            cron_schedule=config.schedule,
            execution_timezone=config.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise UserError(
            f'schedule: "{config.schedule}" is not a cron expression. '
            'For 04:30 each day, write schedule = "30 4 * * *".',
            code="invalid_config",
        ) from None


def build_new_files_sensor(job: Any, paths: StudyPaths) -> dg.SensorDefinition:
    """Return a sensor that launches `job` once new files are unchanged for two ticks."""

    @dg.sensor(
        name="new_files",
        job=job,
        minimum_interval_seconds=60,
        description="Refreshes when new files have been unchanged for a minute.",
    )
    def poll_input_files(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        config = load_study_config(paths.study_file)
        pending_files = find_pending_files(paths.directory, config, read_manifest(paths))
        previous_cursor, cursor = context.cursor, compute_fingerprint(pending_files)
        context.update_cursor(cursor)
        if not pending_files:
            return dg.SkipReason("No new files.")
        if cursor != previous_cursor:
            return dg.SkipReason("New files may still be being written.")
        return dg.RunRequest(run_key=cursor)

    return poll_input_files
