"""The sensors and actuators of a robot file. Both are listed in the order of the wire."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from servoloop.core.validation import AnyCase, NonNegative, Positive, Range, Share, Table, Whole

Name = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f]+$")]
GENTLE_SHARE = 0.3


class Sensor(Table):
    """An encoder on the model's joint of the same name or, with `source`, one axis of a sensor in the model."""

    name: Name
    unit: Annotated[Literal["rad", "m", "rad/s", "m/s", "m/s^2", "n", "n*m", "1"], AnyCase] = "rad"
    counts_per_turn: Positive | None = None
    per_count: Positive | None = None
    sign: Literal[1, -1] = 1
    zero_count: Whole | None = None
    """On a servo bus, the count that reads as zero. It is mid-range unless this or a calibration says otherwise."""
    hangs: bool = False
    """The joint turns freely and hangs at zero, so its zero is taken from the mean of its swing before arming."""
    source: Name | None = None
    axis: Annotated[Whole, Field(ge=0)] = 0
    noise: NonNegative = 0.0
    bias: NonNegative = 0.0
    delay_ms: Annotated[NonNegative, Field(le=1000)] = 0.0
    """These three are simulated, for a sensor with a `source`: a standard deviation, a ± range, and a lag."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.counts_per_turn is None) == (self.per_count is None):
            raise ValueError('give one of "counts_per_turn" and "per_count".')
        if self.counts_per_turn and self.unit != "rad":
            raise ValueError(f'"counts_per_turn" is for angles, and the unit is "{self.unit}". Give "per_count".')
        if self.source is None and self.unit not in ("rad", "m"):
            raise ValueError(f'a joint is read in "rad" or "m". For "{self.unit}", name a model sensor as "source".')
        if self.source is None and (self.axis or self.noise or self.bias or self.delay_ms):
            raise ValueError('"axis", "noise", "bias" and "delay_ms" need a "source". Add it, or remove them.')
        return self

    @property
    def count_worth(self) -> float:
        return self.per_count or math.tau / (self.counts_per_turn or 1)


class Travel(Table):
    """Keeps a driven joint off its mechanical stops."""

    stops: Range
    margin: Positive
    """The Guard aims to have the joint at rest this far from a stop."""
    taper: Positive
    """The distance over which the allowed drive falls from full to none."""
    deceleration: Positive
    """What full reverse drive achieves on the weakest, heaviest rig."""
    delay_ms: NonNegative
    """The longest time from a reading to the effect of the command that answers it."""
    max_strike: Positive | None = None
    """The highest speed at which the joint may meet a stop. Without it, 2 rad/s or 1 m/s."""
    nudge_share: Annotated[Share, Field(gt=0)] = GENTLE_SHARE
    """Of the drive's limit, for the push that tests its wiring. A stiff or heavy joint needs more."""
    coast_per_s: NonNegative = 0.0
    """The share of its speed that a coasting joint loses each second. A sudden stop lets it coast to the middle."""
    sway: dict[str, float] = Field(default_factory=dict)
    """Swinging loads, by sensor. Each throws the joint about by −amount · sin(angle), which the Guard sees through."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.stops[1] - self.stops[0] <= 2 * (self.margin + self.taper):
            raise ValueError("margin and taper leave no room between the stops. Lower them.")
        return self

    @property
    def delay_s(self) -> float:
        return self.delay_ms / 1000

    @property
    def middle(self) -> float:
        """Halfway between the stops."""
        return sum(self.stops) / 2

    @property
    def span(self) -> float:
        """From one stop to the other."""
        low, high = self.stops
        return high - low


class Actuator(Table):
    """Named as in the model. A "drive" is given volts, a torque or a force. A "position" servo is given a goal, and
    the policy's action is that goal's speed: so zero means "stay" for both, and a goal cannot jump."""

    name: Name
    mode: Annotated[Literal["drive", "position"], AnyCase] = "drive"
    unit: Annotated[Literal["v", "n*m", "n", "1", "rad", "m"], AnyCase]
    sensor: Name | None = None
    """The encoder on the joint that it moves. A positive command must make that reading rise."""
    min: float
    max: float
    stall_share: Share = 0.5
    stall_s: Positive = 0.5
    """It has stalled when its joint is frozen for this long, under that share of `max` or of `max_lead`."""

    supply: Positive | None = None
    sign: Literal[1, -1] = 1
    slew_per_s: Positive | None = None
    brake_gain: NonNegative = 0.0
    """Drive against the motion, for each unit of speed, when the Guard brakes."""
    travel: Travel | None = None

    id: Annotated[Whole, Field(ge=0, le=252)] | None = None
    max_speed: Positive | None = None
    max_lead: Positive | None = None
    """How far the goal may run ahead of the joint. It bounds the push against an obstacle."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        servo = self.mode == "position"
        needed: tuple[str, ...] = ("sensor", "max_speed", "max_lead") if servo else ("supply",)
        if self.travel:
            needed += ("sensor", "brake_gain")
        if missing := [key for key in needed if not getattr(self, key)]:
            raise ValueError(f'"{missing[0]}" is missing. Add it.')
        others = ("supply", "slew_per_s", "brake_gain", "travel") if servo else ("max_speed", "max_lead")
        if stray := [key for key in others if getattr(self, key)] + ["sign"] * (servo and self.sign < 0):
            raise ValueError(f'"{stray[0]}" does not apply to mode = "{self.mode}". Remove it.')
        if servo != (self.unit in ("rad", "m")):
            raise ValueError(f'the unit "{self.unit}" does not go with mode = "{self.mode}". Change one of them.')
        if self.min >= self.max or not (servo or self.min <= 0 <= self.max):
            raise ValueError('"min" must be below "max", and for a drive zero must lie between them.')
        if self.supply and max(self.max, -self.min) > self.supply:
            raise ValueError(f"min and max must lie within the supply of {self.supply:g}.")
        return self

    @property
    def full_drive(self) -> float:
        """The size of a drive's strongest command, whichever way that is."""
        return max(self.max, -self.min)

    @property
    def action_unit(self) -> str:
        return f"{self.unit}/s" if self.mode == "position" else self.unit.upper().replace("*M", "*m")
