"""Gives each robot of a batch its own objects to handle, each with a mass, a size and a friction."""

import math

import mujoco
import numpy as np
from mujoco.batch import Batch

from servoloop.core.arrays import Array, State
from servoloop.core.errors import InputError
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.parameters import SLIDING
from servoloop.sim.randomise import TWIN_RANGE_SHARE


class Objects:
    """The bodies of `simulation.randomise.objects`. Make it before the Batch, which copies the model, and then
    `attach` that."""

    def __init__(self, model: Model) -> None:
        mj = self._mj = model.mj
        by_name = model.robot.spec.simulation.randomise.objects
        self._ranges = {model.find("body", name): ranges for name, ranges in by_name.items()}
        self._geoms = {body: np.flatnonzero(mj.geom_bodyid == body) for body in self._ranges}
        self._fitted = model.robot.twin.values.keys() if model.robot.twin else set()
        self._arrays: dict[str, Array] = {}
        for body, ranges in self._ranges.items():
            geoms = self._geoms[body]
            if ranges.size:
                _make_room(model, body, geoms, largest=max(ranges.size[1], 1.0))
            if ranges.friction:  # Between geoms of equal priority, MuJoCo would take the higher friction.
                mj.geom_priority[geoms] = mj.geom_priority.max() + 1

    def attach(self, batch: Batch) -> None:
        if any(each.size for each in self._ranges.values()):
            self._arrays["geom_size"] = batch.expand("geom_size")

    def reset(self, ids: Array, params: ModelParams, rng: np.random.Generator) -> None:
        """Draw new objects for the chosen robots. Masses and frictions go into `params`, which has a row for each.

        What a twin has fitted varies about its value there, and less.
        """
        for body, ranges in self._ranges.items():
            geoms, name = self._geoms[body], self._mj.body(body).name
            if ranges.mass:
                factors = rng.uniform(*ranges.mass, len(ids))
                if f"mass.{name}" in self._fitted:
                    factors = _narrowed(factors, *ranges.mass)
                params.body_mass[:, body] *= factors
                params.body_inertia[:, body] *= factors[:, None]
            if ranges.size:
                factors = rng.uniform(*ranges.size, len(ids))
                self._arrays["geom_size"][ids[:, None], geoms] = factors[:, None, None] * self._mj.geom_size[geoms]
                params.body_inertia[:, body] *= factors[:, None] ** 2
            if ranges.friction:
                friction = rng.uniform(*ranges.friction, len(ids))
                if f"grip.{name}" in self._fitted:
                    params.geom_friction[:, geoms, SLIDING] *= _narrowed(friction, *ranges.friction)[:, None]
                else:
                    params.geom_friction[:, geoms, SLIDING] = friction[:, None]

    def state(self) -> State:
        return dict(self._arrays)


def _narrowed(drawn: Array, low: float, high: float) -> Array:
    """Factors about 1, from values that were drawn from a range."""
    return np.asarray((drawn / math.sqrt(low * high)) ** TWIN_RANGE_SHARE)


def _make_room(model: Model, body: int, geoms: Array, largest: float) -> None:
    """Grow the bounds by which MuJoCo rules contacts out, until they hold the body at its largest."""
    mj = model.mj
    if len(geoms) != 1 or mj.geom_type[geoms[0]] == int(mujoco.mjtGeom.mjGEOM_MESH):
        raise InputError(
            f'{model.robot.folder / "robot.toml"}: "size" is for a body of one shape that is no mesh, and '
            f'"{mj.body(body).name}" is not one. Remove it.'
        )
    mj.geom_rbound[geoms] *= largest
    mj.geom_aabb[geoms, 3:] *= largest
    mj.bvh_aabb[mj.body_bvhadr[body] :][: mj.body_bvhnum[body], 3:] *= largest
