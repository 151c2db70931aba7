"""The clustering estimator: fits on the reference season, then assigns every household."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from meterhouse.ml.clustering import profiles, tables
from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.model import Assignment, ClusterModel, IdHistory
from meterhouse.ml.clustering.tables import GROUP_KEY
from meterhouse.ml.clustering.training import fit_cluster_model
from meterhouse.ml.core.dataset_loader import load_seasons
from meterhouse.ml.core.datasets import SeasonDataset
from meterhouse.ml.core.errors import InsufficientDataError, MissingInputError, UserError
from meterhouse.ml.core.estimator import Estimator, FitTask
from meterhouse.ml.core.results import CheckResult, CheckSpec, ModelResult
from meterhouse.ml.core.table_set import TableSet

MODEL_NAME = "clusters"
# The conventional Jaccard index below which a cluster is attributed to sampling noise.
MIN_STABILITY = 0.6

_IS_STABLE = (pl.col("stability") >= MIN_STABILITY).fill_null(True)
_IS_CLUSTER = pl.col("subcluster_id").is_null()


class HouseholdClusterer(Estimator[ClusterConfig, ClusterModel]):
    """Clusters households by consumption and context, then sub-clusters them by time of use.

    `fit` embeds four-hourly consumption and UTCI with an echo state network, and applies Ward
    linkage. It trains on alternate weeks of the earliest season; the other weeks are the holdout.
    The dataset needs sub-daily electricity, `weather`, `seasons` and `CoolingDetector`'s results.
    Parameters are the keys of `[clusters]` in study.toml: see `ClusterConfig`.

        dataset = dataset.with_results(CoolingDetector().fit(dataset).evaluate(dataset))
        clusterer = HouseholdClusterer(count=3).fit(dataset)
        clusterer.predict(dataset)  # meter_id, cluster_id, subcluster_id, ...
        clusterer.evaluate(dataset).tables["cluster_profiles"]

    `predict` and `evaluate` also accept another dataset, with its own cooling results. A meter_id
    that was in the training data is the same household, and keeps its cluster. Any other is
    assigned to the nearest centroid. That requires the prices and area variables that the model
    uses and, outside the reference season's dates, some training households to estimate drift
    from. UserError is raised if they are absent.
    """

    section_name = "clusters"
    prediction_table = tables.CLUSTERS
    config_type = ClusterConfig
    model_type = ClusterModel

    previous_model_directory: Path | None = None
    """A `ClusterModel` saved by any release. `fit` reuses its ids for the groups that persist."""

    def _plan_fits(self, dataset: TableSet) -> list[FitTask[ClusterModel]]:
        seasons = load_seasons(dataset)
        if seasons[0].blocks.head(1).collect(engine="streaming").is_empty():
            raise MissingInputError(
                "add household readings at intervals of four hours or less for "
                f"{seasons[0].season.name}",
                code="missing_subdaily_readings",
            )
        train_seasons = seasons if self.config.all_seasons else seasons[:1]
        cooling = _load_cooling_results(dataset, train_seasons)

        def fit_model() -> ClusterModel:
            directory = self.previous_model_directory
            id_history = IdHistory.load(directory) if directory else None
            return fit_cluster_model(train_seasons, cooling, self.config, id_history)

        cache_inputs = [data.cache_inputs for data in train_seasons], cooling, self.config
        return [FitTask(MODEL_NAME, cache_inputs, fit_model)]

    def _evaluate(self, dataset: TableSet) -> ModelResult:
        seasons = load_seasons(dataset)
        cooling = _load_cooling_results(dataset, seasons)
        return evaluate_cluster_model(self.models_[MODEL_NAME], seasons, cooling, self.config)


def _load_cooling_results(dataset: TableSet, seasons: Sequence[SeasonDataset]) -> pl.DataFrame:
    """Return the rows of results.cooling for `seasons`. Raise UserError if a household has none."""
    cooling = dataset.read_table("results.cooling")
    for data in seasons:
        season_rows = cooling.filter(season=data.season.name)
        if missing_count := len(data.households.join(season_rows, "meter_id", "anti")):
            raise UserError(
                f"results.cooling has no row for {missing_count:,} of {len(data.households):,} "
                f"households in season {data.season.name}. Run the cooling stage first, or add the "
                "results of a CoolingDetector fitted on this dataset with dataset.with_results().",
                code="upstream_mismatch",
            )
    return cooling.filter(pl.col("season").is_in([data.season.name for data in seasons]))


def evaluate_cluster_model(
    model: ClusterModel,
    seasons: Sequence[SeasonDataset],
    cooling: pl.DataFrame,
    config: ClusterConfig,
) -> ModelResult:
    """Return all tables and checks for the households in `seasons`, given results.cooling."""
    assignment = model.assign_households(seasons, cooling, config)
    block_means = profiles.compute_block_means(seasons)
    has_blocks = pl.col("meter_id").is_in(block_means["meter_id"].unique().implode())
    excluded = assignment.excluded_households.with_columns(
        reason=pl.when(has_blocks).then("reason").otherwise(pl.lit("no_sub_daily_readings"))
    )
    coverage = _check_coverage(len(assignment.households), excluded)
    _validate_assignment(assignment, coverage.detail)

    assigned = profiles.add_profile_season(
        assignment.households, model.members, seasons, block_means
    )
    reference_blocks = assigned.filter(profiles.IS_PROFILED).join(
        block_means.filter(season=seasons[0].season.name), "meter_id"
    )
    r_squared = None if config.all_seasons else compute_holdout_r_squared(reference_blocks)
    checks, groups = _evaluate_checks(model.groups, coverage, r_squared)

    variables = profiles.summarize_variables(assigned, seasons, block_means)
    group_profiles = profiles.build_group_profiles(assigned, block_means, variables, cooling)
    clusters = groups.filter(_IS_CLUSTER).select("cluster_id", "is_reliable")
    frames = {
        tables.CLUSTERS: assigned.join(clusters, "cluster_id", maintain_order="left").with_columns(
            is_fitted_on_all_seasons=config.all_seasons
        ),
        tables.LEFT_OUT: excluded,
        tables.PROFILES: group_profiles.join(
            groups, GROUP_KEY, nulls_equal=True, maintain_order="left"
        ),
        tables.VARIABLES: variables,
        tables.SHAPES: profiles.compute_daily_shapes(assigned, block_means),
        tables.COUNTS: model.count_scores,
    }
    notices = _build_notices(assignment, len(clusters), config)
    return ModelResult.from_frames(frames, checks, notices)


def compute_holdout_r_squared(household_blocks: pl.DataFrame) -> float | None:
    """Return the fraction of the variance in holdout daily profiles that the groups explain.

    `household_blocks` has cluster_id, subcluster_id, block and holdout_kw. The result is adjusted
    for degrees of freedom, so random groups score 0. It is None without two groups with holdout.
    """
    # The arcsinh transform limits the influence of a few very large households.
    rows = household_blocks.drop_nulls("holdout_kw").with_columns(
        (10 * pl.col("holdout_kw")).arcsinh()
    )
    if rows.select(GROUP_KEY).n_unique() < 2:
        return None

    def compute_pooled_variance(*keys: str) -> float:
        cells = rows.group_by(keys).agg(
            variance=pl.var("holdout_kw"), degrees_of_freedom=pl.len() - 1
        )
        sum_of_squares = (cells["variance"] * cells["degrees_of_freedom"]).sum()
        return float(sum_of_squares) / max(float(cells["degrees_of_freedom"].sum()), 1)

    total_variance = compute_pooled_variance("block")
    if not total_variance:
        return 0.0
    return 1 - compute_pooled_variance(*GROUP_KEY, "block") / total_variance


def _validate_assignment(assignment: Assignment, coverage_detail: str) -> None:
    """Raise if no household is assigned, or if all were assigned without drift correction."""
    if assignment.households.is_empty():
        raise InsufficientDataError(
            f"No household has enough data to be assigned to a cluster ({coverage_detail}). A "
            "household needs weather and sub-daily readings. Check the dates under [seasons].",
            code="too_few_households",
        )
    if sum(assignment.uncorrected_counts.values()) == len(assignment.households):
        raise UserError(
            f"No training household has enough data in {', '.join(assignment.uncorrected_counts)}, "
            "so the drift in weather and prices since training cannot be estimated. Include "
            "training households in the dataset, or call fit(dataset) with this dataset.",
            code="no_training_households",
        )


def _evaluate_checks(
    groups: pl.DataFrame, coverage: CheckResult, r_squared: float | None
) -> tuple[dict[CheckSpec, CheckResult], pl.DataFrame]:
    """Return the check results, and `groups` with is_reliable.

    A sub-cluster is unreliable if its cluster is.
    """
    holdout = CheckResult(
        r_squared is None or r_squared > 0,
        "not tested: there is 1 group, or there are 0 holdout weeks"
        if r_squared is None
        else f"the groups explain {r_squared:.0%} of the variance in holdout daily profiles",
    )
    stability = _check_each_group(groups, _IS_STABLE, "unstable")
    if (min_stability := groups.select(pl.min("stability")).item()) is not None:
        detail = f"{stability.detail}; minimum Jaccard index {min_stability:.2f}"
        stability = CheckResult(stability.passed, detail)
    checks = {
        tables.ASSIGNMENT_COVERAGE: coverage,
        tables.GROUP_SIZE: _check_each_group(groups, pl.col("is_large_enough"), "too small"),
        tables.GROUP_STABILITY: stability,
        tables.HOLDOUT_R_SQUARED: holdout,
    }
    is_group_valid = pl.col("is_large_enough") & _IS_STABLE
    is_cluster_valid = (is_group_valid | ~_IS_CLUSTER).all().over("cluster_id")
    is_reliable = is_group_valid & is_cluster_valid & coverage.passed & holdout.passed
    return checks, groups.with_columns(is_reliable=is_reliable)


def _check_coverage(assigned_count: int, excluded: pl.DataFrame) -> CheckResult:
    reasons = excluded["reason"].value_counts().sort("reason").iter_rows()
    return CheckResult(
        assigned_count >= len(excluded),
        f"{assigned_count:,} of {assigned_count + len(excluded):,} households assigned"
        + "".join(f"; {count:,} {reason}" for reason, count in reasons),
    )


def _check_each_group(groups: pl.DataFrame, condition: pl.Expr, failure_label: str) -> CheckResult:
    """Check `condition` on each row of `groups`. The detail lists failures, such as "2, 3.1"."""
    group_label = pl.concat_str(GROUP_KEY, separator=".", ignore_nulls=True)
    failures = groups.filter(~condition).select(group_label).to_series()
    detail = f"{len(failures)} of {len(groups)} clusters and sub-clusters are {failure_label}"
    if failures.is_empty():
        return CheckResult(True, detail)
    return CheckResult(False, f"{detail}: {', '.join(failures)}")


def _build_notices(assignment: Assignment, cluster_count: int, config: ClusterConfig) -> list[str]:
    notices = []
    if cluster_count == 1 and config.count is None:
        notices.append(
            "The households fall into no distinct groups. To split them anyway, set count under "
            "[clusters]."
        )
    if excluded_count := len(assignment.excluded_households):
        household_count = excluded_count + len(assignment.households)
        notices.append(
            f"{excluded_count:,} of {household_count:,} households could not be assigned: see "
            "results.clusters_left_out."
        )
    return notices + [
        f"The new households in {season_name} ({count:,}) were assigned without correction for its "
        "weather and prices: no household in the drift sample has enough data in that season."
        for season_name, count in assignment.uncorrected_counts.items()
    ]
