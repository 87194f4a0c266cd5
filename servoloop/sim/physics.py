"""Physics: a batch of MuJoCo rigs, each with parameters of its own, driven by late commands."""

from math import ceil

import mujoco
import numpy as np
from mujoco.batch import Batch
from numpy.lib.stride_tricks import sliding_window_view

from servoloop.core.arrays import Array
from servoloop.core.spec import RobotSpec
from servoloop.sim.model import Model
from servoloop.sim.parameters import FIELDS, LONGEST_DELAY_S, make_rigs


def depth_for(spec: RobotSpec) -> int:
    """How many commands can be on their way at once."""
    return 1 + ceil((LONGEST_DELAY_S + spec.simulation.randomise.delay_ms[1] / 1000) / spec.period_s)


class Physics:
    def __init__(self, model: Model, size: int) -> None:
        self.model, self.batch = model, Batch(model.mj, size, 1)
        self.rigs = make_rigs(model, [], np.zeros((size, 0))) | {name: self.batch.expand(name) for name in FIELDS}
        self.depth = depth_for(model.robot.spec)
        self._controls = model.controls()
        self._shares = self._command_shares()

    def install(self, ids: Array, rigs: dict[str, Array]) -> None:
        """Give the chosen simulations new parameters, and reset them."""
        for name, array in self.rigs.items():
            array[ids] = rigs[name]
        self.batch.set_const(ids)
        self.batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self._shares = self._command_shares()

    def advance(self, commands: Array, record: tuple[str, ...]) -> dict[str, Array]:
        """Run for some ticks, and return the MuJoCo fields in `record` as [rig, substep, ...].

        `commands` are [rig, depth − 1 + ticks, actuator], oldest first: those already on their way, then the new.
        """
        # A servo works to its own encoder, whose zero may be off.
        commands = (
            commands - self.rigs["zero_error"][:, None, self.model.robot.spec.driven] * self.model.robot.spec.positional
        )
        felt = np.sign(commands) * np.maximum(np.abs(commands) - self.rigs["dead_band"][:, None], 0)
        in_force = self._shares[:, None] @ sliding_window_view(felt, self.depth, axis=1).swapaxes(2, 3)
        size, ticks, substeps, actuators = in_force.shape
        control = np.zeros((size, ticks * substeps, self.model.mj.nu))
        control[:, :, self._controls] = in_force.reshape(size, -1, actuators)
        recorded: dict[str, Array] = self.batch.rollout(ticks * substeps, control, record=record)
        return recorded

    def _command_shares(self) -> Array:
        """[rig, substep, command]: the share of each substep for which each command on its way is in force.

        MuJoCo's own `delay` is silently cut to its buffer, so the delay is applied here.
        """
        period, step = self.model.robot.spec.period_s, self.model.mj.opt.timestep
        begins = self.rigs["delay_s"][:, None, None] + period * np.arange(1 - self.depth, 1)
        substep = step * np.arange(self.model.substeps)[:, None]
        overlap = np.minimum(begins + period, substep + step) - np.maximum(begins, substep)
        return np.asarray(np.maximum(overlap, 0) / step)
