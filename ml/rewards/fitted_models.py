"""Fitted models of a group and of a season: load prediction and serialisation."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save_file
from scipy import optimize
from threadpoolctl import threadpool_limits

from meterhouse.ml.core.datasets import Season
from meterhouse.ml.core.results import TableSchema
from meterhouse.ml.rewards.config import FitMethod, RewardConfig
from meterhouse.ml.rewards.demonstrations import Demonstrations, LoadGrid, SplineDesign
from meterhouse.ml.rewards.exact_fit import Influence
from meterhouse.ml.rewards.inference import LoadStatistic
from meterhouse.ml.rewards.panels import Group, WeatherSequence, hash_meter_ids
from meterhouse.ml.rewards.reward_function import LearnedReward
from meterhouse.ml.rewards.tables import Row

TEMPERATURE_BRACKET = (0.5, 2.0)
# Below this relative error the mean does not identify the temperature, and a root is arbitrary.
CALIBRATION_TOLERANCE = 0.01

_FRAME_NAMES = ("households", "weather", "empirical_curve")


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit PyTorch and BLAS to one thread, so that sums are identical on any number of cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(thread_count)


@dataclass(frozen=True)
class LoadPredictor:
    """Converts a reward to mean load, by a softmax over levels at a calibrated temperature."""

    grid: LoadGrid
    reward: LearnedReward
    is_stationary: bool
    """Whether the logits are those of the stationary distribution, or the rewards themselves."""
    temperature: float = 1.0

    def compute_level_rewards(self, sequence: WeatherSequence) -> torch.Tensor:
        """Return the reward by row of `sequence` and level."""
        slope_features = self.grid.build_slope_features(sequence)
        return self.reward.compute_level_rewards(slope_features, sequence.context)

    def predict_load(self, sequence: WeatherSequence) -> torch.Tensor:
        """Return the mean kW of a household of size 1 kW, for each row of `sequence`."""
        offset, unit = map(torch.from_numpy, self.grid.predict_typical_load(sequence.weather))
        mean_ratio = self._compute_mean_ratio(self._compute_logits(sequence), self.temperature)
        return offset + unit * mean_ratio

    @torch.no_grad()
    def calibrate_temperature(self, demonstrations: Demonstrations) -> tuple[LoadPredictor, float]:
        """Return a copy that reproduces mean metered load, and its remaining relative error."""
        readings, typical_load = demonstrations.readings, demonstrations.typical_load
        logits = self._compute_logits(readings.sequence)
        sizes = demonstrations.household_size_kw[readings.household_index] / readings.kw.sum()
        offset = sizes @ typical_load.offset
        weights = np.bincount(readings.weather_index, sizes * typical_load.unit)

        def compute_error(temperature: float) -> float:
            mean_ratio = self._compute_mean_ratio(logits, temperature).numpy()
            return float(offset + weights @ mean_ratio - 1)

        low, high = TEMPERATURE_BRACKET
        temperature = 1.0
        if (
            abs(compute_error(temperature)) > CALIBRATION_TOLERANCE
            and compute_error(low) * compute_error(high) < 0
        ):
            temperature = optimize.brentq(compute_error, low, high, xtol=1e-4)
        return replace(self, temperature=temperature), compute_error(temperature)

    def _compute_logits(self, sequence: WeatherSequence) -> torch.Tensor:
        level_rewards = self.compute_level_rewards(sequence)
        if not self.is_stationary:
            return level_rewards
        terms = self.reward.terms
        level_frequencies = terms.initial_bias.softmax(dim=0)
        policy = terms.solve_policy(level_rewards, sequence.next_index)
        distribution = policy.compute_stationary_distribution(
            level_frequencies, sequence.previous_index
        )
        return distribution.log()

    def _compute_mean_ratio(self, logits: torch.Tensor, temperature: float) -> torch.Tensor:
        return torch.softmax(logits / temperature, dim=1) @ self.reward.terms.level_ratios


@dataclass(frozen=True)
class GroupModel:
    """One group's fitted rewards in one season."""

    exact_predictor: LoadPredictor
    seed_predictors: tuple[LoadPredictor, ...]
    """One for each adversarial run, or only the exact fit's if there was none."""
    influence: Influence
    households: pl.DataFrame
    """meter_id, size_kw, mean_kw"""
    weather: pl.DataFrame
    """The pooled weather of the training readings."""
    empirical_curve: pl.DataFrame
    """Metered load by integer UTCI."""

    @property
    def size_kw(self) -> float:
        return float(self.households["size_kw"].to_numpy().mean())

    @property
    def mean_kw(self) -> float:
        return float(self.households["mean_kw"].to_numpy().mean())

    @property
    def observed_utci_c(self) -> np.ndarray:
        """The sorted integer UTCI values of the training readings."""
        return self.empirical_curve["utci_c"].to_numpy()

    @cached_property
    def week_count(self) -> int:
        return self.weather["local_date"].dt.truncate("1w").n_unique()

    @torch.no_grad()
    def predict_kw_by_seed(self, sequence: WeatherSequence) -> np.ndarray:
        """Return mean kW per household, by seed and row of `sequence`."""
        loads = [predictor.predict_load(sequence).numpy() for predictor in self.seed_predictors]
        return self.size_kw * np.stack(loads)

    def compute_statistics(
        self, sequence: WeatherSequence, weights: np.ndarray
    ) -> list[LoadStatistic]:
        """Return a statistic for each row of `weights`, which has a column per weather row."""
        meter_hashes, hash_order = self._meter_hashes_and_order
        sizes, influence = self.households["size_kw"].to_numpy(), self.influence
        slope_weights = self.exact_predictor.reward.terms.slope_weights
        exact_loads = torch.from_numpy(weights) @ self.exact_predictor.predict_load(sequence)
        seed_kw = weights @ self.predict_kw_by_seed(sequence).T
        statistics = []
        for exact_load, seed_values in zip(exact_loads, seed_kw, strict=True):
            (load_gradient,) = torch.autograd.grad(exact_load, slope_weights, retain_graph=True)
            gradient = self.size_kw * load_gradient.numpy()
            pseudo_values = (
                len(sizes) * influence.household_effects @ gradient + exact_load.item() * sizes
            )
            statistics.append(
                LoadStatistic(
                    seed_values=seed_values,
                    exact_value=self.size_kw * exact_load.item(),
                    meter_hashes=meter_hashes,
                    household_deviations=(pseudo_values - pseudo_values.mean())[hash_order],
                    week_variance=max(gradient @ influence.week_covariance @ gradient, 0),
                    week_count=self.week_count,
                )
            )
        return statistics

    @cached_property
    def _meter_hashes_and_order(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(hash_meter_ids(self.households["meter_id"], seed=0), return_index=True)

    def save(self, directory: Path) -> None:
        """Write the frames as Parquet and the arrays as safetensors to `directory`."""
        directory.mkdir(parents=True, exist_ok=True)
        for name in _FRAME_NAMES:
            getattr(self, name).write_parquet(directory / f"{name}.parquet")
        grid, predictors = self.exact_predictor.grid, (self.exact_predictor, *self.seed_predictors)
        temperatures = np.array([predictor.temperature for predictor in predictors])
        arrays_by_prefix = {
            "design": asdict(grid.design),
            "grid": {"coefficients": grid.coefficients, "level_ratios": grid.level_ratios},
            "influence": asdict(self.influence),
            "predictors": {"temperatures": temperatures},
        }
        for index, predictor in enumerate(predictors):
            arrays_by_prefix[f"reward{index}"] = predictor.reward.state_dict()
        tensors = {
            f"{prefix}.{name}": torch.as_tensor(array).contiguous().clone()
            for prefix, arrays in arrays_by_prefix.items()
            for name, array in arrays.items()
        }
        save_file(tensors, directory / "weights.safetensors")

    @classmethod
    def load(cls, directory: Path, config: RewardConfig) -> Self:
        """Read the model that `save` wrote. `config` must be the one that it was fitted with."""
        tensors = load_file(directory / "weights.safetensors")

        def select_tensors(prefix: str) -> dict[str, torch.Tensor]:
            names = (name for name in tensors if name.startswith(f"{prefix}."))
            return {name.removeprefix(f"{prefix}."): tensors[name] for name in names}

        def select_arrays(prefix: str) -> dict[str, np.ndarray]:
            return {name: tensor.numpy() for name, tensor in select_tensors(prefix).items()}

        grid = LoadGrid(SplineDesign(**select_arrays("design")), **select_arrays("grid"))
        predictors = []
        for index, temperature in enumerate(tensors["predictors.temperatures"].tolist()):
            reward = LearnedReward.from_state_dict(select_tensors(f"reward{index}"), config)
            predictors.append(LoadPredictor(grid, reward, config.readout == "settled", temperature))
        frames = {name: _read_frame(directory, name) for name in _FRAME_NAMES}
        influence = Influence(**select_arrays("influence"))
        return cls(predictors[0], tuple(predictors[1:]), influence, **frames)


class _SeasonMetadata(BaseModel):
    season: Season
    config: RewardConfig
    method: FitMethod
    groups: list[Group]


@dataclass(frozen=True)
class SeasonModel:
    """Every group's fit in one season."""

    season: Season
    config: RewardConfig
    method: FitMethod
    fits: pl.DataFrame
    """Rows of reward_fits, including failed and skipped groups."""
    scores: pl.DataFrame
    """Rows of reward_scores."""
    group_models: Mapping[Group, GroupModel]
    """Only the fits that passed their checks."""

    @property
    def groups(self) -> list[Group]:
        return [Group(*key) for key in self.fits.select(Group._fields).iter_rows()]

    def save(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.fits.write_parquet(directory / "fits.parquet")
        self.scores.write_parquet(directory / "scores.parquet")
        for index, model in enumerate(self.group_models.values()):
            model.save(directory / f"group-{index}")
        metadata = _SeasonMetadata(
            season=self.season, config=self.config, method=self.method, groups=[*self.group_models]
        )
        (directory / "season.json").write_text(metadata.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        metadata = _SeasonMetadata.model_validate_json((directory / "season.json").read_bytes())
        return cls(
            season=metadata.season,
            config=metadata.config,
            method=metadata.method,
            fits=_read_frame(directory, "fits"),
            scores=_read_frame(directory, "scores"),
            group_models={
                group: GroupModel.load(directory / f"group-{index}", metadata.config)
                for index, group in enumerate(metadata.groups)
            },
        )


def _read_frame(directory: Path, name: str) -> pl.DataFrame:
    return pl.read_parquet(directory / f"{name}.parquet", glob=False)


def build_row_key(group: Group, season: Season) -> Row:
    """Return the group and season columns that the result tables share."""
    return {**group._asdict(), "season": season.name, "is_provisional": season.is_provisional}


def build_frame(table: TableSchema, rows: list[Row]) -> pl.DataFrame:
    """Return `rows` with the schema of `table`. A column that a row lacks is NULL."""
    return table.conform(pl.DataFrame(rows, schema=table.schema))
