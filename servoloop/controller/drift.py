"""A sequential test of whether a policy has begun to do worse on the robot than it did.

After each episode, every recent episode is tried as the one in which the robot changed. The episodes from there on are
compared with the policy's first ones, so that a slow decline shows too. No single episode can raise the alarm.
"""

import math
from collections import deque
from collections.abc import Sequence
from statistics import fmean

from servoloop.core.statistics import chance_of_higher_mean
from servoloop.formats.episodes import Episode

FEWEST_EPISODES = 2
"""Before a change, and after it."""
BASELINE_EPISODES = 20
RECENT_EPISODES = 10
USUAL_RATE = 0.96
"""The most that a policy is expected to succeed, however flawless its record."""
USUAL_WEIGHT = 10
"""For how many episodes USUAL_RATE counts, when the rate before a change is estimated."""
DROPPED_SHARE = 0.3
"""Of the success rate, after the change that is looked for."""
LIKELIHOOD_RATIO = 50.0
LEAST_FALL_SHARE = 0.15
FALL_BY_CHANCE = 1e-4


class DriftDetector:
    """Watches one policy. After an alarm it starts afresh, so each change is told once."""

    def __init__(self) -> None:
        self._first: list[Episode] = []
        self._recent: deque[Episode] = deque(maxlen=RECENT_EPISODES)
        self._count = 0

    def add(self, episode: Episode) -> bool:
        """Take in the policy's next episode. True if the robot has changed."""
        self._count += 1
        self._recent.append(episode)
        if len(self._first) < BASELINE_EPISODES:
            self._first.append(episode)
        longest = min(len(self._recent), self._count - FEWEST_EPISODES)
        for length in range(FEWEST_EPISODES, longest + 1):
            before = self._first[: self._count - length]
            after = list(self._recent)[-length:]
            if _fails_more(before, after) or _earns_less(before, after):
                self._first = []
                self._count = 0
                self._recent.clear()
                return True
        return False


def _fails_more(before: Sequence[Episode], after: Sequence[Episode]) -> bool:
    """Page's test: the likelihood ratio of a dropped success rate against an unchanged one."""
    successes = sum(each.success for each in before)
    if 2 * successes <= len(before):
        return False
    rate = min(USUAL_RATE, (successes + USUAL_WEIGHT * USUAL_RATE) / (len(before) + USUAL_WEIGHT))
    # How many times likelier each result is at the dropped rate.
    for_success = DROPPED_SHARE
    for_failure = (1 - DROPPED_SHARE * rate) / (1 - rate)
    return math.prod(for_success if each.success else for_failure for each in after) >= LIKELIHOOD_RATIO


def _earns_less(before: Sequence[Episode], after: Sequence[Episode]) -> bool:
    """Student's t on the returns of episodes that ended alike, so that failures do not count twice."""
    success = after[-1].success
    earlier = [each.total_reward for each in before if each.success == success]
    later = [each.total_reward for each in after if each.success == success]
    if min(len(earlier), len(later)) < FEWEST_EPISODES:
        return False
    is_far_below = max(later) < fmean(earlier) - LEAST_FALL_SHARE * abs(fmean(earlier))
    return is_far_below and (chance_of_higher_mean(later, earlier) or 0.0) < FALL_BY_CHANCE
