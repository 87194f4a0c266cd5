"""JoinedPlant: a robot's several devices, as one Plant."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import Fault, InputError, describe
from servoloop.core.guard.trips.stale_clock import STALE_READINGS
from servoloop.core.plant import HEALTH, PlantFault, Readings, SerialPlant
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.actuator import Actuator
from servoloop.core.spec.devices import MAIN_BUS
from servoloop.core.spec.sensor import Sensor
from servoloop.hardware.buses import BusType, bus_type, open_plant
from servoloop.hardware.calibration.file import Calibration
from servoloop.hardware.link.plant import LinkPlant
from servoloop.hardware.sensors.device import PythonDevice, SampleSource
from servoloop.hardware.servos.plant import ServoPlant
from servoloop.hardware.wire import BusyWire, PortTaken, Wire
from servoloop.system.clock import Clock


class DeviceLost(Fault):
    """One device has failed. The plant goes on without it, so that the drives on the others can still be braked."""


class UnconfirmedStop(PlantFault):
    def __init__(self, message: str, bus: BusType) -> None:
        super().__init__(message)
        self.bus = bus


def about(device: str, text: object) -> str:
    """A message that says which device it is about. One with no such words is about `[bus]`."""
    return str(text) if device == MAIN_BUS else f'device "{device}": {text}'


@dataclass(eq=False)
class SerialDevice:
    """One bus of several. Its plant knows nothing of the others."""

    name: str
    part: RobotSpec
    wire: BusyWire
    plant: SerialPlant
    sensors: list[int]
    actuators: list[int]
    """The indices of its channels among the robot's."""
    bus: BusType = field(init=False)
    is_armed: bool = False
    time_s: float | None = None
    """Its own clock, at the last reading that every device answered."""
    stale_readings: int = 0

    def __post_init__(self) -> None:
        self.bus = bus_type(self.part.bus.kind)

    @classmethod
    def open(
        cls, spec: RobotSpec, name: str, wire: Wire, clock: Clock, connect: Callable[[RobotSpec, Wire], SerialPlant]
    ) -> "SerialDevice":
        part, busy_wire = spec.part(name), BusyWire(wire, clock)
        try:
            plant = connect(part, busy_wire)
        except InputError as error:
            raise InputError(about(name, error)) from error
        return cls(name, part, busy_wire, plant, spec.sensors_on(name), spec.actuators_on(name))


