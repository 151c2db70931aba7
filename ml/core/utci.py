"""The Universal Thermal Climate Index (UTCI), from weather with optional variables."""

import numpy as np
import polars as pl
import thermofeel

ZERO_C_K = 273.15
STEFAN_BOLTZMANN = 5.670374e-8

# The domain on which the UTCI polynomial was fitted (Brode et al. 2012). It is invalid outside it.
AIR_TEMPERATURE_RANGE_C = (-50.0, 50.0)
WIND_SPEED_RANGE_MS = (0.5, 17.0)
RADIANT_MINUS_AIR_RANGE_C = (-30.0, 70.0)
MAX_VAPOUR_PRESSURE_HPA = 50.0

# UTCI's reference conditions are the defaults for missing variables.
REFERENCE_WIND_SPEED_MS = 0.5
REFERENCE_HUMIDITY_PCT = 50.0
MAX_REFERENCE_VAPOUR_PRESSURE_HPA = 20.0


def compute_utci(weather: pl.DataFrame) -> pl.Series:
    """Return `utci_c` for each row of `weather`, or null where the temperature is null or invalid.

    `weather` has the nullable columns temperature_c, relative_humidity_pct, dew_point_c,
    wind_speed_ms and irradiance_wm2, and optionally mean_radiant_temperature_c.
    """
    air_c, humidity_pct, dew_point_c, wind_speed_ms, irradiance_wm2 = (
        weather[name].cast(pl.Float64).to_numpy()
        for name in (
            "temperature_c",
            "relative_humidity_pct",
            "dew_point_c",
            "wind_speed_ms",
            "irradiance_wm2",
        )
    )
    vapour_pressure_hpa = _estimate_vapour_pressure_hpa(air_c, humidity_pct, dew_point_c)
    radiant_c = _estimate_radiant_temperature_c(air_c, np.nan_to_num(irradiance_wm2))
    if "mean_radiant_temperature_c" in weather.columns:
        measured_c = weather["mean_radiant_temperature_c"].cast(pl.Float64).to_numpy()
        radiant_c = np.where(np.isfinite(measured_c), measured_c, radiant_c)
    wind_speed_ms = np.nan_to_num(wind_speed_ms, nan=REFERENCE_WIND_SPEED_MS)
    utci_c = _evaluate_polynomial(air_c, radiant_c, wind_speed_ms, vapour_pressure_hpa)
    return pl.Series("utci_c", utci_c, nan_to_null=True)


def _compute_saturation_pressure_hpa(temperature_c: np.ndarray) -> np.ndarray:
    return thermofeel.calculate_saturation_vapour_pressure(temperature_c + ZERO_C_K)


def _estimate_vapour_pressure_hpa(
    air_c: np.ndarray, humidity_pct: np.ndarray, dew_point_c: np.ndarray
) -> np.ndarray:
    """Return vapour pressure from `dew_point_c`, else `humidity_pct`, else the reference value."""
    saturation_hpa = _compute_saturation_pressure_hpa(air_c)
    reference_hpa = saturation_hpa * REFERENCE_HUMIDITY_PCT / 100
    return np.select(
        [np.isfinite(dew_point_c), np.isfinite(humidity_pct)],
        [
            np.minimum(_compute_saturation_pressure_hpa(dew_point_c), saturation_hpa),
            saturation_hpa * humidity_pct / 100,
        ],
        np.minimum(reference_hpa, MAX_REFERENCE_VAPOUR_PRESSURE_HPA),
    )


def _estimate_radiant_temperature_c(air_c: np.ndarray, irradiance_wm2: np.ndarray) -> np.ndarray:
    """Return the mean radiant temperature of a standing person, without the solar position.

    Irradiance up to 200 W/m2 is treated as diffuse: 0.6 of it reaches the body from the sky and
    the ground. The excess is treated as direct, with a projected area factor of 0.22.
    """
    diffuse_wm2 = np.clip(irradiance_wm2, 0.0, 200.0)
    direct_wm2 = np.maximum(irradiance_wm2 - 200.0, 0.0)
    incident_wm2 = 0.6 * diffuse_wm2 + 0.22 * direct_wm2
    absorbed_wm2 = incident_wm2 * 0.7 / 0.97  # skin's short-wave absorptance over its emissivity
    return ((air_c + ZERO_C_K) ** 4 + absorbed_wm2 / STEFAN_BOLTZMANN) ** 0.25 - ZERO_C_K


def _evaluate_polynomial(
    air_c: np.ndarray,
    radiant_c: np.ndarray,
    wind_speed_ms: np.ndarray,
    vapour_pressure_hpa: np.ndarray,
) -> np.ndarray:
    """Return UTCI in C, or NaN where `air_c` is out of range. Other arguments are clipped."""
    utci_k = thermofeel.calculate_utci(
        t2_k=air_c + ZERO_C_K,
        va=np.clip(wind_speed_ms, *WIND_SPEED_RANGE_MS),
        mrt=air_c + np.clip(radiant_c - air_c, *RADIANT_MINUS_AIR_RANGE_C) + ZERO_C_K,
        ehPa=np.minimum(vapour_pressure_hpa, MAX_VAPOUR_PRESSURE_HPA),
    )
    min_air_c, max_air_c = AIR_TEMPERATURE_RANGE_C
    return np.where((air_c >= min_air_c) & (air_c <= max_air_c), utci_k - ZERO_C_K, np.nan)
