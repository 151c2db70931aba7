"""`meterhouse init`: create a study from the commented template."""

import importlib.resources

from meterhouse.ml.core.errors import UserError
from meterhouse.orchestration.paths import StudyPaths


def write_study_template(paths: StudyPaths) -> None:
    if paths.study_file.exists():
        raise UserError(
            f"{paths.study_file} already exists. Edit it, or choose another directory.",
            code="target_exists",
        )
    template = importlib.resources.files("meterhouse.orchestration.config") / "template.toml"
    (paths.directory / "raw" / "readings").mkdir(parents=True, exist_ok=True)
    paths.study_file.write_bytes(template.read_bytes())
    print(
        f"Wrote {paths.study_file}.\nSet its timezone, put your readings in raw/readings, "
        "and start it with `meterhouse run`."
    )
