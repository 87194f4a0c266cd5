"""`check`: finds the mistakes in a robot folder, with no hardware."""

from pathlib import Path
from typing import Any

from servoloop.core.errors import InputError, refusal
from servoloop.core.robot import SPEC_FILE
from servoloop.core.validation import validate
from servoloop.finetune.settings import FinetuneSettings
from servoloop.robots import find_robot, find_target
from servoloop.scaffold.check import find_problems
from servoloop.system.progress import showing_progress, stage


@showing_progress()
def run_check(name: str | Path) -> dict[str, Any]:
    """Problems are bad input: they raise, with the whole list in the error's result."""
    result: dict[str, Any] = {"sensors": [], "actuators": [], "problems": []}
    try:
        robot = find_robot(name)
        result |= {"sensors": list(robot.spec.sensor_names), "actuators": list(robot.spec.actuator_names)}
        with stage("checking"):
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
