from typing import Any

import polars as pl

from meterhouse.ml.core.utci import compute_utci

INPUT_COLUMNS = (
    "temperature_c",
    "relative_humidity_pct",
    "dew_point_c",
    "wind_speed_ms",
    "irradiance_wm2",
    "mean_radiant_temperature_c",
)


def compute_utci_array(weather_structs: Any) -> Any:
    return compute_utci(pl.Series(weather_structs).struct.unnest()).round(6).to_arrow()


def model(dbt: Any, session: Any) -> Any:
    # A SQL function receives a few thousand rows at a time, which fit in the CPU cache.
    input_type = session.struct_type(dict.fromkeys(INPUT_COLUMNS, "double"))
    session.create_function(
        "utci", compute_utci_array, [input_type], "double", type="arrow", null_handling="special"
    )
    return (
        dbt.ref("int_weather_filled")
        .filter("temperature_c is not null or utci_c is not null")
        .project(f"*, utci(struct_pack({', '.join(INPUT_COLUMNS)})) as computed_utci_c")
    )
