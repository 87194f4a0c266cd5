"""What a policy's trials on the robot, and the twin's forecast, say about its true success rate.

The forecast is either right or wrong. If it is wrong, every success rate is as likely as any other. Bayes' rule weighs
the two cases by how well each explains the trials. docs/reference/finetune.md states the rule in full.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from statistics import fmean

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.statistics import chance_of_higher_mean
from servoloop.core.validation import Table
from servoloop.formats.episodes import Episode

RATES = np.linspace(0.001, 0.999, 500)
"""The success rates at which a distribution is held: the middles of 500 equal steps."""
RELIABLE_RATE = 0.8
RATE_MARGIN = 0.1
"""Two success rates that lie this close count as the same, and the mean return decides."""
RIGHT_ERROR, WRONG_ERROR = 1.0, 5.0
"""By how many of its standard deviations a right forecast, and a wrong one, typically miss the mean return."""
LEAST_STD_SHARE = 0.02
"""Of the mean return. However alike its own episodes are, no twin is held to be more exact than this."""
FORECAST_DEGREES_OF_FREEDOM = 4
"""What the twin's variance of returns counts for, beside that of the trials."""


class Forecast(Table):
    """How a policy did in the twin, on episodes that had no part in picking it out of its training."""

    episodes: int
    successes: int
    return_std: float
    success_return_mean: float
    success_return_std: float
    """These two are of the successful episodes alone."""


@dataclass(frozen=True)
class TrialStats:
    """One policy's trials, which are its episodes without exploration, and what follows from them."""

    trials: list[Episode]
    forecast: Forecast | None = None
    twin_odds: float = 0.0
    """The odds that the forecast is right, before these trials."""

    @property
    def returns(self) -> list[float]:
        return [each.total_reward for each in self.trials]

    @property
    def success_returns(self) -> list[float]:
        return [each.total_reward for each in self.trials if each.success]

    @property
    def successes(self) -> int:
        return len(self.success_returns)

    @property
    def chance_reliable(self) -> float:
        """That the policy's true success rate is at least RELIABLE_RATE."""
        return float(self.rate_distribution[RATES > RELIABLE_RATE].sum())

    @property
    def expected_rate(self) -> float:
        return float(self.rate_distribution @ RATES)

    @property
    def bears_out_forecast(self) -> bool:
        """Whether the forecast is still more likely right than wrong."""
        return self.twin_odds * self.support_for_forecast() > 1

    @cached_property
    def rate_distribution(self) -> Array:
        """The chance of each of RATES being the true success rate."""
        if_wrong, if_right = self._weights()
        weights = if_wrong + self.twin_odds * if_right
        return np.asarray(weights / weights.sum())

    def support_for_forecast(self) -> float:
        """How many times likelier these trials are if the forecast is right than if it is wrong."""
        if_wrong, if_right = self._weights()
        return float(if_right.sum() / if_wrong.sum())

    def chance_of_higher_return(self, other: "TrialStats") -> float | None:
        variances = [each.forecast.return_std**2 for each in (self, other) if each.forecast]
        return chance_of_higher_mean(self.returns, other.returns, _as_prior(variances))

    def chance_better_than(self, other: "TrialStats") -> float:
        """That this policy succeeds more often than `other`, or about as often and with a higher return when it does.

        Where neither has ever succeeded, the return alone decides.
        """
        if not (self.successes or other.successes):
            return _or_even(self.chance_of_higher_return(other))
        forecasts = [each.forecast for each in (self, other) if each.forecast and each.forecast.successes]
        variances = _as_prior([each.success_return_std**2 for each in forecasts])
        higher_return = _or_even(chance_of_higher_mean(self.success_returns, other.success_returns, variances))

        # For each rate that this policy may have: the chance that the other's lies below it, less or plus the margin.
        other_cdf = np.cumsum(other.rate_distribution)
        other_clearly_lower = np.interp(RATES - RATE_MARGIN, RATES, other_cdf, left=0.0)
        other_not_clearly_higher = np.interp(RATES + RATE_MARGIN, RATES, other_cdf)
        more_often = self.rate_distribution @ other_clearly_lower
        about_as_often = self.rate_distribution @ other_not_clearly_higher - more_often
        return float(more_often + about_as_often * higher_return)

    def extended_to(self, count: int) -> "TrialStats":
        """As it would stand after `count` trials, if the results so far repeated themselves."""
        return replace(self, trials=[self.trials[index % len(self.trials)] for index in range(count)])

    def _weights(self) -> tuple[Array, Array]:
        """Prior times likelihood at each of RATES, for a wrong forecast and for a right one."""
        likelihood = _beta(1 + self.successes, 1 + len(self.trials) - self.successes)
        if_wrong = likelihood / len(RATES)
        if self.forecast is None:
            return if_wrong, np.zeros_like(if_wrong)
        forecast_rates = _beta(1 + self.forecast.successes, 1 + self.forecast.episodes - self.forecast.successes)
        return if_wrong, likelihood * forecast_rates * self._support_from_returns(self.forecast)

    def _support_from_returns(self, forecast: Forecast) -> float:
        """Returns can count against a forecast, but never for it: a twin may get them right and miss a way to fail.

        Only successes are compared, since a failure has already counted as one.
        """
        returns = self.success_returns
        std = max(forecast.success_return_std, LEAST_STD_SHARE * abs(forecast.success_return_mean))
        if not (returns and std):
            return 1.0
        miss = (fmean(returns) - forecast.success_return_mean) / std
        sampling_variance = 1 / len(returns)
        variance_if_right = RIGHT_ERROR**2 + sampling_variance
        variance_if_wrong = WRONG_ERROR**2 + sampling_variance
        # The ratio of two normal densities at `miss`.
        narrowness = math.sqrt(variance_if_wrong / variance_if_right)
        ratio = narrowness * math.exp(-(miss**2) / 2 * (1 / variance_if_right - 1 / variance_if_wrong))
        return min(1.0, ratio)


@lru_cache(maxsize=1024)
def _beta(alpha: float, beta: float) -> Array:
    """The beta distribution, over RATES."""
    log_density = (alpha - 1) * np.log(RATES) + (beta - 1) * np.log1p(-RATES)
    density = np.exp(log_density - log_density.max())
    return np.asarray(density / density.sum())


def _as_prior(variances: list[float]) -> list[float]:
    """Each entry counts as one degree of freedom, so a forecast's variance is repeated."""
    return variances * FORECAST_DEGREES_OF_FREEDOM


def _or_even(chance: float | None) -> float:
    return 0.5 if chance is None else chance
