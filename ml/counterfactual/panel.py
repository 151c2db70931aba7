"""The fixed set of meters in each series, and the aggregation of their readings in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save_file

from meterhouse.ml.core.datasets import ConsumptionDataset
from meterhouse.ml.core.errors import InsufficientDataError
from meterhouse.ml.counterfactual.config import CounterfactualConfig, Grain
from meterhouse.ml.counterfactual.covariates import STEPS_PER_YEAR, AreaWeather, Timeline
from meterhouse.ml.counterfactual.load_profiles import (
    HOUR_BIN,
    MONTH_INDEX,
    SufficientStatistics,
    compute_degree_days,
    stream_readings,
)
from meterhouse.ml.counterfactual.tables import SERIES_KEY

_FRAME_FIELDS = ("meters", "labels", "members")
_ARRAY_FIELDS = ("monthly_coefficients", "hourly_factors")


@dataclass(frozen=True)
class Panel:
    """The meters of one commodity that have more than half a year of baseline readings."""

    meters: pl.DataFrame
    """meter_id (sorted), area_id, building_class, weight, and three means multiplied by the
    weight: mean_load, last_year_load and previous_year_load."""

    labels: pl.DataFrame
    """`SERIES_KEY`, series_index, meters, meters_left_out. Labels with the same meters share a
    `series_index`, which is null for a label with no meters."""

    members: pl.DataFrame
    """series_index, meter_index (the row in `meters`)."""

    monthly_coefficients: np.ndarray
    hourly_factors: np.ndarray
    """A meter's typical load is the product of these two. See `SufficientStatistics`."""

    @classmethod
    def fit(
        cls,
        candidates: pl.DataFrame,
        statistics: SufficientStatistics,
        grain: Grain,
        attributes: pl.DataFrame,
        config: CounterfactualConfig,
    ) -> Self:
        """Select the meters with enough readings, and assign them to series.

        Args:
            candidates: The register's rows for the meters in `statistics`, with `commodity`.
            statistics: Sums over the baseline readings at `grain`.
            grain: The length of a time step.
            attributes: The result of `list_meter_attributes`.
            config: Supplies the grouped attributes and the meter weighting.
        """
        steps_per_year = STEPS_PER_YEAR[grain]
        is_included = 2 * statistics.reading_counts > steps_per_year
        statistics = statistics.select_meters(is_included)
        meters = (
            candidates.with_columns(weight=_compute_meter_weights(candidates, config))
            .filter(is_included)
            .select("meter_id", "area_id", "building_class", "weight")
        )
        coefficients = np.empty((len(meters), 12, 3), np.float32)
        for building_class in meters["building_class"].unique():
            is_in_class = (meters["building_class"] == building_class).to_numpy()
            class_statistics = statistics.select_meters(is_in_class)
            coefficients[is_in_class] = class_statistics.compute_monthly_coefficients(
                steps_per_year / 365
            )
        weights = meters["weight"].to_numpy()
        last_year_loads, previous_year_loads = statistics.compute_yearly_means().T * weights

        labels = (
            _assign_labels(candidates, attributes, config.grouped_attributes)
            .join(meters.select("meter_id").with_row_index("meter_index"), "meter_id", "left")
            .group_by(SERIES_KEY)
            .agg(
                pl.col("meter_index").drop_nulls().sort(),
                meters=pl.count("meter_index"),
                meters_left_out=pl.col("meter_index").null_count(),
            )
            .sort(SERIES_KEY)
            .with_columns(series_index=pl.int_range(pl.len()))
            .with_columns(
                pl.when(pl.col("meters") > 0).then(pl.min("series_index").over("meter_index"))
            )
        )
        members = labels.drop_nulls("series_index").unique("series_index", maintain_order=True)
        return cls(
            meters.with_columns(
                mean_load=weights * statistics.mean_loads,
                last_year_load=last_year_loads,
                previous_year_load=previous_year_loads,
            ),
            labels.drop("meter_index"),
            members.select("series_index", "meter_index").explode("meter_index"),
            coefficients,
            statistics.compute_hourly_factors().astype(np.float32),
        )

    def iterate_series(
        self, readings: pl.LazyFrame, timeline: Timeline, weather: AreaWeather
    ) -> Iterator[tuple[int, pl.DataFrame, pl.DataFrame]]:
        """Yield each series' index, its meters, and its steps that have readings and weather.

        The steps have the covariates and the columns of `_aggregate_readings`. They are built one
        series at a time, to limit memory.
        """
        indexed_meters = self.meters.with_row_index("meter_index")
        study_steps = weather.build_covariates({}, timeline)
        for series_index, member_indices, means in self._aggregate_readings(readings, study_steps):
            meters = indexed_meters[member_indices]
            area_shares = meters.group_by("area_id").agg(
                pl.sum("mean_load") / meters["mean_load"].sum()
            )
            steps = weather.build_covariates(dict(area_shares.fill_nan(1).iter_rows()), timeline)
            steps = steps.drop_nulls("temperature_c")
            yield series_index, meters, steps.join(means, "step_index", maintain_order="left")

    def _aggregate_readings(
        self, readings: pl.LazyFrame, steps: pl.DataFrame
    ) -> Iterator[tuple[int, np.ndarray, pl.DataFrame]]:
        """Yield each series' index, its meters' indices, and its steps that have a reading.

        `steps` has the study's mean temperature. The yielded steps have these columns:
            step_index
            meters: The number of meters that reported.
            observed: Their weighted mean consumption.
            reporting_share: Their share of the series' typical load.
            composition_factor: Their typical mean load, divided by that of all the meters.
            target: observed / composition_factor, the estimated mean of all the meters.
        """
        month_index, hour_bin = steps.select(month=MONTH_INDEX, hour_bin=HOUR_BIN).to_numpy().T
        meter_weights = self.meters["weight"].to_numpy()
        regressors = np.column_stack([np.ones(len(steps)), compute_degree_days(steps)])
        series_lookup = self._build_series_lookup()
        sums = np.zeros((4, len(self.labels) + 1, len(steps)))
        batches = stream_readings(readings, self.meters["meter_id"], steps)
        for meter_index, step_index, consumption in batches:
            typical_load = np.vecdot(
                self.monthly_coefficients[meter_index, month_index[step_index]],
                regressors[step_index],
            )
            typical_load *= self.hourly_factors[meter_index, hour_bin[step_index]]
            weights = meter_weights[meter_index]
            terms = (1.0, weights, weights * consumption, weights * typical_load)
            for series_by_meter in series_lookup:
                flat_index = series_by_meter[meter_index] * len(steps) + step_index
                for total, term in zip(sums, terms, strict=True):
                    np.add.at(total.ravel(), flat_index, term)

        members_by_series = self.members.partition_by("series_index", as_dict=True)
        for (series_index,), members in members_by_series.items():
            indices = members["meter_index"].to_numpy()
            meter_count, weight_sum, consumption_sum, reporting_load = sums[:, series_index]
            weighted_coefficients = self.monthly_coefficients[indices].T * meter_weights[indices]
            coefficients = weighted_coefficients @ self.hourly_factors[indices]
            series_load = np.vecdot(coefficients[:, month_index, hour_bin].T, regressors)
            with np.errstate(invalid="ignore", divide="ignore"):
                share = np.where(meter_count == len(indices), 1, reporting_load / series_load)
                columns = {
                    "observed": consumption_sum / weight_sum,
                    "reporting_share": share,
                    "composition_factor": share * meter_weights[indices].sum() / weight_sum,
                }
            means = (
                steps.select("step_index", meters=meter_count.astype(np.int32))
                .with_columns(**{name: _round_to_float32(array) for name, array in columns.items()})
                .filter(share > 0)
                .with_columns(target=pl.col("observed") / pl.col("composition_factor"))
            )
            yield series_index, indices, means

    def _build_series_lookup(self) -> np.ndarray:
        """Return a matrix whose row k has each meter's k-th series, padded with an unused index."""
        rank = self.members.select(pl.int_range(pl.len()).over("meter_index")).to_numpy()[:, 0]
        lookup = np.full((rank.max(initial=0) + 1, len(self.meters)), len(self.labels))
        meter_index = self.members["meter_index"].to_numpy()
        lookup[rank, meter_index] = self.members["series_index"].to_numpy()
        return lookup

    def save(self, directory: Path) -> None:
        for name in _FRAME_FIELDS:
            getattr(self, name).write_parquet(directory / f"{name}.parquet")
        arrays = {name: getattr(self, name) for name in _ARRAY_FIELDS}
        save_file(arrays, directory / "profiles.safetensors")

    @classmethod
    def load(cls, directory: Path) -> Self:
        meters, labels, members = (
            pl.read_parquet(directory / f"{name}.parquet", glob=False) for name in _FRAME_FIELDS
        )
        return cls(meters, labels, members, **load_file(directory / "profiles.safetensors"))


