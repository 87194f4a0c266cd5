"""The outcome of an episode on a robot, and the summary of several."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

from servoloop.core.statistics import success_interval
from servoloop.formats.log_row import Phase


@dataclass(frozen=True)
class Episode:
    """The outcome of an episode that ran to its end."""

    version: int
    """Of the policy that acted."""
    phase: Phase
    total_reward: float
    success: bool

    def __str__(self) -> str:
        return f"return {self.total_reward:.1f}, {'success' if self.success else 'failure'}"


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    """The figures that commands and reports give. With no episodes, the means are None."""
    returns = [each.total_reward for each in episodes]
    successes = sum(each.success for each in episodes)
    return {
        "episodes": len(episodes),
        "return_mean": fmean(returns) if episodes else None,
        "return_std": pstdev(returns) if episodes else None,
        "success_rate": successes / len(episodes) if episodes else None,
        "success_rate_interval": success_interval(successes, len(episodes)),
    }
