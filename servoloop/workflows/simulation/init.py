"""`init`: starts a robot folder, from a model or from another robot."""

from pathlib import Path
from typing import Any

from servoloop.core.errors import InputError
from servoloop.robots import find_robot
from servoloop.scaffold.folder import copy_robot, write_robot


def run_init(
    folder: Path, model: str | Path | None, bus: str | None, like: str | Path | None, floating: bool, task: str | None
) -> dict[str, Any]:
    notes = []
    if model is not None and like is None:
        notes = write_robot(folder, Path(model), bus, floating, task)
    elif like is not None and model is None and bus is None and task is None and not floating:
        copy_robot(folder, find_robot(like))
    else:
        raise InputError("give either --model FILE, with or without --bus, --floating and --task, or --like ROBOT.")
    return {"robot": str(folder), "notes": notes}
