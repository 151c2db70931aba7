"""Wall time of the demo and the real examples through every interface, including start-up."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

import meterhouse
from benchmarks.support.paths import DATA_DIRECTORY, REPOSITORY
from benchmarks.support.processes import (
    METERHOUSE_COMMAND,
    build_python_command,
    measure_command,
    measure_median_seconds,
    record_duration,
)
from benchmarks.support.study_timing import Measurements, print_comparison, time_features
from meterhouse.ml.synthetic.scenario import BASELINE, TIMEZONE, Scenario
from meterhouse.orchestration.cli.demo import write_demo
from meterhouse.orchestration.paths import StudyPaths

REPEAT_COUNT = 20
SEED = 9041


def time_python_api(demo_directory: Path) -> Measurements:
    """Time a baseline fitted from the demo's household readings as data frames."""
    readings = pl.read_parquet(demo_directory / "simulated/homes/*.parquet")
    weather = pl.read_parquet(demo_directory / "simulated/weather.parquet")
    meters = pl.read_csv(demo_directory / "simulated/meters.csv")
    options, durations = {name: {"clock": "UTC"} for name in ("readings", "weather")}, {}
    with record_duration("Python: from_frames", durations):
        dataset = meterhouse.MeterDataset.from_frames(
            readings, weather, meters=meters, timezone=TIMEZONE, options=options
        )
    with record_duration("Python: fit and predict a baseline", durations):
        meterhouse.BaselineRegressor(baseline=BASELINE).fit(dataset).predict(dataset)
    return durations


def time_other_commands(demo_directory: Path) -> Measurements:
    """Time the commands whose cost is independent of the study, and those that modify it."""
    directory = str(demo_directory)
    repeated_commands = {
        "import duckdb, for scale": build_python_command("import duckdb"),
        "--help": [*METERHOUSE_COMMAND, "--help"],
        "sql, a small query": [
            *METERHOUSE_COMMAND,
            "sql",
            directory,
            "from results.behaviour_shifts",
        ],
    }
    single_commands = {
        "init": ["init", f"{directory}/another"],
        "inspect": ["inspect", f"{directory}/simulated/businesses.csv"],
        "withdraw a night": [
            "withdraw",
            directory,
            str(max(demo_directory.glob("simulated/homes/*"))),
        ],
        "erase a meter": ["erase", directory, "sim-home-000007"],
    }
    run_silently = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    return {
        name: measure_median_seconds(partial(run_silently, command), REPEAT_COUNT)
        for name, command in repeated_commands.items()
    } | {
        name: measure_command([*METERHOUSE_COMMAND, *arguments]).seconds
        for name, arguments in single_commands.items()
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        demo_directory, demo = Path(temporary_directory) / "demo", {}
        with record_duration("simulating", demo):
            write_demo(StudyPaths(demo_directory), Scenario(seed=SEED))
        for time_group in (time_features, time_python_api, time_other_commands):
            demo |= time_group(demo_directory)
        studies = {"demo": demo}
        study_files = REPOSITORY.glob("examples/*/study.toml") if DATA_DIRECTORY.is_dir() else ()
        for example in sorted(file.parent for file in study_files):
            directory = shutil.copytree(example, Path(temporary_directory) / example.name)
            (directory / "data").symlink_to(DATA_DIRECTORY)
            studies[example.name] = time_features(directory)
    print_comparison("The demo and the examples", studies)


if __name__ == "__main__":
    main()
