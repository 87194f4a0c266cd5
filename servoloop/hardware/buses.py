"""Finds the Plant for a robot file's `bus.kind`: one of ours, or one that another package adds."""

from collections.abc import Callable
from importlib.metadata import entry_points

from servoloop.core.errors import InputError, ServoloopError, describe
from servoloop.core.plant import SerialPlant
from servoloop.core.spec import SERVO_BUSES, RobotSpec
from servoloop.core.validation import suggest
from servoloop.hardware.calibration.file import Calibration
from servoloop.hardware.link.frames import FRAMING, Layout
from servoloop.hardware.link.plant import LinkPlant
from servoloop.hardware.servos.bus import PROTOCOLS, read_s
from servoloop.hardware.servos.plant import ServoPlant
from servoloop.hardware.wire import Wire
from servoloop.system.clock import Clock

GROUP = "servoloop.buses"
BUILT_IN: dict[str, type[LinkPlant] | type[ServoPlant]] = {"link": LinkPlant, **dict.fromkeys(SERVO_BUSES, ServoPlant)}
MEMBERS = ("read", "write", "arm", "disarm", "shift_zero", "notes")


def open_plant(
    spec: RobotSpec,
    wire: Wire,
    clock: Clock,
    check: Callable[[], None] = lambda: None,
    calibration: Calibration | None = None,
) -> SerialPlant:
    """Connect to the robot, with nothing armed. `check` may raise to give up waiting."""
    kind = spec.bus.kind
    if kind in BUILT_IN:
        return BUILT_IN[kind](spec, wire, clock, check, calibration)
    build = added_bus(kind)
    if calibration:
        raise InputError(f'the "{kind}" bus takes no calibration file. Use "bus.options".')
    try:
        plant = build(spec, wire, clock)
    except ServoloopError:
        raise
    except Exception as error:
        raise InputError(f'the "{kind}" bus cannot connect: {describe(error)}') from error
    if lacking := [name for name in MEMBERS if not hasattr(plant, name)]:
        raise InputError(f'the plant of the "{kind}" bus has no `{lacking[0]}`. Add it.')
    return plant


def tick_wire_s(spec: RobotSpec) -> float | None:
    """How long one tick's read and write keep the wire busy. None for a bus from another package."""
    baud, actuators = spec.bus.baud, len(spec.actuators)
    if spec.bus.kind in SERVO_BUSES:
        protocol = PROTOCOLS[spec.bus.kind]
        goals = protocol.encode(protocol.sync_write("goal", dict.fromkeys(range(actuators), 0)))
        return read_s(protocol, baud, actuators) + 10 * len(goals) / baud
    layout = Layout(len(spec.sensors), actuators)
    return 10 * (layout.read_bytes + layout.write.size + FRAMING) / baud if spec.bus.kind == "link" else None


def require_bus(kind: str) -> None:
    """Refuse an unknown bus, before any port is opened."""
    if kind not in BUILT_IN:
        added_bus(kind)


def added_bus(kind: str) -> Callable[[RobotSpec, Wire, Clock], SerialPlant]:
    added = {each.name.lower(): each for each in entry_points(group=GROUP)}
    if kind not in added:
        raise InputError(f'"bus.kind": no installed package has a bus "{kind}". {suggest(kind, [*BUILT_IN, *added])}')
    try:
        build: Callable[[RobotSpec, Wire, Clock], SerialPlant] = added[kind].load()
    except Exception as error:
        raise InputError(f'cannot load the "{kind}" bus from {added[kind].value}: {describe(error)}') from error
    return build
