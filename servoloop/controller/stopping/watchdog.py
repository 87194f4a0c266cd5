"""StopWatchdog: the loop's end of a process that stops the robot when the loop dies or a tick does not end.

Feetech servos have no watchdog of their own, Dynamixel's can only hold, and a Link board's cannot brake.
"""

import json
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from types import FrameType
from typing import Any

from servoloop.controller.stopping.heartbeat import Stage, open_heartbeat
from servoloop.core.arrays import Array
from servoloop.core.errors import Fault
from servoloop.core.plant import Plant, PlantFault, Readings
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.devices import MAIN_BUS, Bus
from servoloop.core.task import Task
from servoloop.hardware.buses import bus_type
from servoloop.hardware.joined import JoinedPlant
from servoloop.hardware.link.plant import LinkPlant
from servoloop.hardware.serial_wire import SerialWire
from servoloop.hardware.wire import PortTaken
from servoloop.system.child import Child
from servoloop.system.ipc import hard_exit
from servoloop.system.ipc.memory import memory_file
from servoloop.system.ipc.signal_log import SignalLog
from servoloop.system.signals import StopRequest, handled

WAKE = signal.SIGURG
"""How the watchdog breaks into a loop that is stuck. A process with no handler for it ignores it."""
LINK_SHARE = 0.9
"""Of `watchdog_ms`. A Link board can be braked only until its own watchdog fires."""
ADDED_BUS_S = 10.0
"""How long a bus from another package may take to arm or to disarm."""
STOPPING_S = 5.0
"""How long the loop waits for the watchdog to finish with the port."""
STUCK_WAKES = 3
"""While disarmed, a task function is stuck once this many wakes in a row have found the same call of it."""


class Stuck(BaseException):
    """Raised in the middle of whatever the loop was stuck in. No `except Exception` in a task can swallow it."""


def driving_buses(spec: RobotSpec) -> list[Bus]:
    """Those with actuators. A board that is examined alone may have none, and then counts all the same."""
    return [bus for name, bus in spec.buses.items() if spec.actuators_on(name)] or [spec.bus]


def limit_ms(spec: RobotSpec) -> int:
    """The shortest of the watchdogs' times."""
    return min(bus.watchdog_ms for bus in driving_buses(spec))


def stall_message(spec: RobotSpec, was_armed: bool, where: str = "") -> str:
    if not was_armed:
        return f"the loop was stuck{where}, with the robot disarmed"
    return (
        f"a tick did not end{where}, so the watchdog stopped the robot. "
        f"Nothing may block or suspend the loop for {limit_ms(spec)} ms"
    )


