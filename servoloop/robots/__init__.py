"""The bundled robot folders, and the lookup of a TARGET by name."""

import os
from pathlib import Path

from servoloop.core.errors import InputError
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.target import EnvFunction, Target, TargetName, gymnasium_target
from servoloop.core.validation import suggest
from servoloop.formats.robot_folder import robot_files

_FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob(f"*/{SPEC_FILE}"))
BUNDLED = {folder.name.replace("_", "-"): folder for folder in _FOLDERS}


def bundled_target(name: str) -> Target:
    return Target(TargetName(kind="bundled", name=name), Robot.load(BUNDLED[name]))


def find_target(text: str | Path | EnvFunction) -> Target:
    """A bundled name comes first, then a folder. Anything else is taken for a Gymnasium environment."""
    if not (isinstance(text, str | os.PathLike) or callable(text)):
        raise InputError(
            f"a target is a name, or a function that makes a new environment, and not a {type(text).__name__}. "
            "Training needs many environments, so pass one such as `lambda: gymnasium.make(...)`."
        )
    if isinstance(text, str) and text in BUNDLED:
        if Path(text, SPEC_FILE).is_file() and _contents(Path(text)) != _contents(BUNDLED[text]):
            raise InputError(
                f'"{text}" is both a bundled robot and a robot folder here, and the two differ. Write ./{text} for '
                "yours, or rename it."
            )
        return bundled_target(text)
    if not callable(text) and Path(text).is_dir():
        robot = Robot.load(Path(text))
        return Target(TargetName(kind="folder", name=robot.spec.name), robot)
    return gymnasium_target(text)


def find_robot(text: str | Path) -> Robot:
    robot = find_target(text).robot
    if robot is None:
        raise InputError(f'"{text}" is neither a robot folder nor a bundled robot. {suggest(str(text), BUNDLED)}')
    return robot


def _contents(folder: Path) -> dict[Path, bytes]:
    return {name: path.read_bytes() for name, path in robot_files(folder).items()}
