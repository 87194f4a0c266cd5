"""The early episodes that `sac` cuts short."""

import numpy as np
import pytest

from servoloop import workflows
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from tests.support.envs import PREFIX, Counting
from tests.support.training import assert_same_run, quick

ENVS = 16


def learner_after(rounds, **settings):
    target = find_target(Counting)
    learner = Training(target, resolve_settings(target, None, settings)).learner
    for _ in range(rounds):
        learner.advance()
    return learner


@pytest.mark.parametrize(("rounds", "age"), [(28, 28), (29, 0), (61, 32), (62, 0)])
def test_the_limit_is_25_steps_and_an_eighth_of_those_taken_but_two_environments_run_whole(rounds, age):
    assert learner_after(rounds).collector.obs[:, 0].tolist() == [rounds] * 2 + [age] * (ENVS - 2)


def test_a_cut_is_bootstrapped_and_no_target_reaches_across_it():
    batch = learner_after(70, n_step=3).sample(8)
    steps_ahead = batch.next_obs[:, 0] - batch.obs[:, 0]
    assert set(steps_ahead.tolist()) == {1, 2, 3}
    np.testing.assert_allclose(batch.discount, 0.99**steps_ahead, rtol=1e-6)
    np.testing.assert_allclose(batch.reward, (1 - 0.99**steps_ahead) / 0.01, rtol=1e-4)


def test_later_episodes_run_whole_and_only_whole_ones_have_their_returns_counted():
    target = find_target(f"{PREFIX}CountingLong-v0")
    learner = Training(target, resolve_settings(target, None, {"updates_per_step": 0.001})).learner
    ages = []
    for _ in range(300):
        learner.advance()
        ages.append(learner.collector.ages.copy())
    assert np.max(ages[:40], axis=0).tolist() == [39] * 2 + [28] * (ENVS - 2)
    assert np.max(ages[-80:], axis=0).tolist() == [39] * ENVS
    assert set(learner.collector.returns) == {40}
    stored = learner.q.replay.state()
    assert np.array_equal(stored["cut"].reshape(-1, ENVS), np.array(ages) == 0)
    assert not stored["terminated"].any()


def test_it_can_be_turned_off():
    assert set(learner_after(70, short_episodes=False).collector.ages) == {70}


def test_a_run_that_is_resumed_on_two_threads_cuts_the_same_episodes():
    config = quick("sac")
    workflows.train("Pendulum-v1", config=config, steps=70 * ENVS, threads=1, out="whole")
    workflows.train("Pendulum-v1", config=config, steps=40 * ENVS, threads=2, out="parts")
    workflows.train("Pendulum-v1", steps=70 * ENVS, out="parts", resume=True)
    assert_same_run("whole", "parts")
