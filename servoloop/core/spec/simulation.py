"""The model, where simulated episodes start, and what varies between them."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from servoloop.core.spec.servo_figures import ServoRanges, SimulatedServos
from servoloop.core.validation import Name, NonNegative, Positive, Range, Share, Table


def _dotted(table: Any) -> Any:
    """TOML reads an unquoted `base.z = ...` as a table within a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= {f"{name}.{axis}": ends for axis, ends in value.items()} if isinstance(value, dict) else {name: value}
    return flat


JointRanges = Annotated[dict[str, Range], BeforeValidator(_dotted)]
"""By joint. A free joint's axes are "NAME.x" and so on."""


class ObjectRanges(Table):
    """How a thing that the robot handles varies. Each is [low, high]."""

    mass: Range | None = None
    size: Range | None = None
    """These two are factors on the model's."""
    friction: Range | None = None
    """Its sliding friction against whatever it touches."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for name, (low, high) in self.model_dump(exclude_none=True).items():
            if not 0 < low <= high:
                raise ValueError(f'"{name}" must be [low, high], with 0 < low <= high.')
        return self


class Randomise(Table):
    """What differs between healthy rigs. Shares are ± about the model's values."""

    mass: Annotated[Share, Field(lt=1)] = 0.0
    motor: Annotated[Share, Field(lt=1)] = 0.0
    damping: Share = 0.0
    servos: ServoRanges = ServoRanges()
    delay_ms: Range = (0.0, 0.0)
    friction: dict[str, Range] = Field(default_factory=dict)
    zero_error: dict[str, NonNegative] = Field(default_factory=dict)
    centre: dict[str, NonNegative] = Field(default_factory=dict)
    """By body: how far its centre of mass may be off along each axis, in metres."""
    objects: dict[str, ObjectRanges] = Field(default_factory=dict)
    """By body."""
    builds: dict[str, JointRanges] = Field(default_factory=dict)
    """Each episode is on one of these, with all else drawn about it. A build has a range for each of a twin's
    parameters in which it differs from the model, such as "mass.arm". About a twin, no build is drawn."""
    floor_friction: Range | None = None
    slope: Annotated[NonNegative, Field(le=0.8)] = 0.0
    """The floor's steepest tilt, in radians, in any direction."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not all(0 <= low <= high <= 1000 for low, high in (self.delay_ms, *self.friction.values())):
            raise ValueError("delay_ms and each friction must be [low, high], with 0 <= low <= high <= 1000.")
        if any(low > high for build in self.builds.values() for low, high in build.values()):
            raise ValueError("each figure of a build must be [low, high], with low <= high.")
        if self.floor_friction and not 0 < self.floor_friction[0] <= self.floor_friction[1]:
            raise ValueError("floor_friction must be [low, high], with 0 < low <= high.")
        return self


class Shove(Table):
    """A sudden level push on a free body, in any direction, at random times."""

    speed: Positive
    """The most that it changes the body's velocity, in m/s."""
    every_s: Positive
    """On average."""


class Simulation(Table):
    model: str = "model.xml"
    keyframe: Name | None = None
    """The model's keyframe from which episodes start. Without one, they start from the model's own pose."""
    start: JointRanges = Field(default_factory=dict)
    """Where each joint may be when the reset is done."""
    practice: JointRanges = Field(default_factory=dict)
    """Where half of the training episodes start instead."""
    start_speed: JointRanges = Field(default_factory=dict)
    practice_speed: JointRanges = Field(default_factory=dict)
    """The speeds of the episodes that start from `practice`."""
    shoves: dict[str, Shove] = Field(default_factory=dict)
    """By free joint."""
    new_goal_every_s: Positive | None = None
    """In training, the goal is drawn again within an episode, this often on average."""
    randomise: Randomise = Randomise()
    servos: SimulatedServos = SimulatedServos()
