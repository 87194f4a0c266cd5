"""Swing the pendulum up and balance it. The pendulum hangs at 0 and is upright at ±π."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History

ARM_RANGE = 2.4
MAX_VOLTS = 5.0
UPRIGHT_WITHIN = 0.25
NATURAL_FREQUENCY = 11  # Of the hanging pendulum, in rad/s.
FAST_SWING = 10  # In rad/s. A pendulum this fast loses half of its reward.

# The reset's gains, in volts for each rad or rad/s. They suit late and worn rigs too, and light arms.
ARM_STIFFNESS = 3.0
ARM_DAMPING = 0.85  # With more, an arm that flexes would shake.
SWING_ANGLE_GAIN = 0.6
# These allow for commands that have not yet shown in the angles. With less, a light, late rig would shake for ever.
LAST_COMMAND_GAIN = 0.7
EARLIER_COMMAND_GAIN = 0.1
RESET_VOLTS = 3

OBSERVATIONS = {
    "arm": "rad",
    "pendulum_cos": "1",
    "pendulum_sin": "1",
    "arm_speed": "rad/s",
    "pendulum_speed": "rad/s",
    "last_command": "V",
    "earlier_command": "V",
}
# In a mirror, all but the cosine changes its sign. Training uses that where robot.toml has `mirror = true`.
MIRROR = {name: f"-{name}" for name in (*OBSERVATIONS, "motor") if name != "pendulum_cos"}


def observe(h: History) -> Array:
    """The last two commands are there because a late one has not yet shown in the angles."""
    angle = h.value("pendulum")
    columns = [h.value("arm"), np.cos(angle), np.sin(angle), h.speed("arm"), h.speed("pendulum")]
    return np.stack([*columns, h.command("motor"), h.command("motor", ago=1)], axis=1)


def from_hanging(h: History) -> Array:
    """The pendulum's angle from hanging, 0 to π, however many turns it has made."""
    return np.asarray(np.arccos(np.cos(h.value("pendulum"))))


def reward(h: History) -> Array:
    """Be up, with the arm near the centre, the pendulum slow and the command smooth."""
    up = from_hanging(h) / np.pi
    centred = 1 - 0.5 * (h.value("arm") / ARM_RANGE) ** 2
    slow = 1 / (1 + (h.speed("pendulum") / FAST_SWING) ** 2)  # It never levels off, so slowing a spin always pays.
    command_change = h.command("motor") - h.command("motor", ago=1)
    smooth = 1 / (1 + 0.25 * (command_change / MAX_VOLTS) ** 2)  # A motor that chatters heats like a stalled one.
    return np.asarray(up**3 * centred * slow * smooth)


def ended(h: History) -> Mask:
    return np.asarray(np.abs(h.value("arm")) > ARM_RANGE)


def on_target(h: History) -> Mask:
    return from_hanging(h) > np.pi - UPRIGHT_WITHIN


def reset(h: History) -> Array:
    """Centre the arm, and move it so as to take energy out of the swing."""
    angle = h.value("pendulum")
    spring = -ARM_STIFFNESS * h.value("arm")
    on_its_way = LAST_COMMAND_GAIN * h.command("motor") + EARLIER_COMMAND_GAIN * h.command("motor", ago=1)
    centring = spring - ARM_DAMPING * h.speed("arm") - on_its_way
    coupling = np.cos(angle)  # How much the arm's acceleration turns the pendulum, and which way.
    calming = SWING_ANGLE_GAIN * np.sin(angle) * coupling
    volts = np.clip(centring + calming, -RESET_VOLTS, RESET_VOLTS)
    return np.asarray(volts[:, None])


def ready(h: History) -> Mask:
    """The pendulum's swing has a small amplitude, and the arm is slow and near the centre."""
    swing = np.hypot(from_hanging(h), h.speed("pendulum") / NATURAL_FREQUENCY)
    arm_centred = np.abs(h.value("arm")) < 0.3
    arm_slow = np.abs(h.speed("arm")) < 0.6
    return np.asarray((swing < 0.2) & arm_centred & arm_slow)
