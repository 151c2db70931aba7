"""The generator: stable-baselines3's PPO, with a vectorised environment and rollout."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch.nn.functional import cross_entropy

from meterhouse.ml.rewards.config import RewardConfig
from meterhouse.ml.rewards.dynamics import WEATHER_INDEX_COLUMN, GridDynamics, sample_levels
from meterhouse.ml.rewards.reward_function import ACTIVATIONS, SoftOptimalPolicy

# The potential already includes the next day's value, so PPO needs only a short horizon.
DISCOUNT_FACTOR = 0.8


class HouseholdEnv(gymnasium.Env):
    """`GridDynamics` as a Gymnasium environment. Its reward is 0, because AIRL supplies one.

    Episodes are truncated at a gap or after a week. There is no terminal state.
    """

    def __init__(self, dynamics: GridDynamics) -> None:
        self.dynamics = dynamics
        self.observation_space = dynamics.observation_space
        self.action_space = dynamics.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.dynamics.sample_states(1, self.np_random)
        return self.dynamics.build_observation(self.state)[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state = self.dynamics.apply_action(self.state, np.asarray(action)[None])
        is_truncated = bool(self.dynamics.is_episode_end[self.state.reading_index[0]])
        return self.dynamics.build_observation(self.state)[0], 0.0, False, is_truncated, {}


class HouseholdVecEnv(DummyVecEnv):
    """Many `HouseholdEnv`s stepped as arrays. The base class provides only attribute access."""

    def __init__(self, dynamics: GridDynamics, environment_count: int, seed: int) -> None:
        self.dynamics = dynamics
        self.envs = [HouseholdEnv(dynamics)] * environment_count
        VecEnv.__init__(self, environment_count, dynamics.observation_space, dynamics.action_space)
        self._rng = np.random.default_rng(seed)

    def reset(self) -> np.ndarray:
        self.state = self.dynamics.sample_states(self.num_envs, self._rng)
        return self.dynamics.build_observation(self.state)

    def apply_actions(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the next observations, the truncation flags, and the observations after resets."""
        self.state = self.dynamics.apply_action(self.state, actions)
        next_observations = self.dynamics.build_observation(self.state)
        is_truncated = self.dynamics.is_episode_end[self.state.reading_index]
        initial_state = self.dynamics.sample_states(int(is_truncated.sum()), self._rng)
        self.state.reading_index[is_truncated], self.state.load[is_truncated] = initial_state
        observations = next_observations.copy()
        observations[is_truncated] = self.dynamics.build_observation(initial_state)
        return next_observations, is_truncated, observations

    def step_wait(self) -> VecEnvStepReturn:
        next_observations, is_truncated, observations = self.apply_actions(self.actions)
        infos = [
            {"terminal_observation": observation, "TimeLimit.truncated": True} if is_done else {}
            for observation, is_done in zip(next_observations, is_truncated, strict=True)
        ]
        return observations, np.zeros(self.num_envs, np.float32), is_truncated, infos


class TransitionBatch(NamedTuple):
    reading_index: np.ndarray
    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray


class _StateFeaturesExtractor(BaseFeaturesExtractor):
    """Drops the weather index and level columns from an observation."""

    def __init__(self, observation_space: Any) -> None:
        super().__init__(observation_space, observation_space.shape[0] + WEATHER_INDEX_COLUMN)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return observations[:, :WEATHER_INDEX_COLUMN]


