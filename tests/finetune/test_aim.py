"""The correction of a policy's aim, on a made-up walker whose velocity is an exact function of its action."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from servoloop.core.history import History
from servoloop.finetune.strategies import aim
from servoloop.learn.algorithms.sac import SacSettings
from servoloop.learn.networks.actor import Actor
from servoloop.robots import find_robot

LAYER = (aim.FIRST_WEIGHT, aim.FIRST_BIAS)
GAIN, DRIFT = np.array([[0.85, 0.05, 0.0], [0.0, 0.9, 0.0], [0.0, 0.0, 1.0]]), np.array([0.01, -0.015, 0.0])


@pytest.fixture(scope="module")
def duck():
    return find_robot("duck")


class SlowWalkers:
    """Each goes at GAIN times its first three actions, plus DRIFT."""

    def __init__(self, robot, size, seed, threads=1):
        rng = np.random.default_rng(seed)
        history = History.empty(robot.spec, size, 3)
        history.values[:] = rng.normal(0, 0.01, history.values.shape)
        history.values[..., history.sensors.index("up_z")] = 1.0
        history.times[:] += rng.random((size, 1))
        history.goal[:] = robot.task.draw_goals(rng, size)
        self.stepper, self.obs, self._task = SimpleNamespace(history=history), robot.task.observe(history), robot.task

    def step(self, actions):
        privileged = np.zeros((len(actions), len(self._task.privileged)))
        privileged[:, aim.miss_columns(self._task)] = actions[:, :3] @ GAIN + DRIFT - self.stepper.history.goal
        return SimpleNamespace(next_privileged=privileged, ended=np.zeros(len(actions), dtype=bool))


def test_a_steady_error_in_a_walkers_velocity_is_taken_out_and_it_still_stands_as_it_did(duck, monkeypatch):
    monkeypatch.setattr(aim, "RobotBatch", SlowWalkers)
    weights = Actor(duck.signature(), SacSettings(algo="sac")).state_dict()
    weights["obs_mean"] += 0.02
    weights["obs_scale"] *= 3
    names = list(duck.task.observations)
    weights[aim.FIRST_WEIGHT][:2] = torch.eye(len(names))[[names.index("forward"), names.index("left")]] / 3
    weights[aim.FIRST_BIAS][:2] = 0.02  # So its first two units are the goal that it sees.

    def acting(weights):
        mean, scale, weight, bias = (weights[key].numpy() for key in ("obs_mean", "obs_scale", *LAYER))
        return lambda obs: (((obs - mean) * scale) @ weight.T + bias)[:, :3] * [1, 1, 0]

    def misses(weights):
        walkers = SlowWalkers(duck, 200, seed=1)
        step = walkers.step(acting(weights)(walkers.obs))
        return step.next_privileged[walkers.stepper.history.goal.any(axis=1)][:, aim.miss_columns(duck.task)[:2]]

    corrected = aim.with_corrected_aim(weights, acting(weights), duck, seed=0, threads=1)
    assert np.abs(misses(weights)).max() > 0.03 and np.abs(misses(corrected)).max() < 0.006
    assert acting(corrected)(np.zeros((1, len(names)))) == pytest.approx(np.zeros((1, 3)), abs=0.001)


def test_a_task_that_does_not_say_how_it_misses_is_left_alone():
    weights = {}
    for name in ("furuta", "so101"):
        assert aim.with_corrected_aim(weights, None, find_robot(name), seed=0, threads=1) is weights
