"""Says what a twin found: each parameter's estimate, and in plain words those that truly differ from the model."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from servoloop.core.robot import Robot
from servoloop.core.twin import Twin
from servoloop.sim.model import Model
from servoloop.sim.parameters import OBSTACLE_KINDS, twin_parameters

SURE_STDS = 3.0
"""Among a hundred parameters, some would be two standard deviations off by chance."""
LEAST_PRIORS = 1 / 3
"""A smaller difference is too small to mention, however sure it is."""
MOST_FINDINGS = 10
CONFOUNDED = 0.8
"""Two parameters cannot be told apart if their errors are more correlated than this."""
SMALL_UNITS = {"s": "ms", "m": "mm", "rad": "mrad"}

# By a parameter's name, which is KIND or KIND.OWNER: the words for a value above the model's, and for one below it.
WORDS: dict[str, tuple[str, ...]] = {
    "delay": ("commands act {amount} late", "commands act {amount} early"),
    "motor": ("{owner} has {amount} of its strength",),
    "dead_band": ("{owner} has a dead band of {amount}",),
    "mass": ("{owner} has {amount} of its mass",),
    "spread": ("{owner} has {amount} of the inertia that its mass would give it",),
    **{
        f"centre_{axis}": tuple(f"the centre of mass of {{owner}} lies {{amount}} towards {s}{axis}" for s in "+−")
        for axis in "xyz"
    },
    "friction": ("{owner} has {amount} more dry friction", "{owner} has {amount} less dry friction"),
    "grip": ("{owner} has {amount} of its sliding friction",),
    "damping": ("{owner} has {amount} of its damping",),
    "spring": ("{owner} has a spring of {amount}, as from a cable", "the spring of {owner} is {amount} softer"),
    "offset": ("{owner} reads {amount} too high", "{owner} reads {amount} too low"),
    "goal_speed": ("{owner} has {amount} of its top speed",),
    "goal_acceleration": ("{owner} has {amount} of its set acceleration",),
    "torque_limit": ("{owner} has {amount} of its greatest torque",),
    "rotor": ("{owner} has {amount} of its rotor's inertia",),
    "load_friction": (
        "{owner} loses {amount} more of its load to friction",
        "{owner} loses {amount} less of its load to friction",
    ),
    "stiction": ("{owner} has {amount} more friction at rest than in motion",),
    "stiction_speed": ("{owner} stops sticking at {amount} of the usual speed",),
    "lag": ("{owner} is {amount} later than robot.toml says", "{owner} is {amount} earlier than robot.toml says"),
    "clearance": ("{owner} went some {amount} into what the model has it touch",),
    "travel_below": ("{owner} went some {amount} past the model's lower limit",),
    "travel_above": ("{owner} went some {amount} past the model's upper limit",),
    "backlash": ("{owner} has {amount} more backlash", "{owner} has {amount} less backlash"),
}
ADDED_WORDS = {
    "rotor": ("{owner} has a rotor of {amount}, which the model lacks",),
    "damping": ("{owner} has a damping of {amount}, which the model lacks",),
}
"""For the kinds that are a factor, unless the model has none."""
SHARED_OWNER = "each servo"


@dataclass(frozen=True)
class Estimate:
    """One parameter of a twin."""

    name: str
    unit: str
    difference: float
    """From the model, as the twin keeps it: a "factor" is its logarithm."""
    std: float
    prior: float
    determined: bool

    @property
    def kind(self) -> str:
        return self.name.partition(".")[0]

    @property
    def value(self) -> float:
        """A factor on the model's figure, or else what is added to it."""
        return math.exp(self.difference) if self.unit == "factor" else self.difference

    @property
    def uncertainty(self) -> float:
        """One standard deviation of `value`."""
        return self.std * self.value if self.unit == "factor" else self.std

    @property
    def differs(self) -> bool:
        """Whether it surely differs from the model, and by enough to matter."""
        if self.kind in OBSTACLE_KINDS:  # It is not fitted: the robot was seen there.
            return self.difference > self.prior
        return self.determined and abs(self.difference) > max(SURE_STDS * self.std, LEAST_PRIORS * self.prior)

    @property
    def significance(self) -> float:
        """By how many priors it differs at the least. An obstacle says more of the model than of the robot."""
        return 0.0 if self.kind in OBSTACLE_KINDS else (abs(self.difference) - 2 * self.std) / self.prior

    def in_figures(self) -> str:
        figures = plus_minus(self.value, self.uncertainty)
        return f"factor {figures}" if self.unit == "factor" else f"{figures} {self.unit}".removesuffix(" 1")

    def in_words(self) -> str:
        kind, _, owner = self.name.partition(".")
        size, uncertainty = abs(self.value), self.uncertainty
        if kind in OBSTACLE_KINDS:
            amount = f"{1000 * size:.0f} {SMALL_UNITS[self.unit]}"
        elif self.unit == "factor" or kind in ("load_friction", "stiction"):
            amount = plus_minus(100 * size, 100 * uncertainty, "%")
        elif self.unit in SMALL_UNITS:
            amount = f"{plus_minus(1000 * size, 1000 * uncertainty)} {SMALL_UNITS[self.unit]}"
        else:
            amount = f"{plus_minus(size, uncertainty)} {self.unit}".removesuffix(" 1")
        if words := (WORDS if self.unit == "factor" else WORDS | ADDED_WORDS).get(kind):
            return words[0 if self.difference > 0 else -1].format(owner=owner or SHARED_OWNER, amount=amount)
        subject = f"the {kind.replace('_', ' ')}" + (f" of {owner}" if owner else "")
        if self.unit == "factor":
            return f"{subject} is {amount} of the model's"
        return f"{subject} is {amount} {'above' if self.difference > 0 else 'below'} the model's"


def estimates(robot: Robot, twin: Twin) -> list[Estimate]:
    """In the twin's own order."""
    stds, determined = twin.uncertainties(), twin.determined()
    return [
        Estimate(each.name, each.unit, twin.values[each.name], stds[each.name], prior, each.name in determined)
        for each, prior in zip(twin_parameters(Model.load(robot), twin), twin.priors, strict=True)
    ]


def findings(robot: Robot, twin: Twin) -> list[str]:
    """How the robot differs from its model, most significant first. A twin that does not fit has found nothing."""
    if not twin.fits:
        return []
    differing = [each for each in estimates(robot, twin) if each.differs]
    differing.sort(key=lambda each: each.significance, reverse=True)
    return [each.in_words() for each in differing[:MOST_FINDINGS]]


def confounded(twin: Twin) -> list[list[str]]:
    """Groups of parameters that the data cannot tell apart, because their errors go together."""
    names, covariance = list(twin.values), np.array(twin.covariance)
    groups = [{index} for index in range(len(names))]
    for one, other in combinations(range(len(names)), 2):
        if covariance[one, other] ** 2 > CONFOUNDED**2 * covariance[one, one] * covariance[other, other]:
            joined = [group for group in groups if {one, other} & group]
            groups = [group for group in groups if group not in joined] + [set().union(*joined)]
    return [[names[index] for index in sorted(group)] for group in groups if len(group) > 1]


def plus_minus(value: float, uncertainty: float, sign: str = "") -> str:
    """Such as "46% ± 5%". The uncertainty's first digit is the last that is shown, of three at the most."""
    shown = max(uncertainty, abs(value) / 200) or 1.0
    decimals = max(0, -math.floor(math.log10(shown)))
    return f"{value:.{decimals}f}{sign} ± {shown:.{decimals}f}{sign}"
