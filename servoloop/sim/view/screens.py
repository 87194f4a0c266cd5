"""The two ways to show one simulated environment: in MuJoCo's viewer, or by the environment's own rendering."""

import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import mujoco
import numpy as np

from servoloop.controller.steering.keyboard import FINISH_KEY, KEYS
from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.view.goal_keys import ZERO_KEY, GoalKeys
from servoloop.sim.view.looks import match_episode
from servoloop.sim.view.marks import goal_rows, mark_goal, mark_push
from servoloop.sim.view.pushes import Pushes
from servoloop.sim.view.window import FRAMES_PER_S, Window

PUSH_KEY = "space"
PUSH_SHOWN_S = 0.6
HELP = {"Space": "push", "Double-click, Ctrl + right drag": "pull"}
SHOWN_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Screen(Protocol):
    is_open: bool
    was_disturbed: bool
    """Whether a person has pushed the robot or changed its goal, in this episode."""

    def begin_episode(self) -> None: ...

    def attend(self, status: dict[str, str]) -> None:
        """Before each step: show the environment, and pass on to it what the person does."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Simulation:
    """The MuJoCo simulation inside an environment."""

    model: Callable[[], mujoco.MjModel]
    data: Callable[[], mujoco.MjData]
    wrenches: Callable[[], Array]
    """[body, 6]: its own `xfrc_applied`."""
    period_s: float


class ViewerScreen:
    """The viewer gets copies, so that nothing done in its menus reaches the simulation."""

    def __init__(
        self, simulation: Simulation, shown: mujoco.MjModel, seed: int, steered: tuple[Robot, RobotBatch] | None = None
    ) -> None:
        self._simulation, self._steered = simulation, steered
        rng = np.random.default_rng(seed)
        self._pushes = Pushes(shown, simulation.period_s, rng)
        self._goal_keys = GoalKeys(steered[0], rng) if steered else None
        self._help = HELP | (self._goal_keys.help if self._goal_keys else {}) | {FINISH_KEY.upper(): "finish"}
        self._shown_at = self._pushed_at = -math.inf
        self._drag = np.zeros((shown.nbody, 6))
        self._applied = np.zeros_like(self._drag)
        self._is_refused = False
        """The last key would have led to a goal that the task does not allow."""
        self.is_open, self.was_disturbed = True, False
        data = mujoco.MjData(shown)
        mujoco.mj_copyState(shown, simulation.data(), data, SHOWN_STATE)
        self._window = Window(shown, data, [*KEYS, ZERO_KEY, FINISH_KEY])

    def begin_episode(self) -> None:
        self.was_disturbed = False
        self._applied[:] = self._simulation.wrenches()[:] = 0.0
        match_episode(self._window.model, self._simulation.model())

    def attend(self, status: dict[str, str]) -> None:
        keys = self._window.take_keys()
        for key in keys:
            self._obey(key)
        if keys or time.monotonic() - self._shown_at >= 1 / FRAMES_PER_S:
            self._show(status)
        wrenches = self._drag + self._pushes.next_tick()
        self._simulation.wrenches()[:] += wrenches - self._applied  # The environment may apply forces of its own.
        self._applied = wrenches
        self.was_disturbed = self.was_disturbed or bool(wrenches.any())
        self.is_open = self.is_open and self._window.is_open

    def close(self) -> None:
        self._window.close()

    def _obey(self, key: str) -> None:
        if key == FINISH_KEY:
            self.is_open = False
        elif key == PUSH_KEY:
            self._pushes.start(self._window.selected_body)
            self._pushed_at = time.monotonic()
        elif self._steered and self._goal_keys:
            _, env = self._steered
            goal = env.stepper.history.goal[0].copy()
            if (changed := self._goal_keys.after(key, goal)) is not None:
                self._is_refused = changed is goal
                self.was_disturbed = self.was_disturbed or not self._is_refused
                env.hold_goal(changed)

    def _show(self, status: dict[str, str]) -> None:
        window, self._shown_at = self._window, time.monotonic()
        mujoco.mj_copyState(window.model, self._simulation.data(), window.data, SHOWN_STATE)
        window.data.xfrc_applied[:] = 0.0
        mujoco.mj_forward(window.model, window.data)
        window.marks.ngeom = 0
        if self._shown_at - self._pushed_at < PUSH_SHOWN_S:
            mark_push(window.marks, window.data.xipos[self._pushes.body], self._pushes.direction, window.size)
        if self._steered:
            robot, env = self._steered
            goal = env.stepper.history.goal[0]
            mark_goal(window.marks, robot.task, goal, window.size)
            status = status | goal_rows(robot.task, goal)
            if self._is_refused:
                status["goal"] = "the task goes no further that way"
        window.show(status, self._help)
        self._drag = window.data.xfrc_applied.copy()


class OwnScreen:
    """The environment draws itself as it steps, and takes no pushes."""

    is_open, was_disturbed = True, False

    def begin_episode(self) -> None:
        pass

    def attend(self, status: dict[str, str]) -> None:
        """Gymnasium's environments draw with pygame, and take no notice when their window is told to close."""
        pygame = sys.modules.get("pygame")
        if not (pygame and pygame.display.get_init()):
            return
        if pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ:
            raise InputError("--view cannot open a window: pygame finds no screen. Check DISPLAY.")
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.unicode.lower() == FINISH_KEY):
                self.is_open = False

    def close(self) -> None:
        pass
