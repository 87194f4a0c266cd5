"""Finds what a policy file is for, without letting the file choose any code to run, and checks that the two fit."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from servoloop.core.errors import InputError
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.target import EnvFunction, Target, TargetName
from servoloop.formats.origin import ORIGIN_FILE
from servoloop.formats.policy.file import Policy
from servoloop.formats.policy.relabel import relabelled
from servoloop.formats.run import LOG_FILE, RECORD_FILE, ROBOT_FOLDER, Run
from servoloop.formats.task_source import same_source
from servoloop.formats.twin import load_twin
from servoloop.robots import BUNDLED, bundled_target, find_target

SIGNS_OF_A_RUN = (RECORD_FILE, f"{ROBOT_FOLDER}/{SPEC_FILE}", ORIGIN_FILE, LOG_FILE)
MOST_LINKS = 40


def target_of(policy: Policy, path: Path, given: str | Path | EnvFunction | None) -> Target:
    """`--target`, then the run that holds the policy, and only then what the file itself names."""
    if given is not None:
        return policy.with_own_env(find_target(given))
    try:
        if run := run_holding(path):
            return policy.with_own_env(run.target())
    except InputError as error:
        raise InputError(f"{error} Name the target of {path} with --target.") from error
    named = policy.manifest.target
    if named.kind == "bundled" and named.name in BUNDLED:
        return bundled_target(named.name)
    if named.kind == "gymnasium":
        # Whatever stands before a colon would be imported. The id alone serves, if it is registered already.
        env_id = named.name.rpartition(":")[2]
        return Target(TargetName(kind="gymnasium", name=env_id), None, env=policy.manifest.env)
    raise InputError(f'{path} is for the robot folder "{named.name}". Name that folder with --target.')


def require_harmless(policy: Policy, path: Path) -> None:
    """Call it before making the environment that only the file itself names: a stranger may have written that.

    Another package's environment may do anything with its keyword arguments, such as import what they name.
    """
    import gymnasium  # The robot's computer has none, and makes no environment.

    from servoloop.sim.envs.gym_making import is_gymnasiums_own

    named, env = policy.manifest.target, policy.manifest.env
    module, _, env_id = named.name.rpartition(":")
    is_a_lambda = env_id.startswith("<")  # Nothing can be made from its name.
    if named.kind != "gymnasium" or is_a_lambda or run_holding(path):
        return
    if (module and env_id not in gymnasium.registry) or (env and not is_gymnasiums_own(env_id)):
        arguments = f", with the arguments {json.dumps(env):.200}" if env else ""
        raise InputError(
            f'{path} is for "{named.name}"{arguments}. A policy file cannot choose code to run: if you trust that, '
            f"add --target {named.name}"
        )


def about_twin(target: Target, path: Path) -> Target:
    """The target as `--twin` has it. `path` is a twin's file, or a run that holds one."""
    if target.robot is None:
        raise InputError(f'--twin is for robots, and "{target.name.name}" is a Gymnasium id.')
    twin = load_twin(Run.open(path).fit if path.is_dir() else path)
    return replace(target, robot=replace(target.robot, twin=twin))


def load_for_robot(path: Path, given: str | Path | None) -> tuple[Policy, Target, Robot]:
    """Refuses a policy that does not fit its robot, or has none. The policy that it returns names that robot."""
    policy = Policy.load(path)
    target = target_of(policy, path, given)
    if target.robot is None:
        raise InputError(f'"{target.name.name}" is no robot, so {path} cannot be deployed to it.')
    require_fit(policy, path, target.robot)
    return relabelled(policy, target.name), target, target.robot


def require_fit(policy: Policy, path: Path, robot: Robot) -> None:
    """Refuse a robot that does not fit the policy that was loaded from `path`.

    A file of format 1 has only its twelve probes, so the task that it was trained on is compared too, if it is found.
    """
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


def run_holding(path: Path) -> Run | None:
    """The run that a file lies in, or that a link leads into. A damaged run is refused, and so are two runs."""
    runs = {run.folder.resolve(): run for place in _along_links(path) if (run := _run_around(place))}
    if len(runs) > 1:
        raise InputError(f"{path} is a link from one run into another: {' and '.join(map(str, runs))}.")
    return next(iter(runs.values()), None)


def _along_links(path: Path) -> Iterator[Path]:
    """The path itself, and then each one that its symbolic links lead to."""
    for _ in range(MOST_LINKS):
        yield path
        if not path.is_symlink():
            return
        path = path.parent / path.readlink()


def _run_around(path: Path) -> Run | None:
    """Beside the file, any sign of a run counts. Further up only a run of ours does: others write a run.json too."""
    if any(os.path.lexists(path.parent / sign) for sign in SIGNS_OF_A_RUN):
        return Run.open(path.parent)
    for folder in path.parent.resolve().parents:
        if os.path.lexists(folder / RECORD_FILE):
            try:
                return Run.open(folder)
            except InputError:
                if os.path.lexists(folder / ROBOT_FOLDER / SPEC_FILE):
                    raise
    return None
