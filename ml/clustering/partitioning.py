"""Partitioning of one set of points: selection of the cluster count, labels and stability."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.stats import binom

from meterhouse.ml.clustering.ward import (
    compute_centroids,
    compute_ward_labels,
    compute_ward_linkage,
    cut_dendrogram,
    find_nearest_centroids,
)

SELECTION_SAMPLE_SIZE = 1000
NULL_SAMPLE_COUNT = 20
MIN_SILHOUETTE_Z_SCORE = 2
MAX_MODE_COUNT = 7
ANTIMODE_P_VALUE = 0.05
# Minimum effect sizes: in a large sample, a negligible effect can be statistically significant.
MIN_SILHOUETTE_MARGIN = 0.05
MAX_ANTIMODE_DENSITY_RATIO = 0.5

STABILITY_SAMPLE_COUNT = 20
STABILITY_SAMPLE_FRACTION = 0.8
MAX_STABILITY_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class PartitionTask:
    """The arguments of `partition_points`."""

    points: np.ndarray
    selection_points: np.ndarray
    """The same rows as `points`, in the feature space in which cluster counts are scored."""
    cluster_count: int | None
    """None selects the count, up to `max_count`."""
    max_count: int
    min_size: int
    seed: int


class ClusterCountScore(NamedTuple):
    """The silhouette of one cluster count, and its mean under a Gaussian null distribution."""

    cluster_count: int
    silhouette: float
    null_silhouette: float
    is_significant: bool

    @property
    def adjusted_silhouette(self) -> float:
        """The silhouette adjusted for chance. The unadjusted one is biased towards two clusters."""
        return (self.silhouette - self.null_silhouette) / (1 - self.null_silhouette)


@dataclass(frozen=True)
class Partition:
    labels: np.ndarray
    """One per point, consecutive from 0."""
    stability: np.ndarray
    """One value per cluster. NaN if there is only one cluster."""
    count_scores: list[ClusterCountScore]


def partition_points(task: PartitionTask) -> Partition:
    """Cluster `task.points` by Ward linkage, into the requested or the best-scoring count."""
    points, min_size = task.points, task.min_size
    max_count = min(task.cluster_count or task.max_count, len(points))
    if max_count == 1:
        return Partition(np.zeros(len(points), int), np.array([np.nan]), [])
    linkage = compute_ward_linkage(points)
    labels_by_count = cut_dendrogram(points, linkage, max_count, min_size)
    # An explicit cluster count takes precedence over the minimum size.
    while task.cluster_count and max_count not in labels_by_count:
        min_size = min_size * 4 // 5
        labels_by_count = cut_dendrogram(points, linkage, max_count, min_size)
    rng, min_fraction = np.random.default_rng(task.seed), min_size / len(points)
    scores = _score_cluster_counts(task.selection_points, labels_by_count, min_fraction, rng)
    labels = labels_by_count[max_count if task.cluster_count else _select_best_count(scores)]
    labels = _reassign_to_centroids(points, labels, min_size)
    return Partition(labels, _estimate_stability(points, labels, min_fraction, rng), scores)


def select_cluster_count(task: PartitionTask) -> int:
    """Return the best-scoring cluster count, ignoring `task.cluster_count`."""
    labels_by_count = compute_ward_labels(task.points, task.max_count, task.min_size)
    rng, min_fraction = np.random.default_rng(task.seed), task.min_size / len(task.points)
    return _select_best_count(
        _score_cluster_counts(task.selection_points, labels_by_count, min_fraction, rng)
    )


def compute_silhouette(distances: np.ndarray, labels: np.ndarray) -> float:
    """Return scikit-learn's `silhouette_score`, without its slow input validation on each call."""
    is_member = labels[:, None] == np.unique(labels)
    sizes, distance_sums = is_member.sum(axis=0), distances @ is_member
    other_member_counts = is_member @ sizes - 1
    intra_cluster = distance_sums[is_member] / other_member_counts.clip(1)
    inter_cluster = np.where(is_member, np.inf, distance_sums / sizes).min(axis=1)
    with np.errstate(invalid="ignore"):
        scores = (inter_cluster - intra_cluster) / np.maximum(intra_cluster, inter_cluster)
        return float(np.nan_to_num(scores * (other_member_counts > 0)).mean())


