"""The result tables and quality checks of the severity stage."""

import polars as pl

from meterhouse.ml.core.results import CheckSpec, Column, TableSchema
from meterhouse.ml.severity.config import LEVEL_COUNT

PROBABILITY_COLUMNS = [f"probability_{level}" for level in range(LEVEL_COUNT)]

_AREA_COLUMNS: dict[str, Column] = {"area_id": (pl.String, "The area's identifier.")}
_RELIABILITY_COLUMNS: dict[str, Column] = {
    "is_reliable": (
        pl.Boolean,
        "True if `basis` is own_labels, which requires recent readings, and the model "
        "outperformed its controls in the forward test, both overall and in this area.",
    )
}
_PREDICTION_COLUMNS: dict[str, Column] = {
    "predicted_level": (
        pl.Int8,
        "The median level, 0 to 5, from a model trained on no label of this month. "
        "NULL only where there are fewer than 28 labelled training days.",
    ),
    "predicted_level_low": (pl.Int8, "Lower end of its 90% interval."),
    "predicted_level_high": (pl.Int8, "Upper end of its 90% interval."),
    **{name: (pl.Float64, f"Probability of level {name[-1]}.") for name in PROBABILITY_COLUMNS},
    "basis": (
        pl.String,
        "The source of the level: own_labels; other_areas (the area has fewer than 14 days "
        "labelled above 0); no_signal (consumption is not associated with the labels) or "
        "no_readings (none for two weeks), which both fall back to the median label; or no_labels.",
    ),
}
_EVALUATION_COLUMNS: dict[str, Column] = {
    "split": (
        pl.String,
        "forward (trained on the first wave, tested on later days), held_out_months "
        "(cross-validation by month), next_hour (the same, at the start of each four-hour block) "
        "or random_rows (the paper's split, which leaks the date).",
    ),
    "model": (
        pl.String,
        "ordinal, stack, lightgbm or paper; or a control: constant, constant_with_baseline, "
        "calendar, or paper_on_noise (the paper's method with random numbers as readings).",
    ),
}
_PATTERN_COLUMNS: dict[str, Column] = {
    "commodity": (pl.String, "The metered commodity."),
    "building_class": (pl.String, "residential, commercial or other."),
    "level": (pl.Int8, "The day's label or, where it has none, its reliable predicted level."),
}
_HOUR_GROUP_COLUMNS: dict[str, Column] = {"hour_group": (pl.String, "low, middle or peak.")}

DAILY = TableSchema(
    "severity_daily",
    "One row per area and day after the baseline: its level, and whether it was unusual.",
    {
        **_AREA_COLUMNS,
        "date": (pl.Date, "The local date."),
        "label_level": (pl.Int8, "The level derived from mobility, 0 to 5. NULL where unknown."),
        **_PREDICTION_COLUMNS,
        "is_day_off": (
            pl.Boolean,
            "True on a holiday, closure or yearly break, when the features are carried forward.",
        ),
        "departure": (
            pl.Float64,
            "Mean absolute hourly residual, scaled so that 1 is the bound of the counterfactual's "
            "90% interval. The maximum over the area's series. NULL without readings.",
        ),
        "is_unusual": (
            pl.Boolean,
            "True if not a day off and `departure` exceeds 1 and the baseline's 99th percentile.",
        ),
        **_RELIABILITY_COLUMNS,
    },
)

NEXT_HOUR = TableSchema(
    "severity_next_hour",
    "One row per area and hour, for the week that ends with the hour after its last reading: "
    "the level predicted from the preceding hours.",
    {
        **_AREA_COLUMNS,
        "hour_utc": (pl.Datetime("us"), "Start of the hour."),
        **_PREDICTION_COLUMNS,
        **_RELIABILITY_COLUMNS,
    },
)

EPISODES = TableSchema(
    "severity_episodes",
    "One row per area and crisis episode, detected from the predicted levels.",
    {
        **_AREA_COLUMNS,
        "start_date": (pl.Date, "The episode's first date."),
        "peak_date": (pl.Date, "The date at `peak_level` with the highest expected level."),
        "end_date": (pl.Date, "The episode's last date. NULL while it is in progress."),
        "peak_level": (pl.Int8, "The maximum predicted level."),
        "is_new": (pl.Boolean, "True if in progress and started within `new_episode_days`."),
        **_RELIABILITY_COLUMNS,
    },
)

