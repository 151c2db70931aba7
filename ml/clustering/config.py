"""The `[clusters]` section of study.toml."""

import math

from pydantic import Field

from meterhouse.ml.core.config import Config


class ClusterConfig(Config):
    count: int | None = Field(
        default=None, ge=1, description="Number of clusters. Default: selected from the data."
    )
    subclusters: int | None = Field(
        default=None,
        ge=1,
        description="Number of sub-clusters in each cluster. Default: selected from the data.",
    )
    max_count: int = Field(
        default=15, ge=1, description="Maximum number of clusters, if count is not set."
    )
    max_subclusters: int = Field(
        default=7,
        ge=1,
        description="Maximum number of sub-clusters in a cluster, if subclusters is not set.",
    )
    min_homes: int = Field(
        default=5, ge=2, description="Minimum number of households in a cluster or sub-cluster."
    )
    min_cluster_homes: int = Field(
        default=10,
        ge=2,
        description="Minimum number of households in a cluster. The rewards stage needs 8 in each "
        "season, after attrition.",
    )
    min_share: float = Field(
        default=0.02,
        ge=0,
        le=0.5,
        description="Minimum fraction of all households in a cluster, and of a cluster's "
        "households in a sub-cluster.",
    )
    min_days: int = Field(
        default=7,
        ge=2,
        description="Minimum days with readings that a household needs in the training weeks.",
    )
    all_seasons: bool = Field(
        default=False,
        description="Train on every day of every season, as the paper does. "
        "The clusters then depend on the shock that is being measured.",
    )
    paper_balance: bool = Field(
        default=False,
        description="Give the static variables half of the variance, as the paper does, "
        "regardless of their number and of their correlation with consumption.",
    )
    reservoir_units: int = Field(
        default=100, ge=20, le=1000, description="Number of units in the echo state network."
    )
    components: int = Field(
        default=8, ge=1, le=20, description="Number of components kept by tensor PCA."
    )
    seed: int = Field(
        default=0, ge=0, description="Random seed of the network's weights and of resampling."
    )

    def compute_min_subcluster_size(self, household_count: int) -> int:
        """Return the minimum size of a sub-cluster in a cluster of `household_count`."""
        return max(self.min_homes, math.ceil(self.min_share * household_count))

    def compute_min_cluster_size(self, household_count: int) -> int:
        """Return the minimum size of a cluster in a study of `household_count`.

        `min_cluster_homes` is capped at `household_count`, so a small study can be one cluster.
        """
        return max(
            self.compute_min_subcluster_size(household_count),
            min(self.min_cluster_homes, household_count),
        )
