"""Comparison of each group's heat response across seasons, as result tables and checks."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from meterhouse.ml.core.datasets import Season
from meterhouse.ml.core.parallel import map_in_parallel
from meterhouse.ml.core.results import CheckResult, CheckSpec, ModelResult
from meterhouse.ml.rewards import tables
from meterhouse.ml.rewards.config import (
    INSTALL_HINT,
    MIN_UTCI_SPAN_C,
    FitMethod,
    RewardConfig,
    detect_fit_method,
)
from meterhouse.ml.rewards.curves import (
    INTEGER_UTCI,
    ReferenceConditions,
    compute_reward_curve,
    compute_reward_surface,
)
from meterhouse.ml.rewards.fitted_models import (
    GroupModel,
    SeasonModel,
    build_frame,
    build_row_key,
    use_single_thread,
)
from meterhouse.ml.rewards.inference import (
    classify_direction,
    classify_verdict,
    estimate_sum,
    find_paired_households,
)
from meterhouse.ml.rewards.panels import Group
from meterhouse.ml.rewards.tables import Row

# A UTCI value is within a season's observed range if at least this many days reached it.
MIN_DAYS_AT_RANGE_BOUND = 3

_COMPARISON_TABLES = (
    tables.REWARD_CURVES,
    tables.REWARD_SURFACES,
    tables.BEHAVIOUR_SHIFTS,
    tables.HEAT_RESPONSES,
)

type ModelsBySeason = Mapping[Season, GroupModel | None]
"""One group's models, reference season first. None marks a failed or skipped fit."""


def compare_seasons(season_models: Sequence[SeasonModel], config: RewardConfig) -> ModelResult:
    """Return all result tables and checks. The first of `season_models` is the reference."""
    groups = dict.fromkeys(group for model in season_models for group in model.groups)
    tasks = [
        (group, {model.season: model.group_models.get(group) for model in season_models})
        for group in groups
    ]
    results = map_in_parallel(partial(_evaluate_group, config=config), tasks, "Comparing seasons")
    frames = {
        table: build_frame(table, [row for result in results for row in result[table.name]])
        for table in _COMPARISON_TABLES
    }
    fits = frames[tables.REWARD_FITS] = pl.concat(model.fits for model in season_models)
    scores = frames[tables.REWARD_SCORES] = pl.concat(model.scores for model in season_models)
    method, notices = season_models[0].method, []
    if "exact" in fits["method"]:
        notices.append(f"Rewards come from the exact fit alone. {INSTALL_HINT}")
    elif len(fits) and detect_fit_method() == "exact":
        notices.append(f"Out-of-season scores omit the AIRL policy. {INSTALL_HINT}")
    return ModelResult.from_frames(frames, _evaluate_checks(fits, scores, method), notices)


@use_single_thread()
def _evaluate_group(
    task: tuple[Group, ModelsBySeason], config: RewardConfig
) -> dict[str, list[Row]]:
    """Return one group's rows of `_COMPARISON_TABLES`, by table name."""
    group, all_models = task
    models = {season: model for season, model in all_models.items() if model is not None}
    response_rows, shift_row = _compare_heat_responses(group, list(all_models), models, config)
    curve_rows: list[Row] = []
    surface_rows: list[Row] = []
    if models:
        conditions = ReferenceConditions.from_models(list(models.values()))
        for season, model in models.items():
            rows = compute_reward_curve(model, conditions)
            curve_rows += [build_row_key(group, season) | row for row in rows]
        peak_kw = max(row["optimal_kw"] for row in curve_rows)
        for season, model in models.items():
            rows = compute_reward_surface(model, conditions, peak_kw)
            surface_rows += [build_row_key(group, season) | row for row in rows]
    return {
        tables.REWARD_CURVES.name: curve_rows,
        tables.REWARD_SURFACES.name: surface_rows,
        tables.BEHAVIOUR_SHIFTS.name: [shift_row],
        tables.HEAT_RESPONSES.name: response_rows,
    }


