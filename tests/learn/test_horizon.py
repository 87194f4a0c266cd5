"""The discount that rises as a policy learns to last through its episodes."""

from pathlib import Path

import gymnasium
import pytest

from servoloop import workflows
from servoloop.formats.run import Run
from servoloop.learn import horizon
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from tests.support.envs import Steady
from tests.support.training import assert_same_run, quick

LIMIT = 10


class Falling(Steady):
    """Its first so many episodes end at their first step."""

    def __init__(self, falls, reward):
        super().__init__()
        self.falls, self.reward = falls, reward

    def step(self, action):
        obs, *_ = super().step(action)
        return obs, self.reward, self.lifetime <= self.falls, False, {}


def make(falls=1, reward=1.0):
    return gymnasium.wrappers.TimeLimit(Falling(falls, reward), LIMIT)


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
    [{"env": {"falls": 0}}, {"env": {"falls": 95}}, {"env": {"reward": 0.0}}, {"max_gamma": 0.9}, {"gamma": 0.99}],
    ids=["it cannot fall", "it has never lasted", "the time limit is its failure", "a lower limit", "the user's own"],
)
def test_the_discount_holds(settings):
    assert discount_after(100, **settings) == pytest.approx(0.99)


def test_a_user_may_give_both_ends():
    assert discount_after(100, gamma=0.9, max_gamma=0.95) == pytest.approx(0.95)


def test_a_robot_keeps_its_own_discount():
    assert resolve_settings(find_target("furuta"), None, {}).max_gamma is None


def test_a_resumed_run_goes_on_with_the_horizon_that_it_had():
    task, config = "InvertedPendulum-v5", quick("sac", "envs = 1\n[env]\nmax_episode_steps = 6")
    workflows.train(task, config=config, steps=160, out="whole")
    workflows.train(task, config=config, steps=100, out="parts")
    assert Training.load(Run.open(Path("parts")))[0].learner.horizon.gamma > 0.99
    workflows.train(task, steps=160, out="parts", resume=True)
    assert_same_run("whole", "parts")
