"""Helper processes that say when they are ready, say why they failed, and end when their parent does."""

import ctypes
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from servoloop.core.errors import Fault, InputError, describe
from servoloop.system.ipc.lines import Lines, ThreadedLines, readable
from servoloop.system.posix import IS_POSIX
from servoloop.system.signals import ENDING, StopRequest, existing
from servoloop.system.streams import forgiving_streams

READY, FAILED = "ready ", "failed "
POLL_S = 0.05
PARENT_POLL_S = 0.01
PARENT_VARIABLE = "SERVOLOOP_PARENT"
"""Holds the parent's pid, and both ends of the pipe on which it says that it is done."""
PR_SET_PDEATHSIG = 1
KILL_GROUP_AFTER_PARENT = "read -r nothing; sleep 1; kill -s KILL -- -{group}"
"""The parent never writes to standard input, so the read ends when it closes that or dies."""
NEW_WINDOWS_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


class ChildFailed(Fault):
    """A child process has died, or no longer does its job."""

    def __init__(self, message: str, child_name: str = "") -> None:
        super().__init__(message)
        self.child_name = child_name


class Killed(ChildFailed):
    """A child was ended from outside, as when memory runs out."""


class Child:
    """The parent's end. The child has a process group of its own, so that Ctrl-C reaches the parent alone, which first
    stops the robot. It ends when the parent closes it, or dies.

    Neither of those relies on a pipe being closed, because a process that the parent forks keeps the pipes open.
    Windows has no fork, so there both do. There a child `shares` no descriptors, and `send` waits if the pipe is full.
    """

    def __init__(
        self,
        name: str,
        module: str,
        *arguments: str | Path,
        environment: dict[str, str] | None = None,
        shares: tuple[int, ...] = (),
        python: str = sys.executable,
    ):
        self.name = name
        self._cause: str | None = None
        self._is_starting = False
        self._owner = os.getpid()
        # Both processes hold both ends, so that nothing but a dismissal makes it readable.
        self._dismissal = os.pipe() if IS_POSIX else ()
        about_parent = " ".join(map(str, (self._owner, *self._dismissal)))
        inherited = {"PYTHONPATH": os.pathsep.join(sys.path), PARENT_VARIABLE: about_parent}
        self.process = subprocess.Popen(
            [python, "-P", "-m", module, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0 if IS_POSIX else None,
            creationflags=NEW_WINDOWS_GROUP,
            pass_fds=(*self._dismissal, *shares),
            env={**os.environ, **inherited, **(environment or {})},
        )
        assert self.process.stdin and self.process.stdout
        self.input, self._output = self.process.stdin, self.process.stdout
        self._heard = (Lines if IS_POSIX else ThreadedLines)(self._output.fileno())
        if IS_POSIX:
            os.set_blocking(self.input.fileno(), False)

    @property
    def is_ours(self) -> bool:
        """False in a process that was forked from the one that started the child."""
        return os.getpid() == self._owner

    def wait_until_ready(self, stop: StopRequest) -> str:
        """Return what the child has to tell. One that fails before this was given bad input."""
        self._is_starting = True
        has_ended = False
        lines = self._heard.read(POLL_S)
        while lines == [] and not has_ended:
            stop.check()
            has_ended = self.process.poll() is not None
            lines = self._heard.read(POLL_S)  # Also once it has ended, for its last words.
        self._is_starting = False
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
        except OSError:
            return False

    def check(self) -> None:
        """Raise if the child has ended. Never waits."""
        if self.process.poll() is not None:
            raise self.failure()

    def last_words(self) -> str | None:
        """What a child that has ended gave as the cause."""
        if not self._output.closed:
            self.hear(0.0 if IS_POSIX else POLL_S)  # A thread may still be reading them.
        return self._cause

    def failure(self) -> ChildFailed:
        """Why the child has ended, in its own words if it left any."""
        self.last_words()
        code = self.process.returncode
        if code < 0:
            return Killed(f"the {self.name} died: {self._cause or f'signal {-code}'}", self.name)
        return ChildFailed(f"the {self.name} died: {self._cause or f'exit code {code}'}", self.name)

    def dismiss(self) -> None:
        """Tell the child that no more will be sent. Never waits."""
        if not self.is_ours or self.input.closed:
            return
        if self._dismissal:
            os.write(self._dismissal[1], b"\n")
        self.input.close()
        for descriptor in self._dismissal:
            os.close(descriptor)
        if IS_POSIX:
            self.process.send_signal(signal.SIGCONT)

    def wait(self, patience_s: float) -> None:
        """Until the child has ended. It is killed if that takes longer than `patience_s`."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience_s)
        self.process.kill()
        self.process.wait()

    def close(self, patience_s: float) -> None:
        """Let the child finish its work, and kill it if it takes longer than `patience_s`."""
        if not self.is_ours or self._output.closed:
            return
        self.dismiss()
        # One that was given up on as it started has nothing to finish, and may be stuck in a user's code.
        self.wait(0.0 if self._is_starting else patience_s)
        self.hear()
        self._output.close()


class Parent:
    """The child's end."""

    def __init__(self, has_duties: bool = False) -> None:
        """Unless it `has_duties` from the start, a child whose parent goes before it is ready ends at once."""
        self.pid, *dismissal = map(int, os.environ.pop(PARENT_VARIABLE).split())
        self._done = dismissal[:1]
        self._heard = Lines(0) if IS_POSIX else _lines_in_place_of_standard_input()
        # Whatever else prints, a user's task included, must not be taken for a message.
        self.descriptor = os.dup(1)
        """Where `say` writes."""
        os.dup2(2, 1)
        self._is_ready = False
        if not has_duties:
            threading.Thread(target=self._end_if_abandoned, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        """The kernel gives an orphan another parent."""
        if isinstance(self._heard, ThreadedLines):
            return not self._heard.has_closed
        return os.getppid() == self.pid

    @property
    def is_done(self) -> bool:
        """Whether it has dismissed this child, as opposed to dying. On Windows the two look alike."""
        if isinstance(self._heard, ThreadedLines):
            return self._heard.has_closed
        return bool(readable(self._done, 0))

    def _end_if_abandoned(self) -> None:
        """Until it is ready, a child has nothing to finish, and may be too busy to listen."""
        while not self._is_ready and self.is_alive and not self.is_done:
            time.sleep(POLL_S)
        if not self._is_ready:
            os._exit(0)

    def die_with_it(self) -> None:
        """Have this process killed when the parent dies, however stuck it is: by Linux's kernel, or else a shell."""
        if prctl := getattr(ctypes.CDLL(None), "prctl", None):
            prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        else:
            subprocess.Popen(KILL_GROUP_AFTER_PARENT.format(group=os.getpid()), shell=True)
        if not self.is_alive:
            os._exit(0)

    def ready(self, message: str = "") -> None:
        self._is_ready = True
        self.say(f"{READY}{message}")

    def say(self, line: str) -> None:
        with suppress(BrokenPipeError if IS_POSIX else OSError):
            os.write(self.descriptor, f"{line}\n".encode())

    def listen(self, wait_s: float | None) -> list[bytes] | None:
        """The whole lines that have arrived, or None once the parent is done or dead."""
        if isinstance(self._heard, ThreadedLines):
            return self._heard.read(wait_s)
        until = math.inf if wait_s is None else time.monotonic() + wait_s
        while True:
            was_alive = self.is_alive  # Asked first, so that all that it wrote before it died is still read.
            waiting = readable([0, *self._done], min(until - time.monotonic(), PARENT_POLL_S))
            if 0 in waiting:
                return self._heard.read(0)
            if waiting or not was_alive:
                return self._heard.read(0) or None
            if time.monotonic() >= until:
                return []


def _lines_in_place_of_standard_input() -> ThreadedLines:
    """On Windows, a library that looks at standard input as it loads would hang for as long as a thread reads that."""
    lines = ThreadedLines(0)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123 (It is a device.)
        os.dup2(nothing.fileno(), 0)
    return lines


def run_child(work: Callable[..., None], has_duties: bool = False) -> NoReturn:
    """Call `work(parent, *arguments)`, and hand a failure to the parent as one line."""
    # A service manager signals every process at once. The children must outlast the parent's safe stop.
    # A terminal may also send SIGTTOU, which would suspend a child for writing to it.
    for number in (*ENDING, *existing("SIGTTOU")):
        signal.signal(number, signal.SIG_IGN)
    parent = Parent(has_duties)
    try:
        with forgiving_streams():
            work(parent, *sys.argv[1:])
    except Exception as error:
        parent.say(FAILED + " ".join(describe(error).split())[:2000])
        os._exit(1)  # No clean-up: SQLite would try to write to the disk that has just filled.
    sys.exit(0)
