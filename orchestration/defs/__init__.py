"""One module for each stage. They are discovered here, and import neither Dagster nor a learner."""

import functools
import importlib
import pkgutil
from pathlib import Path

from meterhouse.orchestration.config.loading import read_config_file
from meterhouse.orchestration.config.schema import StudyConfig, build_study_schema
from meterhouse.orchestration.defs.user_models import UserModelsStage
from meterhouse.orchestration.defs.warehouse import WarehouseStage
from meterhouse.orchestration.modelling.graph import StageGraph
from meterhouse.orchestration.modelling.stage import ModelStage
from meterhouse.orchestration.paths import StudyPaths


@functools.cache
def discover_model_stages() -> dict[str, ModelStage]:
    """Return every `@model_stage` in this package's modules, by name."""
    modules = (
        importlib.import_module(f"{__name__}.{module.name}")
        for module in pkgutil.iter_modules(__path__)
        if not module.ispkg
    )
    members = (member for module in modules for member in vars(module).values())
    return {member.name: member for member in members if isinstance(member, ModelStage)}


@functools.cache
def get_study_schema() -> type[StudyConfig]:
    """Return the schema of study.toml, with a section for each model stage."""
    stages = discover_model_stages()
    return build_study_schema({name: stage.config_type for name, stage in stages.items()})


def load_study_config(study_file: Path) -> StudyConfig:
    return read_config_file(study_file, get_study_schema())


def load_stage_graph(paths: StudyPaths) -> StageGraph:
    """Return the stages of the study at `paths`, with user_models if it has dbt models."""
    stages = [WarehouseStage(), *discover_model_stages().values()]
    result_tables = [table for stage in stages for table in stage.outputs]
    user_stage = UserModelsStage.from_study(paths, result_tables)
    return StageGraph([*stages, user_stage] if user_stage else stages)