SCORES = TableSchema(
    "severity_scores",
    "One row per split and model: metrics on labelled holdout days after the baseline.",
    {
        **_EVALUATION_COLUMNS,
        "is_published": (pl.Boolean, "True for the model that produces `predicted_level`."),
        "first_date": (pl.Date, "The first holdout date."),
        "last_date": (pl.Date, "The last holdout date."),
        "cases": (
            pl.Int64,
            "Holdout size: area-days; blocks for next_hour; meter-hours for the paper's method.",
        ),
        "mean_error": (pl.Float64, "Mean absolute error, in levels."),
        "mean_error_low": (pl.Float64, "Lower end of its 90% interval, bootstrapped by month."),
        "mean_error_high": (pl.Float64, "Upper end of its 90% interval."),
        "accuracy": (pl.Float64, "Fraction of cases whose predicted level equals the label."),
        "precision": (pl.Float64, "Precision, macro-averaged over the levels that occur."),
        "recall": (pl.Float64, "Recall, macro-averaged over the levels that occur."),
        "f1": (pl.Float64, "F1 score, macro-averaged over the levels that occur."),
        "ranked_probability_score": (pl.Float64, "Error of the probabilities, in levels."),
        "interval_coverage": (pl.Float64, "Fraction of labels inside the 90% interval."),
        "confusion_matrix": (
            pl.List(pl.List(pl.Int64)),
            "Cases by label (outer list) and predicted level (inner list), each from 0 to 5.",
        ),
    },
)

CALIBRATION = TableSchema(
    "severity_calibration",
    "One row per split, learner and probability bin of width 0.2: the predicted probability and "
    "observed frequency of events of the form 'the level is at least k'.",
    {
        **_EVALUATION_COLUMNS,
        "probability_from": (pl.Float64, "Lower edge of the bin."),
        "statements": (pl.Int64, "Number of events in the bin. Each case contributes five."),
        "mean_probability": (pl.Float64, "Their mean predicted probability."),
        "share_true": (pl.Float64, "The fraction that occurred."),
    },
)

PATTERNS = TableSchema(
    "severity_patterns",
    "One row per commodity, class, level and hour: consumption on working days after the baseline.",
    {
        **_PATTERN_COLUMNS,
        "local_hour": (pl.Int8, "Hour of the day, 0 to 23."),
        "per": (pl.String, "occupant (hot water, where the register has occupants) or meter."),
        "mean_use": (pl.Float64, "Mean consumption in the hour, in kWh or m3."),
        "sd_use": (pl.Float64, "Its standard deviation over days and meters (or areas)."),
        "change_pct": (pl.Float64, "Change from the counterfactual, which removes seasonality."),
        "days": (pl.Int32, "Number of days in the pattern."),
        **_HOUR_GROUP_COLUMNS,
        "component_1": (pl.Float64, "The hour's score on the first principal component."),
        "component_2": (pl.Float64, "The hour's score on the second principal component."),
    },
)

ACTIONS = TableSchema(
    "severity_actions",
    "One row per commodity, class, level, hour group and matching rule. These are suggestions "
    "from the study's rules, not findings.",
    {
        **_PATTERN_COLUMNS,
        **_HOUR_GROUP_COLUMNS,
        "local_hours": (pl.List(pl.Int8), "The hours in the group."),
        "side": (pl.String, "supply, distribution or demand."),
        "action": (pl.String, "The suggested action."),
        "storage_c": (pl.Float64, "Hot water only: the minimum storage temperature."),
        "circulation_c": (pl.Float64, "Hot water only: the minimum temperature in the loop."),
    },
)

BEATS_CONTROLS = CheckSpec(
    "severity_beats_controls",
    SCORES,
    "Forward in time, over at least three months, the model's mean error is more than 10% below "
    "every control's. See mean_error in results.severity_scores where split = 'forward'. If it "
    "fails, do not rely on predicted_level: add mobility data for later months, or use is_unusual.",
)
NO_NEW_EPISODE = CheckSpec(
    "severity_no_new_episode",
    EPISODES,
    "No episode in progress started within the last `new_episode_days` days. See is_new in "
    "results.severity_episodes. If it fails, investigate those areas, and declare any planned "
    "closure under [counterfactual].",
)

TABLES: tuple[TableSchema, ...] = (
    DAILY,
    NEXT_HOUR,
    EPISODES,
    SCORES,
    CALIBRATION,
    PATTERNS,
    ACTIONS,
)
CHECKS: tuple[CheckSpec, ...] = (BEATS_CONTROLS, NO_NEW_EPISODE)
