"""`eval --view`: plays a policy in real time, one episode after another, while a person watches."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import mujoco

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.target import Target
from servoloop.sim.envs.batch_env import BatchEnv
from servoloop.sim.envs.gym_batch import GymBatch
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.evaluation import checked_step, make_batch
from servoloop.sim.view.looks import shown_model
from servoloop.sim.view.screens import OwnScreen, Screen, Simulation, ViewerScreen
from servoloop.system.signals import StopRequest

DEFAULT_RATE_HZ = 30
MOST_LAG_S = 0.1
"""Time that is lost beyond this is not made up for, so a slow computer shows slow motion and no jumps."""


@dataclass(frozen=True)
class WatchedEpisode:
    total_reward: float
    success: bool | None
    """None where the target has no notion of success."""
    was_disturbed: bool

    def __str__(self) -> str:
        verdict = {None: "", True: ", success", False: ", failure"}[self.success]
        return f"return {self.total_reward:.1f}{verdict}{', disturbed' if self.was_disturbed else ''}"


@dataclass(frozen=True)
class Show:
    """One environment, and the screen that it is on."""

    env: BatchEnv
    screen: Screen
    period_s: float

    def episodes(self, act: Callable[[Array], Array], stop: StopRequest) -> Iterator[WatchedEpisode]:
        """Each as it ends, until the screen is closed."""
        due, number, last = time.monotonic(), 1, "-"
        while True:
            self.screen.begin_episode()
            total_reward, steps, has_ended = 0.0, 0, False
            while not has_ended:
                status = {f"episode {number}": f"{steps * self.period_s:.1f} s, return {total_reward:.1f}"}
                self.screen.attend(status | ({f"episode {number - 1}": last} if number > 1 else {}))
                stop.check()
                if not self.screen.is_open:
                    return
                step = checked_step(self.env, act(self.env.obs))
                total_reward, steps, has_ended = total_reward + float(step.reward[0]), steps + 1, bool(step.ended[0])
                due = max(due + self.period_s, time.monotonic() - MOST_LAG_S)
                time.sleep(max(0.0, due - time.monotonic()))
            success = bool(step.success[0]) if self.env.judges_success else None
            episode = WatchedEpisode(total_reward, success, self.screen.was_disturbed)
            number, last = number + 1, str(episode)
            yield episode


@contextmanager
def open_show(target: Target, seed: int) -> Iterator[Show]:
    with ExitStack() as stack:
        show = _robot_show(target, seed) if target.robot else _gymnasium_show(target, seed, stack)
        with closing(show.screen):
            yield show


def _robot_show(target: Target, seed: int) -> Show:
    robot, env = target.robot, make_batch(target, 1, seed)
    assert robot and isinstance(env, RobotBatch)
    batch, period_s = env.plant.physics.batch, robot.spec.period_s
    data = partial(batch.get_data, 0, mujoco.MjData(batch.model))
    simulation = Simulation(partial(batch.get_model, 0), data, lambda: batch.xfrc_applied[0], period_s)
    return Show(env, ViewerScreen(simulation, shown_model(robot).mj, seed, (robot, env)), period_s)


def _gymnasium_show(target: Target, seed: int, stack: ExitStack) -> Show:
    """In MuJoCo's viewer, if the environment has a `model` and `data` as Gymnasium's own do, or else as it renders."""
    env = GymBatch(target, 1, seed)
    stack.callback(env.close)
    inner: Any = env.envs[0].unwrapped
    period_s = 1 / (env.signature.rate_hz or inner.metadata.get("render_fps") or DEFAULT_RATE_HZ)
    if isinstance(getattr(inner, "model", None), mujoco.MjModel) and isinstance(
        getattr(inner, "data", None), mujoco.MjData
    ):
        simulation = Simulation(lambda: inner.model, lambda: inner.data, lambda: inner.data.xfrc_applied, period_s)
        return Show(env, ViewerScreen(simulation, copy.copy(inner.model), seed), period_s)

    modes = inner.metadata.get("render_modes") or []
    if "human" not in modes:
        instead = " --gif FILE can film it." if "rgb_array" in modes else ""
        raise InputError(
            f'{target.name.name} cannot be watched: it has no MuJoCo model, and no render mode "human".{instead}'
        )
    env = GymBatch(target, 1, seed, "human")
    stack.callback(env.close)
    return Show(env, OwnScreen(), period_s)
