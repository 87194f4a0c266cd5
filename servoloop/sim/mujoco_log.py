"""Keeps MuJoCo's warnings off the console, and out of a file in the working folder."""

import sys


def silence_mujoco() -> None:
    """If it is in use. The warnings that matter, such as a diverging state, are read from its counters and raised."""
    if mujoco := sys.modules.get("mujoco"):
        log = mujoco.MjLogConfig.get()
        log.logto_console = log.logto_file = False
        log.set()
