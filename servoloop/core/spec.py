"""RobotSpec: the contents of `robot.toml`, validated."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from servoloop.core.arrays import Array
from servoloop.core.validation import AnyCase, Count, NonNegative, Positive, Range, Share, Table, Whole, suggest

MAX_CHANNELS = 32
MAX_RATE_HZ = 2000
OUTPUT_FULL_SCALE = 32767

Name = Annotated[str, Field(min_length=1, max_length=64, pattern=r"^[^\x00-\x1f]+$")]


class Bus(Table):
    kind: Annotated[Literal["link"], AnyCase] = "link"
    baud: Annotated[Count, Field(le=12_000_000)] = 1_000_000
    watchdog_ms: Annotated[Count, Field(le=1000)] = 100


class Sensor(Table):
    """An encoder on the joint of the same name. Sensors are listed in the order of the wire."""

    name: Name
    unit: Annotated[Literal["rad"], AnyCase] = "rad"
    counts_per_turn: Positive
    sign: Literal[1, -1] = 1
    hangs: bool = False
    """The joint turns freely and hangs at zero, so its zero is taken from the mean of its swing before arming."""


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
    sway: dict[str, float] = Field(default_factory=dict)
    """Swinging loads, by sensor. Each throws the joint about by −amount · sin(angle), which the Guard sees through."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.stops[1] - self.stops[0] <= 2 * (self.margin + self.taper):
            raise ValueError("margin and taper leave no room between the stops. Lower them.")
        return self


class Actuator(Table):
    """A motor, named as in the model. Actuators are listed in the order of the wire."""

    name: Name
    unit: Annotated[Literal["v"], AnyCase] = "v"
    sensor: Name
    min: Annotated[float, Field(le=0)]
    max: Positive
    supply: Positive
    sign: Literal[1, -1] = 1
    slew_per_s: Positive | None = None
    brake_gain: Positive
    """Drive against the motion, for each unit of speed, when the Guard brakes."""
    stall_share: Share = 0.5
    stall_s: Positive = 0.5
    travel: Travel | None = None

    @model_validator(mode="after")
    def _within_supply(self) -> Self:
        if max(self.max, -self.min) > self.supply:
            raise ValueError(f"min and max must lie within the supply of {self.supply:g}.")
        return self


class Episode(Table):
    seconds: Annotated[Positive, Field(le=3600)]
    hold_s: Positive
    """An episode is a success when the task is on target through this last stretch."""
    reset_s: Positive = 15.0
    """The scripted reset may take this long before it is a fault."""
    history: Annotated[Whole, Field(ge=2, le=64)] = 4


class Randomise(Table):
    """What differs between healthy rigs. Shares are ± about the model's values."""

    mass: Annotated[Share, Field(lt=1)] = 0.0
    motor: Annotated[Share, Field(lt=1)] = 0.0
    damping: Share = 0.0
    delay_ms: Range = (0.0, 0.0)
    friction: dict[str, Range] = Field(default_factory=dict)
    zero_error: dict[str, NonNegative] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not all(0 <= low <= high <= 1000 for low, high in (self.delay_ms, *self.friction.values())):
            raise ValueError("delay_ms and each friction must be [low, high], with 0 <= low <= high <= 1000.")
        return self


class Simulation(Table):
    model: str = "model.xml"
    start: dict[str, Range] = Field(default_factory=dict)
    """Where each joint may be when the scripted reset is done."""
    practice: dict[str, Range] = Field(default_factory=dict)
    """Where half of the training episodes start instead."""
    randomise: Randomise = Randomise()


class RobotSpec(Table):
    format: Literal[1]
    name: Annotated[Name, Field(pattern=r"^[ -~]+$")]
    """The name that the board gives, in ASCII."""
    rate_hz: Annotated[Positive, Field(le=MAX_RATE_HZ)]
    bus: Bus = Bus()
    episode: Episode
    sensors: Annotated[list[Sensor], Field(min_length=1, max_length=MAX_CHANNELS)]
    actuators: Annotated[list[Actuator], Field(min_length=1, max_length=MAX_CHANNELS)]
    simulation: Simulation = Simulation()
    train: dict[str, Any] = Field(default_factory=dict)
    finetune: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for names in (self.sensor_names, self.actuator_names):
            if doubled := [name for name in names if [each.lower() for each in names].count(name.lower()) > 1]:
                raise ValueError(f'"{doubled[0]}" is listed twice. Give each its own name.')
        swaying = [name for each in self.actuators if each.travel for name in each.travel.sway]
        for name in (*(each.sensor for each in self.actuators), *swaying, *self.simulation.randomise.zero_error):
            if name not in self.sensor_names:
                raise ValueError(f'there is no sensor "{name}". {suggest(name, self.sensor_names)}')
        if self.bus.watchdog_ms < 2000 * self.period_s:
            raise ValueError(f'"bus.watchdog_ms" must cover two ticks. Raise it to {2000 * self.period_s:g} or more.')
        if not self.period_s <= self.episode.hold_s <= self.episode.seconds:
            raise ValueError('"episode.hold_s" must lie between one tick and "episode.seconds".')
        return self

    @property
    def period_s(self) -> float:
        return 1 / self.rate_hz

    @property
    def episode_steps(self) -> int:
        return round(self.episode.seconds * self.rate_hz)

    @cached_property
    def sensor_names(self) -> tuple[str, ...]:
        return tuple(sensor.name for sensor in self.sensors)

    @cached_property
    def actuator_names(self) -> tuple[str, ...]:
        return tuple(actuator.name for actuator in self.actuators)

    @cached_property
    def per_count(self) -> Array:
        """[sensors]: what one count is worth, sign included."""
        return np.array([sensor.sign * math.tau / sensor.counts_per_turn for sensor in self.sensors])

    @cached_property
    def per_output(self) -> Array:
        """[actuators]: what one step of the wire's output is worth, sign included."""
        return np.array([actuator.sign * actuator.supply / OUTPUT_FULL_SCALE for actuator in self.actuators])

    @cached_property
    def low(self) -> Array:
        return np.array([actuator.min for actuator in self.actuators])

    @cached_property
    def high(self) -> Array:
        return np.array([actuator.max for actuator in self.actuators])

    def to_outputs(self, commands: Array) -> Array:
        """Commands as the wire's integers, rounded toward zero so that no bound is passed."""
        return np.asarray(np.trunc(commands / self.per_output), dtype=np.int64)
