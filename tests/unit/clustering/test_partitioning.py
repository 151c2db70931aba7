import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_score

from meterhouse.ml.clustering.partitioning import (
    PartitionTask,
    compute_silhouette,
    find_min_mode_distance,
    partition_points,
)
from tests.unit.clustering.factories import generate_noise


def build_partition(points, cluster_count=None):
    task = PartitionTask(points, points, cluster_count, max_count=10, min_size=5, seed=0)
    return partition_points(task)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(6, 60), st.integers(2, 5))
def test_silhouette_matches_scikit_learn(point_count, cluster_count):
    points, labels = generate_noise(point_count), np.arange(point_count) % cluster_count
    expected = silhouette_score(points, labels)
    assert compute_silhouette(cdist(points, points), labels) == pytest.approx(expected)


@pytest.mark.parametrize("true_count", [1, 2, 4, 6])
def test_partition_recovers_true_cluster_count(true_count):
    true_labels = np.arange(180) % true_count
    partition = build_partition(generate_noise(180) + 8 * np.eye(6)[true_labels])
    assert adjusted_rand_score(partition.labels, true_labels) == 1
    assert true_count == 1 or partition.stability.min() > 0.95


@pytest.mark.parametrize(
    "points",
    [generate_noise(150) * [9, 1, 1, 1, 1, 1], np.exp(generate_noise(400, 1)), np.zeros((30, 3))],
    ids=["anisotropic", "skewed", "identical"],
)
def test_unimodal_data_is_not_split(points):
    assert not build_partition(points).labels.any()


def test_outliers_do_not_form_a_cluster():
    true_labels = np.arange(100) % 2
    points = generate_noise(100) + 8 * np.eye(6)[true_labels]
    points[:2, 5] += 60
    assert adjusted_rand_score(build_partition(points, cluster_count=2).labels, true_labels) == 1


def test_explicit_count_on_noise_gives_unstable_clusters():
    assert build_partition(generate_noise(150, 12), cluster_count=5).stability.max() < 0.6


def test_mode_distance_is_found_only_for_multimodal_data():
    noise = generate_noise(300, 1)
    multimodal = noise + np.array([0, 6, 20])[np.arange(300) % 3, None]
    assert find_min_mode_distance(multimodal, 10) == pytest.approx(6, abs=0.4)
    for unimodal in (noise, np.exp(noise), np.linspace(0, 1, 300)[:, None], 0 * noise):
        assert find_min_mode_distance(unimodal, 10) is None
