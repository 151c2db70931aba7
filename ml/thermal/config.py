"""The `[cooling]` section of study.toml."""

from pydantic import Field

from meterhouse.ml.core.config import Config


class CoolingConfig(Config):
    min_t_statistic: float = Field(
        default=3.0, gt=0, description="Standard errors by which the slope must exceed zero."
    )
    min_slope_kwh_per_day_per_c: float = Field(
        default=0.15,
        ge=0,
        description="Minimum slope that is classified as cooling. It excludes refrigerators.",
    )
    hot_day_c: float = Field(
        default=19.0, ge=18, le=35, description="Minimum daily mean temperature of a hot day."
    )
    min_hot_days: int = Field(
        default=5, ge=3, description="Minimum hot days with a reading to classify a household."
    )
    min_days: int = Field(
        default=20, ge=10, description="Minimum days with a reading to classify a household."
    )
    income_groups: int = Field(
        default=3,
        ge=2,
        le=10,
        description="Number of area income groups, with about equal household counts.",
    )
