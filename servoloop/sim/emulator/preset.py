"""Presets: how an emulated rig differs from the model, read from the robot folder's `presets.toml`."""

from typing import Annotated, Literal

from pydantic import Field

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.validation import Count, NonNegative, Positive, Share, Table, Whole, read_toml, suggest, validate


class Cogging(Table):
    torque: float
    per_turn: Count


class LinkFaults(Table):
    damage: Share = 0.0
    """The chance that a frame has a bit flipped, each way."""
    latency_ms: NonNegative = 0.0
    """How long each reply is held back."""
    boot_s: NonNegative = 0.0
    """From the first byte that it gets, the board prints noise for this long."""
    silent_after_s: NonNegative | None = None
    stop_switch_after_s: NonNegative | None = None
    """Both count from the first ARM."""
    first_micros: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    first_counts: dict[str, Whole] = Field(default_factory=dict)


class Preset(Table):
    payload_kg: dict[str, Positive] = Field(default_factory=dict)
    """Point masses, by the site that carries each."""
    motor: NonNegative = 1.0
    dead_band: NonNegative = 0.0
    delay_ms: NonNegative = 0.0
    friction: dict[str, NonNegative] = Field(default_factory=dict)
    spring: dict[str, NonNegative] = Field(default_factory=dict)
    cogging: dict[str, Cogging] = Field(default_factory=dict)
    start: dict[str, float] = Field(default_factory=dict)
    link: LinkFaults = LinkFaults()


class PresetFile(Table):
    format: Literal[1]
    presets: dict[str, Preset]


def load_preset(robot: Robot, name: str | None) -> Preset:
    """With no name, a rig that is just like the model."""
    if not name:
        return Preset()
    path = robot.folder / "presets.toml"
    presets = validate(PresetFile, read_toml(path), str(path)).presets
    if name not in presets:
        raise InputError(f'{robot.spec.name} has no preset "{name}". {suggest(name, presets)}')
    return presets[name]