class JoinedPlant:
    """A tick's reading is lost if any bus loses its own. The first device to fail ends the run.

    From then on that device keeps its last values and gets no commands, and the plant is never armed again.
    """

    def __init__(
        self,
        spec: RobotSpec,
        buses: Sequence[SerialDevice],
        python_devices: Sequence[PythonDevice],
        clock: Clock,
        last_read: tuple[float, float] | None = None,
    ) -> None:
        """To carry on from another process, `last_read` is its last `time_s`, and when on `clock` that was read."""
        self._spec, self._clock = spec, clock
        self._buses, self._python_devices = list(buses), list(python_devices)
        self._lost: dict[str, str] = {}
        """The cause, by device."""
        self._is_armed = False
        self._time_s, self._read_at = last_read or (0.0, clock.now())
        self._fed_at = 0.0
        sensors, actuators = len(spec.sensors), len(spec.actuators)
        self._counts = np.zeros((1, sensors), dtype=np.int64)
        self._values = np.zeros((1, sensors))
        self._measured_at = np.full((1, sensors), clock.now())
        self._in_force = np.zeros((1, actuators))
        self._health: Array | None = None
        self.notes = [about(each.name, note) for each in buses for note in each.plant.notes]

    def read(self) -> Readings | None:
        replies = self._read_buses()
        now = self._clock.now()
        self._raise_any(self._take_replies(replies, now) | self._read_python_devices(self._is_armed, now))
        fresh = {each: reply for each, reply in replies.items() if isinstance(reply, Readings)}
        if len(fresh) < len(replies):
            return None
        self._raise_any(self._keep_time(fresh, now))
        health = None if self._health is None else self._health.copy()
        channels = (self._counts.copy(), self._values.copy(), self._in_force.copy())
        return Readings(np.array([self._time_s]), *channels, now - self._measured_at, health)

    def write(self, commands: Array) -> None:
        failures: dict[str, Fault] = {}
        for device in self._working_buses():
            if device.actuators:
                with _noting_failure(device.name, failures):
                    device.plant.write(commands[:, device.actuators])
        self._raise_any(failures)

    def arm(self) -> None:
        """Boards whose watchdog wants commands come last, so that the first command follows soon."""
        self._raise_any(self._read_python_devices(limits_age=True, now=self._clock.now()))
        if self._lost:
            raise PlantFault(next(iter(self._lost.values())))
        driving = [each for each in self._buses if each.actuators]
        for device in driving if len(driving) > 1 else ():  # No bus is armed if another will not take its settings.
            if isinstance(device.plant, ServoPlant):
                refusals: dict[str, Fault] = {}
                with _noting_failure(device.name, refusals):
                    device.plant.apply_settings()
                self._raise_any(refusals)
        self._is_armed = True
        for device in sorted(self._buses, key=lambda each: (bool(each.actuators), each.bus.watchdog_needs_writes)):
            failures: dict[str, Fault] = {}
            with _noting_failure(device.name, failures), self._keeping_others_awake(device):
                device.is_armed = True
                device.plant.arm()
            self._raise_any(failures)

    def disarm(self) -> None:
        """Every device is tried, whatever the others do. Drives come first, and lost devices, which are slow, last."""
        self._is_armed = False
        unconfirmed: list[UnconfirmedStop] = []
        for device in sorted(self._buses, key=lambda each: (each.name in self._lost, each.part.positional.all())):
            if not (device.actuators or device.is_armed):
                continue
            try:
                with self._keeping_others_awake(device):
                    device.plant.disarm()
            except Exception as error:  # Another package's code may raise anything.
                if device.actuators:
                    unconfirmed.append(UnconfirmedStop(about(device.name, describe(error)), device.bus))
            device.is_armed = False
        if unconfirmed:
            raise unconfirmed[0]

    def shift_zero(self, values: Array) -> None:
        for bus in self._buses:
            bus.plant.shift_zero(values[bus.sensors])
        for device in self._python_devices:
            device.shift_zero(values[device.sensors])

    def handover(self) -> dict[str, Any]:
        """What another process needs to carry on with each Link board, by device."""
        return {each.name: each.plant.handover() for each in self._buses if type(each.plant) is LinkPlant}

    def _working_buses(self) -> list[SerialDevice]:
        return [each for each in self._buses if each.name not in self._lost]

    def _read_buses(self) -> dict[SerialDevice, Readings | Fault | None]:
        """While one bus waits for its reply the next is asked, so the slowest sets the time and not their sum."""
        unasked = deque(self._working_buses())
        replies: dict[SerialDevice, Readings | Fault | None] = dict.fromkeys(unasked)

        def ask_the_rest() -> None:
            while unasked:
                device = unasked.popleft()
                try:
                    with device.wire.meanwhile(ask_the_rest):
                        replies[device] = device.plant.read()
                except PortTaken:
                    raise
                except PlantFault as fault:
                    replies[device] = fault

        ask_the_rest()
        return replies

    def _take_replies(self, replies: Mapping[SerialDevice, Readings | Fault | None], now: float) -> dict[str, Fault]:
        """Put each bus's readings in their places among the robot's. Returns the failures, by device."""
        failures: dict[str, Fault] = {}
        for device, reply in replies.items():
            if isinstance(reply, Fault):
                failures[device.name] = reply
            elif reply is not None and not np.isfinite(reply.values).all():
                failures[device.name] = Fault("it gave a reading that is not a finite number")
            elif reply is not None:
                self._counts[:, device.sensors] = reply.counts
                self._values[:, device.sensors] = reply.values
                self._measured_at[:, device.sensors] = now - reply.ages
                self._in_force[:, device.actuators] = reply.in_force
                if reply.health is not None:
                    if self._health is None:
                        self._health = np.full((*self._in_force.shape, len(HEALTH)), np.nan)
                    self._health[:, device.actuators] = reply.health
        return failures

    def _read_python_devices(self, limits_age: bool, now: float) -> dict[str, Fault]:
        """A value may grow old while the robot is disarmed, when a hand may be hiding it. Returns the failures."""
        failures: dict[str, Fault] = {}
        for device in self._python_devices:
            if device.name not in self._lost:
                with _noting_failure(device.name, failures):
                    self._values[0, device.sensors], ages = device.read(limits_age)
                    self._measured_at[0, device.sensors] = now - ages
        return failures

    def _keep_time(self, fresh: Mapping[SerialDevice, Readings], now: float) -> dict[str, Fault]:
        """Time passes by the clock of the first bus that works. Returns those whose clocks have stopped."""
        failures: dict[str, Fault] = {}
        elapsed_s = []
        for device, readings in fresh.items():
            time_s = float(readings.time_s[0])
            elapsed_s.append(now - self._read_at if device.time_s is None else time_s - device.time_s)
            is_stale = device.time_s is not None and time_s <= device.time_s
            device.stale_readings = device.stale_readings + 1 if is_stale else 0
            device.time_s = time_s
            if device.stale_readings >= STALE_READINGS:
                failures[device.name] = Fault("stale readings: the board's clock has stopped")
        self._time_s += elapsed_s[0] if elapsed_s else 0.0
        self._read_at = now
        return failures

    def _raise_any(self, failures: Mapping[str, Fault]) -> None:
        """Give up these devices. The kind of fault tells the loop whether it may still brake."""
        if failures:
            self._lost |= {name: about(name, fault) for name, fault in failures.items()}
            working = {each.name for each in self._working_buses()}
            kind = DeviceLost if can_brake_with(self._spec, working) else PlantFault
            raise kind(self._lost[next(iter(failures))]) from next(iter(failures.values()))

    @contextmanager
    def _keeping_others_awake(self, slow: SerialDevice) -> Iterator[None]:
        """Arming or disarming one bus can outlast the watchdog of another that is armed. That is told to stay."""

        def feed_watchdogs() -> None:
            if self._clock.now() - self._fed_at < self._spec.period_s:
                return
            for device in self._working_buses():
                if device is not slow and device.is_armed and device.actuators:
                    with suppress(PlantFault):  # The next tick, or its own disarming, finds what is wrong.
                        readings = device.plant.read()
                        if readings is not None:
                            device.plant.write(readings.in_force * device.part.positional)
            self._fed_at = self._clock.now()

        with slow.wire.meanwhile(feed_watchdogs):
            yield


