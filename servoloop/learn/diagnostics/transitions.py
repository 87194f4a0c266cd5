"""Measures `online`, from the values and the steps δ·z that it computes anyway."""

import numpy as np
import torch

from servoloop.core.arrays import Array
from servoloop.learn.diagnostics import MOST_STREAMS, Diagnostics
from servoloop.learn.diagnostics.explained_variance import Predictions
from servoloop.learn.diagnostics.gradient_variance import MEASURE_EVERY, SLICE_STEPS, RecentVariances, variance_per_step
from servoloop.learn.saved import Saved
from servoloop.sim.envs.batch_env import StepResult

MEASURED_STEPS = MOST_STREAMS * SLICE_STEPS


class TransitionMonitor(Saved):
    saved = ("predictions", "variances", "slice_sums")

    def __init__(self, gamma: float, actor_parameters: int) -> None:
        self._gamma = gamma
        self.predictions = Predictions(1, gamma)
        self.variances = RecentVariances()
        self.slice_sums = np.zeros((MOST_STREAMS, actor_parameters), np.float32)

    def note(self, step: StepResult, value: float, next_value: float, error: float, actor_trace: Array) -> None:
        """The values and the TD error are in the task's units."""
        place = self.predictions.added % MEASURE_EVERY
        ended = bool(step.ended[0])
        bootstrap = self._gamma * next_value if ended and not step.terminated[0] else 0.0
        self.predictions.add_one(value, float(step.reward[0]) + bootstrap, ended)
        if place < MEASURED_STEPS:
            self.slice_sums[place // SLICE_STEPS] += error * actor_trace
        if place == MEASURED_STEPS - 1:
            self.variances.add(variance_per_step(torch.from_numpy(self.slice_sums), MEASURED_STEPS))
            self.slice_sums[...] = 0.0

    def diagnose(self) -> Diagnostics:
        return Diagnostics(self.predictions.explained_variance(), self.variances.mean())