def compute_jaccard_matrix(
    row_labels: np.ndarray, column_labels: np.ndarray, row_count: int
) -> np.ndarray:
    """Return the Jaccard index of each of `row_count` clusters with each of another labelling."""
    intersections = np.zeros((row_count, column_labels.max(initial=0) + 1))
    np.add.at(intersections, (row_labels, column_labels), 1)
    unions = intersections.sum(axis=1, keepdims=True) + intersections.sum(axis=0) - intersections
    return intersections / unions.clip(1)


def find_min_mode_distance(points: np.ndarray, min_size: int) -> float | None:
    """Return the distance between the two closest modes of `points`, or None if unimodal."""
    labels_by_count = compute_ward_labels(points, MAX_MODE_COUNT, min_size)
    for mode_count in range(len(labels_by_count), 1, -1):
        pairs = _list_cluster_pairs(points, labels_by_count[mode_count])
        if all(_has_significant_antimode(*pair) for pair in pairs):
            return min(
                float(np.linalg.norm(first.mean(axis=0) - second.mean(axis=0)))
                for first, second in pairs
            )
    return None


def _score_cluster_counts(
    points: np.ndarray,
    labels_by_count: dict[int, np.ndarray],
    min_fraction: float,
    rng: np.random.Generator,
) -> list[ClusterCountScore]:
    """Score each count above 1 against Gaussian samples with the covariance of `points`.

    The null distribution is needed because Ward linkage also splits unimodal data.
    """
    counts = list(labels_by_count)[1:]
    if not counts:
        return []

    def compute_silhouettes(sample: np.ndarray, labels: dict[int, np.ndarray]) -> list[float]:
        distances = squareform(pdist(sample))
        return [
            compute_silhouette(distances, labels[count]) if count in labels else np.nan
            for count in counts
        ]

    rows = rng.permutation(len(points))[:SELECTION_SAMPLE_SIZE]
    sample = points[rows] - points[rows].mean(axis=0)
    sample_labels = {count: labels_by_count[count][rows] for count in counts}
    silhouettes = compute_silhouettes(sample, sample_labels)
    _, singular_values, axes = np.linalg.svd(sample, full_matrices=False)
    null_silhouettes = []
    for _ in range(NULL_SAMPLE_COUNT):
        null_sample = rng.standard_normal((len(rows), len(axes))) * singular_values @ axes
        null_labels = compute_ward_labels(null_sample, counts[-1], min_fraction * len(rows) / 2)
        null_silhouettes.append(compute_silhouettes(null_sample, null_labels))
    null_distribution = np.ma.masked_invalid(null_silhouettes)
    null_mean = null_distribution.mean(axis=0).filled(np.nan)
    null_std = null_distribution.std(axis=0).filled(np.nan)
    min_margin = np.maximum(MIN_SILHOUETTE_Z_SCORE * null_std, MIN_SILHOUETTE_MARGIN)
    is_significant = silhouettes > null_mean + min_margin
    # Skewed or uniform data also outscores a Gaussian, as does a split within one of several modes.
    is_significant &= [_are_clusters_separated(sample, sample_labels[count]) for count in counts]
    columns = counts, silhouettes, null_mean.tolist(), is_significant.tolist()
    return [ClusterCountScore(*row) for row in zip(*columns, strict=True)]


def _select_best_count(scores: list[ClusterCountScore]) -> int:
    """Return the significant count with the highest adjusted silhouette, or 1 if there is none."""
    candidates = [
        (score.adjusted_silhouette, score.cluster_count) for score in scores if score.is_significant
    ]
    return max(candidates, default=(0, 1))[1]