@contextmanager
def _noting_failure(name: str, failures: dict[str, Fault]) -> Iterator[None]:
    try:
        yield
    except PortTaken:
        raise
    except Fault as fault:
        failures[name] = fault


def braking_channels(spec: RobotSpec, devices: set[str]) -> list[Actuator | Sensor]:
    """The drives on these devices that a sudden stop brakes, and the sensors by which it does."""
    drives = [each for each in spec.actuators if each.device in devices and each.sensor and each.brake_gain]
    needed = {each.sensor for each in drives} | {name for each in drives if each.travel for name in each.travel.sway}
    return [*drives, *(each for each in spec.sensors if each.name in needed)]


def can_brake_with(spec: RobotSpec, devices: set[str]) -> bool:
    """Whether these devices have a drive to brake, and every sensor that this takes."""
    channels = braking_channels(spec, devices)
    return bool(channels) and all(each.device in devices for each in channels)


def open_devices(
    spec: RobotSpec,
    wires: Mapping[str, Wire],
    sources: Mapping[str, SampleSource],
    clock: Clock,
    check: Callable[[], None] = lambda: None,
    calibration: Calibration | None = None,
) -> SerialPlant:
    """Connect to each of the robot's devices, with nothing armed. With only `[bus]`, the plant is that bus's own."""
    if not spec.devices:
        return open_plant(spec, wires[MAIN_BUS], clock, check, calibration)

    def connect(part: RobotSpec, wire: Wire) -> SerialPlant:
        return open_plant(part, wire, clock, check, calibration if bus_type(part.bus.kind).is_built_in else None)

    buses = [SerialDevice.open(spec, name, wires[name], clock, connect) for name in spec.buses]
    python_devices = [PythonDevice(spec, name, sources[name], clock, calibration) for name in spec.python_devices]
    return JoinedPlant(spec, buses, python_devices, clock)
