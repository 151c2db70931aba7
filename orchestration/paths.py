"""The paths inside a study directory."""

import os
from pathlib import Path
from typing import Self

from meterhouse.ml.core.errors import UserError

# Passes the study directory to the processes that Dagster starts.
STUDY_VARIABLE = "METERHOUSE_STUDY"


class StudyPaths:
    def __init__(self, study_directory: Path) -> None:
        self.directory = study_directory.resolve()
        self.study_file = self.directory / "study.toml"
        self.user_dbt_directory = self.directory / "dbt"
        self.user_definitions_file = self.directory / "definitions.py"
        self.warehouse = self.directory / "warehouse.duckdb"
        self.report = self.directory / "report.html"
        self.store_directory = self.directory / ".meterhouse"
        self.manifest = self.store_directory / "manifest.json"
        self.dagster_home = self.store_directory / "dagster"

    @classmethod
    def from_existing(cls, study_directory: Path) -> Self:
        """Return the paths of `study_directory`, which must contain a study.toml."""
        paths = cls(study_directory)
        if not paths.study_file.is_file():
            raise UserError(
                f"{study_directory} has no study.toml. Create one with: "
                f"meterhouse init {study_directory}",
                code="study_not_found",
            )
        return paths

    @classmethod
    def from_environment(cls) -> Self:
        """Return the paths of the study in METERHOUSE_STUDY, by default the demo."""
        return cls.from_existing(Path(os.environ.get(STUDY_VARIABLE, "build/demo")))
