"""The rule by which `finetune` chooses a policy, and what it may claim."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.selection import Truth, World, count_errors, select
from servoloop.finetune.evidence import Forecast, TrialStats
from servoloop.finetune.goals import REGIONS, TrialGoals
from servoloop.finetune.selector import PolicySelector
from servoloop.finetune.settings import FinetuneSettings
from servoloop.finetune.summary import summarise_selection
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import Phase
from servoloop.robots import find_robot

START, CANDIDATE, LATER = (SimpleNamespace(manifest=SimpleNamespace(version=version)) for version in range(3))
FAILS = Forecast(episodes=128, successes=0, return_std=10, success_return_mean=0, success_return_std=0)
SUCCEEDS = Forecast(episodes=128, successes=128, return_std=5, success_return_mean=200, success_return_std=5)


def trial(policy, total, success):
    return Episode(policy.manifest.version, Phase.POLICY, total, success)


def after_a_failed_start():
    selector = PolicySelector(START, FinetuneSettings().trials, [trial(START, 50.0, False)])
    selector.forecasts, selector.candidate = {0: FAILS, 1: SUCCEEDS}, CANDIDATE
    return selector


def trials_to_adapt(selector, total):
    """How many flawless trials it takes."""
    while selector.outcome != "adapted":
        policy = selector.next_trial()
        selector.add(policy, trial(policy, 50.0, False) if policy is START else trial(policy, total, True))
    return len(selector.best_stats.trials)


def test_the_error_rates_hold_at_the_default_settings_with_a_third_of_the_forecasts_wrong():
    counts = count_errors(selections=500, seed=1)
    assert counts["adapted"] > 200
    assert counts["adapted, but under 80%"] <= 0.05 * counts["adapted"]
    assert counts["replaced by a worse one"] <= 5


@pytest.mark.parametrize("has_twin", [True, False])
def test_a_start_that_sometimes_fails_is_not_replaced_by_worse_policies(furuta, has_twin):
    class Worsening(World):
        def _learn(self):
            self.truths.append(Truth(0.9, 205))
            self._in_twin.append(Truth(0.99, 235))

    replaced = 0
    for seed in range(200):
        world = Worsening(np.random.default_rng(seed), is_wrong=False, has_twin=has_twin)
        world.truths[0] = world._in_twin[0] = Truth(0.95, 220)
        select(world, furuta)
        replaced += world.selector.best.manifest.version != 0
    assert replaced <= 2


@pytest.mark.parametrize(("successes", "failures"), [(1, 0), (13, 0), (0, 1), (7, 2)])
def test_with_no_forecast_the_chance_of_being_reliable_is_the_binomial_sum(successes, failures):
    stats = TrialStats([trial(START, 0.0, index < successes) for index in range(successes + failures)])
    count = successes + failures + 1
    exact = sum(math.comb(count, k) * 0.8**k * 0.2 ** (count - k) for k in range(successes + 1))
    assert stats.chance_reliable == pytest.approx(exact, abs=1e-4)


def test_a_forecast_that_the_trials_bear_out_is_proven_in_three_and_one_that_they_contradict_is_not():
    assert trials_to_adapt(after_a_failed_start(), 200.0) == 3
    assert trials_to_adapt(after_a_failed_start(), 150.0) == 13


def test_a_twin_that_was_wrong_about_one_candidate_is_trusted_less_with_the_next():
    selector = after_a_failed_start()
    selector.add(CANDIDATE, trial(CANDIDATE, 40.0, False))
    assert selector.candidate is None
    selector.forecasts[2], selector.candidate = SUCCEEDS, LATER
    assert trials_to_adapt(selector, 200.0) >= 10


def test_one_success_is_no_proof_and_each_rate_comes_with_its_interval():
    selector = after_a_failed_start()
    assert selector.outcome == "failed"
    selector.add(CANDIDATE, trial(CANDIDATE, 200.0, True))
    assert (selector.outcome, selector.best) == ("unproven", START)

    lucky = summarise_selection(PolicySelector(START, 3, [trial(START, 200.0, True)]))
    assert (lucky["outcome"], lucky["success_after"], lucky["success_after_interval"]) == ("unproven", 1, [0.207, 1])
    assert PolicySelector(START, 3).outcome == "unproven"


def test_where_nothing_succeeds_a_clearly_higher_return_still_wins_but_the_run_has_failed():
    selector = PolicySelector(START, 3, [trial(START, 50.0, False)])
    selector.candidate = CANDIDATE
    for total in (120.0, 125.0, 118.0):
        selector.add(CANDIDATE, trial(CANDIDATE, total, False))
    assert (selector.best, selector.outcome) == (CANDIDATE, "failed")


def test_a_start_whose_one_failure_may_be_bad_luck_is_tried_again_before_it_is_replaced():
    selector = after_a_failed_start()
    selector.forecasts, tried = {}, []
    while selector.candidate:
        tried.append(policy := selector.next_trial())
        selector.add(policy, trial(policy, 200.0 + len(tried) % 3, True))
    assert START in tried
    assert selector.best is START


def walker_on_trial(*results):
    """The twin gives the start 40%, and it has won one trial of two. It gives the candidate 90%."""
    selector = PolicySelector(START, REGIONS, [trial(START, 150.0, False), trial(START, 200.0, True)])
    forecasts = (SUCCEEDS.model_copy(update={"successes": count}) for count in (51, 115))
    selector.forecasts, selector.candidate = dict(enumerate(forecasts)), CANDIDATE
    selector.add(CANDIDATE, *(trial(CANDIDATE, 200.0, bool(success)) for success in results))
    return selector


def test_a_candidate_survives_a_failure_that_its_forecast_allows_for_but_not_two():
    assert walker_on_trial(0, 1).candidate is CANDIDATE
    assert walker_on_trial(0, 0).candidate is None


@pytest.mark.parametrize(
    ("results", "replaces"), [((1, 1, 1, 0, 1, 1), True), ((1, 1), False), ((1, 0, 0, 1, 1, 0), False)]
)
def test_when_time_runs_out_a_candidate_that_is_very_likely_better_is_kept_but_not_called_proven(results, replaces):
    selector = walker_on_trial(*results)
    assert selector.best is START
    selector.conclude(fewest_trials=3)
    assert (selector.best is CANDIDATE) == replaces and selector.outcome == "unproven"


def test_one_failure_does_not_make_a_policy_failing_but_two_do():
    selector = PolicySelector(START, 3, [trial(START, 50.0, False)])
    assert selector.next_trial() is START
    selector.add(START, trial(START, 50.0, False))
    assert selector.next_trial() is None


def test_trials_cover_the_goals_and_are_still_fair_draws():
    task = find_robot("so101").task
    assert TrialGoals(task, 0).least_trials(3) == REGIONS
    drawn = task.draw_goals(np.random.default_rng(0), 20_000)
    laps = np.array(
        [[goals.goal(1, index) for index in range(REGIONS)] for goals in map(partial(TrialGoals, task), range(100))]
    )
    # An arm that fails in the outer third of any one coordinate is caught. Three random goals miss it 3 times in 10.
    for third in (laps < np.quantile(drawn, 1 / 3, axis=0), laps > np.quantile(drawn, 2 / 3, axis=0)):
        assert third.any(axis=1).mean() > 0.97
        np.testing.assert_allclose(third.mean(axis=(0, 1)), 1 / 3, atol=0.04)


@pytest.mark.parametrize(("robot_seconds", "rounds"), [(58, 1), (59, 2)])
def test_no_second_round_of_practice_begins_without_time_to_try_its_result(furuta, monkeypatch, robot_seconds, rounds):
    """The start and the first candidate fail twice each, in 36 s. Three more trials of 6 s need 22.5 s in all."""
    world = World(np.random.default_rng(0), is_wrong=True)
    world.truths[0] = world._in_twin[0] = Truth(0.0, 100)
    world._mistaken = lambda policy: Truth(0.0, 100)
    monkeypatch.setattr("benchmarks.selection.FinetuneSettings", partial(FinetuneSettings, robot_seconds=robot_seconds))
    select(world, furuta)
    assert len(world.truths) - 1 == rounds
