"""Hands a target to another process, through a folder."""

import os
from dataclasses import replace
from pathlib import Path

from servoloop.core.target import Target
from servoloop.formats.run import TWIN_FILE
from servoloop.formats.twin import load_twin, save_twin
from servoloop.robots import find_target
from servoloop.sim.envs.gym_making import receive_target, send_target

ROBOT_FILE, ENVIRONMENT_FILE = "robot", "environment"


def hand_over(target: Target, folder: Path) -> None:
    if target.robot is None:
        send_target(target, folder / ENVIRONMENT_FILE)
        return
    (folder / ROBOT_FILE).write_bytes(os.fsencode(target.robot.folder.resolve()))
    if target.robot.twin:
        save_twin(target.robot.twin, folder / TWIN_FILE)


def take_over(folder: Path) -> Target:
    if (folder / ENVIRONMENT_FILE).exists():
        return receive_target(folder / ENVIRONMENT_FILE)
    target = find_target(os.fsdecode((folder / ROBOT_FILE).read_bytes()))
    if target.robot and (folder / TWIN_FILE).exists():
        return replace(target, robot=replace(target.robot, twin=load_twin(folder / TWIN_FILE)))
    return target
