"""One simulated robot as a Gymnasium environment, Guard included."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from servoloop.core.arrays import Array
from servoloop.robots import find_robot
from servoloop.sim.camera import Camera
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.view.looks import match_episode


class RobotEnv(gymnasium.Env[Array, Array]):
    """Actions are in the robot's own units. `info` holds the `applied` action and `is_success`."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012 - Gymnasium's own convention

    def __init__(self, robot: str | Path, render_mode: str | None = None, goal: Array | None = None) -> None:
        loaded = find_robot(robot)
        self._batch = RobotBatch(loaded, 1, seed=0, goal=goal)
        self._camera: Camera | None = None
        self.dt = loaded.spec.period_s
        self.metadata = {**self.metadata, "render_fps": loaded.spec.rate_hz}
        self.render_mode = render_mode
        self.observation_space = Box(-np.inf, np.inf, self._batch.obs.shape[1:], np.float32)
        self.action_space = Box(loaded.spec.low.astype(np.float32), loaded.spec.high.astype(np.float32))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.plant.rng = self.np_random
        self._batch.restart(np.ones(1, dtype=bool))
        return self._batch.obs[0], {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        step = self._batch.advance(np.reshape(action, (1, -1)))
        info = {"applied": self._batch.stepper.applied[0].copy(), "is_success": bool(step.success[0])}
        return step.next_obs[0], float(step.reward[0]), bool(step.terminated[0]), bool(step.truncated[0]), info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        self._camera = self._camera or Camera(self._batch.plant.model.robot)
        physics = self._batch.plant.physics.batch
        match_episode(self._camera.model.mj, physics.get_model(0))
        return self._camera.render(physics.qpos[0], self._batch.stepper.history.goal[0])

    def close(self) -> None:
        if self._camera:
            self._camera.__exit__()
            self._camera = None
