"""A run with no budget ends once it has stopped improving, and keeps a policy that was not merely lucky."""

import numpy as np
import pytest

from servoloop import workflows
from servoloop.learn.training import evaluations, plateau
from servoloop.learn.training.plateau import Milestone, has_levelled_off
from servoloop.sim.evaluation import Score
from tests.support.envs import Steady
from tests.support.training import write_config


def stopping_step(mean_at, noise, greedy_at=None, seed=0):
    """Where a run ends whose training episodes, 100 to an evaluation, have this mean and this noise."""
    rng, marks, sums = np.random.default_rng(seed), [], np.zeros(3)
    for steps in range(10_000, 1_000_000, 10_000):
        returns = mean_at(steps) + noise * rng.standard_normal(100)
        sums += (100, returns.sum(), returns @ returns)
        marks.append(Milestone(steps, (greedy_at or mean_at)(steps), noise / 3, *sums))
        if has_levelled_off(marks):
            return steps
    return None


def test_a_run_usually_ends_within_twice_the_steps_in_which_it_learned():
    stops = [stopping_step(lambda steps: min(steps, 200_000) / 200_000, noise=0.5, seed=seed) for seed in range(20)]
    assert min(stops) > 200_000
    assert np.median(stops) <= 400_000


def test_a_run_goes_on_while_either_kind_of_episode_improves_or_nothing_has_been_found():
    assert stopping_step(lambda steps: steps / 200_000, noise=0.5, greedy_at=lambda steps: 0.0) is None
    assert stopping_step(lambda steps: 0.0, noise=0.5, greedy_at=lambda steps: steps / 50_000) is None
    assert stopping_step(lambda steps: -200.1, noise=0.0) is None


class Lottery(Steady):
    def step(self, action):
        return self.observe(), self.np_random.standard_normal(), True, False, {}


SETTINGS = 'algo = "a2c"\neval_every = 160\neval_steps = 100\neval_share = 9\nmax_steps = 20000'


def test_a_run_that_has_levelled_off_says_so_and_goes_on_only_with_a_budget(monkeypatch, capsys):
    monkeypatch.setattr(plateau, "FEWEST_STEPS", 320)
    steps = workflows.train(Lottery, config=write_config(SETTINGS), out="run")["steps"]
    assert 640 <= steps < 5000
    assert "not rising any more" in capsys.readouterr().err
    assert workflows.train(Lottery, out="run", resume=True)["steps"] == steps
    assert workflows.train(Lottery, steps=steps + 160, out="run", resume=True)["steps"] == steps + 160


@pytest.mark.parametrize(("last_again", "lucky_again"), [(0.7, 0.4), (0.5, 0.6)])
def test_new_short_episodes_choose_the_policy_and_give_its_score(last_again, lucky_again, monkeypatch):
    means = iter([1.0, 0.8, last_again, lucky_again])
    monkeypatch.setattr(evaluations, "score", lambda *_, **__: Score(next(means), 1.0, None, episodes=100))
    result = workflows.train(Lottery, config=write_config(SETTINGS), steps=320, out="run")
    assert result["return_mean"] == max(last_again, lucky_again)
    assert workflows.train(Lottery, out="run", resume=True)["return_mean"] == result["return_mean"]


@pytest.mark.parametrize(("success", "kept"), [(0.15, -120.0), (0.02, -140.0)])
def test_a_success_rate_outranks_the_return_only_beyond_its_noise(success, kept, monkeypatch):
    scores = iter([Score(-140.0, 1.0, 0.2, episodes=100), Score(-120.0, 1.0, success, episodes=100)])
    monkeypatch.setattr(evaluations.Evaluations, "_score", lambda *_: next(scores))
    config = write_config(f"{SETTINGS}\neval_episodes = 100")
    assert workflows.train(Lottery, config=config, steps=320, out="run")["return_mean"] == kept