class ResidualPolicy(ActorCriticPolicy):
    """An actor-critic whose logits are added to those of `base_policy`, and are initially zero.

    `level_change_std` is the standard deviation of the demonstrated changes, in levels.
    """

    def __init__(
        self, *args: Any, base_policy: SoftOptimalPolicy, level_change_std: float, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        torch.nn.init.zeros_(self.action_net.get_parameter("weight"))
        torch.nn.init.zeros_(self.value_net.weight)
        self._unscaled_policy = SoftOptimalPolicy(*(tensor.float() for tensor in base_policy))
        levels = torch.arange(len(base_policy.cost))
        self._quadratic_cost = ((levels[:, None] - levels) / level_change_std).square() / 2
        self.set_action_scale(1.0)

    def set_action_scale(self, scale: float) -> None:
        """Multiply the standard deviation of level changes by approximately `scale`."""
        cost = self._unscaled_policy.cost + (scale**-2 - 1) * self._quadratic_cost
        self._base_policy = self._unscaled_policy._replace(cost=cost)

    def compute_logits(
        self, observations: torch.Tensor, base_policy: SoftOptimalPolicy | None = None
    ) -> torch.Tensor:
        """Return action logits. Outside the training weather, pass that weather's `base_policy`."""
        latent = self.mlp_extractor.forward_actor(self.pi_features_extractor(observations))
        base_logits = (base_policy or self._base_policy).compute_logits(observations)
        return base_logits + self.action_net(latent)

    def compute_log_probabilities(
        self, observations: torch.Tensor, actions: torch.Tensor
    ) -> torch.Tensor:
        return -cross_entropy(self.compute_logits(observations), actions, reduction="none")

    def evaluate_actions(self, obs: Any, actions: torch.Tensor) -> tuple[Any, torch.Tensor, None]:
        return self.predict_values(obs), self.compute_log_probabilities(obs, actions), None

    def get_distribution(self, obs: Any) -> Distribution:
        return self.action_dist.proba_distribution(self.compute_logits(obs))

    def forward(self, obs: torch.Tensor, deterministic: bool = False) -> tuple[Any, Any, Any]:
        actions = self.get_distribution(obs).get_actions(deterministic)
        return actions, *self.evaluate_actions(obs, actions)[:2]


class Generator(PPO):
    """PPO that maximises `reward_network` plus entropy, with one reward call per rollout."""

    policy: ResidualPolicy
    last_rollout: TransitionBatch

    def __init__(
        self,
        dynamics: GridDynamics,
        base_policy: SoftOptimalPolicy,
        reward_network: torch.nn.Module,
        config: RewardConfig,
    ) -> None:
        self.household_env = HouseholdVecEnv(dynamics, config.environments, config.seed)
        self.reward_network = reward_network
        _, level, next_level = dynamics.demonstrations.transitions
        super().__init__(
            ResidualPolicy,
            self.household_env,
            learning_rate=config.policy_learning_rate,
            n_steps=config.rollout_steps,
            batch_size=config.environments * config.rollout_steps // config.policy_minibatches,
            n_epochs=config.policy_epochs,
            gamma=DISCOUNT_FACTOR,
            policy_kwargs={
                "base_policy": base_policy,
                "features_extractor_class": _StateFeaturesExtractor,
                "level_change_std": max(float(np.std(next_level - level)), 1.0),
                "net_arch": [config.width] * 2,
                "activation_fn": ACTIVATIONS[config.activation],
                "optimizer_class": torch.optim.AdamW,
                "optimizer_kwargs": {"weight_decay": config.weight_decay, "fused": True},
            },
            seed=config.seed,
            device="cpu",
        )
        self.set_logger(Logger(None, []))
        self._last_obs = self.household_env.reset()

    def update_policy(self) -> None:
        """Collect one rollout and run PPO's updates on it."""
        self.learn(self.n_envs * self.n_steps, log_interval=2, reset_num_timesteps=False)

    @torch.no_grad()
    def collect_rollouts(self, *_args: Any, **_kwargs: Any) -> bool:
        """Fill `rollout_buffer` and `last_rollout`, with no loop over environments."""
        env, steps = self.household_env, []
        for _ in range(self.n_steps):
            reading_index, observation = env.state.reading_index, np.asarray(self._last_obs)
            logits = self.policy.compute_logits(torch.from_numpy(observation))
            levels = sample_levels(logits)
            action = levels.numpy()
            log_probability = -cross_entropy(logits, levels, reduction="none").numpy()
            next_observation, is_truncated, self._last_obs = env.apply_actions(action)
            transition = TransitionBatch(reading_index, observation, action, next_observation)
            steps.append((*transition, log_probability, is_truncated))
        *columns, log_probability, is_truncated = map(np.concatenate, zip(*steps, strict=True))
        rollout = self.last_rollout = TransitionBatch(*columns)
        self.num_timesteps += len(is_truncated)

        _, states, actions, next_states = map(torch.from_numpy, rollout)
        dones = torch.zeros(len(states))
        rewards = self.reward_network(states, actions, next_states, dones).numpy()
        # A truncated episode is not terminal, so its last reward is bootstrapped with the value.
        bootstrap_values = self.policy.predict_values(next_states[is_truncated])[:, 0].numpy()
        rewards[is_truncated] += self.gamma * bootstrap_values

        buffer, shape = self.rollout_buffer, (self.n_steps, self.n_envs)
        buffer.reset()
        buffer.observations[:] = rollout.observation.reshape(*shape, -1)
        buffer.actions[:] = rollout.action.reshape(*shape, 1)
        buffer.rewards[:] = (rewards - log_probability).reshape(shape)
        buffer.log_probs[:] = log_probability.reshape(shape)
        buffer.values[:] = self.policy.predict_values(states).reshape(shape).numpy()
        buffer.episode_starts[1:] = is_truncated.reshape(shape)[:-1]
        buffer.full = True
        last_values = self.policy.predict_values(torch.as_tensor(self._last_obs))
        buffer.compute_returns_and_advantage(last_values, is_truncated[-self.n_envs :])
        return True
