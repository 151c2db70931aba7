"""Simulated studies of increasing size, from raw Parquet to the report: time, memory and disk."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.support.study_timing import print_comparison, time_features
from meterhouse.ml.synthetic.scenario import Scenario
from meterhouse.orchestration.cli.demo import write_demo
from meterhouse.orchestration.paths import StudyPaths

# The shortest baseline allowed, so that every stage runs. It leaves six days to score.
SUMMERS_AS_BASELINE = "[counterfactual]\nbaseline = [2021-05-01, 2023-07-25]\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--homes", dest="household_counts", type=int, nargs="+", default=[1_500, 15_000, 150_000]
    )
    parser.add_argument("--seed", type=int, default=9041)
    parser.add_argument(
        "--whole-years", action="store_true", help="the demo's 67 months, not three summers"
    )
    options = parser.parse_args()
    measurements_by_study = {}
    for household_count in options.household_counts:
        with tempfile.TemporaryDirectory() as directory:
            scenario = Scenario(
                household_count=household_count,
                seed=options.seed,
                summers_only=not options.whole_years,
            )
            paths = StudyPaths(Path(directory))
            write_demo(paths, scenario)
            if scenario.summers_only:
                paths.study_file.write_text(paths.study_file.read_text() + SUMMERS_AS_BASELINE)
            measurements_by_study[f"{household_count:,} homes"] = time_features(Path(directory))
        title = "Whole years" if options.whole_years else "Three summers, with six days to score"
        print_comparison(title, measurements_by_study)


if __name__ == "__main__":
    main()
