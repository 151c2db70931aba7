"""Published reference values of UTCI."""

import numpy as np
import polars as pl

from benchmarks.support.paths import DATA_DIRECTORY
from meterhouse.ml.core.utci import ZERO_C_K, compute_utci

UTCI_DATA_DIRECTORY = DATA_DIRECTORY / "utci"


def load_reference_weather():
    """Return the weather of ECMWF's thermofeel test cases, with their UTCI in column `expected`."""
    cases = pl.read_csv(UTCI_DATA_DIRECTORY / "thermofeel_testcases.csv", infer_schema_length=None)
    return cases.select(
        temperature_c=pl.col("t2m") - ZERO_C_K,
        dew_point_c=pl.col("td") - ZERO_C_K,
        wind_speed_ms="va",
        mean_radiant_temperature_c=pl.col("mrt") - ZERO_C_K,
        expected=np.loadtxt(UTCI_DATA_DIRECTORY / "utci.csv") - ZERO_C_K,
    )


def compute_scalar_utci(temperature_c, **variables):
    """Return the UTCI of one row of weather. Variables that are not passed are null."""
    nulls = dict.fromkeys(
        ("relative_humidity_pct", "dew_point_c", "wind_speed_ms", "irradiance_wm2")
    )
    weather = nulls | variables | {"temperature_c": temperature_c}
    return compute_utci(pl.DataFrame([weather])).item()
