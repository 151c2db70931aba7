"""`meterhouse demo`: write a simulated study."""

from meterhouse.ml.core.errors import UserError
from meterhouse.ml.synthetic.generator import SyntheticDataset
from meterhouse.ml.synthetic.scenario import BASELINE, HOLIDAYS, PHASES, SUMMERS, TIMEZONE, Scenario
from meterhouse.ml.synthetic.source_files import write_source_files
from meterhouse.orchestration.paths import StudyPaths

SOURCES_TOML = f"""
simulated = true
timezone = "{TIMEZONE}"
holidays = "{HOLIDAYS}"

[[readings]]
path = "simulated/homes/*"
clock = "UTC"

[[readings]]
path = "simulated/businesses.csv"
columns = {{ meter_id = "POD", timestamp = "Hour_ending", value = "Wh" }}
unit = "Wh"
stamp = "end"
date_order = "day_first"

[[readings]]
path = "simulated/hot_water.parquet"
commodity = "hot_water"
unit = "m3"
clock = "UTC"

[[weather]]
path = "simulated/weather.parquet"
clock = "UTC"
""" + "".join(
    f'\n[[{name}]]\npath = "simulated/{name}.csv"\n'
    for name in ("meters", "mobility", "areas", "income", "prices")
)
SEASONS_TOML = "\n[seasons]\n" + "".join(
    f"{season.name} = [{season.start}, {season.end}]\n" for season in SUMMERS
)
COUNTERFACTUAL_TOML = (
    f"\n[counterfactual]\nbaseline = [{BASELINE[0]}, {BASELINE[1]}]\n\n[counterfactual.phases]\n"
    + "".join(f"{name} = [{start}, {end}]\n" for name, (start, end) in PHASES.items())
)


def write_demo(paths: StudyPaths, scenario: Scenario) -> None:
    """Write the study of `scenario`, unless `paths` already contains that study."""
    header_comment = (
        f"# A simulated study of {scenario.household_count} homes, from seed {scenario.seed}.\n"
    )
    if paths.study_file.exists():
        if paths.study_file.read_bytes().startswith(header_comment.encode()):
            return
        raise UserError(
            f"{paths.directory} already contains another study. Choose a new directory.",
            code="target_exists",
        )
    write_source_files(SyntheticDataset(scenario), paths.directory / "simulated")
    paths.study_file.write_text(
        header_comment
        + "# The ground truth is in simulated/planted_truth.csv.\n"
        + SOURCES_TOML
        + SEASONS_TOML
        + ("" if scenario.summers_only else COUNTERFACTUAL_TOML),
        encoding="utf-8",
    )
