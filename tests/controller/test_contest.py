from types import SimpleNamespace

import numpy as np
import pytest

from servoloop.controller.drift import has_drifted
from servoloop.controller.finetune.contest import Contest, Forecast, Standing
from servoloop.controller.log import Episode
from servoloop.core.steps import Phase


def play(truth, episodes, seed=0):
    """`truth(version)` is a policy's mean return and chance of success. Returns the contest and its roll-backs."""
    rng = np.random.default_rng(seed)
    policies = (SimpleNamespace(manifest=SimpleNamespace(version=version)) for version in range(episodes + 1))
    contest, roll_backs = Contest(next(policies), trials=3), 0
    while len(contest.episodes) < episodes and not contest.proved:
        trial = contest.next_trial()
        policy = trial or next(policies)
        mean, chance = truth(policy.manifest.version)
        phase = Phase.POLICY if trial else Phase.EXPLORE
        episode = Episode(policy.manifest.version, phase, rng.normal(mean, 5), rng.random() < chance)
        roll_backs += contest.enter(policy, episode)
    return contest, roll_backs


def test_a_good_start_is_never_replaced_by_worse_policies():
    for seed in range(50):
        contest, _ = play(lambda version: (220, 1.0) if version == 0 else (205, 0.9), 40, seed)
        assert contest.best.manifest.version == 0
        assert contest.proved


def test_one_lucky_episode_promotes_nobody():
    results = iter([(100, 0), (100, 0), (300, 1)])
    contest, _ = play(lambda version: next(results, (80, 0)), 20)
    assert contest.best.manifest.version == 0
    assert len(contest.standing(1).returns) == 1


def test_the_best_is_kept_though_later_ones_are_worse_and_the_learner_is_rolled_back():
    contest, roll_backs = play(lambda version: {0: (100, 0), 8: (200, 0)}.get(version, (40, 0)), 22)
    assert contest.best.manifest.version == 8
    assert roll_backs == 2 + 3


def test_it_ends_once_a_policy_has_ten_successes_and_no_failure():
    contest, _ = play(lambda version: (100, 0) if version != 3 else (200, 1), 100)
    assert contest.best.manifest.version == 3
    assert contest.leading.successes == len(contest.leading.returns) == 10


@pytest.mark.parametrize(
    ("total", "success", "passes", "settled"),
    [(191.0, True, True, True), (189.0, True, True, False), (200.0, False, True, False), (200.0, True, False, False)],
)
def test_one_trial_is_enough_only_where_the_twin_foretold_it(total, success, passes, settled):
    start, candidate = (SimpleNamespace(manifest=SimpleNamespace(version=version)) for version in (0, 1))
    contest = Contest(start, trials=2, past=[Episode(0, Phase.POLICY, 176.0, False)])
    contest.forecasts = {0: Forecast(mean=170, spread=12, passes=False), 1: Forecast(mean=200, spread=5, passes=passes)}
    contest.challenger = candidate
    contest.enter(candidate, Episode(1, Phase.POLICY, total, success))
    assert (contest.best is candidate, contest.proved) == (settled, settled)
    if settled:  # The twin was 9 out, and the gain of 15 is one standard deviation of the difference.
        assert contest.chance_of_gain(0) == pytest.approx(0.8413, abs=1e-4)


def test_a_candidate_gets_its_trial_though_the_best_policy_would_do():
    start, candidate = (SimpleNamespace(manifest=SimpleNamespace(version=version)) for version in (0, 1))
    contest = Contest(start, trials=2, past=[Episode(0, Phase.POLICY, 196.0, True)])
    contest.forecasts = {0: Forecast(mean=195, spread=10, passes=True)}
    assert contest.proved
    contest.challenger = candidate
    assert (contest.proved, contest.next_trial()) == (False, candidate)


@pytest.mark.parametrize(("freedom", "t"), [(1, 6.314), (4, 2.132), (20, 1.725)])
def test_the_chance_of_a_gain_matches_students_table(freedom, t):
    spread = np.random.default_rng(0).standard_normal(freedom + 1)
    gain = t * spread.std(ddof=1) * np.sqrt(1 + 1 / len(spread))
    after = Standing((spread - spread.mean() + gain).tolist(), 0)
    assert after.chance_above(Standing([0.0], 0)) == pytest.approx(0.95, abs=1e-3)


@pytest.mark.parametrize(("total", "success", "drifted"), [(190, True, False), (160, True, True), (200, False, True)])
def test_drift_is_a_first_failure_or_a_fall_beyond_noise(total, success, drifted):
    earlier = [Episode(0, Phase.POLICY, each, True) for each in (198.0, 202.0)]
    assert has_drifted(earlier, Episode(0, Phase.POLICY, total, success)) == drifted
