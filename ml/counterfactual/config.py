"""The `[counterfactual]` section of study.toml, and the fixed limits on baseline length."""

import re
from datetime import date
from typing import Any, Literal, Self

import polars as pl
from pydantic import Field, model_validator

from meterhouse.ml.core.config import Config

type Grain = Literal["hourly", "daily", "weekly"]
type Recipe = Literal["default", "paper"]
Weighting = Literal["equal", "mae", "rmse", "mape"]
type DateRange = tuple[date, date]

MIN_BASELINE_DAYS = 270
"""A series or meter with fewer baseline days is not fitted."""
SUFFICIENT_BASELINE_DAYS = 329
"""90% of a year. With fewer baseline days, results have `is_reliable` false."""


class ComparisonConfig(Config):
    attribute: str = Field(description="A column of the meter register, such as a tariff.")
    value: str = Field(description="Its value for the meters that the shock did not affect.")


class CounterfactualConfig(Config):
    baseline: DateRange = Field(
        description="The first and last day of the training period. A year or more.",
        examples=["baseline = [2018-01-01, 2019-12-31]"],
    )
    phases: dict[str, DateRange] = Field(
        default={}, description="Named date ranges after the baseline. Months are always reported."
    )
    closures: tuple[DateRange | date, ...] = Field(
        default=(), description="Days, or [first, last] ranges, of planned closure in any year."
    )
    group_by: tuple[str, ...] = Field(
        default=(), description="Columns of the meter register whose values each get a series."
    )
    comparison: ComparisonConfig | None = Field(
        default=None, description="A control group whose change is netted out of the other groups'."
    )
    per_meter: bool = Field(default=False, description="Also fit a linear baseline for each meter.")
    grain: Grain | None = Field(
        default=None,
        description="Default: hourly, or daily where most meters lack hourly readings.",
    )
    recipe: Recipe = Field(
        default="default", description="`paper`: its features, full-size learners and ten folds."
    )
    learner_weighting: Weighting = Field(
        default="rmse", description="Weight learners equally, or by the inverse of this error."
    )
    meter_weighting: Literal["equal", "floor_area"] = Field(
        default="equal", description="How meters are weighted in the mean of a series."
    )
    trim_share: float = Field(
        default=0, ge=0, le=0.25, description="Share of each tail excluded from training."
    )
    drift_allowance_pct: float = Field(
        default=2, gt=0, description="Prior standard deviation of a series' year-to-year drift."
    )
    meter_drift_allowance_pct: float = Field(
        default=12, gt=0, description="Prior standard deviation of one meter's year-to-year drift."
    )
    max_cv_rmse_pct: float = Field(
        default=30, gt=0, description="The maximum holdout CV(RMSE) that passes the fit check."
    )
    max_nmbe_pct: float = Field(
        default=5, gt=0, description="The maximum absolute holdout NMBE that passes the fit check."
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="The learners' random seed.")

    @model_validator(mode="after")
    def _validate_date_ranges(self) -> Self:
        named_ranges = [
            ("baseline", self.baseline),
            *((f"phase {name}", date_range) for name, date_range in self.phases.items()),
            *(("a closure", date_range) for date_range in self.closure_ranges),
        ]
        for name, (start_date, end_date) in named_ranges:
            if end_date < start_date:
                raise ValueError(f"{name} ends before it starts: write [{end_date}, {start_date}]")
        for name, (start_date, _) in self.phases.items():
            if start_date <= self.baseline[1]:
                raise ValueError(
                    f"phase {name} starts on {start_date}, and the baseline ends on "
                    f"{self.baseline[1]}: start the phase later or end the baseline earlier"
                )
            if re.fullmatch(r"\d{4}-\d\d", name):
                raise ValueError(f"phase {name} has the name of a calendar month: rename it")
        return self

    @property
    def is_in_baseline(self) -> pl.Expr:
        """Whether `local_date` is in `baseline`."""
        return pl.col("local_date").is_between(*self.baseline)

    @property
    def closure_ranges(self) -> list[DateRange]:
        """`closures`, with each single day as a range."""
        return [
            closure if isinstance(closure, tuple) else (closure, closure)
            for closure in self.closures
        ]

    @property
    def grouped_attributes(self) -> list[str]:
        """The attributes in `group_by` and `comparison`, sorted."""
        comparison_attributes = [self.comparison.attribute] if self.comparison else []
        return sorted({*self.group_by, *comparison_attributes})

    def dump_fit_parameters(self) -> dict[str, Any]:
        """Return the values that fitting depends on, as JSON. Other fields need no refit."""
        baseline_end = self.baseline[1]
        scoring_fields = {"phases", "comparison", "max_cv_rmse_pct", "max_nmbe_pct"}
        return self.model_dump(mode="json", exclude=scoring_fields) | {
            "group_by": self.grouped_attributes,
            "closures": sorted(
                [str(start_date), str(min(end_date, baseline_end))]
                for start_date, end_date in self.closure_ranges
                if start_date <= baseline_end
            ),
        }
