"""ObserverProblem: what the solver fits where some state is not measured. Its residuals are the observer's misses."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.sim.model import Model
from servoloop.sim.parameters import (
    LONGEST_DELAY_S,
    Parameter,
    body_name,
    find_parameters,
    make_params,
    sensor_parameters,
)
from servoloop.sysid.observer.observer import Observer
from servoloop.sysid.observer.tracks import Track
from servoloop.sysid.solver.jackknife import split_into_blocks

STRETCH_S = 0.2
DELAY_GUESS_STEP_S = 0.004
MOST_PARAMETERS = 60
"""Each costs one more simulated robot. A model with more is fitted in its main parameters only."""
HEAVY_SHARE = 0.15
BODY_KINDS = ("mass", "spread", "centre_x", "centre_y", "centre_z")
MINOR_KINDS = ("spring", "damping", "torque_limit", "stiction", "stiction_speed", "load_friction", "goal_acceleration")
"""With friction that grows with the load, a stronger servo walks much like a weaker one without. A fit that has both
takes that friction to make up for its coarse time step, and so gets every strength wrong."""


def stretch_ticks(model: Model) -> int:
    return max(2, round(STRETCH_S * model.robot.spec.rate_hz))


class ObserverProblem:
    """The tracks are laid end to end, and cut into stretches. Only the solver's weights go by stretch."""

    start_states = 0
    difference_steps = (0.5, 0.5, 0.3, 0.2, 0.1)
    """Contacts make the misses rough, so that a small step would measure only their roughness."""

    def __init__(self, model: Model, tracks: Sequence[Track], working: Callable[[], None], threads: int = 1) -> None:
        """`working` is called at every tick: on a slow computer, one pass can take a minute."""
        spec = model.robot.spec
        self._model, self._working, self._threads = model, working, threads
        self._observers = [Observer(model, each) for each in tracks]
        self._ticks = stretch_ticks(model)
        self.parameters = _with_delay_guesses(model, _main_parameters(model)) + sensor_parameters(model)
        self.counted = self._in_stretches(np.concatenate([each.is_new for each in tracks]))
        self.values = self._in_stretches(np.concatenate([each.values for each in tracks]))
        """[stretch, tick, sensor]: the readings."""
        self.blocks = split_into_blocks(len(self.values))
        steps = np.abs(spec.per_count) * spec.counted
        self.resolution = np.maximum(np.maximum(steps, [3 * each.noise for each in spec.sensors]), 1e-4)

    def residuals(self, values: Array, starts: Array | None = None) -> Array:
        params = make_params(self._model, self.parameters, values)
        misses = []
        for observer in self._observers:
            for step in observer.follow(params, self._threads):
                misses.append(step.misses)
                self._working()
        return np.moveaxis(self._in_stretches(np.array(misses)), 2, 0)

    def _in_stretches(self, by_tick: Array) -> Array:
        """[stretch, tick, ...], from [tick, ...]. The last ticks are left out, unless they fill a stretch."""
        stretches = len(by_tick) // self._ticks
        return by_tick[: stretches * self._ticks].reshape(stretches, self._ticks, *by_tick.shape[1:])


def _with_delay_guesses(model: Model, parameters: list[Parameter]) -> list[Parameter]:
    """An accelerometer feels the jolt of each new command, so a delay that is a whole tick out also fits it well."""
    sources = [model.find("sensor", each.source) for each in model.robot.spec.sensors if each.source]
    if int(mujoco.mjtStage.mjSTAGE_ACC) not in model.mj.sensor_needstage[sources]:
        return parameters
    guesses = tuple(np.arange(DELAY_GUESS_STEP_S, LONGEST_DELAY_S, DELAY_GUESS_STEP_S).tolist())
    return [replace(each, guesses=guesses) if each.name == "delay" else each for each in parameters]


def _main_parameters(model: Model) -> list[Parameter]:
    """Of a large model: the masses of its heavy and its free bodies, and each joint's strength, friction and zero."""
    parameters = find_parameters(model)
    if len(parameters) <= MOST_PARAMETERS:
        return parameters
    mj = model.mj
    moving_kg = mj.body_mass[mj.body_weldid != 0].sum()
    names = [body_name(mj, body) for body in range(mj.nbody)]
    main_bodies = {
        name
        for name, kg in zip(names, mj.body_mass, strict=True)
        if kg >= HEAVY_SHARE * moving_kg or model.free_joint(name) is not None
    }

    def is_main(parameter: Parameter) -> bool:
        if parameter.kind in BODY_KINDS:
            return parameter.name.partition(".")[2] in main_bodies
        return parameter.kind not in MINOR_KINDS

    return list(filter(is_main, parameters))
