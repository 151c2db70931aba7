"""Time from a CSV file to published tables, against DuckDB's plain copy of it to Parquet."""

import argparse
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import duckdb

from benchmarks.support.processes import METERHOUSE_COMMAND, build_python_command, measure_command

STUDY_TOML = 'timezone = "Europe/Rome"\n[[readings]]\npath = "input/*.csv"\nclock = "UTC"\n'
END = datetime(2023, 1, 15)


def write_readings(
    file: Path, meter_count: int, start: datetime, day_count: int, interval_minutes: int
) -> None:
    """Write a CSV by meter, with 0.4% missing, 0.1% duplicate and 0.01% conflicting rows."""
    file.parent.mkdir(parents=True, exist_ok=True)
    step_count = day_count * 1440 // interval_minutes
    duckdb.sql(
        f"""
        select
            printf('IT001E%08d', range // {step_count}) as meter_id,
            timestamp '{start}'
                + to_minutes({interval_minutes} * (range % {step_count})) as "timestamp",
            round(hash(range, 1) % 2000 / 1000 + unnest(
                case
                    when hash(range) % 10000 < 40 then []
                    when hash(range) % 10000 < 50 then [0, 0]
                    when hash(range) % 10000 < 51 then [0, 1]
                    else [0]
                end
            ), 3) as value
        from range({meter_count * step_count})
        """
    ).to_csv(str(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--minutes", type=int, default=30, help="between readings")
    parser.add_argument("--days", type=int, default=1000)
    options = parser.parse_args()
    meter_count = options.rows // (options.days * 1440 // options.minutes) + 1

    print(f"{meter_count:,} meters, every {options.minutes} minutes")
    incremental_seconds = []
    for day_count in (options.days, options.days // 10):
        with tempfile.TemporaryDirectory() as directory:
            history_file = Path(directory, "input/history.csv")
            start = END - timedelta(day_count)
            write_readings(history_file, meter_count, start, day_count, options.minutes)
            Path(directory, "study.toml").write_text(STUDY_TOML)
            sql = f"copy (from '{history_file}') to '{directory}/copy.parquet'"
            command = [*METERHOUSE_COMMAND, "run", "--stage", "warehouse", directory]
            copy = measure_command(build_python_command(f"import duckdb; duckdb.sql({sql!r})"))
            full = measure_command(command)
            write_readings(history_file.with_stem("night"), meter_count, END, 1, options.minutes)
            incremental = measure_command(command)
            incremental_seconds.append(incremental.seconds)
            ratio = full.seconds / copy.seconds
            print(f"{day_count} days: DuckDB's copy {copy}; Meterhouse {full}; {ratio:.1f}x")
            print(f"  one more day: {incremental}", flush=True)
    ratio = incremental_seconds[0] / incremental_seconds[1]
    print(f"One more day on ten times the history: {ratio:.2f}x")


if __name__ == "__main__":
    main()
