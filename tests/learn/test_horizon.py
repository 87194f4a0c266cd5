"""The discount that rises as a policy learns to last through its episodes."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.formats.run import Run
from servoloop.learn import horizon
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from servoloop.sim.envs.batch_env import StepResult
from tests.support.envs import Steady
from tests.support.training import assert_same_run, quick

LIMIT = 10


class Falling(Steady):
    """Its first so many episodes end at their first step."""

    def __init__(self, falls, reward, bonus, dt):
        super().__init__()
        self.falls, self.reward, self.bonus, self.dt = falls, reward, bonus, dt

    def step(self, action):
        obs, *_ = super().step(action)
        ends = self.lifetime <= self.falls
        return obs, self.reward + self.bonus * ends, ends, False, {}


def make(falls=1, reward=1.0, bonus=0.0, dt=0.008):
    return gymnasium.wrappers.TimeLimit(Falling(falls, reward, bonus, dt), LIMIT)


@pytest.fixture(autouse=True)
def grows_soon(monkeypatch):
    monkeypatch.setattr(horizon, "GROWTH_STEPS", 2 * LIMIT)


def discount_after(steps, **settings):
    """Of the one-step targets that the critics would be given."""
    target = find_target(make)
    training = Training(target, resolve_settings(target, None, {"envs": 1, "n_step": 1, **settings}))
    for _ in range(steps):
        training.learner.advance()
    return training.learner.sample().discount.max()


@pytest.mark.parametrize(("episodes", "steps_ahead"), [(1, 150), (2, 200), (4, 300), (30, 1000 / 3)])
def test_the_horizon_grows_with_the_episodes_survived_to_its_limit(episodes, steps_ahead):
    assert discount_after(1 + episodes * LIMIT) == pytest.approx(1 - 1 / steps_ahead)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"env": {"falls": 0}}, id="it cannot fall"),
        pytest.param({"env": {"falls": 95}}, id="it has never lasted"),
        pytest.param({"env": {"reward": 0.0}}, id="lasting earns nothing"),
        pytest.param({"env": {"bonus": 150.0}}, id="its ending is a goal, which loitering must not beat"),
        pytest.param({"env": {"dt": 0.05}}, id="it already looks five seconds ahead"),
        pytest.param({"env": {"dt": 0.0}}, id="its steps have no duration"),
        pytest.param({"gamma": 0.99}, id="the user's own"),
    ],
)
def test_the_discount_holds(settings):
    assert discount_after(100, **settings) == pytest.approx(0.99)


def test_the_horizon_stops_at_three_seconds():
    assert discount_after(1 + 30 * LIMIT, env={"dt": 0.02}) == pytest.approx(1 - 1 / 150)


def test_a_goal_that_is_found_late_brings_the_first_horizon_back():
    def step(reward, terminated):
        flag = np.array([terminated])
        return StepResult(np.zeros((1, 1)), np.array([reward]), flag, ~flag, flag)

    growing = horizon.Horizon(0.99, 0.997)
    growing.note(step(0.0, True), np.array([3]), np.array([2.0]))
    growing.note(step(1.0, False), np.array([20]), np.array([20.0]))
    assert growing.gamma == pytest.approx(0.995)
    growing.note(step(150.0, True), np.array([9]), np.array([158.0]))
    assert growing.gamma == 0.99


def test_a_limit_below_the_discount_is_refused():
    with pytest.raises(InputError, match="below gamma"):
        discount_after(1, max_gamma=0.9)


def test_a_user_may_give_both_ends():
    assert discount_after(100, gamma=0.9, max_gamma=0.95) == pytest.approx(0.95)


def test_a_robot_keeps_its_own_discount():
    assert resolve_settings(find_target("furuta"), None, {}).max_gamma is None


def test_a_resumed_run_goes_on_with_the_horizon_that_it_had():
    task, config = "InvertedPendulum-v5", quick("sac", "envs = 1\nmax_gamma = 0.997\n[env]\nmax_episode_steps = 6")
    workflows.train(task, config=config, steps=160, out="whole")
    workflows.train(task, config=config, steps=100, out="parts")
    assert Training.load(Run.open(Path("parts")))[0].learner.horizon.gamma > 0.99
    workflows.train(task, steps=160, out="parts", resume=True)
    assert_same_run("whole", "parts")
