"""Q-Prop: an on-policy gradient, less its noise as a Q critic from replay foresees it, plus that critic's own gradient.

The control variate has the weight η = 1, which is unbiased whatever Q is. An η chosen from the same sample is not.
"""

from typing import Self

from pydantic import model_validator

from servoloop.core.validation import Count, Positive
from servoloop.learn.batch_gradient import BatchGradient, BatchGradientSettings
from servoloop.learn.collector import Collector
from servoloop.learn.estimator_settings import Baseline
from servoloop.learn.settings import RolloutSteps


class QPropSettings(BatchGradientSettings):
    baseline: Baseline = "action"
    rollout_steps: RolloutSteps = 16
    lr: Positive = 2e-3
    value_steps: Count = 4

    @model_validator(mode="after")
    def _uses_q(self) -> Self:
        if self.baseline != "action":
            raise ValueError(f'qprop is the baseline "action". With "{self.baseline}" it would be a2c: use that.')
        return self


class QProp(BatchGradient):
    def __init__(self, settings: QPropSettings, collector: Collector) -> None:
        super().__init__(settings, collector, settings.rollout_steps)
