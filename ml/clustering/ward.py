"""Exact Ward linkage in linear memory, and dendrogram cuts with a minimum cluster size.

Ward's cost is reducible: a merged cluster is never nearer to a third cluster than both of its
parts were. So all pairs of mutual nearest neighbours can merge in the same iteration, and a cached
neighbour stays valid until one of the two merges.

The cost of merging a and b is |a - b|^2 / (1/size_a + 1/size_b). Matrix products in float32 give a
lower bound on it for every pair. Only the minimum bound in each bucket of candidates is kept, and
only buckets that can contain the nearest neighbour are evaluated in float64.
"""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import leaves_list
from scipy.spatial.distance import cdist

UNKNOWN_NEIGHBOUR = -1
BATCH_FRACTION = 0.06
MIN_BATCH_SIZE = 256

BUCKET_SIZE = 16
# A tile of TILE_SIZE candidates by QUERY_BATCH_SIZE queries fits in one core's cache.
TILE_SIZE = 512
QUERY_BATCH_SIZE = 256
# From this many queries of equal cluster size, premultiplying the candidates by the size weights
# is faster than dividing each tile.
MIN_QUERIES_TO_PREMULTIPLY = 48
# Up to this many pairs, brute force is faster than computing the bounds.
MAX_BRUTE_FORCE_PAIRS = 2_000
MAX_BUCKETS_PER_BATCH = 4096
SENTINEL_COST = 1e30


def compute_ward_linkage(points: np.ndarray) -> np.ndarray:
    """Return the linkage matrix in SciPy's format: two nodes, height and size for each merge."""
    if not np.isfinite(points).all():
        raise ValueError("points must be finite for Ward linkage, but contain NaN or infinity")
    duplicate_merges, nodes, sizes, unique_rows = _merge_duplicates(points)
    merges, next_node = [duplicate_merges], len(points) + len(duplicate_merges)
    # Rows in a regular order, such as a grid, would tie in long chains that merge one at a time.
    order = np.random.default_rng(0).permutation(len(nodes))
    nodes, sizes = nodes[order], sizes[order]
    centroids = points[unique_rows[order]].astype(float)
    centroids -= centroids.mean(axis=0)
    # Dividing by a power of two is exact, and brings data of any scale into float32's range.
    scale = 2.0 ** np.frexp(np.abs(centroids).max())[1]
    centroids /= scale
    heights, costs = np.zeros(len(nodes)), np.zeros(len(nodes))
    neighbours = np.full(len(nodes), UNKNOWN_NEIGHBOUR)

    while len(nodes) > 1:
        queries = _select_queries(neighbours, costs)
        neighbours[queries], costs[queries] = _find_nearest_neighbours(centroids, sizes, queries)
        left, right = _find_mutual_pairs(neighbours, costs)
        merged_sizes = sizes[left] + sizes[right]
        right_weights = (sizes[right] / merged_sizes)[:, None]
        centroids[left] += (centroids[right] - centroids[left]) * right_weights
        # Rounding error must not make a parent's height less than its child's.
        heights[left] = np.max(
            [scale * np.sqrt(2 * costs[left]), heights[left], heights[right]], axis=0
        )
        merges.append(np.column_stack([nodes[left], nodes[right], heights[left], merged_sizes]))
        sizes[left], nodes[left] = merged_sizes, next_node + np.arange(len(left))
        next_node += len(left)

        is_active = np.ones(len(nodes), bool)
        is_active[right] = False
        # The extra last element makes UNKNOWN_NEIGHBOUR map to itself.
        index_map = np.append(np.cumsum(is_active) - 1, UNKNOWN_NEIGHBOUR)
        index_map[left] = index_map[right] = neighbours[left] = UNKNOWN_NEIGHBOUR
        neighbours = index_map[neighbours[is_active]]
        centroids, sizes, nodes, heights, costs = (
            values[is_active] for values in (centroids, sizes, nodes, heights, costs)
        )
    return _sort_by_height(np.concatenate(merges))


