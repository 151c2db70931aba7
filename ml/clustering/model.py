"""The fitted cluster model: its files, and assignment of households to its groups."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from meterhouse.ml.clustering.config import ClusterConfig
from meterhouse.ml.clustering.features import FeatureExtractor, RawFeatures, Scaler
from meterhouse.ml.clustering.inputs import (
    HAS_AC_VARIABLE,
    build_static_matrix,
    load_household_series,
    select_context_variables,
)
from meterhouse.ml.clustering.reservoir import Embedder
from meterhouse.ml.clustering.tables import LEFT_OUT
from meterhouse.ml.clustering.ward import find_nearest_centroids
from meterhouse.ml.core.datasets import IS_GROUPING_WEEK, SeasonDataset
from meterhouse.ml.core.errors import UserError

MEMBER_SCHEMA = pl.Schema(
    {"meter_id": pl.String(), "cluster_id": pl.Int32(), "subcluster_id": pl.Int32()}
)
_FRAME_NAMES = ("members", "groups", "count_scores")
_NETWORK_NAMES = ("dynamic", "timing")


@dataclass(frozen=True)
class IdHistory:
    """The part of a previous model that a refit needs in order to reuse its ids."""

    members: pl.DataFrame = field(default_factory=MEMBER_SCHEMA.to_frame)
    """meter_id, cluster_id, subcluster_id"""
    max_subcluster_ids: dict[int, int] = field(default_factory=dict)
    """The highest sub-cluster id ever issued, by cluster id, including retired clusters."""

    @classmethod
    def load(cls, model_directory: Path) -> Self:
        """Read the ids of a `ClusterModel` that this release or any earlier one saved."""
        try:
            metadata = json.loads((model_directory / "model.json").read_bytes())
            members = pl.read_parquet(
                model_directory / "members.parquet", columns=MEMBER_SCHEMA.names(), glob=False
            )
        except FileNotFoundError:
            raise UserError(
                f"{model_directory} does not contain a cluster model: expected model.json and "
                "members.parquet.",
                code="model_not_found",
            ) from None
        return cls(members, {int(key): max_id for key, max_id in metadata["issued"].items()})


@dataclass(frozen=True)
class Assignment:
    """The result of `ClusterModel.assign_households`."""

    households: pl.DataFrame
    """meter_id, cluster_id, subcluster_id, placed_in_season, is_newcomer"""
    excluded_households: pl.DataFrame
    """meter_id, reason"""
    uncorrected_counts: dict[str, int]
    """The number of households that were assigned without drift correction, by season name."""


@dataclass(frozen=True)
class ClusterModel:
    """The feature extractor, the centroids, and the groups of the training households."""

    extractor: FeatureExtractor
    members: pl.DataFrame
    """The training households: meter_id, cluster_id, subcluster_id, placed_in_season, is_anchor."""
    anchor_features: RawFeatures
    """The features of the members with `is_anchor`, from which a season's drift is estimated."""
    groups: pl.DataFrame
    """cluster_id, subcluster_id (null: the whole cluster), centroid, stability, is_large_enough"""
    count_scores: pl.DataFrame
    """The rows of results.cluster_counts."""
    max_subcluster_ids: dict[int, int]
    """As in `IdHistory`."""
    reference_dates: tuple[date, date]
    """The first and last date of the reference season."""

    def save(self, directory: Path) -> None:
        # Stored format: later releases read these names through `IdHistory.load`. Do not rename
        # members.parquet, its columns meter_id, cluster_id and subcluster_id, model.json, or its
        # key "issued". Everything else is read only by the code that wrote it.
        directory.mkdir(parents=True, exist_ok=True)
        for name in _FRAME_NAMES:
            getattr(self, name).write_parquet(directory / f"{name}.parquet")
        metadata = {
            "issued": self.max_subcluster_ids,
            "variable_names": self.extractor.variable_names,
            "variance_shares": self.extractor.variance_shares,
            "reference_dates": [day.isoformat() for day in self.reference_dates],
        }
        (directory / "model.json").write_text(json.dumps(metadata), encoding="utf-8")
        embedders, scalers = self.extractor.embedders, self.extractor.scalers
        arrays_by_prefix = {
            **{f"embedder/{name}": vars(embedder) for name, embedder in embedders.items()},
            **{f"scaler/{name}": vars(scaler) for name, scaler in scalers.items()},
            "anchors": self.anchor_features,
        }
        tensors = {
            f"{prefix}/{name}": values.copy(order="C")
            for prefix, arrays in arrays_by_prefix.items()
            for name, values in arrays.items()
        }
        save_file(tensors, directory / "features.safetensors")

    @classmethod
    def load(cls, directory: Path) -> Self:
        metadata = json.loads((directory / "model.json").read_bytes())
        arrays: dict[str, dict[str, np.ndarray]] = {}
        for key, values in load_file(directory / "features.safetensors").items():
            prefix, _, name = key.rpartition("/")
            arrays.setdefault(prefix, {})[name] = values
        start_date, end_date = map(date.fromisoformat, metadata["reference_dates"])
        return cls(
            extractor=FeatureExtractor(
                variable_names=metadata["variable_names"],
                embedders={name: Embedder(**arrays[f"embedder/{name}"]) for name in _NETWORK_NAMES},
                scalers={name: Scaler(**arrays[f"scaler/{name}"]) for name in arrays["anchors"]},
                variance_shares=metadata["variance_shares"],
            ),
            anchor_features=arrays["anchors"],
            max_subcluster_ids=IdHistory.load(directory).max_subcluster_ids,
            reference_dates=(start_date, end_date),
            **{
                name: pl.read_parquet(directory / f"{name}.parquet", glob=False)
                for name in _FRAME_NAMES
            },
        )

    def assign_households(
        self, seasons: Sequence[SeasonDataset], cooling: pl.DataFrame, config: ClusterConfig
    ) -> Assignment:
        """Return the groups of the households in `seasons`. `cooling` is results.cooling.

        Training households keep their groups. Any other is assigned to the nearest centroids, in
        the first season in which it has enough data.
        """
        anchor_ids = self.members.filter("is_anchor")["meter_id"]
        is_anchor_id = pl.col("meter_id").is_in(anchor_ids.implode())
        present_ids = pl.concat(data.households.select("meter_id") for data in seasons)
        assigned = self.members.join(present_ids, "meter_id", "semi").drop("is_anchor")
        assigned = assigned.with_columns(is_newcomer=False)
        excluded, uncorrected_counts = LEFT_OUT.schema.to_frame(), {}
        for data in seasons:
            unassigned = data.households.join(assigned, "meter_id", "anti")
            if unassigned.is_empty():
                continue
            households = pl.concat([unassigned, data.households.filter(is_anchor_id)])
            series = load_household_series(
                [data], households.sort("meter_id"), IS_GROUPING_WEEK, config.min_days
            )
            excluded = pl.concat([excluded, series.excluded_households])
            is_anchor = series.meter_ids.is_in(anchor_ids.implode()).to_numpy()
            if is_anchor.all():
                continue
            self._require_variables(seasons)
            is_reference = (data.season.start, data.season.end) == self.reference_dates
            if not is_anchor.any() and (config.all_seasons or not is_reference):
                uncorrected_counts[data.season.name] = len(is_anchor)
            ownership = cooling.filter(season=data.season.name).select(
                "meter_id", has_ac="has_ac_on_grouping_days"
            )
            static = build_static_matrix(
                [data], ownership, series.meter_ids, self.extractor.variable_names
            )
            anchor_rows = anchor_ids.search_sorted(series.meter_ids.filter(is_anchor)).to_numpy()
            corrected_features = {
                name: values[~is_anchor]
                - _estimate_drift(self.anchor_features[name][anchor_rows], values[is_anchor])
                for name, values in self.extractor.extract_features(series, static).items()
            }
            out_of_sample_households = self._find_nearest_groups(corrected_features).with_columns(
                series.meter_ids.filter(~is_anchor),
                placed_in_season=pl.lit(data.season.name),
                is_newcomer=True,
            )
            assigned = pl.concat([assigned, out_of_sample_households], how="diagonal")
        excluded = excluded.unique("meter_id", keep="last").join(assigned, "meter_id", "anti")
        return Assignment(assigned.sort("meter_id"), excluded.sort("meter_id"), uncorrected_counts)

    def _require_variables(self, seasons: Sequence[SeasonDataset]) -> None:
        """Raise UserError if a selected static variable has no value in any of `seasons`."""
        missing_names = set(self.extractor.selected_variables) - {HAS_AC_VARIABLE}
        for data in seasons:
            if missing_names:
                missing_names -= set(select_context_variables(data)["variable"].unique())
        if missing_names:
            names = ", ".join(sorted(name.removeprefix(":") for name in missing_names))
            raise UserError(
                f"The clusters were fitted on variables that this dataset lacks: {names}. Add its "
                "areas, income or prices, or call fit(dataset) with this dataset.",
                code="missing_cluster_variables",
            )

    def _find_nearest_groups(self, raw_features: RawFeatures) -> pl.DataFrame:
        """Return the nearest cluster_id, and the nearest subcluster_id in it, for each row."""

        def find_nearest_ids(points: np.ndarray, groups: pl.DataFrame, column: str) -> np.ndarray:
            centroids = np.array(groups["centroid"].to_list())
            return groups[column].to_numpy()[find_nearest_centroids(points, centroids)]

        features = self.extractor.scale_features(raw_features)
        is_cluster = pl.col("subcluster_id").is_null()
        cluster_ids = find_nearest_ids(
            features.build_cluster_space(), self.groups.filter(is_cluster), "cluster_id"
        )
        subcluster_ids, points = np.zeros_like(cluster_ids), features.build_subcluster_space()
        for cluster_id in np.unique(cluster_ids):
            subclusters = self.groups.filter(~is_cluster, cluster_id=cluster_id)
            rows = cluster_ids == cluster_id
            subcluster_ids[rows] = find_nearest_ids(points[rows], subclusters, "subcluster_id")
        return pl.DataFrame({"cluster_id": cluster_ids, "subcluster_id": subcluster_ids})


def _estimate_drift(train_features: np.ndarray, season_features: np.ndarray) -> np.ndarray:
    """Return the mean change in the anchors' features, or zero if there is no anchor.

    Subtracting it removes effects common to a season, such as hotter weather or higher prices.
    """
    changes = season_features - train_features
    return np.nansum(changes, axis=0) / np.isfinite(changes).sum(axis=0).clip(1)
