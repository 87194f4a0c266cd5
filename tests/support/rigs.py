"""Emulated rigs that a test can look inside: in lockstep, or on a real pty."""

import threading

from servoloop.controller.loop import Loop
from servoloop.controller.realtime import real_time_priority
from servoloop.core.steps import Phase, Steps, columns
from servoloop.hardware.link import LinkPlant
from servoloop.hardware.link_frames import Kind, Status
from servoloop.sim.emulator.board import Board
from servoloop.sim.emulator.line import Line, Lockstep
from servoloop.sim.emulator.preset import Preset
from servoloop.sim.emulator.server import PtyServer
from tests.support.commands import wait_for


class WatchedBoard(Board):
    """Keeps what it was sent and what it did. `ignore(frame)` makes it deaf to a frame."""

    def __init__(self, robot, preset):
        self.events, self.frames = [], []
        self.ignore = lambda frame: False
        super().__init__(robot, preset, self.events.append)

    def answer(self, frame):
        self.frames.append(frame)
        return None if self.ignore(frame) else super().answer(frame)

    def count(self, kind):
        return sum(frame.kind == kind for frame in self.frames)

    @property
    def is_off(self):
        return not self.status & Status.ARMED and not any(self.outputs)


class Bench:
    """The real loop and the real Link plant against the emulator, faster than real time."""

    def __init__(self, robot, preset=None, seed=0, **fields):
        preset = preset or Preset.model_validate(fields)
        self.robot, self.board = robot, WatchedBoard(robot, preset)
        self.line = Line(self.board, preset.link, seed)
        self.clock = Lockstep(self.line)
        self.rows = []
        self.each_tick = lambda: None
        self.plant = LinkPlant(robot.spec, self.clock, self.clock)
        self.loop = Loop(robot, self.plant, self.clock, self.rows.append, lambda: self.each_tick())

    def episode(self, act, **limits):
        return self.loop.episode(act, Phase.POLICY, 0, **limits)

    def at(self, tick, action):
        """Call `action` once, at that tick of an episode."""

        def once():
            if self.loop.ticker.tick >= tick:
                self.each_tick, self.acted_s = lambda: None, self.clock.now()
                action()

        self.each_tick = once

    def steps(self):
        return Steps(["step", *columns(self.robot)], [[n, *row.cells()] for n, row in enumerate(self.rows, 1)])


class PtyRig:
    def __init__(self, robot, **fields):
        preset = Preset.model_validate(fields)
        self.board = WatchedBoard(robot, preset)
        self.line = Line(self.board, preset.link)
        self._server = PtyServer(self.line)
        self.port = self._server.port
        self._unplugged = threading.Event()
        self._thread = threading.Thread(target=self._serve)

    def _serve(self):
        with real_time_priority():
            self._server.serve(self._unplugged.is_set)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.unplug()

    def unplug(self):
        self._unplugged.set()
        self._thread.join()

    def wait_for_writes(self, count):
        wait_for(lambda: self.board.count(Kind.WRITE) >= count)

    def wait_until_off(self):
        """Returns the last thing that the board did."""
        wait_for(lambda: self.board.is_off and self.board.events[-1] != "armed")
        return self.board.events[-1]
