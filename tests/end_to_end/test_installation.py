"""Installation: the wheel without extras, outside the checkout, and interpreter selection."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import meterhouse
from benchmarks.support.paths import REPOSITORY
from benchmarks.support.servers import query_graphql, start_server, wait_until
from tests.support.studies import query_rows, write_files

ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
USER_SCRIPT = """
import meterhouse, pandas as pd
readings, weather = pd.read_parquet("readings.parquet"), pd.read_parquet("weather.parquet")
dataset = meterhouse.MeterDataset.from_frames(readings, weather, timezone="Europe/Rome")
model = meterhouse.BaselineRegressor(baseline=("2019-01-01", "2019-12-31")).fit(dataset)
model.predict(dataset).write_parquet("predicted.parquet")

meterhouse.open_study(".").run(stages=["counterfactual"])  # starts workers, with no main guard
"""
USER_STUDY_TOML = """
timezone = "Europe/Rome"
readings = [{ path = "readings.parquet" }]
weather = [{ path = "weather.parquet" }]
counterfactual = { baseline = [2019-01-01, 2019-12-31] }
"""


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """A directory with the wheel, and a virtual environment in which it is installed."""
    directory = tmp_path_factory.mktemp("installation")
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory]
    subprocess.run(build_command, cwd=REPOSITORY, check=True)
    venv.create(directory / "venv", symlinks=True)
    install_command = [REPOSITORY / ".venv-uv/bin/uv", "pip", "install", "--no-config", "--no-deps"]
    options = ["--quiet", "--offline", "--compile-bytecode", "--python", directory / "venv"]
    subprocess.run([*install_command, *options, *directory.glob("*.whl")], check=True)
    # Dependencies are linked from the development environment, less those of the airl extra.
    dependencies = directory / "dependencies"
    dependencies.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("imitation", "tensorboard", "meterhouse")):
            (dependencies / path.name).symlink_to(path)
    (site_packages,) = directory.glob("venv/lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(str(dependencies))
    return directory


def test_wheel_has_one_top_level_package(installation):
    with zipfile.ZipFile(*installation.glob("*.whl")) as wheel:
        top_level_names = {name.split("/")[0] for name in wheel.namelist()}
    assert {name for name in top_level_names if not name.endswith(".dist-info")} == {"meterhouse"}


@pytest.mark.slow
def test_wheel_runs_the_demo_and_the_ui_without_writing_to_site_packages(installation, tmp_path):
    installed_files = set((installation / "venv").rglob("*"))
    executable, study = installation / "venv/bin/meterhouse", tmp_path / 'Zoë\'s "study" [1]'
    options = {"cwd": tmp_path, "env": ENVIRONMENT}
    script = "import meterhouse; print(meterhouse.__file__)"
    location = subprocess.check_output(
        [executable.with_name("python"), "-c", script], text=True, **options
    )
    assert Path(location.strip()).is_relative_to(installation)

    output = subprocess.check_output(
        [executable, "demo", study, "--meters", "12"], text=True, **options
    )
    assert query_rows(study, "select distinct status from results.stages") == [("done",)]
    assert "pip install --no-deps imitation" in output
    assert query_rows(study, "select distinct method from results.reward_fits") == [("exact",)]
    models_query = "select distinct model from results.reward_scores order by all"
    assert query_rows(study, models_query) == [("exact",), ("naive",)]

    def build_command(port):
        return [executable, "ui", study, "--port", str(port)]

    with start_server(build_command, **options) as (address, _):
        query = "{ assetNodes { id } }"
        assets = wait_until(lambda: (query_graphql(address, query) or {}).get("assetNodes"))
    assert len(assets) > 80
    assert not (study / ".meterhouse/dagster/.telemetry").exists()
    assert set((installation / "venv").rglob("*")) == installed_files


def test_api_matches_the_pipeline_beside_a_user_module_named_ml(installation, tmp_path):
    rng = np.random.default_rng(0)
    hours = pl.datetime_range(
        datetime(2019, 1, 1), datetime(2020, 2, 29), "1h", time_zone="UTC", eager=True
    )
    temperature = 15 - 10 * np.cos(np.arange(len(hours)) / 1395) + rng.normal(0, 2, len(hours))
    weather = pl.DataFrame({"timestamp": hours, "temperature_c": temperature})
    weather.write_parquet(tmp_path / "weather.parquet")
    load = 1 + 0.1 * np.abs(temperature - 17)
    pl.concat(
        pl.DataFrame({"meter_id": meter_id, "timestamp": hours, "value": rng.normal(load, 0.1)})
        for meter_id in "abc"
    ).write_parquet(tmp_path / "readings.parquet")
    user_module = "raise AssertionError('the user module was imported')"
    files = {"ml.py": user_module, "orchestration.py": user_module}
    write_files(tmp_path, files | {"script.py": USER_SCRIPT, "study.toml": USER_STUDY_TOML})

    command = [installation / "venv/bin/python", "script.py"]
    subprocess.run(command, cwd=tmp_path, env=ENVIRONMENT, check=True, timeout=600)
    expected = meterhouse.open_study(tmp_path).read_table("results.counterfactual_hourly")
    assert len(expected) > 1000
    assert_frame_equal(pl.read_parquet(tmp_path / "predicted.parquet"), expected, rel_tol=1e-9)


def test_make_names_the_required_interpreter_when_it_is_missing(tmp_path):
    for name in ("Makefile", "pyproject.toml", "uv.lock", ".venv-uv"):
        (tmp_path / name).symlink_to(REPOSITORY / name)
    (tmp_path / ".python-version").write_text("3.99\n")
    result = subprocess.run(["make", "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "needs Python 3.99. Install it with: .venv-uv/bin/uv python install" in result.stderr
