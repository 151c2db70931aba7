"""The tables and checks of the rewards stage."""

from functools import partial
from typing import Any

import polars as pl

from meterhouse.ml.core.results import CheckSpec, Column, TableSchema, build_interval_columns

type Row = dict[str, Any]

_build_interval_columns = partial(
    build_interval_columns, uncertainty_sources="households, weeks and seeds"
)

_GROUP_COLUMNS: dict[str, Column] = {
    "cluster_id": (pl.Int32, "The cluster."),
    "subcluster_id": (pl.Int32, "The sub-cluster, or NULL for the whole cluster."),
}
_KEY_COLUMNS: dict[str, Column] = {**_GROUP_COLUMNS, "season": (pl.String, "The season's name.")}
_PROVISIONAL_COLUMN: dict[str, Column] = {
    "is_provisional": (pl.Boolean, "The row depends on a season that is still in progress.")
}
_CHANGE_COLUMNS: dict[str, Column] = {
    "reference_season": (pl.String, "The season that changes are measured from."),
    "mild_utci_c": (pl.Int32, "The heat response is the increase in optimal_kw from this UTCI."),
    "hot_utci_c": (pl.Int32, "The upper UTCI of that range. Every compared season reached both."),
    "reference_response_kw": (pl.Float64, "The heat response in the reference season."),
    **_build_interval_columns(
        "change_kw", "The change in heat response, over the households in both seasons."
    ),
    "margin_kw": (pl.Float64, "The equivalence margin. A smaller change is negligible."),
}

REWARD_CURVES = TableSchema(
    "reward_curves",
    "One row per cluster, sub-cluster, season and whole degree of UTCI observed in the season. "
    "A failed fit has no rows: see reward_fits.",
    {
        **_KEY_COLUMNS,
        "utci_c": (pl.Int32, "Universal Thermal Climate Index."),
        "utci_24h_c": (pl.Float64, "The 24-hour mean UTCI that optimal_kw assumes at this utci_c."),
        **_build_interval_columns(
            "optimal_kw",
            "Mean load per household under the learned reward, at a fixed mix of times of day.",
        ),
        "empirical_kw": (pl.Float64, "Mean metered load at this UTCI, not adjusted for time."),
        "empirical_kw_se": (pl.Float64, "Its standard error, clustered by household and day."),
        "observations": (pl.Int64, "4-hour readings of the sampled households at this UTCI."),
        "days": (pl.Int32, "Distinct dates of those readings."),
        "exact_kw": (pl.Float64, "optimal_kw of the exact fit, before adversarial training."),
        "basis": (pl.String, "The inputs that most of the UTCI values were derived from."),
        **_PROVISIONAL_COLUMN,
    },
)

REWARD_SURFACES = TableSchema(
    "reward_surfaces",
    "One row per row of reward_curves and load step, for a household of mean size.",
    {
        **_KEY_COLUMNS,
        "utci_c": (pl.Int32, "Universal Thermal Climate Index."),
        "kw": (pl.Float64, "Load. The steps are the same in all of a group's seasons."),
        "reward": (
            pl.Float64,
            "The reward of staying at this load, less the maximum at this UTCI, in nats. "
            "NULL outside the grid that the reward was fitted on.",
        ),
        **_PROVISIONAL_COLUMN,
    },
)

BEHAVIOUR_SHIFTS = TableSchema(
    "behaviour_shifts",
    "One row per cluster and fitted sub-cluster: whether its response to heat changed.",
    {
        **_GROUP_COLUMNS,
        "verdict": (
            pl.String,
            "persistent, transient, emerging, changed, negligible or inconclusive.",
        ),
        "reason": (pl.String, "The rule that determined the verdict."),
        "season": (pl.String, "The season of the largest change, which change_kw describes."),
        **_CHANGE_COLUMNS,
        "has_failed_fit": (pl.Boolean, "At least one season of the group has no curve."),
        **_PROVISIONAL_COLUMN,
    },
)

HEAT_RESPONSES = TableSchema(
    "heat_responses",
    "One row per cluster, sub-cluster and compared season: the response to heat and its change.",
    {
        **_KEY_COLUMNS,
        **_build_interval_columns(
            "response_kw", "The increase in optimal_kw from mild_utci_c to hot_utci_c."
        ),
        **_CHANGE_COLUMNS,
        "direction": (pl.String, "up, down, negligible or unclear. NULL in the reference season."),
        "paired_homes": (pl.Int32, "Sampled households in both this season and the reference."),
        **_PROVISIONAL_COLUMN,
    },
)

