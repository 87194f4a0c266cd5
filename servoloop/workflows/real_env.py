"""The real robot as a Gymnasium environment, Guard included, so that any library can train on it."""

import queue
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from servoloop.controller.loop import Loop
from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.steps import Ending, Phase, Row
from servoloop.robots import find_robot, find_target
from servoloop.workflows.background import Background

ANSWER_SHARE = 0.5
"""An action must come within this share of a tick. If it does not, the robot gets zero for that tick."""
PATIENCE_S = 1.0
POLL_S = 0.05


class _News(NamedTuple):
    obs: Array
    row: Row | None = None
    late_ticks: int = 0


class RealRobotEnv(gymnasium.Env[Array, Array]):
    """The robot does not wait. `info["late_ticks"]` counts the ticks that passed before an action came, and after a
    second with none the robot is brought to rest and the episode is truncated. Every step is recorded in a run."""

    def __init__(
        self,
        robot: str | Path,
        port: str,
        *,
        yes: bool = False,
        calibration: str | Path | None = None,
        out: str | Path | None = None,
    ) -> None:
        loaded = find_robot(robot)
        self._spec = loaded.spec
        self.observation_space = Box(-np.inf, np.inf, (len(loaded.task.observations),), np.float32)
        self.action_space = Box(loaded.spec.low.astype(np.float32), loaded.spec.high.astype(np.float32))
        options = {"robot": robot, "port": port, "yes": yes, "calibration": calibration}
        self.spec = EnvSpec("servoloop/real-v0", f"{__name__}:RealRobotEnv", nondeterministic=True, kwargs=options)
        self._opening = (find_target(robot), port, yes, out, calibration)
        self._background: Background | None = None
        self._episode: _Episode | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        """The first one opens the port. Each runs the scripted reset."""
        super().reset(seed=seed)
        self._background = self._background or Background(*self._opening)
        if self._episode:
            self._episode.given_up = True
        self._episode = _Episode(self._spec.period_s, len(self._spec.actuators), int(self.np_random.integers(2**31)))
        self._background.submit(self._episode.play)
        return self._hear().obs, {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise InputError("call reset() before step(), and again after an episode has ended.")
        self._episode.actions.put(np.array(action, dtype=np.float64).reshape(1, len(self._spec.actuators)))
        obs, row, late_ticks = self._hear()
        assert row
        if row.ended:
            self._episode = None
        info = {"applied": np.array(row.applied), "is_success": bool(row.success), "late_ticks": late_ticks}
        died = row.ended == Ending.TERMINATED
        return obs, row.reward or 0.0, died, row.ended is not None and not died, info

    def close(self) -> None:
        background, self._background, self._episode = self._background, None, None
        if background:
            background.close()

    def _hear(self) -> _News:
        assert self._background and self._episode
        while True:
            self._background.check()
            try:
                return self._episode.news.get(timeout=POLL_S)
            except queue.Empty:
                continue


class _Episode:
    """The loop's side of one episode: it trades observations for actions through two queues."""

    def __init__(self, period_s: float, actuators: int, seed: int) -> None:
        self._period_s, self._rest, self._seed = period_s, np.zeros((1, actuators)), seed
        self.actions: queue.SimpleQueue[Array] = queue.SimpleQueue()
        self.news: queue.SimpleQueue[_News] = queue.SimpleQueue()
        self.given_up = self._begun = False
        self._late_ticks, self._answered = 0, False

    def play(self, loop: Loop) -> None:
        loop.rng = np.random.default_rng(self._seed)
        loop.episode(self._act, Phase.POLICY, 0, watch=self._watch)

    def _act(self, obs: Array) -> Array:
        if not self._begun:
            self._begun = True
            self.news.put(_News(obs[0]))
        try:
            action, self._answered = self.actions.get(timeout=ANSWER_SHARE * self._period_s), True
        except queue.Empty:
            action, self._answered = self._rest, False
            self._late_ticks += 1
        return action

    def _watch(self, row: Row, obs: Array) -> None:
        if self.given_up or self._late_ticks * self._period_s >= PATIENCE_S:
            row.ended = row.ended or Ending.STOPPED
        if self._answered or row.ended:
            self.news.put(_News(obs[0], row, self._late_ticks))
            self._late_ticks = 0
