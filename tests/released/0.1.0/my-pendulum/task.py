"""Swing the pendulum up and balance it. The pendulum hangs at 0 and is upright at ±π."""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History

ARM_RANGE = 2.4
MAX_VOLTS = 5.0

OBSERVATIONS = {
    "arm": "rad",
    "pendulum_cos": "1",
    "pendulum_sin": "1",
    "arm_speed": "rad/s",
    "pendulum_speed": "rad/s",
    "last_command": "V",
    "earlier_command": "V",
}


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
    centred = 1 - 0.3 * (h.value("arm") / ARM_RANGE) ** 2
    slow = 0.5 + 0.5 * np.exp(-((h.speed("pendulum") / 12) ** 2))
    smooth = 1 - 0.05 * ((h.command("motor") - h.command("motor", ago=1)) / MAX_VOLTS) ** 2
    return np.asarray(up**2 * centred * slow * smooth)


def ended(h: History) -> Mask:
    return np.asarray(np.abs(h.value("arm")) > ARM_RANGE)


def on_target(h: History) -> Mask:
    return from_hanging(h) > np.pi - 0.25


def reset(h: History) -> Array:
    """Centre the arm, and move it so as to take energy out of the swing. The gains suit late and worn rigs too."""
    angle = h.value("pendulum")
    centring = -1.8 * h.value("arm") - 0.6 * h.speed("arm") - 0.12 * h.command("motor")
    calming = (0.32 * h.speed("pendulum") + 2.2 * np.sin(angle)) * np.cos(angle)
    return np.asarray(np.clip(centring + calming, -3, 3)[:, None])


def ready(h: History) -> Mask:
    swing = np.hypot(from_hanging(h), h.speed("pendulum") / 11)  # It swings at about 11 rad/s.
    return np.asarray((swing < 0.2) & (np.abs(h.value("arm")) < 0.3) & (np.abs(h.speed("arm")) < 0.6))
