"""Stops the servos on a bus, for the loop and for the process that outlives it."""

from collections.abc import Mapping, Sequence

from servoloop.core.guard.servo_effort import effort_limits
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.actuator import LIGHT_GRIP
from servoloop.hardware.servos.bus import PROTOCOLS, RegisterValues, ServoBus
from servoloop.hardware.servos.dynamixel import WATCHDOG_FIRED
from servoloop.hardware.servos.protocol import COUNTS
from servoloop.hardware.wire import Wire
from servoloop.system.clock import Clock

CONFIRM_S = 0.08
TRY_S = 0.025
UNWRITTEN_GOAL_COUNTS = 500
"""No servo stays this far from a goal that it was given."""


def is_driven(state: RegisterValues) -> bool:
    """Whether the servo is carrying out its goal register. Once its watchdog has fired, it stays where it was."""
    return bool(state["torque"]) and state.get("watchdog") != WATCHDOG_FIRED


def goal_in_force(state: RegisterValues) -> int:
    """A Feetech servo starts with a goal of 0. If torque comes on before any is written, it holds where it is."""
    is_unwritten = "lock" in state and state["goal"] == 0 and state["position"] > UNWRITTEN_GOAL_COUNTS
    return state["goal"] if is_driven(state) and not is_unwritten else state["position"]


def goal_within_lead(state: RegisterValues, lead: int) -> int:
    """The goal in force, brought within `lead` counts of the joint."""
    position = state["position"]
    return min(max(goal_in_force(state), position - lead), position + lead)


def release(bus: ServoBus, ids: Sequence[int]) -> list[int]:
    """Turn torque off. Returns the servos that did not confirm it."""
    waiting = list(ids)
    try_s, give_up_at = _patience(bus, len(ids))
    while True:
        bus.write("torque", dict.fromkeys(waiting, 0))
        states = bus.states(waiting, bus.clock.now() + try_s)
        waiting = [servo for servo in waiting if servo not in states or states[servo]["torque"]]
        if not waiting or bus.clock.now() >= give_up_at:
            return waiting


def hold(bus: ServoBus, leads: Mapping[int, int]) -> list[int]:
    """Leave each servo a goal within its lead of where it is. Returns those that did not confirm it.

    A limp servo is left limp: it may have shut itself down, and on Feetech a goal would turn it on again.
    """
    waiting = list(leads)
    try_s, give_up_at = _patience(bus, len(leads))
    goals: dict[int, int] = {}
    while True:
        states = bus.states(waiting, bus.clock.now() + try_s)
        driven = {servo: state for servo, state in states.items() if is_driven(state)}
        for servo, state in driven.items():  # The first goal chosen stays, so that a sagging joint is not followed.
            if servo not in goals:
                goals[servo] = goal_within_lead(state, leads[servo])
            elif 0 <= state["goal"] < COUNTS and state["goal"] != goals[servo]:  # It may take no goal beyond its turn.
                goals[servo] = min(max(goals[servo], 0), COUNTS - 1)
        pushing = {servo: goals[servo] for servo, state in driven.items() if state["goal"] != goals[servo]}
        # A watchdog is switched off only once its servo shows the new goal.
        watched = {servo: 0 for servo, state in driven.items() if state.get("watchdog") and servo not in pushing}
        bus.write("goal", pushing)
        bus.write("watchdog", watched)
        waiting = [servo for servo in waiting if servo not in states or servo in pushing or servo in watched]
        if not waiting or bus.clock.now() >= give_up_at:
            return [servo for servo in waiting if servo not in watched]


def _patience(bus: ServoBus, servos: int) -> tuple[float, float]:
    """How long one try may take, and the time at which to give up."""
    wire_s = bus.wire_s(servos)
    return TRY_S + wire_s, bus.clock.now() + CONFIRM_S + 2 * wire_s


def stop_servos(spec: RobotSpec, wire: Wire, clock: Clock) -> bool:
    """Stop servos that another process was driving, as the robot file says. Returns whether all confirmed it."""
    bus = ServoBus(PROTOCOLS[spec.bus.kind], wire, clock, spec.bus.baud)
    ids = [each.id or 0 for each in spec.actuators]
    leads = dict.fromkeys(ids, 0)
    for actuator, servo, limit in zip(spec.actuators, spec.assumed_servos, effort_limits(spec), strict=True):
        if servo and actuator.blocked == "hold":  # There is no time to read its own trip.
            leads[actuator.id or 0] = round(min(limit.sustained, LIGHT_GRIP * servo.full_lead) / servo.count_worth)
    unconfirmed = release(bus, ids) if spec.bus.stop == "release" else hold(bus, leads)
    return not unconfirmed
