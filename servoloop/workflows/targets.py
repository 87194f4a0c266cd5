"""Finds what a policy file is for, without letting the file choose any code to run."""

from pathlib import Path

from servoloop.controller.policy import Policy
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.run import RECORD_FILE, Run
from servoloop.core.target import Target, TargetName
from servoloop.robots import BUNDLED, find_target


def target_of(policy: Policy, path: Path, given: str | Path | None) -> Target:
    """`--target`, then the run that holds the policy, then a bundled robot or a registered id of that name."""
    if given is not None:
        return find_target(given)
    named = policy.manifest.target
    if (path.parent / RECORD_FILE).exists() and (run := Run.open(path.parent)).record.target == named:
        return run.target()
    if named.kind == "bundled" and named.name in BUNDLED:
        return find_target(named.name)
    if named.kind == "gymnasium":
        # Gymnasium would import whatever stands before a colon.
        return Target(TargetName(kind="gymnasium", name=named.name.rpartition(":")[2]), None)
    raise InputError(f'{path} is for the robot folder "{named.name}". Name that folder with --target.')


def load_for_robot(path: Path, given: str | Path | None) -> tuple[Policy, Target, Robot]:
    """Refuses a policy that does not fit its robot, or has none."""
    policy = Policy.load(path)
    target = target_of(policy, path, given)
    if target.robot is None:
        raise InputError(f'"{target.name.name}" is no robot, so {path} cannot be deployed to it.')
    policy.require(target.robot)
    return policy, target, target.robot
