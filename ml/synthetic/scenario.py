"""The parameters and ground-truth effects of the synthetic dataset."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from pydantic import Field

from meterhouse.ml.core.config import Config
from meterhouse.ml.core.datasets import Season

TIMEZONE = "Europe/Rome"
HOLIDAYS = "IT"
BASELINE = (date(2018, 1, 1), date(2019, 12, 31))
PHASES = {
    "lockdown": (date(2020, 3, 10), date(2020, 5, 17)),
    "second_wave": (date(2020, 11, 1), date(2021, 3, 31)),
}
SUMMERS = tuple(
    Season(f"summer_{year}", date(year, 5, 1), date(year, 7, 31)) for year in (2021, 2022, 2023)
)
SHOCK_YEAR = 2022
"""The year in which prices double and summer temperatures are raised."""

type Response = Literal["persistent", "transient", "emerging", "negligible"]

COOLING_RETENTION: dict[Response, tuple[float, float]] = {
    "persistent": (0.55, 0.55),
    "transient": (0.55, 1.0),
    "emerging": (1.0, 0.55),
    "negligible": (1.0, 1.0),
}
"""The multipliers of a household's cooling slope in `SHOCK_YEAR`, and in later years."""


@dataclass(frozen=True)
class HouseholdType:
    """The parameters of one ground-truth cluster and of its areas."""

    name: str
    building_type: str
    mean_kw: float
    ac_share: float
    peak_hours: tuple[int, int]
    """Half of the type's households peak at each hour. These are its ground-truth sub-clusters."""
    area_income: float
    urbanisation: float


HOUSEHOLD_TYPES = (
    HouseholdType("suburban", "detached house", 0.52, 0.92, (14, 19), 44_000, 0.45),
    HouseholdType("urban", "apartment", 0.28, 0.85, (18, 22), 31_000, 0.85),
    HouseholdType("rural", "house", 0.20, 0.05, (7, 13), 19_000, 0.10),
)


class Scenario(Config):
    """The parameters of a `SyntheticDataset`.

    Scenarios that differ only in an effect size have identical weather, meters and noise.
    """

    household_count: int = Field(default=240, ge=1)
    seed: int = Field(default=0, ge=0)
    start: date = BASELINE[0]
    end: date = SUMMERS[-1].end
    summers_only: bool = False
    """Whether to generate readings only for the hours of `SUMMERS`."""
    areas_per_type: int = Field(default=2, ge=1)
    random_area_share: float = Field(default=0.02, ge=0, le=1)
    """The fraction of households assigned to a random area instead of one of their type's."""
    responses: tuple[Response, Response, Response] = ("persistent", "transient", "negligible")
    """The response of each of `HOUSEHOLD_TYPES` to the price shock."""
    lockdown_strength: float = Field(default=1.0, ge=0)
    """The multiplier of mobility's effect on consumption. It does not change the mobility data."""
    yearly_variation: float = Field(default=0.1, ge=0)
    """The log standard deviation of yearly noise in each household's load and cooling slope."""
