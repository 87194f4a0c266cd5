"""`init` and `check`."""

import sys
from pathlib import Path
from typing import Any

from servoloop.core.errors import InputError, refusal
from servoloop.core.robot import SPEC_FILE
from servoloop.core.validation import validate
from servoloop.finetune.settings import FinetuneSettings
from servoloop.robots import find_robot, find_target
from servoloop.scaffold.check import find_problems
from servoloop.scaffold.folder import copy_robot, write_robot


def run_init(folder: Path, model: str | Path | None, bus: str | None, like: str | Path | None) -> dict[str, Any]:
    notes = []
    if model is not None and like is None:
        notes = write_robot(folder, Path(model), bus)
    elif like is not None and model is None and bus is None:
        copy_robot(folder, find_robot(like))
    else:
        raise InputError("give either --model FILE, with or without --bus, or --like ROBOT.")
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    return {"robot": str(folder), "notes": notes}


def run_check(name: str | Path) -> dict[str, Any]:
    """Problems are bad input: they raise, with the whole list in the error's result."""
    result: dict[str, Any] = {"sensors": [], "actuators": [], "problems": []}
    try:
        robot = find_robot(name)
        result |= {"sensors": list(robot.spec.sensor_names), "actuators": list(robot.spec.actuator_names)}
        result["problems"] = find_problems(robot)
        validate(FinetuneSettings, robot.spec.finetune, f"{robot.folder / SPEC_FILE}, [finetune]")
        if not result["problems"]:
            from servoloop.learn.algorithms import resolve_settings  # Only this needs torch.

            resolve_settings(find_target(name), None, {})
    except InputError as error:
        result["problems"].append(str(error))
    if result["problems"]:
        raise refusal(result)
    return result
