"""Camera: renders a robot into an array of pixels, with no window."""

from contextlib import AbstractContextManager

import mujoco

from servoloop.core.arrays import Array
from servoloop.core.robot import Robot
from servoloop.sim.view.looks import aim, choose_view, make_visible, shown_model
from servoloop.sim.view.marks import mark_goal

FRAME_SHAPE = (320, 400)


class Camera(AbstractContextManager["Camera"]):
    def __init__(self, robot: Robot) -> None:
        self.model = shown_model(robot)
        self._data, self._options = mujoco.MjData(self.model.mj), mujoco.MjvOption()
        make_visible(self.model.mj, self._options)
        self._renderer = mujoco.Renderer(self.model.mj, *FRAME_SHAPE)
        self._view: int | mujoco.MjvCamera | None = None
        self._size = 0.0

    def render(self, pose: Array, goal: Array) -> Array:
        """[height, width, 3], of the robot at this [nq] pose."""
        mj, data = self.model.mj, self._data
        data.qpos[:] = pose
        mujoco.mj_forward(mj, data)
        if self._view is None:
            self._view, self._size = choose_view(mj, data), aim(mj, data, mujoco.MjvCamera()).distance
        self._renderer.update_scene(data, self._view, self._options)
        mark_goal(self._renderer.scene, self.model.robot.task, goal, self._size)
        pixels: Array = self._renderer.render()
        return pixels

    def __exit__(self, *_: object) -> None:
        self._renderer.close()