def _compare_heat_responses(
    group: Group,
    seasons: Sequence[Season],
    models: Mapping[Season, GroupModel],
    config: RewardConfig,
) -> tuple[list[Row], Row]:
    """Return the rows of heat_responses, and the row of behaviour_shifts.

    `seasons` starts with the reference. `models` lacks the seasons whose fit failed or was skipped.
    """
    reference = seasons[0]
    shift_row = {
        **group._asdict(),
        "reference_season": reference.name,
        "verdict": "inconclusive",
        "has_failed_fit": len(models) < len(seasons),
        "is_provisional": reference.is_provisional,
    }
    if reference not in models:
        return [], {**shift_row, "reason": "The reference season has no curve: see reward_fits."}
    comparable_seasons, mild_c, hot_c = _find_common_utci_range(models, config)
    if reference not in comparable_seasons:
        reason = (
            f"The reference season saw under {MIN_UTCI_SPAN_C} degrees of the mild-to-hot range."
        )
        return [], {**shift_row, "reason": reason}

    conditions = ReferenceConditions.from_models(list(models.values()))
    responses = {
        season: conditions.compute_heat_response(models[season], mild_c, hot_c)
        for season in comparable_seasons
    }

    def has_sufficient_pairs(earlier: Season, later: Season) -> bool:
        return len(find_paired_households(responses[earlier], responses[later])) >= config.min_homes

    later_seasons = [
        season for season in comparable_seasons[1:] if has_sufficient_pairs(reference, season)
    ]
    margin_kw = config.margin_pct / 100 * models[reference].mean_kw
    classify_change = partial(
        classify_direction, margin=margin_kw, comparison_count=len(later_seasons)
    )
    changes = {
        season: estimate_sum(responses[season], -responses[reference]) for season in later_seasons
    }
    directions = {season: classify_change(change) for season, change in changes.items()}
    common_columns = {
        "reference_season": reference.name,
        "mild_utci_c": mild_c,
        "hot_utci_c": hot_c,
        "reference_response_kw": estimate_sum(responses[reference]).value,
        "margin_kw": margin_kw,
    }
    response_rows = []
    for season, response in responses.items():
        row = build_row_key(group, season) | common_columns
        row |= estimate_sum(response).to_columns("response_kw")
        if change := changes.get(season):
            row |= change.to_columns("change_kw")
            row |= {"direction": directions[season], "paired_homes": change.household_count}
        response_rows.append(row)
    if not later_seasons:
        reason = "No later season has a curve over the same homes and degrees."
        return response_rows, {**shift_row, **common_columns, "reason": reason}

    def classify_change_since(index: int) -> str:
        earlier, last = later_seasons[index], later_seasons[-1]
        if not has_sufficient_pairs(earlier, last):
            return "unclear"
        return classify_change(estimate_sum(responses[last], -responses[earlier]))

    verdict, reason = classify_verdict(list(directions.values()), classify_change_since)
    compared_seasons = (reference, *later_seasons)
    if excluded_names := [season.name for season in seasons if season not in compared_seasons]:
        reason += f" Not compared: {', '.join(excluded_names)}."
    largest_change_season = max(later_seasons, key=lambda season: abs(changes[season].value))
    return response_rows, {
        **shift_row,
        **common_columns,
        **changes[largest_change_season].to_columns("change_kw"),
        "season": largest_change_season.name,
        "verdict": verdict,
        "reason": reason,
        "is_provisional": any(season.is_provisional for season in compared_seasons),
    }


def _find_common_utci_range(
    models: Mapping[Season, GroupModel], config: RewardConfig
) -> tuple[list[Season], int, int]:
    """Intersect the configured UTCI range with each season's. Return the seasons and the bounds.

    A season that would narrow the range below `MIN_UTCI_SPAN_C` is excluded.
    """
    seasons, mild_c, hot_c = [], config.mild_utci_c, config.hot_utci_c
    for season, model in models.items():
        daily_ranges = model.weather.group_by("local_date").agg(
            low=INTEGER_UTCI.min(), high=INTEGER_UTCI.max()
        )
        low, high = daily_ranges.select(
            pl.col("low").bottom_k(MIN_DAYS_AT_RANGE_BOUND).max(),
            pl.col("high").top_k(MIN_DAYS_AT_RANGE_BOUND).min(),
        ).row(0)
        if min(high, hot_c) - max(low, mild_c) >= MIN_UTCI_SPAN_C:
            seasons.append(season)
            mild_c, hot_c = max(low, mild_c), min(high, hot_c)
    return seasons, mild_c, hot_c


def _evaluate_checks(
    fits: pl.DataFrame, scores: pl.DataFrame, method: FitMethod
) -> dict[CheckSpec, CheckResult]:
    attempted_fits = fits.filter(pl.col("status") != "skipped")
    cluster_fits = fits.filter(pl.col("subcluster_id").is_null(), ~pl.col("is_provisional"))
    return {
        tables.FITS_ARE_SOUND: _check_status_is_absent(attempted_fits, "failed", "fits failed"),
        tables.CLUSTERS_HAVE_DATA: _check_status_is_absent(
            cluster_fits, "skipped", "cluster fits in finished seasons were skipped"
        ),
        tables.BEATS_BASELINE: _check_against_baseline(scores, method),
    }


def _check_status_is_absent(fits: pl.DataFrame, status: str, description: str) -> CheckResult:
    """Pass if none of `fits` has `status`. The detail counts and lists those that do."""
    matches = fits.filter(status=status)
    reasons = "; ".join(
        f"{Group(row['cluster_id'], row['subcluster_id'])} in {row['season']}: {row['reason']}"
        for row in matches.iter_rows(named=True)
    )
    summary = f"{len(matches)} of {len(fits)} {description}"
    return CheckResult(matches.is_empty(), f"{summary}: {reasons}" if reasons else summary)


def _check_against_baseline(scores: pl.DataFrame, method: FitMethod) -> CheckResult:
    """Pass if the mean holdout Combined Metric of `method` is below the naive baseline's."""
    holdout_scores = scores.filter(test="held_out_homes")
    policy_metrics, naive_metrics = (
        holdout_scores.filter(model=model_name)["combined_metric"].to_numpy()
        for model_name in (method, "naive")
    )
    if not len(policy_metrics):
        return CheckResult(True, "0 fits were scored")
    policy_mean, naive_mean = policy_metrics.mean(), naive_metrics.mean()
    detail = (
        f"mean combined_metric of {len(policy_metrics)} fits: {policy_mean:.2f} for {method}, "
        f"{naive_mean:.2f} for naive"
    )
    return CheckResult(bool(policy_mean < naive_mean), detail)