def list_meter_attributes(dataset: ConsumptionDataset) -> pl.DataFrame:
    """Return meter_id, attribute and value for each column that meters can be grouped by."""
    areas = dataset.meters.select("meter_id", attribute=pl.lit("area_id"), value="area_id")
    return pl.concat([dataset.attributes.select(areas.columns), areas]).drop_nulls().unique()


def _assign_labels(
    meters: pl.DataFrame, attributes: pl.DataFrame, grouped_attributes: list[str]
) -> pl.DataFrame:
    """Return meter_id and `SERIES_KEY`, with a row for each series that a meter belongs to."""

    def add_scope(rows: pl.DataFrame, scope: str, scope_id: pl.Expr) -> pl.DataFrame:
        labelled = rows.with_columns(scope=pl.lit(scope), scope_id=scope_id.cast(pl.String))
        return labelled.select("meter_id", *SERIES_KEY).drop_nulls("scope_id")

    group_members = meters.join(
        attributes.filter(pl.col("attribute").is_in(grouped_attributes)), "meter_id"
    )
    all_classes = meters.filter(pl.n_unique("building_class") > 1).with_columns(
        building_class=pl.lit("all")
    )
    return pl.concat(
        [
            add_scope(meters, "study", pl.lit("study")),
            add_scope(all_classes, "study", pl.lit("study")),
            add_scope(meters, "area", pl.col("area_id")),
            add_scope(meters, "cluster", pl.col("cluster_id")),
            add_scope(group_members, "group", pl.format("{}={}", "attribute", "value")),
        ]
    )


def _compute_meter_weights(meters: pl.DataFrame, config: CounterfactualConfig) -> pl.Expr:
    """Return 1, or the floor area with the median imputed, as `config.meter_weighting` selects."""
    if config.meter_weighting == "equal":
        return pl.lit(1.0)
    floor_area = pl.when(pl.col("floor_area_m2") > 0).then(pl.col("floor_area_m2").cast(pl.Float64))
    if meters.select(floor_area.count()).item() == 0:
        raise InsufficientDataError(
            f"No {meters['commodity'][0]} meter has a floor area to weight by. Add floor_area_m2 "
            'to the meters file, or set meter_weighting = "equal" under [counterfactual].',
            code="missing_floor_area",
        )
    return pl.coalesce(floor_area, floor_area.median().over("building_class"), floor_area.median())


def _round_to_float32(values: np.ndarray) -> np.ndarray:
    """Discard the low-order bits, which depend on the order of summation."""
    return values.astype(np.float32).astype(float)
