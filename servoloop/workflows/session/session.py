"""Session: all that surrounds the loop on a robot, set up in a safe order and taken down in reverse."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servoloop.controller.loop import Loop
from servoloop.controller.preflight.zero import find_zero
from servoloop.controller.recorder import Recorder
from servoloop.controller.remote.driver import RemoteDriver
from servoloop.controller.status import StatusLine
from servoloop.controller.stopping.watchdog import StopWatchdog, Stuck
from servoloop.core.errors import Fault, InputError, Interrupted, ServoloopError, describe
from servoloop.core.plant import Plant
from servoloop.core.robot import Robot
from servoloop.core.target import Target
from servoloop.formats.log_row import LogRow, columns
from servoloop.formats.run import Run
from servoloop.hardware.buses import bus_type, open_plant, require_bus
from servoloop.hardware.calibration.file import Calibration, find_calibration
from servoloop.hardware.wire import SerialWire
from servoloop.system.child import Child
from servoloop.system.clock import WallClock
from servoloop.system.realtime import real_time_priority
from servoloop.system.signals import STOPPING, deferred_signals

EMULATOR = "emulator"
SHOW_EVERY_S = 0.2
NOT_CALIBRATED = (
    "a servo robot is not armed until its signs and zeros are confirmed. Run `servoloop calibrate`, "
    'and pass its file, or LeRobot\'s, as --calibration, or name it as "bus.calibration" in the robot file'
)


@dataclass(frozen=True)
class Connection:
    port: str
    yes: bool = False
    calibration: str | Path | None = None
    via: str | None = None


def is_emulator(port: str) -> bool:
    return port.partition(":")[0] == EMULATOR


def needs_calibration(robot: Robot, port: str, calibration: Calibration | None) -> bool:
    """A servo's zero and direction depend on how it was fitted, and no reading shows a wrong one."""
    return bus_type(robot.spec.bus.kind).needs_calibration and calibration is None and not is_emulator(port)


