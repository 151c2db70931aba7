"""An error in study.toml names the key and the fix."""

import re

import pytest

from benchmarks.support.paths import REPOSITORY
from meterhouse.orchestration.cli.init import write_study_template
from meterhouse.orchestration.config.loading import override_section
from meterhouse.orchestration.defs import load_study_config
from meterhouse.orchestration.paths import StudyPaths
from tests.support.studies import expect_error, write_files

TIMEZONE = 'timezone = "Europe/Rome"\n'
MINIMAL = TIMEZONE + '[[readings]]\npath = "r.csv"\n'


def load_text(directory, text):
    return load_study_config(write_files(directory, {"study.toml": text}) / "study.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL.replace(TIMEZONE, ""), 'timezone: is missing. Add timezone = "Europe/Rome"'),
        (TIMEZONE, "readings: is missing. Add [[readings]]"),
        (MINIMAL.replace("Rome", "Roma"), 'timezone: "Europe/Roma" is not a time zone'),
        (MINIMAL.replace("[[readings]]", "[readings]"), "double brackets: [[readings]]"),
        (MINIMAL + 'unti = "Wh"', "readings[1].unti: is not a setting. Did you mean unit?"),
        (MINIMAL + 'unit = "kwh"', "readings[1].unit: should be 'kWh', 'Wh'"),
        (MINIMAL + 'unit = "m3"', "electricity cannot be in m3"),
        (MINIMAL + 'commodity = "gas"\nunit = "m3"', "kwh_per_m3"),
        (MINIMAL + 'clock = "CEST"', "readings[1].clock:"),
        (MINIMAL + 'holidays = "IT"', "holidays: belongs at the top of the file"),
        (MINIMAL + 'columns = { POD = "meter_id" }', 'meter_id = "POD"'),
        ('holidays = "Italia"\n' + MINIMAL, 'holidays: "Italia" has no holiday calendar'),
        (
            MINIMAL + "[seasons]\ns = [2021-07-01, 2021-05-01]",
            "seasons.s: it ends before it starts",
        ),
        (MINIMAL + "[seasons]\ns = [2021-07-01]", "write the first and last day"),
        (MINIMAL + "[seasons]\ns = [2021, 2022]", "write the first and last day"),
        (MINIMAL + "[counterfactual]", "counterfactual.baseline: is missing. Add baseline = ["),
        (
            MINIMAL + "[clusters]\ncuont = 3",
            "clusters.cuont: is not a setting. Did you mean count?",
        ),
        (MINIMAL + "[clusters]\ncount = 0", "clusters.count: should be greater"),
    ],
)
def test_invalid_config_names_the_key_and_the_fix(tmp_path, text, message):
    with expect_error("invalid_config", message):
        load_text(tmp_path, text)


def test_invalid_toml_names_the_line(tmp_path):
    with expect_error("invalid_toml", "Invalid value (at line 4"):
        load_text(tmp_path, MINIMAL + "unit = Wh")


def test_template_is_valid_when_uncommented_and_overwrites_nothing(tmp_path):
    write_study_template(StudyPaths(tmp_path / "new"))
    text = (tmp_path / "new/study.toml").read_text()
    config = load_text(tmp_path, re.sub(r"^# (\[|\w+ = )", r"\1", text, flags=re.MULTILINE))
    assert config.counterfactual.phases and config.seasons and config.prices

    with expect_error("target_exists"):
        write_study_template(StudyPaths(tmp_path))
    assert load_study_config(tmp_path / "study.toml") == config


@pytest.mark.parametrize("name", ["cambridge", "sydney_homes", "us_cities"])
def test_example_is_valid(name):
    assert load_study_config(REPOSITORY / "examples" / name / "study.toml").weather


def test_override_changes_only_the_given_keys(tmp_path):
    config = load_text(tmp_path, MINIMAL + "[clusters]\nall_seasons = true")
    changed = override_section(config, "clusters", {"count": 4})
    assert (changed.clusters.count, changed.clusters.all_seasons) == (4, True)
    assert changed.readings == config.readings
    with expect_error("invalid_config", "Did you mean count"):
        override_section(config, "clusters", {"cont": 4})
