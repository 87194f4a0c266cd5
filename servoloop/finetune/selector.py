"""Decides which policy gets the next trial on the robot, when a candidate replaces the best, and what was shown.

A trial is an episode without exploration or help. A candidate replaces the best policy, in `judge_candidate`, when

- it has had `least_trials` trials (the setting `trials`: 3 by default, and at least 8 for a task with goals),
- the best has had one, and
- it is at least REPLACEMENT likely to be the better of the two, by `TrialStats.chance_better_than` in evidence.py.

It is dropped as soon as its results so far, repeated up to MOST_TRIALS, would not get there: one failed trial can be
enough, unless the twin foresaw a few. When the robot's time runs out, `conclude` asks for less. Doing well in the twin,
or in an exploring episode, only makes a policy the candidate. The run's policy.onnx is rewritten straight after the
trial that decides.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from statistics import fmean

from servoloop.finetune.evidence import RATE_MARGIN, Forecast, TrialStats
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy

TWIN_ODDS = 3.0
"""Before any trial, the twin is taken to be wrong one time in four."""
PROOF = 0.95
"""A policy is proven when it is this likely to be reliable, and failing when it is this likely not to be."""
REPLACEMENT = 0.99
"""A candidate replaces the best policy when it is this likely to be better."""
LAST_REPLACEMENT = 0.9
"""The same, once no more trials can come. To keep the old policy would then most likely be the mistake."""
FEWEST_TO_FAIL = 2
"""Even a good policy fails its first trial now and then."""
MOST_TRIALS = 20
"""Of a candidate."""
EXPLORING_BETWEEN_TRIALS = 8


class Outcome(StrEnum):
    ADAPTED = "adapted"
    UNCHANGED = "unchanged"
    UNPROVEN = "unproven"
    FAILED = "failed"


class PolicySelector:
    """Every decision rests on TrialStats, and none in a policy's favour on fewer than `least_trials`."""

    def __init__(self, best: Policy, least_trials: int, past: Sequence[Episode] = ()) -> None:
        self.best, self._least_trials = best, least_trials
        self.episodes = list(past)
        self.first_version = past[0].version if past else best.manifest.version
        self.candidate: Policy | None = None
        self.forecasts: dict[int, Forecast] = {}
        """By version."""

    def forget(self) -> None:
        """Set all evidence aside, because the robot has changed."""
        self.episodes = []
        self.candidate = None
        self.forecasts = {}

    def stats(self, version: int) -> TrialStats:
        """The twin is trusted less for each other policy that it forecast wrongly, and no more for one it got right."""
        others = [
            TrialStats(self._trials(other), forecast) for other, forecast in self.forecasts.items() if other != version
        ]
        trust = math.prod(min(1.0, other.support_for_forecast()) for other in others)
        twin_odds = TWIN_ODDS * trust
        return TrialStats(self._trials(version), self.forecasts.get(version), twin_odds)

    @property
    def best_stats(self) -> TrialStats:
        return self.stats(self.best.manifest.version)

    @property
    def is_proven(self) -> bool:
        """A person helps just when a policy would fail, so its trials since it was last helped must prove it too."""
        best = self.best_stats
        since_help = replace(best, trials=self._trials_since_help(self.best.manifest.version))
        return all(
            len(each.trials) >= self._least_trials and each.chance_reliable >= PROOF for each in (best, since_help)
        )

    @property
    def is_failing(self) -> bool:
        best = self.best_stats
        return len(best.trials) >= FEWEST_TO_FAIL and best.chance_reliable <= 1 - PROOF

    @property
    def outcome(self) -> Outcome:
        if self.is_proven:
            return Outcome.UNCHANGED if self.best.manifest.version == self.first_version else Outcome.ADAPTED
        if self.candidate and self.stats(self.candidate.manifest.version).successes:
            return Outcome.UNPROVEN
        best = self.best_stats
        has_never_succeeded = bool(best.trials) and not best.successes
        return Outcome.FAILED if self.is_failing or has_never_succeeded else Outcome.UNPROVEN

    def next_trial(self) -> Policy | None:
        """None when there is no candidate and the best policy is failing: then only learning can help."""
        best = self.best_stats
        if not (self.candidate and best.trials):
            return None if self.is_failing else self.best
        candidate = self.stats(self.candidate.manifest.version)
        if len(candidate.trials) < self._least_trials:
            return self.candidate
        # The trial goes to the policy whose result, if it repeats, does more to settle the matter.
        if_candidate = candidate.extended_to(len(candidate.trials) + 1).chance_better_than(best)
        if_best = candidate.chance_better_than(best.extended_to(len(best.trials) + 1))
        return self.best if if_best > if_candidate and len(best.trials) < MOST_TRIALS else self.candidate

    def add(self, policy: Policy, *results: Episode) -> None:
        """Take in the result of a trial, or of an exploring episode. One with several goals has a result for each."""
        self.episodes += results
        episode = results[-1]
        if episode.had_help:
            return
        if episode.phase == Phase.POLICY:
            self.judge_candidate()
        elif policy.manifest.version != self.best.manifest.version and self._deserves_trials(episode):
            self.candidate = policy

    def judge_candidate(self) -> None:
        """On the trials so far: make it the best policy, drop it, or leave it on trial."""
        if self.candidate is None:
            return
        candidate, best = self.stats(self.candidate.manifest.version), self.best_stats
        if not (candidate.trials and best.trials):
            return
        has_enough_trials = len(candidate.trials) >= self._least_trials
        if has_enough_trials and candidate.chance_better_than(best) >= REPLACEMENT:
            self.best = self.candidate
            self.candidate = None
        elif not self._can_still_win(candidate, best):
            self.candidate = None

    def trials_to_conclude(self, fewest_trials: int) -> int:
        """What `conclude` asks of a candidate: half of the usual trials, but never under `fewest_trials`."""
        return max(fewest_trials, math.ceil(self._least_trials / 2))

    def conclude(self, fewest_trials: int) -> None:
        """The robot's time is up. A candidate that very likely succeeds more often is not given up for want of it."""
        if self.candidate is None:
            return
        candidate, best = self.stats(self.candidate.manifest.version), self.best_stats
        has_enough_trials = len(candidate.trials) >= self.trials_to_conclude(fewest_trials) and bool(best.trials)
        if not (has_enough_trials and _succeeds_more(candidate, best)):
            return
        if candidate.chance_better_than(best) >= LAST_REPLACEMENT:
            self.best, self.candidate = self.candidate, None

    def _trials(self, version: int) -> list[Episode]:
        return [each for each in self.episodes if each.version == version and each.is_trial]

    def _trials_since_help(self, version: int) -> list[Episode]:
        attempts = [each for each in self.episodes if each.version == version and each.phase == Phase.POLICY]
        last_help = max((index for index, each in enumerate(attempts) if each.had_help), default=-1)
        return attempts[last_help + 1 :]

    def _can_still_win(self, candidate: TrialStats, best: TrialStats) -> bool:
        """Whether it would, if the results so far repeated themselves until its trials ran out, or went as forecast."""
        most = max(MOST_TRIALS, self._least_trials)
        if len(candidate.trials) >= most:
            return False
        if candidate.bears_out_forecast and _succeeds_more(candidate, best):
            return True
        rivals = (best, best.extended_to(max(most, len(best.trials))))
        return any(candidate.extended_to(most).chance_better_than(rival) >= REPLACEMENT for rival in rivals)

    def _deserves_trials(self, explored: Episode) -> bool:
        """Trials teach less than exploring does, so a mere gain in return earns them only now and then."""
        best = self.best_stats
        if not best.trials:  # It has had help in each of its episodes.
            return False
        if explored.success and best.successes < len(best.trials):
            return True
        is_due = all(each.phase == Phase.EXPLORE for each in self.episodes[-EXPLORING_BETWEEN_TRIALS:])
        return explored.total_reward > fmean(best.returns) and (is_due or explored.success)


def _succeeds_more(candidate: TrialStats, best: TrialStats) -> bool:
    return candidate.expected_rate > best.expected_rate + RATE_MARGIN
