"""`meterhouse run`: refresh a study and print its findings."""

import shlex
from collections.abc import Collection

from meterhouse.orchestration.api import Study
from meterhouse.orchestration.defs import load_stage_graph
from meterhouse.orchestration.defs.assets.refresh import execute_refresh
from meterhouse.orchestration.modelling.graph import REPORT_STAGE
from meterhouse.orchestration.publishing.run_metadata import FINDINGS
from meterhouse.orchestration.storage.manifest import WAREHOUSE_STAGE
from meterhouse.orchestration.storage.table_store import TableStore

_UNPUBLISHED_CODES = ("interrupted", "disk_full")


def run_study(study: Study, stage_names: Collection[str] = ()) -> None:
    """Run `stage_names`, by default all. Findings are printed even if a model stage failed."""
    error = execute_refresh(study.paths, stage_names)
    if error is None or error.code not in _UNPUBLISHED_CODES:
        _print_findings(study, stage_names or [REPORT_STAGE])
    if error:
        raise error


def _print_findings(study: Study, stage_names: Collection[str]) -> None:
    paths, store, statuses = study.paths, TableStore(study.paths), study.get_status()
    is_published = FINDINGS.qualified_name in store.manifest.metadata_tables
    if REPORT_STAGE in store.manifest.failures:
        return
    if not is_published or statuses[WAREHOUSE_STAGE].status != "done":
        return
    findings = store.read_table(FINDINGS.qualified_name)
    selected = load_stage_graph(paths).select_with_upstream(stage_names)
    lines = ["", "These findings come from SIMULATED data."] if store.manifest.is_simulated else []
    for name, status in statuses.items():
        if name not in selected or status.is_stale:
            continue
        sentences = findings.filter(stage=name)["finding"].to_list() + [
            f"Failed check {code}: {check.detail}"
            for code, check in store.manifest.stages[name].checks.items()
            if not check.passed
        ]
        if sentences:
            lines += ["", name.capitalize(), *(f"  {sentence}" for sentence in sentences)]
    directory = shlex.quote(str(paths.directory))
    lines += ["", f"Report:  {paths.report}"] if paths.report.exists() else [""]
    lines += [
        f'SQL:     meterhouse sql {directory} "from results.stages"',
        f"Lineage: meterhouse ui {directory}",
    ]
    print("\n".join(lines))