def _reassign_to_centroids(points: np.ndarray, labels: np.ndarray, min_size: int) -> np.ndarray:
    """Return each point's nearest centroid, or `labels` if a cluster would fall below `min_size`.

    Ward linkage never reverses a merge, so it can mislabel boundary points. Out-of-sample
    households are assigned by the same rule.
    """
    centroids = compute_centroids(points, labels)
    nearest_labels = find_nearest_centroids(points, centroids)
    sizes = np.bincount(nearest_labels, minlength=len(centroids))
    return nearest_labels if sizes.min() >= min_size else labels


def _estimate_stability(
    points: np.ndarray, labels: np.ndarray, min_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return each cluster's mean Jaccard index with its best match in reclustered subsamples."""
    cluster_count = labels.max() + 1
    if cluster_count == 1:
        return np.array([np.nan])
    sample_size = min(
        int(np.ceil(STABILITY_SAMPLE_FRACTION * len(points))), MAX_STABILITY_SAMPLE_SIZE
    )
    # Half the minimum size, so that sampling noise does not eliminate a small cluster.
    min_size = min_fraction * sample_size / 2
    similarities = []
    for _ in range(STABILITY_SAMPLE_COUNT):
        rows = rng.permutation(len(points))[:sample_size]
        labels_by_count = compute_ward_labels(points[rows], cluster_count, min_size)
        sample_labels = labels_by_count[max(labels_by_count)]
        is_sampled = np.bincount(labels[rows], minlength=cluster_count) > 0
        jaccard = compute_jaccard_matrix(labels[rows], sample_labels, cluster_count)
        similarities.append(np.ma.array(jaccard.max(axis=1), mask=~is_sampled))
    return np.ma.stack(similarities).mean(axis=0).filled(0)


def _are_clusters_separated(points: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the density is low between every two clusters, so that no mode is split."""
    return all(
        _has_sparse_midpoint(*pair) or _has_significant_antimode(*pair)
        for pair in _list_cluster_pairs(points, labels)
    )


def _list_cluster_pairs(
    points: np.ndarray, labels: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(combinations([points[labels == label] for label in np.unique(labels)], 2))


def _has_sparse_midpoint(first: np.ndarray, second: np.ndarray) -> bool:
    (_, midpoint_density, _), mode_density = _estimate_densities(first, second)
    # A multimodal cluster may have no points near its median.
    reference_density = max(mode_density, min(len(first), len(second)) / 4)
    return midpoint_density < MAX_ANTIMODE_DENSITY_RATIO * reference_density


def _has_significant_antimode(first: np.ndarray, second: np.ndarray) -> bool:
    interior_densities, mode_density = _estimate_densities(first, second)
    # If one mode is narrow, the antimode is not at the midpoint.
    antimode_density = min(interior_densities)
    return (
        antimode_density < MAX_ANTIMODE_DENSITY_RATIO * mode_density
        and binom.cdf(antimode_density, antimode_density + mode_density, 0.5) < ANTIMODE_P_VALUE
    )


def _estimate_densities(first: np.ndarray, second: np.ndarray) -> tuple[list[int], int]:
    """Return point counts along the line between the medians of clusters `first` and `second`.

    The list has the counts at 1/3, 1/2 and 2/3 of the line. The integer is the lower of the counts
    at its two ends.
    """
    origin = np.median(first, axis=0)
    direction = np.median(second, axis=0) - origin
    projections = (np.vstack([first, second]) - origin) @ direction / (direction @ direction or 1)

    def count_points_near(position: float) -> int:
        return int((np.abs(projections - position) < 1 / 6).sum())

    interior_densities = [count_points_near(position) for position in (1 / 3, 1 / 2, 2 / 3)]
    return interior_densities, min(count_points_near(0), count_points_near(1))
