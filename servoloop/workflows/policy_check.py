"""Checks that a policy file fits a robot, also where the file is of format 1 and has only its twelve probes."""

from pathlib import Path

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import RECORD_FILE, ROBOT_FOLDER, Run
from servoloop.formats.task_source import same_source
from servoloop.robots import BUNDLED


def require_fit(policy: Policy, path: Path, robot: Robot) -> None:
    """Refuse a robot that does not fit the policy that was loaded from `path`."""
    policy.require(robot, None if policy.manifest.probes else _earlier_robot(policy, path, robot))


def _earlier_robot(policy: Policy, path: Path, robot: Robot) -> Robot | None:
    """The robot of the run that holds the policy, or else the bundled one that it names, if its task is another."""
    named, beside = policy.manifest.target, path.resolve().parent
    try:
        if (beside / RECORD_FILE).exists() and Run.open(beside).record.target.kind != "gymnasium":
            folder = beside / ROBOT_FOLDER
        elif named.kind == "bundled" and named.name in BUNDLED:
            folder = BUNDLED[named.name]
        else:
            return None
        if folder.resolve() == robot.folder.resolve():
            return None
        earlier = Robot.load(folder)
        return None if same_source(earlier.task, robot.task) else earlier
    except InputError:
        return None  # A run whose own copy is broken is a reason to give --target, and not to refuse it.