def confirm(port: str, yes: bool, here: bool = True) -> None:
    """Ask before the port is opened, because opening it resets many boards, and with them the encoders' zero."""
    if yes or is_emulator(port):
        return
    if here and not Path(port).exists():
        raise InputError(f"cannot open the port {port}: it does not exist. Is the board plugged in?")
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on. Pass --yes if the robot is clear and at its start pose.")
    print(
        f"The robot on {port} will move. Is it clear, and at its start pose? [y/N] ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("not confirmed, so nothing was armed.")


class Session:
    """Open one with `session`. Then call `connect`, `record_into` and `take_control`, in that order.

    For a robot on another computer, call `record_into` and then `reach`.
    """

    def __init__(self, robot: Robot, stack: ExitStack, result: Callable[["Session"], dict[str, Any]]) -> None:
        self.robot, self._stack, self._result = robot, stack, result
        self.stop = stack.enter_context(deferred_signals(STOPPING))
        self._watchdog: StopWatchdog | None = None
        self.status = StatusLine()
        stack.callback(self.status.close)
        self.run: Run | None = None
        self.loop: Loop | None = None
        self.real_time = False
        self.clock = WallClock()
        self.listeners: list[Callable[[LogRow], None]] = []
        self.checks: list[Callable[[], None]] = []
        """Both run in every tick, so neither may wait. A check raises to stop the robot."""
        self._remote: RemoteDriver | None = None
        self.in_control = False
        self._show_every = max(1, round(SHOW_EVERY_S * robot.spec.rate_hz))

    def locate(self, port: str) -> str:
        """The device that `port` stands for. This starts the emulator, if it names one."""
        require_bus(self.robot.spec.bus.kind)
        if not is_emulator(port):
            return port
        emulator = Child(EMULATOR, "servoloop.emulator", self.robot.folder, port.partition(":")[2])
        self._stack.callback(emulator.close, 2.0)
        return emulator.wait_until_ready(self.stop)

    def open_wire(self, port: str) -> SerialWire:
        """For the rest of the session."""
        return self._stack.enter_context(self.holding(self.locate(port)))

    @contextmanager
    def holding(self, device: str) -> Iterator[SerialWire]:
        """Open a device, and keep other programs off it. The watchdog lets them back in if this process is killed."""
        with (
            closing(SerialWire(device, self.robot.spec.bus.baud)) as wire,
            closing(StopWatchdog(self.robot.spec, wire)) as self._watchdog,
        ):
            yield wire

    def watch(self, plant: Plant) -> Plant:
        """The plant on the open wire, as it must be driven: the watchdog stops it if this process sticks or dies."""
        assert self._watchdog
        self._watchdog.child.wait_until_ready(self.stop)
        self.checks.append(self._watchdog.child.check)
        return self._watchdog.watch(plant, lambda: self._result(self))

    def find_calibration(self, port: str, given: str | Path | None) -> Calibration | None:
        """The file that the robot file names describes the owner's build, which the emulator is not."""
        return None if is_emulator(port) and given is None else find_calibration(self.robot, given)

    def connect(self, port: str, calibration: str | Path | None = None) -> None:
        build = self.find_calibration(port, calibration)
        wire = self.open_wire(port)
        self._lacks_calibration = needs_calibration(self.robot, port, build)
        self._plant = open_plant(self.robot.spec, wire, self.clock, self.stop.check, build)
        for note in self._plant.notes:
            self.status.say(f"note: {note}")

    def record_into(self, run: Run, is_new: bool) -> None:
        """A new run is removed again if bad input turns up before the loop starts, so that its name stays free."""
        self.lock = self._stack.enter_context(run.locked())
        self.run = run

        @self._stack.push
        def discard(_kind: Any, error: BaseException | None, _traceback: Any) -> None:
            if is_new and isinstance(error, InputError) and not self.in_control:
                shutil.rmtree(run.folder)
                self.run = None

        self._recorder = Recorder(run.log, columns(self.robot))
        self._stack.push(self._finishing(self._recorder.child, self._recorder.close))
        self._recorder.child.wait_until_ready(self.stop)

    def start(self, child: Child, patience_s: float) -> str:
        """Wait for a helper process, and return its greeting. From then on its death stops the robot."""
        self._stack.push(self._finishing(child, lambda: child.close(patience_s)))
        self.checks.append(child.check)
        return child.wait_until_ready(self.stop)

    def take_control(self, arms: bool = True) -> Loop:
        """Every route to a driven robot passes here. With `arms` false, the loop may only read."""
        if arms and self._lacks_calibration:
            raise InputError(f"{NOT_CALIBRATED}.")
        plant = self.watch(self._plant)
        self.real_time = self._stack.enter_context(real_time_priority())
        if arms:
            find_zero(self.robot.spec, self._plant, self.clock, self._check)
        self.loop = Loop(self.robot, plant, self.clock, self._record, self._check)
        self.loop.say, self.in_control = self.status.say, True
        return self.loop

    def reach(self, via: str, target: Target, port: str, calibration: str | Path | None) -> RemoteDriver:
        self._remote = remote = RemoteDriver(via, self.robot.spec.period_s, self._record, self._check)
        self._stack.callback(remote.close)
        for note in remote.open(target, port, calibration):
            self.status.say(f"note: {note}")
        self.in_control = True
        return remote

    def timing(self) -> dict[str, Any]:
        loop = self.loop
        own = {
            "steps": loop.ticks.steps if loop else 0,
            "armed_seconds": round(loop.ticks.armed_s, 3) if loop else 0.0,
            "missed_ticks": loop.ticks.ticker.missed if loop else 0,
            "late_p99_us": loop.ticks.ticker.late_p99_us() if loop else None,
            "real_time_priority": self.real_time,
        }
        return (
            own | (self._remote.timing() if self._remote else {}) | {"run": str(self.run.folder) if self.run else None}
        )

    def _finishing(self, child: Child, close: Callable[[], None]) -> Callable[..., None]:
        """Let a child finish. Its own account of a failure is the better one, also if the loop saw it first."""

        def finish(_kind: Any, error: BaseException | None, _traceback: Any) -> None:
            close()
            unexplained = error is None or isinstance(error, Interrupted) or child.name in str(error)
            if child.process.returncode and unexplained and self.in_control:
                raise child.failure()

        return finish

    @contextmanager
    def supervising(self) -> Iterator[None]:
        """Around the work of a session, which the watchdog may break into. Taking it down has no time limit."""
        try:
            try:
                yield
            finally:
                if self._watchdog:
                    self._watchdog.stand_down()
        except Stuck as stuck:
            if not (self._watchdog and self._watchdog.has_stopped_the_robot):
                self.stop.check()
            raise Fault(str(stuck)) from None
        if self._watchdog and self._watchdog.has_stopped_the_robot:
            raise self._watchdog.fault()

    def _check(self) -> None:
        if self._watchdog:
            if self.loop:
                ticks = self.loop.ticks
                self._watchdog.update(ticks.steps, can_brake=not (ticks.unchecked or ticks.stepper.guard.trips[0]))
            self._watchdog.beat()
        self.stop.check()
        self._recorder.check()
        for check in self.checks:
            check()

    def _record(self, row: LogRow) -> None:
        self._recorder.record(row)
        for listener in self.listeners:
            listener(row)
        if self.status.live and row.tick % self._show_every == 0:
            spec = self.robot.spec
            values = zip(spec.sensor_names + spec.actuator_names, row.value + row.applied, strict=True)
            shown = "  ".join(f"{name} {value:+6.2f}" for name, value in values)
            missed = f"missed {self.loop.ticks.ticker.missed}" if self.loop else ""
            self.status.show(f"episode {row.episode} {row.phase:7}  {missed}  {shown}")


@contextmanager
def session(robot: Robot, result: Callable[[Session], dict[str, Any]]) -> Iterator[Session]:
    """Whatever ends the block early comes out as a ServoloopError that carries `result`."""
    stack = ExitStack()
    opened, ending = Session(robot, stack, result), {}
    try:
        try:
            with stack, opened.supervising():
                yield opened
            opened.stop.check()
        except ServoloopError:
            raise
        except Exception as error:
            raise Fault(describe(error)) from error
    except ServoloopError as error:
        error.result = result(opened) | {"fault": str(error) if isinstance(error, Fault) else None}
        ending = {"error": str(error), "fault": error.result["fault"]}
        raise
    finally:
        if opened.run and opened.in_control:
            opened.run.keep_result(result(opened) | ending)
