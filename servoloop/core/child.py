"""Helper processes that say when they are ready, say why they failed, and end when their parent does."""

import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from servoloop.core.errors import Fault, InputError, describe
from servoloop.core.lines import Lines
from servoloop.core.signals import ENDING, StopRequest

READY, FAILED = "ready ", "failed "
POLL_S = 0.05


class Killed(Fault):
    """A child was ended from outside, as when memory runs out."""


class Child:
    """The parent's end. The child has a process group of its own, so that Ctrl-C reaches the parent alone, which first
    stops the robot. It ends when its standard input does, which also happens when the parent is killed."""

    def __init__(
        self,
        name: str,
        module: str,
        *arguments: str | Path,
        environment: dict[str, str] | None = None,
        shares: tuple[int, ...] = (),
    ):
        self.name = name
        self._cause: str | None = None
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
            pass_fds=shares,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(environment or {})},
        )
        assert self.process.stdin and self.process.stdout
        self.input, self._output = self.process.stdin, self.process.stdout
        self._heard = Lines(self._output.fileno())
        os.set_blocking(self.input.fileno(), False)

    def wait_until_ready(self, stop: StopRequest) -> str:
        """Return what the child has to tell. One that fails before this was given bad input."""
        while (lines := self._heard.read(POLL_S)) == []:
            stop.check()
        line = lines[0].decode(errors="replace") if lines else f"the {self.name} died as it started."
        if not line.startswith(READY):
            raise InputError(line.removeprefix(FAILED))
        return line.removeprefix(READY)

    def hear(self, wait_s: float = 0.0) -> list[str]:
        """What the child has said since it was last heard, less its last words, which `failure` gives."""
        lines = [line.decode(errors="replace") for line in self._heard.read(wait_s) or []]
        self._cause = next((line.removeprefix(FAILED) for line in lines if line.startswith(FAILED)), self._cause)
        return [line for line in lines if not line.startswith(FAILED)]

    def send(self, line: str) -> bool:
        """Never waits. False if the child is gone, or so far behind that the pipe is full."""
        data = f"{line}\n".encode()
        try:
            return self.input.write(data) == len(data)
        except BrokenPipeError:
            return False

    def check(self) -> None:
        """Raise if the child has ended. Never waits."""
        if self.process.poll() is not None:
            raise self.failure()

    def failure(self) -> Fault:
        if not self._output.closed:
            self.hear()
        code = self.process.returncode
        kind = Killed if code < 0 else Fault
        return kind(f"the {self.name} died: {self._cause or (f'signal {-code}' if code < 0 else f'exit code {code}')}")

    def close(self, patience_s: float) -> None:
        """Let the child finish its work, and kill it if it takes longer than `patience_s`."""
        self.input.close()
        self.process.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience_s)
        self.process.kill()
        self.process.wait()
        self.hear()
        self._output.close()


class Parent:
    """The child's end."""

    def __init__(self) -> None:
        self._heard = Lines(0)
        # Whatever else prints, a user's task included, must not be taken for a message.
        self._output = os.dup(1)
        os.dup2(2, 1)
        self._is_ready = False
        threading.Thread(target=self._end_if_abandoned, daemon=True).start()

    def _end_if_abandoned(self) -> None:
        """Until it is ready, a child has nothing to finish, and may be too busy to listen."""
        hang_up = select.poll()
        hang_up.register(0, select.POLLHUP)
        hang_up.poll()
        if not self._is_ready:
            os._exit(0)

    def ready(self, message: str = "") -> None:
        self._is_ready = True
        self.say(f"{READY}{message}")

    def say(self, line: str) -> None:
        with suppress(BrokenPipeError):
            os.write(self._output, f"{line}\n".encode())

    def listen(self, wait_s: float | None) -> list[bytes] | None:
        """The whole lines that have arrived, or None once the parent is done or dead."""
        return self._heard.read(wait_s)


def run_child(work: Callable[..., None]) -> NoReturn:
    """Call `work(parent, *arguments)`, and hand a failure to the parent as one line."""
    # A service manager signals every process at once. The children must outlast the parent's safe stop.
    for number in ENDING:
        signal.signal(number, signal.SIG_IGN)
    parent = Parent()
    try:
        work(parent, *sys.argv[1:])
    except Exception as error:
        parent.say(FAILED + " ".join(describe(error).split())[:2000])
        os._exit(1)  # No clean-up: SQLite would try to write to the disk that has just filled.
    sys.exit(0)
