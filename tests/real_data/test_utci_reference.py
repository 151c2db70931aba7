"""UTCI against the reference values of two independent implementations."""

import json

import pytest

from tests.support.studies import requires_real_data
from tests.support.utci import UTCI_DATA_DIRECTORY, compute_scalar_utci, load_reference_weather

pytestmark = requires_real_data


def test_utci_matches_ecmwf_reference_values():
    for weather in load_reference_weather().iter_rows(named=True):
        expected = weather.pop("expected")
        assert compute_scalar_utci(**weather) == pytest.approx(expected, abs=0.1)


def test_utci_matches_pythermalcomfort_reference_values():
    case_count = 0
    for case in json.loads((UTCI_DATA_DIRECTORY / "ts_utci.json").read_text())["data"]:
        inputs, expected = case["inputs"], case["outputs"]["utci"]
        if isinstance(expected, float) and inputs.get("units") != "ip":
            actual = compute_scalar_utci(
                inputs["tdb"],
                mean_radiant_temperature_c=inputs["tr"],
                relative_humidity_pct=inputs["rh"],
                wind_speed_ms=inputs["v"],
            )
            assert actual == pytest.approx(expected, abs=0.1)
            case_count += 1
    assert case_count == 8