class StopWatchdog:
    """It shares the open ports, and keeps other programs from opening them, until `close`.

    Once it has taken over, `beat` and every use of a port raise, so a loop that wakes up can never drive again.
    """

    def __init__(self, spec: RobotSpec, wires: Mapping[str, SerialWire]) -> None:
        """`wires` has the port of each of the robot's serial devices."""
        self._spec = spec
        self._needs_writes = any(bus_type(bus.kind).watchdog_needs_writes for bus in driving_buses(spec))
        self._has_added_bus = not all(bus_type(bus.kind).is_built_in for bus in spec.buses.values())
        self._limit_s = limit_ms(spec) / 1000
        self._busy_until = 0.0
        self._is_switching = False
        """Between armed and disarmed."""
        self._may_use_port = False
        """For the one disarming that follows a takeover."""
        self._was_armed = False
        self._last_task_call: FrameType | None = None
        self._wakes_in_same_call = 0
        self._stuck_at = ""
        with ExitStack() as stack, ExitStack() as passed_on:
            memory = memory_file("heartbeat")
            signals = SignalLog()
            passed_on.callback(os.close, memory)
            stack.callback(signals.close)
            self._heartbeat = open_heartbeat(memory, spec)
            self._heartbeat["beat_at"] = time.monotonic()
            stack.enter_context(handled(WAKE, self._wake))
            descriptors = {
                "heartbeat": memory,
                "signals": signals.descriptor,
                "exit_switch": hard_exit.exit_switch(),
                "result": hard_exit.result_descriptor,
            }
            ports = {name: (wire.name, wire.descriptor) for name, wire in wires.items()}
            arguments = (json.dumps(ports), json.dumps(spec.model_dump(), default=str), json.dumps(descriptors))
            shares = tuple(each for each in descriptors.values() if each is not None)
            shares += tuple(wire.descriptor for wire in wires.values())
            self.child = Child("watchdog", "servoloop.controller.stopping.watchdog_process", *arguments, shares=shares)
            stack.callback(self.child.close, 0.0)
            for name, wire in wires.items():
                wire.before_use = partial(self._before_use, bus_type(spec.buses[name].kind).is_built_in)
                wire.exclude_others()
                stack.callback(wire.admit_others)  # While there is still a watchdog to do so if this process is killed.
            self._stack = stack.pop_all()

    @property
    def has_fired(self) -> bool:
        return int(self._heartbeat["stage"]) != Stage.WATCHING

    @property
    def has_stopped_the_robot(self) -> bool:
        return self.has_fired and self._was_armed

    def watch(self, plant: Plant, result: Callable[[], dict[str, Any]] = dict) -> Plant:
        """The plant to drive from now on. The watchdog reports `result` if the loop's process cannot."""
        self._send(result=result())
        return _WatchedPlant(plant, self, result)

    def beat(self, waiting_until: float = 0.0) -> None:
        """Say that the loop is alive, and may be silent until `waiting_until`. Raises if that comes too late."""
        self._require_control()
        heartbeat, period_s = self._heartbeat, self._spec.period_s
        now = time.monotonic()
        due_at = max(now, waiting_until, self._busy_until)
        if self._needs_writes and not self._is_switching:
            before_board_gives_up = heartbeat["wrote_at"] + LINK_SHARE * self._limit_s
            deadline = max(before_board_gives_up, due_at + 2 * period_s)
        else:  # One skipped tick is never enough.
            deadline = due_at + max(self._limit_s, 3 * period_s)
        heartbeat["beat_at"] = now
        heartbeat["deadline"] = deadline
        self._last_task_call = None

    def update(self, steps: int, can_brake: bool) -> None:
        """Keep the watchdog ready to report `steps`, and to know whether braking would be safe."""
        self._heartbeat["steps"] = steps
        self._heartbeat["can_brake"] = can_brake

    def note_reading(self, readings: Readings) -> None:
        """Add to the ring of recent motion, by which the watchdog would brake."""
        heartbeat = self._heartbeat
        count = heartbeat["readings"]
        if count == 0:  # Nothing has been written since arming, and zero is no goal to give a servo.
            heartbeat["commands"] = readings.in_force[0]
        recent = heartbeat["recent"]
        recent[count % len(recent)] = (readings.time_s[0], readings.values[0], heartbeat["commands"])
        heartbeat["readings"] = count + 1
        heartbeat["read_at"] = time.monotonic()

    def note_write(self, commands: Array | float) -> None:
        self._heartbeat["commands"] = commands
        self._heartbeat["wrote_at"] = time.monotonic()
        self.beat()

    def fault(self) -> PlantFault:
        return PortTaken(stall_message(self._spec, self._was_armed, self._stuck_at))

    def arm(self, plant: Plant, result: dict[str, Any]) -> None:
        self._send(result=result, links=_handovers(plant))
        with self._switching():
            self._heartbeat["readings"] = 0
            self._heartbeat["armed"] = True
            self._was_armed = True
            plant.arm()
        self.note_write(0.0)

    def disarm(self, plant: Plant) -> None:
        try:
            try:
                with self._switching():
                    plant.disarm()
            except PlantFault:
                if not self.has_fired:
                    raise
            if self.has_fired:
                self._disarm_again(plant)
        finally:
            # Also after a failure: this process lives, and reports it.
            self._was_armed = self.has_stopped_the_robot
            self._heartbeat["armed"] = False

    @contextmanager
    def on_duty(self, stop: StopRequest) -> Iterator[None]:
        """Around work that the watchdog may break into. If it has, or has stopped the robot, that comes out as a Fault.

        After the block the robot is not armed again, and what is left to do may take its time.
        """
        try:
            try:
                yield
            finally:
                self._acknowledge()
        except Stuck as stuck:
            if not self.has_stopped_the_robot:
                stop.check()  # The loop was woken because it ignored a signal, and that is the cause to report.
            raise Fault(str(stuck)) from None
        if self.has_stopped_the_robot:
            raise self.fault()

    def close(self) -> None:
        self._stack.close()

    def _send(self, **message: Any) -> None:
        if not self.child.send(json.dumps(message)):
            raise Fault("the watchdog died, so nothing was armed")

    @contextmanager
    def _switching(self) -> Iterator[None]:
        """Arming and disarming take longer than a tick. Our own buses beat with each use of the port."""
        self._is_switching = True
        self._busy_until = time.monotonic() + ADDED_BUS_S if self._has_added_bus else 0.0
        try:
            self.beat()
            yield
        finally:
            self._is_switching = False
            self._busy_until = 0.0

    def _disarm_again(self, plant: Plant) -> None:
        """A command that was on its way as the loop was suspended may have followed the watchdog's stop."""
        self._acknowledge()
        give_up_at = time.monotonic() + STOPPING_S
        while self._heartbeat["stage"] == Stage.STOPPING and self.child.process.poll() is None:
            if time.monotonic() > give_up_at:
                break
            time.sleep(0.002)
        self._may_use_port = True
        try:
            plant.disarm()
        finally:
            self._may_use_port = False

    def _before_use(self, is_built_in: bool, waiting_until: float) -> None:
        if self._may_use_port:
            return
        if is_built_in:
            self.beat(waiting_until)
        else:  # A bus from another package might use the port for ever, within one tick.
            self._require_control()

    def _require_control(self) -> None:
        if self.has_fired:
            self._acknowledge()
            raise self.fault()

    def _acknowledge(self) -> None:
        """Tell the watchdog that the loop needs no more waking."""
        self._heartbeat["noticed"] = True
        if self._heartbeat["stage"] == Stage.ENDING:  # The watchdog has reported, and a second report would confuse.
            time.sleep(STOPPING_S)

    def _wake(self, _number: int, frame: FrameType | None) -> None:
        """The handler of WAKE. It runs in the middle of whatever the loop is doing."""
        call, where = _task_call(frame)
        if call and call is self._last_task_call:
            self._wakes_in_same_call += 1
        else:
            self._wakes_in_same_call = 1
        self._last_task_call = call
        is_stuck = self.has_fired or self._wakes_in_same_call >= STUCK_WAKES
        if is_stuck and not self._heartbeat["noticed"]:
            self._stuck_at = where or self._stuck_at
            raise Stuck(str(self.fault()))