def cut_dendrogram(
    points: np.ndarray, linkage: np.ndarray, max_count: int, min_size: float
) -> dict[int, np.ndarray]:
    """Return labels by cluster count, for each feasible count from 1 to `max_count`.

    Subtrees are split from the root. The points of a subtree smaller than `min_size` are assigned
    to the nearest centroid of a subtree that is large enough.
    """
    point_count = len(points)
    sizes = np.concatenate([np.ones(point_count, int), linkage[:, 3].astype(int)])
    leaves = leaves_list(linkage)
    # The offset in `leaves` of each subtree that has at least `min_size` points.
    offsets: dict[int, Any] = {2 * point_count - 2: 0}
    labels_by_count: dict[int, np.ndarray] = {1: np.zeros(point_count, int)}
    while offsets and len(labels_by_count) < max_count and (node := max(offsets)) >= point_count:
        child_offset = offsets.pop(node)
        for child in linkage[node - point_count, :2].astype(int):
            if sizes[child] >= min_size:
                offsets[child] = child_offset
            child_offset += sizes[child]
        if len(offsets) > len(labels_by_count):
            subtrees = [leaves[offset : offset + sizes[root]] for root, offset in offsets.items()]
            centroids = np.stack([points[rows].mean(axis=0) for rows in subtrees])
            labels = find_nearest_centroids(points, centroids)
            for label, rows in enumerate(subtrees):
                labels[rows] = label
            labels_by_count[len(offsets)] = labels
    return labels_by_count


def compute_ward_labels(
    points: np.ndarray, max_count: int, min_size: float
) -> dict[int, np.ndarray]:
    """Return `cut_dendrogram` of the Ward linkage of `points`."""
    return cut_dendrogram(points, compute_ward_linkage(points), max_count, min_size)


