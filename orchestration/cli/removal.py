"""`meterhouse withdraw` and `meterhouse erase`: remove data, then update the results."""

import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.api import Study
from meterhouse.orchestration.cli.run import run_study
from meterhouse.orchestration.defs import load_stage_graph, load_study_config
from meterhouse.orchestration.erasure import erase_meters
from meterhouse.orchestration.modelling.graph import REPORT_STAGE
from meterhouse.orchestration.publication import publish_results
from meterhouse.orchestration.storage.table_store import TableStore, open_store, remove_path


def withdraw_file(study: Study, file: Path, earlier_versions_only: bool, undo: bool) -> None:
    """Exclude `file`, which is relative to the working directory or the study and may be gone."""
    directory = study.paths.directory
    with open_store(study.paths) as store, store.transaction() as manifest:
        real_paths = {os.path.realpath(file), os.path.realpath(directory / file)}
        versions = [
            version
            for version in manifest.file_versions
            if os.path.realpath(directory / version.path) in real_paths
        ]
        if not versions:
            raise UserError(
                f"{file} has never been read. results.deliveries lists the files that have.",
                code="unknown_file",
            )
        if earlier_versions_only:
            latest_hash = versions[-1].content_hash
            versions = [version for version in versions if version.content_hash != latest_hash]
        for version in versions:
            version.is_withdrawn = not undo
        stage_names = _list_materialized_stages(store)
    print(f"{'Restored' if undo else 'Withdrew'} {len(versions)} version(s) of {file}.")
    if stage_names:
        run_study(study, stage_names)


def erase_and_refresh(study: Study, meter_ids: Sequence[str]) -> None:
    """Erase `meter_ids`, delete the superseded files at once, and rerun the stages that had run."""
    paths = study.paths
    config = load_study_config(paths.study_file)
    with open_store(paths) as store:
        stage_names = _list_materialized_stages(store)
        erase_meters(store, config, meter_ids)
        paths.report.unlink(missing_ok=True)
        remove_path(paths.dagster_home / "storage")  # the return values of user-defined assets
        if store.manifest.stages:
            publish_results(store, config, load_stage_graph(paths))
        store.delete_expired_files(retention_period=timedelta())
    print(
        f"Erased {len(meter_ids)} meter(s). Your input files are unchanged, and any rows of these "
        "meters in them are ignored from now on."
    )
    if stage_names:
        run_study(study, stage_names)


def _list_materialized_stages(store: TableStore) -> list[str]:
    if store.paths.report.exists():
        return [REPORT_STAGE]
    return [name for name in load_stage_graph(store.paths).stages if name in store.manifest.stages]
