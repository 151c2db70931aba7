"""The `[rewards]` section of study.toml, and selection of the fitting method."""

from datetime import timedelta
from importlib.util import find_spec
from typing import Literal, Self

from pydantic import Field, model_validator

from meterhouse.ml.core.config import Config

# A load increase over a narrower UTCI range says little about the response to heat.
MIN_UTCI_SPAN_C = 6

OUT_OF_SEASON_WINDOW = timedelta(days=14)
"""The period on each side of a season on which its frozen reward is evaluated."""

INSTALL_HINT = (
    "To add the adversarial phase: pip install tensorboard && pip install --no-deps imitation"
)

type FitMethod = Literal["airl", "exact"]


def detect_fit_method() -> FitMethod:
    """Return "airl" if imitation and its tensorboard import are installed, otherwise "exact"."""
    return "airl" if find_spec("imitation") and find_spec("tensorboard") else "exact"


class RewardConfig(Config):
    """Parameters of `RewardEstimator`. Field names and order are in the tuning study's name."""

    seed: int = Field(default=0, ge=0, lt=2**31, description="Seed of every random generator.")
    seeds: int = Field(
        default=3,
        ge=1,
        le=50,
        description="Number of adversarial runs to average. Their variance needs at least 2.",
    )

    min_homes: int = Field(
        default=8, ge=5, description="Minimum households for a group to be fitted in a season."
    )
    min_days: int = Field(
        default=14, ge=14, description="Minimum days of readings per household and season."
    )
    min_subcluster_homes: int = Field(
        default=20, ge=5, description="Minimum households for a sub-cluster to be fitted."
    )
    max_subclusters: int = Field(
        default=3, ge=0, description="Maximum sub-clusters fitted per cluster, largest first."
    )
    max_homes: int = Field(
        default=1000,
        ge=5,
        description="Maximum households per fit. A larger group is sampled by meter id hash.",
    )
    max_weather_series: int = Field(
        default=8,
        ge=1,
        description="Maximum weather series per fit. Beyond it, similar areas are pooled.",
    )
    held_out_share: float = Field(
        default=0.25, gt=0, le=0.5, description="Fraction of households in the holdout set."
    )

    mild_utci_c: int = Field(
        default=22, ge=0, le=40, description="Lower UTCI of the heat response range."
    )
    hot_utci_c: int = Field(
        default=32, ge=6, le=50, description="Upper UTCI of the heat response range."
    )
    margin_pct: float = Field(
        default=10.0,
        gt=0,
        le=100,
        description="Equivalence margin, in % of mean load. A smaller change is negligible.",
    )

    levels: int = Field(default=32, ge=12, le=128, description="Number of levels in the load grid.")
    readout: Literal["settled", "softmax"] = Field(
        default="settled",
        description="Predict the stationary mean load, or use the paper's softmax of the reward.",
    )
    tolerance_pct: float = Field(
        default=5.0,
        gt=0,
        le=100,
        description="Maximum deviation from the metered mean or the exact fit, in % of mean load.",
    )

    warm_start: bool = Field(default=True, description="Initialise AIRL from the exact fit.")
    adversarial_rounds: int = Field(
        default=6, ge=1, description="Rounds of one rollout, PPO updates and discriminator updates."
    )
    environments: int = Field(default=256, ge=8, description="Number of vectorised environments.")
    rollout_steps: int = Field(default=8, ge=1, description="4-hour steps per rollout.")
    policy_epochs: int = Field(default=2, ge=1, description="PPO epochs per rollout.")
    policy_minibatches: int = Field(default=2, ge=1, le=4, description="PPO minibatches per epoch.")
    policy_learning_rate: float = Field(default=3e-4, gt=0, le=1, description="PPO learning rate.")
    reward_updates: int = Field(
        default=2, ge=1, le=8, description="Discriminator minibatches per rollout."
    )
    network_learning_rate: float = Field(
        default=5e-3, gt=0, le=1, description="Peak learning rate of the discriminator's networks."
    )
    terms_learning_rate: float = Field(
        default=3e-4, gt=0, le=1, description="Peak learning rate of the structured reward terms."
    )
    width: int = Field(default=32, ge=4, le=1024, description="Units per hidden layer.")
    activation: Literal["tanh", "relu"] = Field(
        default="relu", description="Activation function of the hidden layers."
    )

    weight_decay: float = Field(
        default=0.01, ge=0, description="AdamW weight decay of the networks."
    )
    initial_action_scale: float = Field(
        default=1.0,
        gt=0,
        le=1,
        description="Action scale, annealed to 1 over half the rounds. The paper uses 0.1.",
    )
    spectral_norm: bool = Field(
        default=False, description="Spectral normalisation of the discriminator's hidden layers."
    )
    batch_norm: bool = Field(
        default=False, description="Batch normalisation after the discriminator's hidden layers."
    )
    orthogonal_init: bool = Field(
        default=True, description="Orthogonal initialisation of the discriminator's hidden layers."
    )
    dropout: float = Field(
        default=0.0, ge=0, lt=1, description="Dropout rate of the discriminator's hidden layers."
    )
    loss: Literal["logistic", "hinge"] = Field(
        default="logistic", description="Discriminator loss. The paper uses hinge."
    )
    label_smoothing: float = Field(
        default=0.0,
        ge=0,
        lt=0.5,
        description="Label smoothing. 0.1 gives the paper's targets of 0.1 and 0.9.",
    )
    gradient_clip: float = Field(
        default=1.0, gt=0, description="Maximum norm of the discriminator's gradient."
    )
    warm_up_share: float = Field(
        default=0.25,
        ge=0,
        lt=1,
        description="Fraction of discriminator steps with learning rate warm-up.",
    )
    input_noise: float = Field(
        default=0.0,
        ge=0,
        description="Initial scale of the learnable noise on dynamic inputs. 0 disables it.",
    )
    static_embedding: int = Field(
        default=0, ge=0, description="Embedding size of the static features. 0 disables it."
    )

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if self.hot_utci_c - self.mild_utci_c < MIN_UTCI_SPAN_C:
            raise ValueError(f"hot_utci_c must be at least {MIN_UTCI_SPAN_C} above mild_utci_c")
        if self.max_homes < self.min_homes:
            raise ValueError("max_homes must be at least min_homes")
        return self
