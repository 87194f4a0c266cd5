"""Background: a user's program's end of a loop that runs in a process of its own."""

import atexit
import json
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from servoloop.core.errors import Fault, InputError, Interrupted, ServoloopError
from servoloop.core.spec import RobotSpec
from servoloop.core.validation import Table
from servoloop.system.child import POLL_S, Child
from servoloop.system.ipc.mailbox import Mailbox
from servoloop.system.ipc.memory import memory_file
from servoloop.system.ipc.signal_log import SignalLog
from servoloop.system.posix import require_posix
from servoloop.system.signals import StopRequest
from servoloop.workflows.out_folder import new_folder
from servoloop.workflows.session.port_names import Ports, port_options

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
CLOSE_S = 45.0
"""The time to finish the log, beyond that of the last reset."""


class GivenTarget(Table):
    """A robot folder or a name. As everywhere, a Path is a folder even if a bundled robot has its name."""

    text: str
    is_path: bool

    @classmethod
    def of(cls, given: str | Path) -> "GivenTarget":
        return cls(text=str(given), is_path=not isinstance(given, str))

    def given(self) -> str | Path:
        return Path(self.text) if self.is_path else self.text


class LoopOptions(Table):
    """What the loop's process is started with. With no `policy`, it serves the episodes of a RealRobotEnv."""

    policy: str | None
    target: GivenTarget | None
    port: list[str]
    calibration: str | None
    out: str
    goal: list[float]
    descriptors: dict[str, int]


class Background:
    """It holds no port, and leaves the program's signal handlers and garbage collector as they are.

    The loop stops the robot by itself if this process dies, is suspended, or gets a signal that ends a command.
    """

    def __init__(
        self,
        spec: RobotSpec,
        target: str | Path | None,
        port: Ports,
        *,
        yes: bool,
        out: str | Path | None,
        calibration: str | Path | None,
        policy: str | Path | None = None,
        goal: list[float] | None = None,
    ) -> None:
        require_posix("driving a robot")
        from servoloop.workflows.session.port import confirm  # Only POSIX can import it.

        self.run = new_folder(out, "deploy")
        confirm(port, yes)
        self._patience_s = spec.episode.reset_s + CLOSE_S
        self._failure: ServoloopError | None = None
        self._has_ended = False
        self._has_raised_failure = False
        self._is_closed = False
        self._receiving = threading.RLock()
        self._signals = SignalLog()
        memories = {name: memory_file(name) for name in ("goal", "state")}
        try:
            self.goal, self.state = Mailbox(memories["goal"]), Mailbox(memories["state"])
            options = LoopOptions(
                policy=None if policy is None else str(policy),
                target=None if target is None else GivenTarget.of(target),
                port=port_options(port),
                calibration=None if calibration is None else str(calibration),
                out=str(self.run),
                goal=goal or [],
                descriptors=memories | {"signals": self._signals.descriptor},
            )
            arguments = ("servoloop.workflows.session.loop_process", options.model_dump_json())
            self._child = Child("loop", *arguments, environment=ONE_THREAD, shares=tuple(options.descriptors.values()))
        except BaseException:
            self._signals.close()
            raise
        finally:
            for descriptor in memories.values():
                os.close(descriptor)
        atexit.register(self._close_at_exit)
        give_up = self._child.process.kill  # Until it is told to open the port, there is nothing to stop.
        try:
            self._child.wait_until_ready(StopRequest())
            give_up = self._child.process.terminate
            self.send(open=True)
            while not self.hear(POLL_S):
                pass
        except BaseException:
            give_up()
            with suppress(ServoloopError):
                self.close()
            raise

    def send(self, **order: Any) -> None:
        self._require_owner()
        if not self._is_closed:
            self._child.send(json.dumps(order))  # If the loop has gone, `hear` says why.

    def hear(self, wait_s: float = 0.0) -> list[dict[str, Any]]:
        """The loop's messages. Raises what has stopped the robot, if anything has."""
        self._require_owner()
        messages = self._take(wait_s)
        self.raise_any_failure()
        return messages

    def raise_any_failure(self) -> None:
        if self._failure and self._child.is_ours:
            self._has_raised_failure = True
            raise self._failure

    def close(self, is_unwinding: bool = False) -> None:
        """Bring the robot to rest, disarm it, and finish the log. Raises a failure that `hear` has not yet.

        A program that `is_unwinding` from an exception, such as KeyboardInterrupt, is not told of the signal again.
        In a forked process this does nothing.
        """
        if self._is_closed or not self._child.is_ours:
            return
        atexit.unregister(self._close_at_exit)
        try:
            self._child.dismiss()
            self._await_end()
        except BaseException:  # From a signal's handler. The program gets it once the robot has stopped.
            self._child.process.send_signal(signal.SIGINT)
            self._await_end()
            raise
        finally:
            self._signals.close()
            self._is_closed = True
        if not self._has_raised_failure and not (is_unwinding and isinstance(self._failure, Interrupted)):
            self.raise_any_failure()

    def _close_at_exit(self) -> None:
        self.close(is_unwinding=True)

    def _await_end(self) -> None:
        self._child.wait(self._patience_s)
        with self._receiving:
            self._take(0.0)
            self._child.close(0.0)
            self._has_ended = True

    def _take(self, wait_s: float) -> list[dict[str, Any]]:
        with self._receiving:
            if self._has_ended:
                return []
            has_died = self._child.process.poll() is not None
            messages = [json.loads(line) for line in self._child.hear(wait_s) if line.startswith("{")]
            if last := next((message for message in messages if "error" in message), None):
                self._has_ended = True
                self._failure = _failure_from(last)
            elif has_died:
                self._has_ended = True
                self._failure = self._child.failure()
            return messages

    def _require_owner(self) -> None:
        if not self._child.is_ours:
            raise InputError("only the process that opened the robot can use it, and this one was forked from that.")


def _failure_from(message: dict[str, Any]) -> ServoloopError | None:
    """The loop's last message is a command's result, with the `error` and the exit `code` that it would have had."""
    text = message.pop("error")
    code = message.pop("code", Fault.exit_code)
    if text is None:
        return None
    failure: ServoloopError
    if code > 128:  # As in a shell, 128 plus the number of a signal.
        failure = Interrupted(code - 128)
    elif code == InputError.exit_code:
        failure = InputError(text)
    else:
        failure = Fault(text)
    failure.result = message
    return failure
