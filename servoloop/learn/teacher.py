"""Plays a robot folder's scripted teacher in simulation, for demonstrations that nobody has to record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.history import History, Snapshot
from servoloop.core.robot import Robot
from servoloop.core.task.folder_modules import FolderModules
from servoloop.formats.transitions import Transitions
from servoloop.system.progress import stage


def load_teacher(robot: Robot, source: str, batch: int, seed: int) -> Callable[[History], Array]:
    """`source` is FILE.py:FUNCTION. That function takes `batch` and `seed`, and returns one that gives the
    [batch, actuators] actions for a History. It is called once a tick, through one episode of each robot."""
    file, _, function = source.partition(":")
    path = robot.folder / file
    if not (function and path.suffix == ".py" and Path(file).name == file and path.is_file()):
        raise InputError(f'the teacher "{source}" must be FILE.py:FUNCTION, of a file in {robot.folder}.')
    modules = FolderModules(robot.folder)

    @contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            raise InputError(modules.explain(error, path)) from error

    with explained():
        act = getattr(modules.load(path.stem), function)(batch, seed)

    def checked(history: History) -> Array:
        with explained():
            actions = np.array(act(Snapshot.of(history)), dtype=np.float64)
        shape = (batch, len(robot.spec.actuators))
        if actions.shape != shape or not np.isfinite(actions).all():
            raise InputError(f"{path}: the teacher must give finite actions of the shape {shape}.")
        return np.clip(actions, robot.spec.low, robot.spec.high)

    return checked


@stage("playing the teacher's episodes")
def teach(robot: Robot, source: str, episodes: int, seed: int) -> Transitions:
    """The episodes, one after another. Those that succeed are imitated."""
    from servoloop.sim.envs.robot_batch import RobotBatch  # Training on a Gymnasium id may need no MuJoCo.

    act = load_teacher(robot, source, episodes, seed)
    env = RobotBatch(robot, episodes, seed, practice=True)
    is_running, has_succeeded = np.ones(episodes, dtype=bool), np.zeros(episodes, dtype=bool)
    ticks: list[Transitions] = []
    while is_running.any():
        obs, history = env.obs, env.stepper.history[np.arange(episodes)]
        actions = act(history)
        step = env.step(actions)
        everyone = np.ones(episodes, dtype=bool)
        tick = Transitions(
            row=np.full(episodes, len(ticks)),
            obs=obs,
            proposed=actions,
            reward=step.reward,
            next_obs=step.next_obs,
            terminated=step.terminated,
            cut=step.ended,
            history=history,
            episode=np.arange(episodes),
            on_target=step.success,
            by_person=~everyone,
            imitated=everyone,
        )
        ticks.append(tick[is_running])
        has_succeeded |= step.success & is_running
        is_running &= ~step.ended
    steps = Transitions.joined(ticks)
    steps.imitated[:] = has_succeeded[steps.episode]
    return steps[np.argsort(steps.episode, kind="stable")]
