"""The table of buses: how to open and stop each `bus.kind` of a robot file, and what it can do.

Another package adds a bus with one Plant class and an entry point. A built-in bus also needs an entry in BUILT_IN.
"Adding a bus" in docs/reference/devices.md gives the steps of both.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import entry_points

from servoloop.core.errors import InputError, ServoloopError, describe
from servoloop.core.plant import SerialPlant
from servoloop.core.spec import RobotSpec
from servoloop.core.validation import suggest
from servoloop.hardware.calibration.file import Calibration
from servoloop.hardware.link.plant import LinkPlant, link_tick_wire_s, stop_board
from servoloop.hardware.servos.plant import ServoPlant
from servoloop.hardware.servos.stop import stop_servos
from servoloop.hardware.servos.timing import servo_tick_wire_s
from servoloop.hardware.stand_in.plant import StandInPlant, stop_stand_in
from servoloop.hardware.wire import Wire
from servoloop.system.clock import Clock

ENTRY_POINT_GROUP = "servoloop.buses"
STAND_IN_KIND = "emulated:"
"""Takes the place of another package's kind, while the emulator stands in for that bus."""
PLANT_MEMBERS = ("read", "write", "arm", "disarm", "shift_zero", "notes")


@dataclass(frozen=True)
class BusType:
    """How to use one kind of bus, and what it does by itself."""

    open: Callable[[RobotSpec, Wire, Clock, Callable[[], None], Calibration | None], SerialPlant]
    """Connects, with nothing armed. It takes the arguments of `open_plant`."""
    stop_from_outside: Callable[[RobotSpec, Wire, Clock], bool]
    """Tries once to stop a robot that another process was driving. Returns whether the robot confirmed it."""
    tick_wire_s: Callable[[RobotSpec], float | None]
    """How long one tick's read and write keep the wire busy, or None if that is not known."""
    is_built_in: bool = True
    """The emulator and `calibrate` know it, and each of its uses of the port has a deadline."""
    has_servos: bool = False
    """It is a chain of position servos, and not one board. `doctor`, `calibrate`, `init` and the emulator ask this."""
    needs_calibration: bool = False
    """A joint's zero and direction depend on how it was fitted, so a real robot is not armed without a file."""
    can_hold: bool = False
    """With `stop = "hold"`, its servos keep their torque while disarmed."""
    watchdog_needs_writes: bool = False
    """The hardware's watchdog counts from the last command, so reading alone does not keep the robot armed."""
    after_unconfirmed_stop: str = "the watchdog is left to stop it"
    """What the hardware does if a stop never reaches it. It ends "The stop was not confirmed, so ..."."""


_SERVO_CHAIN = BusType(
    open=ServoPlant,
    stop_from_outside=stop_servos,
    tick_wire_s=servo_tick_wire_s,
    has_servos=True,
    needs_calibration=True,
    can_hold=True,
)
BUILT_IN = {
    "link": BusType(
        open=LinkPlant,
        stop_from_outside=stop_board,
        tick_wire_s=link_tick_wire_s,
        can_hold=True,
        watchdog_needs_writes=True,
    ),
    # Feetech servos have no watchdog.
    "feetech": replace(_SERVO_CHAIN, after_unconfirmed_stop="Feetech servos keep their last goal"),
    "dynamixel": _SERVO_CHAIN,
}


def bus_type(kind: str) -> BusType:
    """The entry for a `bus.kind`. Any kind that is not built in is taken for another package's."""
    return STAND_IN if kind == STAND_IN_KIND else BUILT_IN.get(kind, FROM_ANOTHER_PACKAGE)


def require_bus(kind: str) -> None:
    """Refuse an unknown bus, before any port is opened."""
    if bus_type(kind) is FROM_ANOTHER_PACKAGE:
        _load_entry_point(kind)


def open_plant(
    spec: RobotSpec,
    wire: Wire,
    clock: Clock,
    check: Callable[[], None] = lambda: None,
    calibration: Calibration | None = None,
) -> SerialPlant:
    """Connect to the robot, with nothing armed. `check` may raise to give up waiting."""
    return bus_type(spec.bus.kind).open(spec, wire, clock, check, calibration)


def _open_added_bus(
    spec: RobotSpec, wire: Wire, clock: Clock, _check: Callable[[], None], calibration: Calibration | None
) -> SerialPlant:
    kind = spec.bus.kind
    plant_class = _load_entry_point(kind)
    if calibration:
        raise InputError(f'the "{kind}" bus takes no calibration file. Use "bus.options".')
    try:
        plant = plant_class(spec, wire, clock)
    except ServoloopError:
        raise
    except Exception as error:
        raise InputError(f'the "{kind}" bus cannot connect: {describe(error)}') from error
    if lacking := [name for name in PLANT_MEMBERS if not hasattr(plant, name)]:
        raise InputError(f'the plant of the "{kind}" bus has no `{lacking[0]}`. Add it.')
    return plant


def _stop_added_bus(spec: RobotSpec, wire: Wire, clock: Clock) -> bool:
    """Make a second instance of the package's Plant on the same port, and disarm that."""
    try:
        open_plant(spec, wire, clock).disarm()
    except Exception:  # Another package's code may raise anything.
        return False
    return True


def _load_entry_point(kind: str) -> Callable[[RobotSpec, Wire, Clock], SerialPlant]:
    """The Plant class that an installed package offers under the name `kind`."""
    added = {each.name.lower(): each for each in entry_points(group=ENTRY_POINT_GROUP)}
    if kind not in added:
        raise InputError(f'"bus.kind": no installed package has a bus "{kind}". {suggest(kind, [*BUILT_IN, *added])}')
    try:
        plant_class: Callable[[RobotSpec, Wire, Clock], SerialPlant] = added[kind].load()
    except Exception as error:
        raise InputError(f'cannot load the "{kind}" bus from {added[kind].value}: {describe(error)}') from error
    return plant_class


STAND_IN = BusType(
    open=StandInPlant, stop_from_outside=stop_stand_in, tick_wire_s=lambda _spec: None, is_built_in=False
)
FROM_ANOTHER_PACKAGE = BusType(
    open=_open_added_bus,
    stop_from_outside=_stop_added_bus,
    tick_wire_s=lambda _spec: None,
    is_built_in=False,
)
