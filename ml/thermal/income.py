"""The difference in cooling thresholds between low-income and high-income areas."""

import math

import numpy as np
import polars as pl
from scipy import stats

from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.core.results import INTERVAL_TAIL
from meterhouse.ml.thermal.tables import INCOME_GAP, INCOME_GROUPS

# A mean over fewer households would disclose an individual household's behaviour.
MIN_COMPARED_HOUSEHOLDS = 5
# A fitted threshold is biased by the intensity and time of day of cooling, and the bias does not
# decrease with the sample size. This is its standard deviation between income groups.
THRESHOLD_BIAS_STD_C = 0.5


def assign_income_groups(reference: SeasonDataset, group_count: int) -> pl.DataFrame:
    """Return area_id, mean_income and income_group, where 1 is the lowest income.

    Groups are quantiles over households. Areas with equal incomes are in the same group.
    """
    incomes = (
        reference.areas.filter(variable="mean_income")
        .select("area_id", mean_income="value")
        .drop_nulls()
    )
    quantile = (pl.col("mean_income").rank("average") - 0.5) / pl.len()
    income_group = (quantile * group_count).floor().rank("dense")
    return (
        reference.households.join(incomes, on="area_id")
        .select("area_id", "mean_income", income_group=income_group)
        .unique()
    )


def compare_income_groups(households: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows of results.cooling_by_income and of results.cooling_income_gap.

    `households` is results.cooling joined to the output of `assign_income_groups`.
    """
    if households["income_group"].n_unique() < 2:
        return INCOME_GROUPS.schema.to_frame(), INCOME_GAP.schema.to_frame()
    season_columns = ["season", "is_provisional", "is_reliable"]
    # New owners would change the compared population between seasons.
    is_compared = pl.col("has_ac") & pl.col("has_ac_at_reference")
    groups = households.group_by(*season_columns, "income_group").agg(
        pl.mean("mean_income"),
        areas=pl.n_unique("area_id"),
        homes=pl.len(),
        ac_share=pl.mean("has_ac"),
        compared_homes=is_compared.sum(),
        threshold_c=pl.when(is_compared.sum() >= MIN_COMPARED_HOUSEHOLDS).then(
            pl.col("threshold_c").filter(is_compared).mean()
        ),
    )
    differences = []
    for key, rows in households.filter(is_compared).group_by(season_columns, maintain_order=True):
        low_income = rows.filter(income_group=1)
        high_income = rows.filter(income_group=households["income_group"].max())
        if min(len(low_income), len(high_income)) >= MIN_COMPARED_HOUSEHOLDS:
            differences.append(
                dict(zip(season_columns, key, strict=True))
                | {"poorest_homes": len(low_income), "richest_homes": len(high_income)}
                | _estimate_threshold_difference(low_income, high_income)
            )
    return groups.sort("season", "income_group"), pl.DataFrame(differences, INCOME_GAP.schema)


def _estimate_threshold_difference(
    low_income: pl.DataFrame, high_income: pl.DataFrame
) -> dict[str, float]:
    """Return the difference in mean thresholds, with a Welch interval widened for the bias."""
    difference = (
        low_income["threshold_c"].to_numpy().mean() - high_income["threshold_c"].to_numpy().mean()
    )
    estimates = [_estimate_variance_of_mean(low_income), _estimate_variance_of_mean(high_income)]
    total_variance = sum(variance for variance, _ in estimates)
    half_width = math.nan
    if total_variance > 0:
        welch_degrees_of_freedom = total_variance**2 / sum(
            variance**2 / degrees_of_freedom for variance, degrees_of_freedom in estimates
        )
        half_width = math.hypot(
            stats.t.isf(INTERVAL_TAIL, welch_degrees_of_freedom) * math.sqrt(total_variance),
            stats.norm.isf(INTERVAL_TAIL) * THRESHOLD_BIAS_STD_C,
        )
    return {
        "gap_c": difference,
        "gap_c_low": difference - half_width,
        "gap_c_high": difference + half_width,
    }


def _estimate_variance_of_mean(households: pl.DataFrame) -> tuple[float, int]:
    """Return the variance of the mean threshold, and its degrees of freedom.

    Income and weather are measured by area, so the jackknife omits one area at a time.
    """
    deviations = households.select("area_id", pl.col("threshold_c") - pl.mean("threshold_c"))
    areas = deviations.group_by("area_id").agg(pl.sum("threshold_c"), pl.len()).sort("area_id")
    if len(areas) < 2:
        return math.nan, 0
    mean_shifts = areas["threshold_c"].to_numpy() / (len(households) - areas["len"].to_numpy())
    jackknife_variance = (len(areas) - 1) / len(areas) * np.square(mean_shifts).sum()
    iid_variance = deviations["threshold_c"].to_numpy().var(ddof=1) / len(households)
    return float(max(jackknife_variance, iid_variance)), len(areas) - 1
