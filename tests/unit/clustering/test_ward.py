from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from meterhouse.ml.clustering import ward
from meterhouse.ml.clustering.ward import compute_ward_linkage, cut_dendrogram
from tests.unit.clustering.factories import generate_noise


def assert_linkage_matches_scipy(points):
    actual, expected = compute_ward_linkage(points), hierarchy.linkage(points, "ward")
    np.testing.assert_array_equal(actual[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    np.testing.assert_allclose(actual[:, 2], expected[:, 2], rtol=1e-6)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(2, 700), st.integers(1, 40), st.sampled_from([1e-30, 1, 1e30]))
def test_linkage_matches_scipy_on_random_points(point_count, dimension, scale):
    assert_linkage_matches_scipy(scale * generate_noise(point_count, dimension, seed=point_count))


def test_linkage_is_exact_beyond_float32_precision():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((1500, 8)) + 1e5 * rng.integers(3, size=(1500, 1))
    assert_linkage_matches_scipy(points)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(2, 150), st.integers(1, 4), st.integers(1, 5), st.sampled_from([3, 256]))
def test_every_merge_has_minimum_cost_with_ties_and_duplicates(
    point_count, dimension, level_count, batch_size
):
    rng = np.random.default_rng(point_count)
    points = rng.integers(level_count, size=(point_count, dimension)).astype(float)
    with patch.object(ward, "MIN_BATCH_SIZE", batch_size):
        linkage = compute_ward_linkage(points)
    assert hierarchy.is_valid_linkage(linkage)
    assert point_count == 2 or hierarchy.is_monotonic(linkage)
    rows_by_node = {index: [index] for index in range(point_count)}
    for step, (left, right, height, size) in enumerate(linkage):
        centroids = [points[rows].mean(axis=0) for rows in rows_by_node.values()]
        inverse_sizes = np.array([1 / len(rows) for rows in rows_by_node.values()])
        size_factors = np.sqrt(2 / (inverse_sizes + inverse_sizes[:, None]))
        heights = cdist(centroids, centroids) * size_factors
        np.fill_diagonal(heights, np.inf)
        nodes = list(rows_by_node)
        pair_height = heights[nodes.index(left), nodes.index(right)]
        assert [pair_height, heights.min()] == pytest.approx([height, height], abs=1e-9)
        rows_by_node[point_count + step] = rows_by_node.pop(left) + rows_by_node.pop(right)
        assert size == len(rows_by_node[point_count + step])


def test_linkage_rejects_non_finite_points():
    with pytest.raises(ValueError, match="finite"):
        compute_ward_linkage(np.array([[0.0], [np.nan]]))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(2, 120), st.integers(1, 20))
def test_cut_respects_min_size_and_matches_scipy_without_it(point_count, min_size):
    points = generate_noise(point_count, seed=point_count) ** 3
    linkage = compute_ward_linkage(points)
    for cluster_count, labels in cut_dendrogram(points, linkage, 8, min_size).items():
        assert len(np.bincount(labels)) == cluster_count
        assert cluster_count == 1 or np.bincount(labels).min() >= min_size
    for cluster_count, labels in cut_dendrogram(points, linkage, 4, 1).items():
        expected = hierarchy.fcluster(linkage, cluster_count, "maxclust")
        assert adjusted_rand_score(labels, expected) == 1
