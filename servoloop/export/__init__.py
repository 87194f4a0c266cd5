"""Turns a torch actor into a policy file, and verifies the file against it."""

from servoloop.export.policy_file import Exported, export_actor, read_weights

__all__ = ["Exported", "export_actor", "read_weights"]
