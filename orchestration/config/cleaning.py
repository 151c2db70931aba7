"""The sections of study.toml that configure the dbt models."""

from itertools import pairwise
from typing import Literal

from pydantic import Field, field_validator

from meterhouse.ml.core.config import Config

type BuildingClass = Literal["residential", "commercial", "other"]


class HotWaterConfig(Config):
    """Heat-to-volume conversion. The defaults are from Morkunaite et al., fitted in Kaunas."""

    supply_c: float = Field(default=55.0, gt=30)
    heat_capacity_j_per_m3_k: float = Field(default=4_160_000, gt=0)
    cold_water_slope: float = 0.2667
    cold_water_intercept_c: float = 9.3333
    coldest_water_c: float = 4.0
    warmest_water_c: float = Field(default=16.0, le=30)
    cap_quantile: float = Field(default=0.9999, gt=0.5, le=1)
    shutdown_hours: int = Field(default=24, ge=2)


class LabelConfig(Config):
    """Derivation of severity labels from mobility."""

    thresholds_pct: tuple[float, float, float, float, float] = (0, -20, -40, -60, -80)
    """A day's level is the number of thresholds that exceed its change in mobility."""

    @field_validator("thresholds_pct")
    @classmethod
    def _validate_order(cls, thresholds: tuple[float, ...]) -> tuple[float, ...]:
        if any(current >= previous for previous, current in pairwise(thresholds)):
            raise ValueError("must be strictly decreasing, such as [0, -20, -40, -60, -80]")
        return thresholds