class _WatchedPlant:
    """A Plant that tells the watchdog of each use."""

    def __init__(self, plant: Plant, watchdog: StopWatchdog, result: Callable[[], dict[str, Any]]) -> None:
        self._plant, self._watchdog, self._result = plant, watchdog, result

    def read(self) -> Readings | None:
        self._watchdog.beat()
        if (readings := self._plant.read()) is not None:
            self._watchdog.note_reading(readings)
        return readings

    def write(self, commands: Array) -> None:
        self._watchdog.note_write(commands[0])
        self._plant.write(commands)

    def arm(self) -> None:
        self._watchdog.arm(self._plant, self._result())

    def disarm(self) -> None:
        self._watchdog.disarm(self._plant)


def _handovers(plant: Plant) -> dict[str, Any]:
    """What it takes to carry on each Link board's conversation, by device."""
    if type(plant) is LinkPlant:
        return {MAIN_BUS: plant.handover()}
    return plant.handover() if isinstance(plant, JoinedPlant) else {}


def _task_call(frame: FrameType | None) -> tuple[FrameType | None, str]:
    """The call of a task function that `frame` is part of, if any, and words for where that has got to."""
    frames = [each for each, _ in traceback.walk_stack(frame)] if frame else []
    for called, caller in pairwise(frames):
        if _is_in_task_wrapper(caller) and not _is_in_task_wrapper(called):
            return called, f" in `{called.f_code.co_name}` ({called.f_code.co_filename}, line {called.f_lineno})"
    return None, ""


def _is_in_task_wrapper(frame: FrameType) -> bool:
    """Every call into a user's task is made from the module of `Task`."""
    return frame.f_globals.get("__name__") == Task.__module__
