"""How an on-policy algorithm estimates its gradient, and which mixes make no sense."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from servoloop.core.validation import AnyCase, Count, Share, Table

Estimator = Annotated[Literal["whole-return", "reward-to-go", "one-step", "n-step", "gae"], AnyCase]
Baseline = Annotated[Literal["none", "average", "state", "action"], AnyCase]
ValueTarget = Annotated[Literal["monte-carlo", "one-step", "n-step", "lambda"], AnyCase]
MONTE_CARLO = ("whole-return", "reward-to-go")


class EstimatorSettings(Table):
    gamma: Share = 0.99
    estimator: Estimator = "gae"
    baseline: Baseline = "state"
    """With "action", Q is a control variate on top of the state baseline."""
    value_target: ValueTarget = "lambda"
    n_step: Annotated[Count, Field(le=10_000)] = 5
    lam: Share = 0.95
    discount_weighting: bool = False
    """Weight step t by γᵗ, as the exact gradient of the discounted objective does."""
    standardise: bool = True
    control_variate: Annotated[Literal["linear", "sampled"], AnyCase] = "linear"
    """For continuous actions. Discrete ones are summed exactly."""
    action_samples: Annotated[Count, Field(le=256)] = 4

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.estimator == "whole-return" and self.discount_weighting:
            raise ValueError("the whole return already carries γᵗ, so discount_weighting would count it twice.")
        if self.baseline == "average" and self.estimator not in MONTE_CARLO:
            raise ValueError(f'"{self.estimator}" already has a critic, which is a better baseline than the average.')
        return self

    @property
    def needs_values(self) -> bool:
        return self.baseline in ("state", "action") or self.estimator not in MONTE_CARLO
