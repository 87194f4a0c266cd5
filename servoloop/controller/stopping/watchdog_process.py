"""The StopWatchdog's own process: watches the loop's heartbeat, stops the robot, and sees that the loop ends."""

import json
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from servoloop.controller.stopping.heartbeat import Stage, open_heartbeat
from servoloop.controller.stopping.outside_stop import stop_every_device
from servoloop.controller.stopping.watchdog import WAKE, stall_message
from servoloop.core.errors import ServoloopError
from servoloop.core.spec import RobotSpec
from servoloop.formats.run import Run
from servoloop.hardware.buses import require_bus
from servoloop.hardware.serial_wire import SharedWire
from servoloop.system.child import Parent, run_child
from servoloop.system.clock import WallClock
from servoloop.system.ipc.signal_log import SignalReader
from servoloop.system.realtime import PRIORITY, drop_real_time_priority, real_time_priority

POLL_S = 0.02
OVERSLEPT_S = 0.01
"""If the watchdog itself wakes this late, the whole computer was held up."""
UNRESPONSIVE_S = 1.0
"""While disarmed, how long the loop may ignore a signal, and how often a silent loop is woken."""
WAKE_EVERY_S = 0.1
WAKES = 15
"""A loop that has not noticed the stop after this many is ended."""


class WatchdogProcess:
    def __init__(
        self, parent: Parent, spec: RobotSpec, wires: dict[str, SharedWire], descriptors: dict[str, Any]
    ) -> None:
        self._parent, self._spec, self._wires, self._descriptors = parent, spec, wires, descriptors
        self._heartbeat = open_heartbeat(descriptors["heartbeat"], spec)
        self._from_loop: dict[str, Any] = {"result": {}, "links": {}}
        """The result so far, and what it takes to carry on each Link board's conversation."""
        self._signals = SignalReader(descriptors["signals"])
        self._signalled_at: float | None = None
        self._woken_at = 0.0

    def run(self) -> None:
        if self._loop_sticks():
            self._take_over()
        while self._listen(None):
            pass
        if self._heartbeat["armed"]:  # The loop is dead.
            self._stop_robot()

    def _loop_sticks(self) -> bool:
        """Watch until it does. False if it ends first."""
        heartbeat = self._heartbeat
        extended_deadline = 0.0
        while True:
            due_at = time.monotonic() + POLL_S
            if heartbeat["armed"]:
                due_at = min(due_at, heartbeat["deadline"])
            if not self._listen(due_at - time.monotonic()):
                return False
            now = time.monotonic()
            if not heartbeat["armed"]:
                if self._ignores_a_signal(now):
                    return True
            elif now >= (deadline := float(heartbeat["deadline"])):
                woke_on_time = now - due_at < OVERSLEPT_S
                if woke_on_time or extended_deadline == deadline:
                    return True
                # The whole computer stood still, and the loop has had no chance yet. It gets one for each deadline.
                extended_deadline = deadline
                time.sleep(min(2 * self._spec.period_s, 2 * POLL_S))

    def _ignores_a_signal(self, now: float) -> bool:
        """Between episodes the loop may be silent for long, but not after a signal, and not inside the task."""
        heartbeat = self._heartbeat
        if self._signals.stopping_signal():
            self._signalled_at = self._signalled_at or now
        if heartbeat["noticed"]:
            return False
        if now - max(heartbeat["beat_at"], self._woken_at) > UNRESPONSIVE_S:
            self._woken_at = now
            self._signal(WAKE)
        return self._signalled_at is not None and now - max(self._signalled_at, heartbeat["beat_at"]) > UNRESPONSIVE_S

    def _take_over(self) -> None:
        """Stop the robot, then wake the loop so that it reports the fault. If it will not wake, end it."""
        heartbeat = self._heartbeat
        heartbeat["stage"] = Stage.STOPPING
        # Spinning at real-time priority, the loop would keep the kernel's serial work off its core.
        drop_real_time_priority(self._parent.pid)
        was_armed = bool(heartbeat["armed"])
        confirmed = True
        if was_armed:
            confirmed = self._stop_robot()
        heartbeat["stage"] = Stage.STOPPED
        for _ in range(WAKES):
            self._signal(signal.SIGCONT)
            if self._wait_for(WAKE_EVERY_S, lambda: bool(heartbeat["noticed"])):
                return
            self._signal(WAKE)
        heartbeat["stage"] = Stage.ENDING
        if heartbeat["noticed"]:  # At the last moment.
            heartbeat["stage"] = Stage.STOPPED
            return
        unconfirmed = "" if confirmed else ". The stop was not confirmed, so cut the robot's power"
        self._end_the_loop(stall_message(self._spec, was_armed) + unconfirmed)

    def _end_the_loop(self, message: str) -> None:
        """Report as the loop's process would have, and end it."""
        result = self._from_loop["result"] | {"fault": message, "error": message}
        if "steps" in result:
            result["steps"] = int(self._heartbeat["steps"])
        for wire in self._wires.values():
            wire.admit_others()
        if result.get("run"):
            with suppress(ServoloopError):
                Run.open(Path(result["run"])).keep_result(result)
        _write(2, f"error: {message}\n")
        _write(self._descriptors["result"], json.dumps(result) + "\n")
        _write(self._descriptors["exit_switch"], "\n")
        if not self._wait_for(UNRESPONSIVE_S, lambda: False):
            self._signal(signal.SIGKILL)

    def _stop_robot(self) -> bool:
        """Brake it if that is safe, and disarm it. Returns whether the robot confirmed the stop."""
        self._listen(0)  # What the loop said as it armed may not have been read yet.
        return stop_every_device(self._spec, self._wires, WallClock(), self._from_loop["links"], self._heartbeat)

    def _listen(self, wait_s: float | None) -> bool:
        """False once the loop's process is done or dead."""
        lines = self._parent.listen(wait_s)
        for line in lines or []:
            self._from_loop |= json.loads(line)
        return lines is not None

    def _wait_for(self, seconds: float, condition: Callable[[], bool]) -> bool:
        """Whether the condition comes true, or the loop's process ends, in that time."""
        until = time.monotonic() + seconds
        while self._listen(POLL_S) and not condition():
            if time.monotonic() >= until:
                return False
        return True

    def _signal(self, number: int) -> None:
        if self._parent.is_alive:  # Once it is not, its pid may be another's.
            with suppress(ProcessLookupError):
                os.kill(self._parent.pid, number)


