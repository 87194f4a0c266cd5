"""Renders a robot, through its model's first camera if it has one."""

from contextlib import AbstractContextManager

import mujoco

from servoloop.core.arrays import Array

FRAME_SHAPE = (320, 400)


class Camera(AbstractContextManager["Camera"]):
    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._renderer = model, mujoco.Renderer(model, *FRAME_SHAPE)
        self._options = mujoco.MjvOption()
        # A model whose meshes were dropped has nothing else to show.
        self._options.flags[mujoco.mjtVisFlag.mjVIS_INERTIA] = not model.body_geomnum[1:].any()

    def render(self, data: mujoco.MjData) -> Array:
        mujoco.mj_forward(self._model, data)
        self._renderer.update_scene(data, 0 if self._model.ncam else -1, self._options)
        pixels: Array = self._renderer.render()
        return pixels

    def __exit__(self, *_: object) -> None:
        self._renderer.close()
