"""Turns a torch actor into a policy file, and verifies the file against it."""

from servoloop.export.foreign import from_sb3, from_torch
from servoloop.export.policy_file import Exported, export_actor, read_weights

__all__ = ["Exported", "export_actor", "from_sb3", "from_torch", "read_weights"]