def find_nearest_centroids(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of `centroids` for each of `points`."""
    return cdist(points, centroids, "sqeuclidean").argmin(axis=1)


def compute_centroids(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of `points` for each label. `labels` are consecutive from 0."""
    return np.stack([points[labels == label].mean(axis=0) for label in range(labels.max() + 1)])


def _merge_duplicates(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the merges at height zero, then the node, size and row index of each unique point."""
    contiguous = np.ascontiguousarray(points + 0.0)  # the addition normalises -0.0
    row_bytes = contiguous.view(f"V{contiguous.itemsize * contiguous.shape[1]}").ravel()
    _, unique_rows, unique_indices = np.unique(row_bytes, return_index=True, return_inverse=True)
    nodes, sizes = unique_rows.copy(), np.ones(len(unique_rows))
    duplicate_rows = np.flatnonzero(unique_rows[unique_indices] != np.arange(len(points)))
    merges = np.zeros((len(duplicate_rows), 4))
    for step, row in enumerate(duplicate_rows):
        unique_index = unique_indices[row]
        sizes[unique_index] += 1
        merges[step] = nodes[unique_index], row, 0, sizes[unique_index]
        nodes[unique_index] = len(points) + step
    return merges, nodes, sizes, unique_rows


def _select_queries(neighbours: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the clusters whose nearest neighbour is searched for in this iteration.

    Most results are invalidated before they are used, so only a batch is searched: first the
    clusters that end a nearest-neighbour chain, then those with the lowest cached cost, which is
    still a lower bound.
    """
    pending = np.flatnonzero(neighbours == UNKNOWN_NEIGHBOUR)
    batch_size = max(MIN_BATCH_SIZE, int(BATCH_FRACTION * len(neighbours)))
    if len(pending) <= batch_size:
        return pending
    priority = costs.copy()
    priority[neighbours[neighbours != UNKNOWN_NEIGHBOUR]] = -1
    return pending[np.argpartition(priority[pending], batch_size)[:batch_size]]


def _find_mutual_pairs(neighbours: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two indices of each pair of mutual nearest neighbours."""
    indices = np.arange(len(neighbours))
    left = np.flatnonzero((neighbours > indices) & (neighbours[neighbours] == indices))
    if len(left) == 0 and neighbours[costs.argmin()] != UNKNOWN_NEIGHBOUR:
        # Ties can form a cycle with no mutual pair. The minimum-cost merge is always valid.
        left = np.array([costs.argmin()])
    return left, neighbours[left]


def _sort_by_height(merges: np.ndarray) -> np.ndarray:
    """Return `merges` in ascending order of height, with the internal nodes renumbered."""
    point_count = len(merges) + 1
    order = np.argsort(merges[:, 2], kind="stable")
    node_map = np.arange(2 * point_count - 1)
    node_map[point_count + order] = point_count + np.arange(len(order))
    linkage = merges[order]
    linkage[:, :2] = np.sort(node_map[linkage[:, :2].astype(int)], axis=1)
    return linkage


def _find_nearest_neighbours(
    centroids: np.ndarray, sizes: np.ndarray, query_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest neighbour's index and the merge cost for each of `query_indices`.

    All coordinates of `centroids` must be in [-1, 1]. `sizes` is each cluster's point count.
    """
    cluster_count, query_count = len(centroids), len(query_indices)
    if query_count * cluster_count <= MAX_BRUTE_FORCE_PAIRS:
        all_indices = np.tile(np.arange(cluster_count), (query_count, 1))
        return _select_min_cost(centroids, sizes, query_indices, all_indices)

    candidate_matrix = _build_candidate_matrix(centroids)
    inverse_sizes = np.ones(len(candidate_matrix), np.float32)
    inverse_sizes[:cluster_count] = 1 / sizes
    neighbours, costs = np.empty(query_count, int), np.empty(query_count)

    def search_queries(positions: np.ndarray, matrix: np.ndarray, is_premultiplied: bool) -> None:
        for batch in np.array_split(positions, -(-len(positions) // QUERY_BATCH_SIZE)):
            batch_indices = query_indices[batch]
            bounds = _compute_bucket_bounds(
                matrix,
                _build_query_matrix(candidate_matrix[batch_indices]),
                batch_indices,
                None if is_premultiplied else inverse_sizes,
            )
            neighbours[batch], costs[batch] = _refine_bounds(
                centroids, sizes, batch_indices, bounds
            )

    unique_sizes, size_indices, frequencies = np.unique(
        sizes[query_indices], return_inverse=True, return_counts=True
    )
    for size_index in np.flatnonzero(frequencies >= MIN_QUERIES_TO_PREMULTIPLY):
        weights = 1 / (inverse_sizes + np.float32(1 / unique_sizes[size_index]))
        positions = np.flatnonzero(size_indices == size_index)
        search_queries(positions, candidate_matrix * weights[:, None], is_premultiplied=True)
    if len(positions := np.flatnonzero(frequencies[size_indices] < MIN_QUERIES_TO_PREMULTIPLY)):
        search_queries(positions, candidate_matrix, is_premultiplied=False)
    return neighbours, costs


def _build_candidate_matrix(centroids: np.ndarray) -> np.ndarray:
    """Return a row (b, |b|^2, 1) for each centroid b, padded to whole tiles with sentinel rows."""
    cluster_count, dimension = centroids.shape
    matrix = np.zeros((-(-cluster_count // TILE_SIZE) * TILE_SIZE, dimension + 2), np.float32)
    coordinates = matrix[:cluster_count, :dimension]
    coordinates[:] = centroids
    # Reducing the squared norms by the maximum rounding error makes the product a lower bound.
    rounding_factor = 1 - 2 * (dimension + 8) * np.finfo(np.float32).eps
    squared_norms = np.einsum("ij,ij->i", coordinates, coordinates)
    matrix[:cluster_count, dimension] = rounding_factor * squared_norms
    matrix[cluster_count:, dimension] = SENTINEL_COST
    matrix[:, dimension + 1] = 1
    return matrix


def _build_query_matrix(candidate_rows: np.ndarray) -> np.ndarray:
    """Return columns (-2a, 1, |a|^2), whose product with a candidate's row is |a - b|^2."""
    return np.concatenate([-2 * candidate_rows.T[:-2], candidate_rows.T[:-3:-1]])


def _compute_bucket_bounds(
    candidate_matrix: np.ndarray,
    query_matrix: np.ndarray,
    query_indices: np.ndarray,
    inverse_sizes: np.ndarray | None,
) -> np.ndarray:
    """Return lower bounds on the cost, of shape (buckets, queries).

    `inverse_sizes` is None if `candidate_matrix` is premultiplied by the size weights.
    """
    tile_count, query_count = len(candidate_matrix) // TILE_SIZE, len(query_indices)
    bounds = np.empty((tile_count, TILE_SIZE // BUCKET_SIZE, query_count), np.float32)
    tile = np.empty((TILE_SIZE, query_count), np.float32)
    query_tiles, query_offsets = np.divmod(query_indices, TILE_SIZE)
    queries_per_tile = np.bincount(query_tiles, minlength=tile_count)
    for tile_index in range(tile_count):
        rows = slice(tile_index * TILE_SIZE, (tile_index + 1) * TILE_SIZE)
        np.matmul(candidate_matrix[rows], query_matrix, out=tile)
        if inverse_sizes is not None:
            tile /= inverse_sizes[rows, None] + inverse_sizes[query_indices]
        if queries_per_tile[tile_index]:  # exclude each query from its candidates
            positions = np.flatnonzero(query_tiles == tile_index)
            tile[query_offsets[positions], positions] = SENTINEL_COST
        buckets = tile.reshape(BUCKET_SIZE, -1, query_count)
        np.minimum.reduce(buckets, axis=0, out=bounds[tile_index])
    return bounds.reshape(-1, query_count)


def _expand_buckets(buckets: np.ndarray) -> np.ndarray:
    """Return the candidate indices of each of `buckets`, which are strided across its tile."""
    stride = TILE_SIZE // BUCKET_SIZE
    start_indices = buckets // stride * TILE_SIZE + buckets % stride
    return start_indices[:, None] + stride * np.arange(BUCKET_SIZE)


def _refine_bounds(
    centroids: np.ndarray, sizes: np.ndarray, query_indices: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return exact neighbours and costs. Overwrites `bounds`.

    The bucket with the lowest bound is evaluated first, then any whose bound is within its cost.
    """
    query_count = len(query_indices)
    buckets, positions = np.divmod(np.flatnonzero(bounds == bounds.min(axis=0)), query_count)
    first_buckets = np.empty(query_count, int)
    first_buckets[positions] = buckets
    neighbours, costs = _select_min_cost(
        centroids, sizes, query_indices, _expand_buckets(first_buckets)
    )
    bounds[first_buckets, np.arange(query_count)] = np.inf
    unpruned_cells = np.flatnonzero(bounds <= costs.astype(np.float32))
    for start in range(0, len(unpruned_cells), MAX_BUCKETS_PER_BATCH):
        batch = unpruned_cells[start : start + MAX_BUCKETS_PER_BATCH]
        buckets, positions = np.divmod(batch, query_count)
        candidates, candidate_costs = _select_min_cost(
            centroids, sizes, query_indices[positions], _expand_buckets(buckets)
        )
        np.minimum.at(costs, positions, candidate_costs)
        is_minimum = candidate_costs == costs[positions]
        neighbours[positions[is_minimum]] = candidates[is_minimum]
    return neighbours, costs


def _select_min_cost(
    centroids: np.ndarray, sizes: np.ndarray, query_indices: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum-cost index in each query's row of `candidates`, and its float64 cost."""
    candidates = candidates.clip(max=len(centroids) - 1)
    offsets = centroids.take(candidates, axis=0)
    offsets -= centroids[query_indices, None]
    costs = np.einsum("qcd,qcd->qc", offsets, offsets) / (
        1 / sizes[candidates] + 1 / sizes[query_indices, None]
    )
    costs[candidates == query_indices[:, None]] = np.inf
    minimum = np.arange(len(query_indices)), costs.argmin(axis=1)
    return candidates[minimum], costs[minimum]
