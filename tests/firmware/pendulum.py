"""Pendulum: an Uno whose pins are wired to the MuJoCo rig."""

from types import SimpleNamespace

import numpy as np

from servoloop.emulator.preset import LinkFaults, Preset
from servoloop.emulator.rig import Rig
from tests.firmware.uno import REPLY_S


class Pendulum:
    """Stands where the emulator's Line does, so that Lockstep and PtyServer can serve it."""

    faults = LinkFaults()
    next_due_s = np.inf  # `exchange` returns each reply with its request, so none is ever pending.

    def __init__(self, uno, robot):
        self.uno, self.rig = uno, Rig(robot, Preset())
        self.board = SimpleNamespace(rig=self.rig)
        self.upright_s = self.longest_upright_s = 0.0
        self.per_count = robot.spec.per_count
        self._back_emf = self.rig.model.mj.actuator_biasprm.copy()

    def exchange(self, data, time_s):
        self._advance(time_s)
        if data:
            # The chip runs ahead to its reply, which would otherwise wait for the server's next turn.
            self.uno.send(data)
            self._advance(self.uno.time_s + REPLY_S)
        return self.uno.take()

    def _advance(self, time_s):
        rig, uno = self.rig, self.uno
        while rig.time_s < time_s:
            uno.run_until(rig.time_s)
            # A disabled bridge leaves the winding open, so the motor does not brake.
            rig.model.mj.actuator_biasprm[:] = self._back_emf * (uno.pins.enable == 1)
            rig.drive(np.array([uno.pins.volts]))
            rig.step()
            angles = rig.values()
            for encoder, count in enumerate(np.rint(angles / self.per_count)):
                uno.turn(encoder, int(count), rig.step_s)
            self.upright_s = self.upright_s + rig.step_s if abs(angles[1] % (2 * np.pi) - np.pi) < 0.25 else 0.0
            self.longest_upright_s = max(self.longest_upright_s, self.upright_s)
        uno.run_until(time_s)
