"""Hands a target to another process, through a folder."""

from dataclasses import replace
from pathlib import Path

from servoloop.core.target import Target
from servoloop.formats.run import TWIN_FILE
from servoloop.formats.twin import load_twin, save_twin
from servoloop.robots import find_target


def hand_over(target: Target, folder: Path) -> None:
    (folder / "target").write_text(str(target.robot.folder.resolve()) if target.robot else target.name.name)
    if target.robot and target.robot.twin:
        save_twin(target.robot.twin, folder / TWIN_FILE)


def take_over(folder: Path) -> Target:
    target = find_target((folder / "target").read_text())
    if target.robot and (folder / TWIN_FILE).exists():
        return replace(target, robot=replace(target.robot, twin=load_twin(folder / TWIN_FILE)))
    return target
