"""The module that workspace.yaml loads: the study in METERHOUSE_STUDY, by default the demo."""

from meterhouse.ml.core.startup import configure_garbage_collector
from meterhouse.orchestration.defs.assets.refresh import build_definitions
from meterhouse.orchestration.paths import StudyPaths

configure_garbage_collector()
defs = build_definitions(StudyPaths.from_environment())