def _write(descriptor: int | None, text: str) -> None:
    if descriptor is not None:
        with suppress(OSError):
            os.write(descriptor, text.encode(errors="backslashreplace"))


def _rebuild_spec(fields: dict[str, Any]) -> RobotSpec:
    """Field by field, because `deploy --shadow --rate` may set a rate that a robot file could not, and one
    device's part may have no actuators."""
    adapters: dict[str, TypeAdapter[Any]] = {
        name: TypeAdapter(field.annotation or Any) for name, field in RobotSpec.model_fields.items()
    }
    return RobotSpec.model_construct(**{name: adapters[name].validate_python(value) for name, value in fields.items()})


def watch(parent: Parent, ports_json: str, spec_json: str, descriptors_json: str) -> None:
    spec, descriptors = _rebuild_spec(json.loads(spec_json)), json.loads(descriptors_json)
    wires = {name: SharedWire(port, descriptor) for name, (port, descriptor) in json.loads(ports_json).items()}
    try:
        for bus in spec.buses.values():
            require_bus(bus.kind)  # A bus from another package is imported while there is time.
        watcher = WatchdogProcess(parent, spec, wires, descriptors)
        with real_time_priority(PRIORITY + 1):  # Above the loop's, in case that spins on the same core.
            parent.ready()
            watcher.run()
    finally:
        for wire in wires.values():
            wire.admit_others()


if __name__ == "__main__":
    run_child(watch, has_duties=True)