REWARD_FITS = TableSchema(
    "reward_fits",
    "One row per cluster, sub-cluster and season: the fit's status and diagnostics.",
    {
        **_KEY_COLUMNS,
        "method": (
            pl.String,
            "airl (the exact fit, then adversarial training) or exact (the exact fit alone, "
            "where imitation is not installed).",
        ),
        "status": (pl.String, "ok, failed (a check did not pass) or skipped (too little data)."),
        "reason": (pl.String, "Why the fit failed or was skipped."),
        "homes": (pl.Int32, "Sampled households with at least min_days days of readings."),
        "weeks": (pl.Int32, "Weeks with readings."),
        "transitions": (pl.Int64, "Pairs of consecutive 4-hour readings."),
        "mean_kw": (pl.Float64, "Mean load per household."),
        "calibration_temperature": (pl.Float64, "The softmax temperature. 1 is no adjustment."),
        "calibration_gap_pct": (pl.Float64, "Modelled less metered mean load, after calibration."),
        "adversarial_shift_pct": (
            pl.Float64,
            "Root mean square change in load from adversarial training, in % of mean load.",
        ),
        "adversarial_gain_nats": (
            pl.Float64,
            "Increase in log-likelihood per holdout transition from adversarial training.",
        ),
        "discriminator_accuracy": (pl.Float64, "Accuracy in the last update. 0.5 is chance level."),
        "beats_baseline": (
            pl.Boolean,
            "The policy's holdout Combined Metric is below the naive baseline's.",
        ),
        **_PROVISIONAL_COLUMN,
    },
)

REWARD_SCORES = TableSchema(
    "reward_scores",
    "One row per fit, test and model: metrics of simulated against out-of-sample readings.",
    {
        **_KEY_COLUMNS,
        "test": (
            pl.String,
            "held_out_homes, or weeks_before or weeks_after: the two weeks adjacent to the season, "
            "with the reward frozen and a new policy.",
        ),
        "model": (
            pl.String,
            "airl (the PPO policy), exact (the exact fit's policy) or naive (a random reading "
            "from the same time of day, scaled to the household).",
        ),
        "homes": (pl.Int32, "Households scored."),
        "wasserstein_use": (
            pl.Float64,
            "Wasserstein distance between simulated and metered load, divided by mean load.",
        ),
        "wasserstein_change": (pl.Float64, "The same distance for block-to-block load changes."),
        "energy_error": (pl.Float64, "Absolute relative error of total energy."),
        "correlation_4h": (pl.Float64, "Correlation of simulated and metered mean load by block."),
        "correlation_daily": (pl.Float64, "Correlation of simulated and metered mean load by day."),
        "combined_metric": (
            pl.Float64,
            "The distances, the energy error and 1 less each correlation, summed. Lower is better.",
        ),
        **_PROVISIONAL_COLUMN,
    },
)

TABLES = (
    REWARD_CURVES,
    REWARD_SURFACES,
    BEHAVIOUR_SHIFTS,
    HEAT_RESPONSES,
    REWARD_FITS,
    REWARD_SCORES,
)

WHAT_IF = TableSchema(
    "what_if",
    "One row per cluster, sub-cluster and fitted season: its modelled load in a warmer climate. "
    "It is computed on request. Values are per household.",
    {
        **_KEY_COLUMNS,
        "warming_c": (pl.Float64, "The amount added to every UTCI value of the season."),
        "homes": (pl.Int32, "Households in the group."),
        "daily_kwh": (pl.Float64, "Modelled energy per day, in the season's observed weather."),
        **_build_interval_columns("extra_daily_kwh", "The increase in daily_kwh from warming."),
        "peak_kw": (pl.Float64, "The group's highest modelled 4-hour load, in observed weather."),
        **_build_interval_columns("extra_peak_kw", "The increase in peak_kw from warming."),
        "unseen_weather_pct": (pl.Float64, "Warmed blocks outside the training range of UTCI."),
        "is_extrapolated": (pl.Boolean, "unseen_weather_pct is above 5."),
        "is_peak_extrapolated": (pl.Boolean, "The warmed peak is outside the training range."),
        **_build_interval_columns(
            "change_daily_kwh", "The change from the reference season, with no warming."
        ),
        **_build_interval_columns("weather_daily_kwh", "The part of that change due to weather."),
        **_build_interval_columns("behaviour_daily_kwh", "The remainder, due to behaviour."),
        "is_split_extrapolated": (
            pl.Boolean,
            "Over 5% of either season's weather is outside the other's training range.",
        ),
        **_PROVISIONAL_COLUMN,
    },
)

FITS_ARE_SOUND = CheckSpec(
    "reward_fits_are_sound",
    REWARD_FITS,
    "Every fit converged, and is within tolerance_pct of both the metered mean load and the exact "
    "fit. See reason in results.reward_fits where status is failed. If AIRL and the exact fit "
    "differ, lower terms_learning_rate and network_learning_rate in [rewards]. Otherwise check the "
    "group's readings for midday export or outliers.",
)
CLUSTERS_HAVE_DATA = CheckSpec(
    "reward_clusters_have_data",
    REWARD_FITS,
    "In every finished season, every cluster has min_homes households with min_days days of "
    "readings and weather. See homes and reason in results.reward_fits where status is skipped. "
    "Add the missing readings or weather, or lower count in [clusters].",
)
BEATS_BASELINE = CheckSpec(
    "rewards_beat_naive_baseline",
    REWARD_SCORES,
    "On holdout households, the policies' mean Combined Metric is below the naive baseline's. See "
    "combined_metric in results.reward_scores where test is held_out_homes. Small holdout sets are "
    "noisy: add households, lower count in [clusters], or run `meterhouse tune`.",
)

CHECKS = (FITS_ARE_SOUND, CLUSTERS_HAVE_DATA, BEATS_BASELINE)
