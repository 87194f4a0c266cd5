"""Stream: the loop's end of the process in which a Python device's generator runs."""

import json
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from servoloop.core.errors import Fault, InputError
from servoloop.core.spec import RobotSpec
from servoloop.hardware.sensors.samples import Samples
from servoloop.system.child import Child
from servoloop.system.ipc.mailbox import Mailbox
from servoloop.system.ipc.memory import memory_file
from servoloop.system.realtime import drop_real_time_priority, real_time_priority

PROCESS_MODULE = "servoloop.hardware.sensors.stream_process"
UNBUFFERED = {"PYTHONUNBUFFERED": "1"}
"""So that what the generator prints is seen at once."""
NICENESS = 5
"""So that the loop comes first even where it cannot have real-time priority."""
POLL_S = 0.01
FIRST_SIGHT_S = 3.0
"""Once a device yields values, the least time that each of its sensors has to appear."""
CLOSE_S = 1.0


class Stream:
    """The process posts its Samples in shared memory, so the loop never waits for it, however it behaves."""

    def __init__(self, spec: RobotSpec, name: str, file: Path, function: str, arguments: Sequence[str] = ()) -> None:
        """Start calling `function(*arguments)` of `file` for the device `name`."""
        if not file.is_file():
            raise InputError(f'device "{name}": {file} does not exist. Check its "source".')
        self._name, self._file = name, file
        self._start_s = spec.devices[name].start_s
        self._first_sight_s = max(FIRST_SIGHT_S, spec.max_age_s[spec.sensors_on(name)].max())
        self._started_at = time.monotonic()
        self._names = [spec.sensor_names[index] for index in spec.sensors_on(name)]
        self._has_started = False
        memory = memory_file("samples")
        try:
            self._mailbox = Mailbox(memory)
            what_to_run = (file.absolute(), function, json.dumps(list(arguments)), json.dumps(self._names), str(memory))
            self.child = Child("process", PROCESS_MODULE, *what_to_run, environment=UNBUFFERED, shares=(memory,))
        finally:
            os.close(memory)
        _yield_to_the_loop(self.child.process.pid)

    def newest(self) -> Samples:
        """Never waits. Raises a Fault, with the cause, once the process has ended."""
        if self.child.process.poll() is not None:
            raise Fault(self.child.last_words() or str(self.child.failure()))
        posted = self._mailbox.newest()
        return Samples(**posted) if posted else Samples.empty(self._names)

    def wait_until_ready(self, check: Callable[[], None]) -> None:
        """Until each sensor has been yielded once. A device that fails before that is bad input."""
        give_up_at = self._started_at + self._start_s
        while True:
            check()
            try:
                samples = self.newest()
            except Fault as fault:
                raise InputError(f'device "{self._name}": {fault}') from fault
            if not samples.missing:
                self._has_started = True
                return
            if len(samples.missing) < len(self._names):
                give_up_at = min(give_up_at, time.monotonic() + self._first_sight_s)
            if time.monotonic() > give_up_at:
                raise InputError(f'device "{self._name}": {self._file} {self._what_is_lacking(samples)}')
            time.sleep(POLL_S)

    def close(self) -> None:
        """Let the generator clean up at its next yield, and end any programs that it has started."""
        self.child.close(CLOSE_S if self._has_started else 0.0)
        if self.child.is_ours:
            with suppress(OSError):
                os.killpg(self.child.process.pid, signal.SIGKILL)

    def _what_is_lacking(self, samples: Samples) -> str:
        if samples.yields:
            return f'has never yielded "{samples.missing[0]}". Each sensor needs a first value before the robot moves.'
        return f'yielded nothing in {self._start_s:g} s. If it needs longer to start, raise "start_s".'


def _yield_to_the_loop(pid: int) -> None:
    """A process inherits real-time priority, and one that hogs a core with it would keep the loop off that core."""
    drop_real_time_priority(pid)
    with real_time_priority() as loop_will_have_it, suppress(OSError):
        if not loop_will_have_it:  # Otherwise a niceness would only let a busy learner starve the sensor.
            os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS)
