import pytest

from tests.support.utci import compute_scalar_utci


@pytest.mark.parametrize("air_c", [-10, 0, 15, 25, 35, 42])
def test_utci_approximates_air_temperature_under_reference_conditions(air_c):
    assert compute_scalar_utci(air_c) == pytest.approx(air_c, abs=1.5)


def test_irradiance_increases_utci():
    assert 4 < compute_scalar_utci(25, irradiance_wm2=800) - compute_scalar_utci(25) < 12


def test_measured_radiant_temperature_overrides_irradiance():
    actual = compute_scalar_utci(25, irradiance_wm2=800, mean_radiant_temperature_c=25)
    assert actual == pytest.approx(compute_scalar_utci(25))


@pytest.mark.parametrize(
    ("air_c", "variable", "value", "equivalent_value"),
    [
        (20, "wind_speed_ms", 0, 0.5),
        (20, "wind_speed_ms", 40, 17),
        (45, "relative_humidity_pct", 100, 90),
        (0, "mean_radiant_temperature_c", 95, 70),
    ],
)
def test_inputs_are_clipped_to_polynomial_domain(air_c, variable, value, equivalent_value):
    expected = compute_scalar_utci(air_c, **{variable: equivalent_value})
    assert compute_scalar_utci(air_c, **{variable: value}) == expected


@pytest.mark.parametrize("air_c", [51, None])
def test_null_or_out_of_range_air_temperature_returns_null(air_c):
    assert compute_scalar_utci(air_c) is None
