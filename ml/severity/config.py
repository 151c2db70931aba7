"""The `[severity]` section of study.toml, and its default action rules."""

import re
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from meterhouse.ml.core.config import Config

LEVEL_COUNT = 6
MAX_LEVEL = LEVEL_COUNT - 1

# Legionella grows from 20 to 45 C. Water is stored at 60 C so that pipes stay above 50 C.
MIN_STORAGE_C = 60.0
MIN_CIRCULATION_C = 50.0

type LearnerName = Literal["ordinal", "stack", "lightgbm"]
type Commodity = Literal["electricity", "gas", "heat", "hot_water", "water"]
HourGroup = Literal["low", "middle", "peak"]
MonthDay = Annotated[str, Field(pattern=r"^(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])$")]

_TEMPERATURE_PATTERN = re.compile(
    r"\d\s*(?:[°º℃℉]|deg|(?:c|f|k|celsius|centigrade|fahrenheit)\b)", re.IGNORECASE
)


class ActionRule(Config):
    """An action to suggest for a range of levels and one hour group."""

    commodities: tuple[Commodity, ...] = Field(
        min_length=1, description="The commodities that the rule applies to."
    )
    side: Literal["supply", "distribution", "demand"] = Field(
        description="The part of the system that takes the action."
    )
    hour_group: HourGroup = Field(description="The hour group that the rule applies to.")
    from_level: int = Field(
        default=0, ge=0, lt=LEVEL_COUNT, description="The minimum level, inclusive."
    )
    to_level: int = Field(
        default=MAX_LEVEL, ge=0, lt=LEVEL_COUNT, description="The maximum level, inclusive."
    )
    action: str = Field(min_length=1, description="The text of the suggested action.")
    storage_c: float = Field(
        default=MIN_STORAGE_C,
        ge=MIN_STORAGE_C,
        le=95,
        description="The minimum temperature of stored hot water. Legionella survives below 60 C.",
    )
    circulation_c: float = Field(
        default=MIN_CIRCULATION_C,
        ge=MIN_CIRCULATION_C,
        le=95,
        description="The minimum temperature anywhere in the hot-water loop. At least 50 C.",
    )

    @model_validator(mode="after")
    def _validate_rule(self) -> Self:
        if self.from_level > self.to_level:
            raise ValueError(
                f"from_level ({self.from_level}) is greater than to_level ({self.to_level}), so "
                "the rule matches no level"
            )
        if "hot_water" in self.commodities and _TEMPERATURE_PATTERN.search(self.action):
            raise ValueError(
                "action contains a temperature. Set hot-water temperatures with storage_c or "
                "circulation_c, which are validated against the limits for Legionella"
            )
        return self


_RULE_FIELDS = ("side", "hour_group", "from_level", "action")
_HOT_WATER_RULES = [
    ("supply", "low", 0, "Charge the stores, ready for the next peak."),
    ("supply", "middle", 2, "Keep the stores topped up: use spreads through the day."),
    ("supply", "peak", 0, "Draw on the stores before starting peak plant."),
    ("supply", "peak", 3, "Hold reserve plant ready for these hours."),
    ("distribution", "low", 0, "Slow the circulation pumps while the return stays hot enough."),
    ("distribution", "middle", 3, "Flush little-used branches and closed buildings weekly."),
    ("distribution", "peak", 0, "Run the circulation at full flow."),
    ("demand", "middle", 2, "Ask residents to move laundry and cleaning to these hours."),
    ("demand", "peak", 4, "Ask for shorter showers, but never for less hand washing."),
]
_NETWORK_RULES = [
    ("supply", "low", 0, "Refill storage, and plan maintenance for these hours."),
    ("supply", "low", 3, "Check that plant can turn down to the new minimum."),
    ("supply", "peak", 2, "Schedule supply on this level's pattern, not the usual one."),
    ("distribution", "middle", 2, "Watch for load moving between business districts and homes."),
    ("distribution", "peak", 3, "Put off planned outages, and keep repair crews on call."),
    ("demand", "low", 0, "Encourage flexible use to move to these hours."),
    ("demand", "peak", 3, "Recheck demand response: closed businesses have little to shed."),
]
DEFAULT_RULES = tuple(
    ActionRule.model_validate(
        dict(zip(_RULE_FIELDS, rule, strict=True)) | {"commodities": commodities}
    )
    for commodities, rules in (
        (("hot_water",), _HOT_WATER_RULES),
        (("electricity", "gas", "heat", "water"), _NETWORK_RULES),
    )
    for rule in rules
)


class SeverityConfig(Config):
    """The parameters of `SeverityClassifier`."""

    learner: LearnerName = Field(
        default="ordinal",
        description="The learner that produces `predicted_level`. All three are evaluated.",
    )
    half_life_days: float = Field(
        default=2.0,
        gt=0,
        le=30,
        description="The half-life of the exponential moving average of daily residuals.",
    )
    yearly_breaks: tuple[tuple[MonthDay, MonthDay], ...] = Field(
        default=(("12-23", "01-02"),),
        description="Inclusive date ranges (MM-DD) that are treated as holidays every year.",
    )
    first_wave_end: date | None = Field(
        default=None,
        description="The last training date of the forward test. Default: detected from labels.",
    )
    episode_level: int = Field(
        default=2, ge=1, lt=LEVEL_COUNT, description="The minimum level of an episode."
    )
    episode_days: int = Field(
        default=3,
        ge=1,
        description="Consecutive days at or above `episode_level` that start an episode.",
    )
    calm_days: int = Field(
        default=14, ge=1, description="Consecutive days below `episode_level` that end an episode."
    )
    new_episode_days: int = Field(
        default=14, ge=1, description="Days from its start during which an episode fails the check."
    )
    paper_recipe_rows: int = Field(
        default=0,
        ge=0,
        description="Approximate sample size, in meter-hours, on which the paper's method is also "
        "evaluated. 0 disables it.",
    )
    seed: int = Field(
        default=0, ge=0, lt=2**31, description="The random seed of boosting, sampling and k-means."
    )
    rules: tuple[ActionRule, ...] = Field(
        default=DEFAULT_RULES, description="Action rules. They replace all of the default rules."
    )
