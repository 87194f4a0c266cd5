"""REINFORCE: play a whole episode in each environment, and step along ∇log π · (Monte Carlo return − baseline)."""

from typing import ClassVar, Self

from pydantic import model_validator

from servoloop.core.validation import Positive
from servoloop.learn.batch_gradient import BatchGradient, BatchGradientSettings
from servoloop.learn.collector import Collector
from servoloop.learn.estimator_settings import MONTE_CARLO, Estimator, ValueTarget
from servoloop.learn.settings import Envs


class ReinforceSettings(BatchGradientSettings):
    whole_episodes: ClassVar[bool] = True

    envs: Envs = 8
    lr: Positive = 3e-3
    estimator: Estimator = "reward-to-go"
    value_target: ValueTarget = "monte-carlo"

    @model_validator(mode="after")
    def _is_monte_carlo(self) -> Self:
        if self.estimator not in MONTE_CARLO:
            raise ValueError(f'"{self.estimator}" bootstraps, and reinforce is the Monte Carlo method. Use a2c.')
        if self.baseline == "average" and self.envs < 2:
            raise ValueError("the average baseline is taken over the other rollouts, so it needs envs of 2 or more.")
        return self


class Reinforce(BatchGradient):
    def __init__(self, settings: ReinforceSettings, collector: Collector) -> None:
        super().__init__(settings, collector, rollout_steps=None)
