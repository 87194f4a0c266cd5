"""Notices when a policy's results on the robot fall away from what they were."""

from collections.abc import Sequence
from statistics import fmean, stdev

from servoloop.controller.log import Episode

FEWEST_EPISODES = 2
BASELINE_EPISODES = 10
SIGMAS = 4.0
LEAST_SHARE = 0.15


def has_drifted(earlier: Sequence[Episode], newest: Episode) -> bool:
    """Against the policy's first episodes, so that a slow decline shows too."""
    baseline = earlier[:BASELINE_EPISODES]
    if len(baseline) < FEWEST_EPISODES:
        return False
    returns = [each.total_reward for each in baseline]
    fallen = newest.total_reward < fmean(returns) - max(SIGMAS * stdev(returns), LEAST_SHARE * abs(fmean(returns)))
    return fallen or (not newest.success and all(each.success for each in baseline))
