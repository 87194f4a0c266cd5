"""The error rates of the drift test, summed exactly over every order of successes and failures."""

import math
from itertools import product

import numpy as np
import pytest

from servoloop.controller.drift import DriftDetector
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import Phase


def alarms(successes, returns=None):
    detector = DriftDetector()
    returns = [200.0 if each else 100.0 for each in successes] if returns is None else returns
    episodes = (Episode(0, Phase.POLICY, total, success) for total, success in zip(returns, successes, strict=True))
    return [number for number, episode in enumerate(episodes, 1) if detector.add(episode)]


def chance_of_alarm(rates, after=0):
    return sum(
        math.prod(rate if success else 1 - rate for rate, success in zip(rates, successes, strict=True))
        for successes in product((True, False), repeat=len(rates))
        if any(number > after for number in alarms(successes))
    )


def test_an_unchanged_96_percent_policy_raises_drift_in_at_most_2_percent_of_ten_episode_runs():
    assert chance_of_alarm([0.96] * 10) <= 0.02


@pytest.mark.parametrize("healthy", [3, 5])
def test_a_drop_to_30_percent_is_found_within_five_episodes_nine_times_in_ten(healthy):
    assert chance_of_alarm([0.96] * healthy + [0.3] * 5, after=healthy) >= 0.9


def test_no_single_episode_is_drift_however_good_the_record():
    assert alarms([True] * 200 + [False] + [True] * 5) == []
    assert alarms([True] * 8, [200.0, 201.0, 199.0, 200.0, 20.0, 200.0, 201.0, 199.0]) == []


def test_a_fall_in_return_with_no_failure_is_drift_and_is_told_once():
    assert alarms([True] * 10, [240.0, 241.0, 239.0, 162.0, 161.0, 163.0, 162.0, 160.0, 162.0, 161.0]) == [5]


def test_returns_that_vary_with_the_goal_are_not_drift():
    rng = np.random.default_rng(0)
    assert sum(bool(alarms([True] * 10, rng.normal(100, 15, 10))) for _ in range(300)) <= 1
