"""The Driver behind `--via`: the loop and its recorder run on the robot's computer, at the far end of a command."""

import base64
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from servoloop.controller.driver import Play
from servoloop.controller.remote.message_stream import BEAT_S, SILENCE_S, LinkLost, MessageStream
from servoloop.core.arrays import Array
from servoloop.core.errors import Fault, InputError
from servoloop.core.target import Target
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import LogRow
from servoloop.formats.policy.file import Policy
from servoloop.formats.robot_folder import robot_files

PROTOCOL = 3
OPENING_S = 120.0
"""Time to log in, start, greet the board and find its zero."""
LOADING_S = 10.0
"""For how long the other end may be silent while it loads a policy, disarmed. A walker's holds megabytes of probes."""
CLOSING_S = 5.0


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


class RemoteDriver:
    """`record` gets each of the robot's rows. `check` raises to stop."""

    def __init__(self, via: str, period_s: float, record: Callable[[LogRow], None], check: Callable[[], None]) -> None:
        self._via, self._record, self._check = via, record, check
        self._period_s = period_s
        self._reported: dict[str, Any] = {}
        """The other end's last account of its timing."""
        self._rows = 0
        self._loaded: bytes | None = None
        """The policy that the other end holds."""
        try:
            # Ctrl-C must not kill the link before the robot's last steps have come over it.
            self._process = subprocess.Popen(
                [*shlex.split(via), "servoloop", "agent"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
            )
        except (OSError, ValueError) as error:
            raise InputError(f'cannot run --via "{via}": {error}.') from error
        assert self._process.stdin and self._process.stdout
        self._stream = MessageStream(
            self._process.stdout.fileno(), self._process.stdin.fileno(), "the robot's computer"
        )

    def open(self, target: Target, ports: list[str], calibration: str | Path | None) -> list[str]:
        """Send the robot folder, and have the ports opened. Returns the other end's notes."""
        assert target.robot
        try:
            files = {str(name): encode(path.read_bytes()) for name, path in robot_files(target.robot.folder).items()}
            calibrated = None if calibration is None else encode(Path(calibration).read_bytes())
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
        self._stream.send(
            protocol=PROTOCOL, target=target.name.model_dump(), files=files, port=ports, calibration=calibrated
        )
        try:
            notes: list[str] = self._await("opened", OPENING_S)
        except LinkLost as fault:
            raise InputError(f"{fault}. Does `{self._via} servoloop --help` work?") from fault
        return notes

    def play(self, policy: Policy, order: Play) -> tuple[Episode | None, float]:
        if policy.data != self._loaded:
            self._stream.send(policy=encode(policy.data))
            self._await("loaded", LOADING_S)
            self._loaded = policy.data
        self._stream.send(play=order.model_dump())
        episode, armed_s = self._await("played")
        return TypeAdapter(Episode).validate_python(episode) if episode else None, armed_s

    def wait_disarmed(self, until: Callable[[], bool]) -> None:
        while not until():
            self._check()
            self._receive(SILENCE_S)

    def steer(self, goal: Array, finish: bool) -> None:
        """As LocalDriver's. The other end lets the goal fall to zero unless this is called again soon."""
        self._stream.send(steer=goal.tolist(), finish=finish)

    def timing(self) -> dict[str, Any]:
        """As the other end last reported it, with the rows that have come since."""
        since_s = (self._rows - self._reported.get("steps", 0)) * self._period_s
        return self._reported | {"steps": self._rows, "armed_seconds": self._reported.get("armed_seconds", 0) + since_s}

    def close(self) -> None:
        """Have the robot stopped, and take in its last steps. Raises what the other end says went wrong in that."""
        self._stream.send(stop=True)
        until = time.monotonic() + CLOSING_S
        try:
            with suppress(LinkLost):
                while time.monotonic() < until:
                    self._receive(SILENCE_S)
        finally:
            with self._process:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(SILENCE_S)
                self._process.kill()

    def _await(self, key: str, silence_s: float = SILENCE_S) -> Any:
        while True:
            heard = self._receive(silence_s)
            if key in heard:
                return heard[key]
            self._check()

    def _receive(self, silence_s: float) -> dict[str, Any]:
        """Record the rows that have come, raise any error that has, and return the messages merged into one."""
        heard: dict[str, Any] = {}
        for message in self._stream.receive(BEAT_S / 2, silence_s):
            if "row" in message:
                self._record(LogRow(**message["row"]))
                self._rows += 1
            heard |= message
        self._reported = heard.get("timing", self._reported)
        if "error" in heard:
            kind = InputError if heard["code"] == InputError.exit_code else Fault
            raise kind(heard["error"])
        return heard
