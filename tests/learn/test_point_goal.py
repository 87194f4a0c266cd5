"""A task that never terminates, and whose values lie far from zero. benchmarks/point_goal.py has the whole table."""

import numpy as np
import pytest
import torch

from benchmarks.point_goal import env_id, measure
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from tests.support.envs import PREFIX


def training_of(name, algo):
    target = find_target(name)
    return Training(target, resolve_settings(target, None, {"algo": algo}))


@pytest.mark.parametrize(("algo", "steps"), [("a2c", 30_000), ("qprop", 30_000), ("online", 6_000)])
def test_the_defaults_end_most_of_the_way_to_the_best_possible_return(algo, steps):
    untrained, _, last, optimal = measure(algo, "open", dimensions=2, seed=0, steps=steps)
    assert (last - untrained) / (optimal - untrained) > 0.75


@pytest.mark.parametrize("algo", ["a2c", "qprop", "reinforce"])
def test_v_is_at_its_true_level_after_a_few_rollouts(algo):
    """Each step pays 1 and nothing terminates, so V is 1 / (1 − γ) everywhere."""
    learner = training_of(f"{PREFIX}Lopsided-v0", algo).learner
    while learner.collector.steps < 1500:
        learner.advance()
    value = learner.critic(torch.randn(200, 2)).mean().item() / learner.return_scale.scale
    assert value == pytest.approx(100, rel=0.25)


def test_online_goes_on_from_a_checkpoint_without_its_largest_error():
    learner = training_of(env_id("open", 2), "online").learner
    learner.restore({name: part for name, part in learner.state().items() if name != "largest_error"})
    assert learner.largest_error == 1
    assert np.isfinite(learner.advance()["td_error"])
