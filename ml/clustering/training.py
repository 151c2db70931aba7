"""Fitting of a `ClusterModel`: clusters, then sub-clusters, with ids that persist across refits."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.features import FeatureExtractor, ScaledFeatures
from meterhouse.ml.clustering.inputs import (
    HouseholdSeries,
    build_static_matrix,
    list_static_variables,
    load_household_series,
)
from meterhouse.ml.clustering.model import MEMBER_SCHEMA, ClusterModel, IdHistory
from meterhouse.ml.clustering.partitioning import (
    Partition,
    PartitionTask,
    compute_jaccard_matrix,
    partition_points,
)
from meterhouse.ml.clustering.tables import COUNTS, GROUP_KEY
from meterhouse.ml.clustering.ward import compute_centroids
from meterhouse.ml.core.datasets import IS_GROUPING_WEEK, SeasonDataset
from meterhouse.ml.core.errors import InsufficientDataError
from meterhouse.ml.core.parallel import map_in_parallel

MAX_ANCHOR_HOUSEHOLDS = 2000
# Above 0.5, a group can match at most one previous group.
ID_REUSE_JACCARD_THRESHOLD = 0.5

_GROUP_SCHEMA = pl.Schema(
    {
        "cluster_id": pl.Int32(),
        "subcluster_id": pl.Int32(),
        "centroid": pl.List(pl.Float64),
        "stability": pl.Float64(),
        "is_large_enough": pl.Boolean(),
    }
)


class _Hierarchy(NamedTuple):
    """The fields of `ClusterModel` that partitioning determines."""

    members: pl.DataFrame
    groups: pl.DataFrame
    count_scores: pl.DataFrame
    max_subcluster_ids: dict[int, int]


def fit_cluster_model(
    seasons: Sequence[SeasonDataset],
    cooling: pl.DataFrame,
    config: ClusterConfig,
    id_history: IdHistory | None = None,
) -> ClusterModel:
    """Fit on the grouping weeks of `seasons[0]`, or on every day if `config.all_seasons`.

    `cooling` is results.cooling. Groups that match one in `id_history` reuse its id.
    """
    reference = seasons[0]
    train_seasons, day_filter, ownership_column = (
        (seasons, pl.lit(True), "has_ac")
        if config.all_seasons
        else ([reference], IS_GROUPING_WEEK, "has_ac_on_grouping_days")
    )
    households = pl.concat(
        data.households.select("meter_id", "area_id", placed_in_season=pl.lit(data.season.name))
        for data in train_seasons
    )
    households = households.unique("meter_id", keep="first").sort("meter_id")
    series = load_household_series(train_seasons, households, day_filter, config.min_days)
    _require_min_households(series, reference.season.name, config)

    meter_ids, daily_profiles = series.meter_ids, series.compute_daily_profiles()
    ownership = cooling.filter(season=reference.season.name).select(
        "meter_id", has_ac=ownership_column
    )
    variable_names = list_static_variables(reference)
    static = build_static_matrix(train_seasons, ownership, meter_ids, variable_names)
    extractor, raw_features = FeatureExtractor.fit(series, static, variable_names, config)
    del series  # frees the largest arrays before the linkage
    features = extractor.scale_features(raw_features)
    hierarchy = _build_hierarchy(
        meter_ids, features, daily_profiles, config, id_history or IdHistory()
    )
    rng = np.random.default_rng(config.seed)
    is_anchor = rng.permutation(len(meter_ids)) < MAX_ANCHOR_HOUSEHOLDS
    return ClusterModel(
        extractor=extractor,
        members=hierarchy.members.join(
            households.drop("area_id"), "meter_id", maintain_order="left"
        ).with_columns(is_anchor=is_anchor),
        anchor_features={name: values[is_anchor] for name, values in raw_features.items()},
        groups=hierarchy.groups,
        count_scores=hierarchy.count_scores,
        max_subcluster_ids=hierarchy.max_subcluster_ids,
        reference_dates=(reference.season.start, reference.season.end),
    )


def assign_group_ids(
    meter_ids: pl.Series,
    labels: np.ndarray,
    sort_keys: np.ndarray,
    previous_ids: pl.DataFrame,
    max_issued_id: int,
) -> np.ndarray:
    """Return an id for each label, reusing the id of a matching previous group.

    Groups are matched on the households in both `meter_ids` and `previous_ids` (meter_id, id).
    New ids follow `max_issued_id` in order of `sort_keys`, so a retired id is never reused.
    """
    common = pl.DataFrame({"meter_id": meter_ids, "label": labels}).join(previous_ids, "meter_id")
    jaccard = compute_jaccard_matrix(
        common["label"].to_numpy(), common["id"].to_numpy(), len(sort_keys)
    )
    ids = jaccard.argmax(axis=1)
    unmatched = np.flatnonzero(jaccard.max(axis=1) <= ID_REUSE_JACCARD_THRESHOLD)
    order = np.argsort(sort_keys[unmatched], kind="stable")
    ids[unmatched[order]] = max_issued_id + 1 + np.arange(len(unmatched))
    return ids


def _require_min_households(
    series: HouseholdSeries, season_name: str, config: ClusterConfig
) -> None:
    household_count = len(series.meter_ids)
    if household_count < config.min_homes:
        reasons = series.excluded_households["reason"].value_counts().sort("reason").iter_rows()
        raise InsufficientDataError(
            f"Clustering needs {config.min_homes} households (min_homes), and season {season_name} "
            f"has {household_count}"
            + "".join(f" ({count:,} excluded: {reason})" for reason, count in reasons)
            + f". A household needs weather and sub-daily readings on {config.min_days} days "
            "(min_days) of the alternate weeks used for training. Check the earliest dates under "
            "[seasons].",
            code="too_few_households",
        )
    if config.count and household_count < config.count:
        raise InsufficientDataError(
            f"{household_count} households cannot form {config.count} clusters. Lower count under "
            "[clusters].",
            code="too_few_households",
        )


def _build_hierarchy(
    meter_ids: pl.Series,
    features: ScaledFeatures,
    daily_profiles: np.ndarray,
    config: ClusterConfig,
    id_history: IdHistory,
) -> _Hierarchy:
    """Partition the households into clusters, and each cluster into sub-clusters.

    New clusters are numbered by descending consumption, and new sub-clusters by peak time.
    """
    load_profiles = daily_profiles[:, :, 0]
    max_subcluster_ids = dict(id_history.max_subcluster_ids)
    cluster_task = features.build_cluster_task(daily_profiles, config)
    clusters = partition_points(cluster_task)
    cluster_ids = assign_group_ids(
        meter_ids,
        clusters.labels,
        sort_keys=-compute_centroids(load_profiles, clusters.labels).mean(axis=1),
        previous_ids=id_history.members.select("meter_id", id="cluster_id"),
        max_issued_id=max(max_subcluster_ids, default=0),
    )
    groups = [_build_group_rows(cluster_task, clusters, cluster_ids, None)]
    count_scores = list(_iterate_score_rows(None, clusters))

    subcluster_points = features.build_subcluster_space()
    cluster_rows = [np.flatnonzero(clusters.labels == label) for label in range(len(cluster_ids))]
    # The count is selected on timing alone, so that a split by area is not reported as timing.
    tasks = [
        PartitionTask(
            points=subcluster_points[rows],
            selection_points=features.timing[rows],
            cluster_count=config.subclusters,
            max_count=config.max_subclusters,
            min_size=config.compute_min_subcluster_size(len(rows)),
            seed=config.seed,
        )
        for rows in cluster_rows
    ]
    partitions = map_in_parallel(partition_points, tasks, "Splitting clusters by time of use")
    members = []
    for cluster_id, rows, task, partition in zip(
        cluster_ids.tolist(), cluster_rows, tasks, partitions, strict=True
    ):
        member_ids, max_issued_id = meter_ids.gather(rows), max_subcluster_ids.get(cluster_id, 0)
        previous_members = id_history.members.filter(cluster_id=cluster_id)
        subcluster_ids = assign_group_ids(
            member_ids,
            partition.labels,
            sort_keys=compute_centroids(load_profiles[rows], partition.labels).argmax(axis=1),
            previous_ids=previous_members.select("meter_id", id="subcluster_id"),
            max_issued_id=max_issued_id,
        )
        max_subcluster_ids[cluster_id] = max(max_issued_id, int(subcluster_ids.max()))
        groups.append(_build_group_rows(task, partition, cluster_id, subcluster_ids))
        count_scores.extend(_iterate_score_rows(cluster_id, partition))
        members.append(
            member_ids.to_frame().with_columns(
                cluster_id=cluster_id, subcluster_id=subcluster_ids[partition.labels]
            )
        )
    score_table = pl.DataFrame(count_scores, COUNTS.schema, orient="row")
    return _Hierarchy(
        members=pl.concat(members).cast(MEMBER_SCHEMA).sort("meter_id"),
        groups=pl.concat(groups).sort(GROUP_KEY),
        count_scores=score_table.sort("cluster_id", "groups"),
        max_subcluster_ids=max_subcluster_ids,
    )


def _build_group_rows(
    task: PartitionTask,
    partition: Partition,
    cluster_ids: np.ndarray | int,
    subcluster_ids: np.ndarray | None,
) -> pl.DataFrame:
    """Return the rows of `ClusterModel.groups` for `partition`."""
    columns = {
        "centroid": compute_centroids(task.points, partition.labels).tolist(),
        "stability": partition.stability,
        "is_large_enough": np.bincount(partition.labels) >= task.min_size,
    }
    return (
        pl.DataFrame(columns)
        .fill_nan(None)
        .with_columns(cluster_id=cluster_ids, subcluster_id=subcluster_ids)
        .select(*_GROUP_SCHEMA)
        .cast(_GROUP_SCHEMA)
    )


def _iterate_score_rows(cluster_id: int | None, partition: Partition) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of results.cluster_counts for `partition`."""
    for score in partition.count_scores:
        yield cluster_id, *score, score.cluster_count == len(partition.stability)
