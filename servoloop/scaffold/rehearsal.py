"""Rehearses in simulation what the real loop will do: the wiring check, the reset, the limits and a sudden stop."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from servoloop.controller.loop import Act, Loop
from servoloop.controller.preflight.start_pose import StartPoseFault, explain_unready
from servoloop.core.arrays import Array
from servoloop.core.errors import Fault
from servoloop.core.guard.limit import Trip
from servoloop.core.guard.sway import Sway
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.emulator.direct import DirectPlant
from servoloop.emulator.preset import Preset
from servoloop.formats.log_row import LogRow, Phase

ACTING_S = 2.0
COASTING_S = 2.0
SETTLING_S = 0.6
WAITING_S = 10.0
RANDOM_ACTION_S = 0.2
"""How long an untrained policy is taken to keep an action."""


class SuddenStop(Exception):
    """Stands for a signal."""


class Rehearsal:
    """One simulated robot under the real loop."""

    def __init__(self, robot: Robot, preset: Preset) -> None:
        self._robot = robot
        self.plant = DirectPlant(robot, preset)
        self.loop = Loop(robot, self.plant, self.plant, lambda row: None, lambda: None)

    def play(self, act: Act, is_over: Callable[[float], bool], suddenly: bool) -> None:
        """Play one episode, until `is_over` is true of the seconds for which `act` has been in control.

        With `suddenly` it then ends as on a signal, and otherwise in the usual way.
        """
        ticks = 0
        finished = False

        def watch(row: LogRow, _observation: Array) -> None:
            nonlocal ticks, finished
            ticks += 1
            finished = is_over(ticks * self._robot.spec.period_s) or bool(row.ended)
            if finished:
                if suddenly:
                    raise SuddenStop
                self.loop.leaving = True

        longest_s = WAITING_S + self._robot.spec.episode.reset_s + self._robot.spec.episode.seconds
        self.plant.sleep_until(SETTLING_S)  # A model may start a little above its floor.
        try:
            with suppress(SuddenStop):
                self.loop.episode(act, Phase.POLICY, 0, watch=watch, ends_within_s=longest_s)
            if not ticks:
                reason = explain_unready(self._robot, self.loop.ticks.trace, self.loop.ticks.stepper.history.goal[0])
                raise StartPoseFault(f"a hand held it at its start pose, and `ready` did not stay true: {reason}")
        except Fault:
            # A reckless policy may well run the robot into something, and then the Guard is right to stop it.
            was_acting = ticks > 0 and not finished
            stalled = self.loop.ticks.stepper.guard.trips[0] == Trip.STALL
            if not (was_acting and stalled):
                raise

    def hard_strikes(self) -> dict[int, float]:
        """The speed of each strike on a stop above its limit since this was last asked, by the actuator's index."""
        spec, rig = self._robot.spec, self.plant.rig
        strikes = {index: speed for index, speed in rig.strikes.items() if speed > spec.max_strike(index)}
        rig.strikes.clear()
        return strikes


def rehearsal_problems(robot: Robot) -> Iterator[str]:
    """The problems of the first rehearsal that has any, since those of the others may follow from them."""
    try:
        for rehearsal in _rehearsals(robot):
            driven = rehearsal.hard_strikes()
            if rehearsal.plant.rig.has_stops:
                rehearsal.plant.has_a_hand = False
                rehearsal.plant.sleep_until(rehearsal.plant.now() + COASTING_S)
            unpowered = rehearsal.hard_strikes()
            if problems := list(_strike_problems(robot, unpowered, driven)):
                yield from problems
                return
    except Fault as fault:
        yield _fault_problem(robot, fault)


def _fault_problem(robot: Robot, fault: Fault) -> str:
    """A fault in the reset is the task's to mend, and any other the robot file's."""
    cause = f"in a rehearsal, {str(fault).rstrip('.')}."
    if not isinstance(fault, StartPoseFault):
        return f"{robot.folder / SPEC_FILE}: {cause}"
    fix = f'Correct `reset` or `ready`, or raise "episode.reset_s" in {SPEC_FILE}.'
    if not robot.spec.episode.reset_by_hand:
        fix += ' If only a hand can do it, set "episode.reset_by_hand".'
    return f"{robot.task.path}: {cause} {fix}"


def _rehearsals(robot: Robot) -> Iterator[Rehearsal]:
    """Each is yielded once it has been played."""
    spec = robot.spec
    stops = {str(each.sensor): each.travel.stops for each in spec.actuators if each.travel}
    if stops:  # These are not played: a robot can be disarmed anywhere, so it is only let go of.
        for share in (0.4, 0.6):
            start = {name: low + share * (high - low) for name, (low, high) in stops.items()}
            yield Rehearsal(robot, Preset(start=start))
    rehearsal = Rehearsal(robot, Preset())
    rehearsal.play(_random_policy(robot), lambda seconds: seconds >= ACTING_S, suddenly=False)
    yield rehearsal
    if not stops:
        return

    ranges = spec.simulation.randomise
    _, longest_delay_ms = ranges.delay_ms
    weakest = Preset(motor=(1 - ranges.motor) / (1 + ranges.mass), delay_ms=longest_delay_ms)
    strongest = Preset(motor=(1 + ranges.motor) / (1 - ranges.mass), delay_ms=longest_delay_ms)
    for preset, first, then in ((weakest, spec.high, spec.low), (strongest, spec.low, spec.high)):
        for interrupted in (False, True):
            yield _stop_to_stop(Rehearsal(robot, preset), robot, first, then, interrupted)


def _random_policy(robot: Robot) -> Act:
    spec = robot.spec
    rng = np.random.default_rng(0)
    actions = rng.uniform(spec.low, spec.high)

    def act(_observation: Array) -> Array:
        fresh = rng.random(len(actions)) < spec.period_s / RANDOM_ACTION_S
        actions[fresh] = rng.uniform(spec.low, spec.high)[fresh]
        return actions[None].copy()

    return act


def _stop_to_stop(rehearsal: Rehearsal, robot: Robot, first: Array, then: Array, interrupted: bool) -> Rehearsal:
    """Full drive one way, and then the other, for each joint that has travel limits.

    A sudden stop comes at the end or, if `interrupted`, once the joints are past their top speed on the way back.
    """
    spec = robot.spec
    stepper = rehearsal.loop.ticks.stepper
    limited = np.array([each.travel is not None for each in spec.actuators])
    actions = first
    fastest = 0.0

    def is_over(seconds: float) -> bool:
        nonlocal actions, fastest
        if seconds < ACTING_S:
            return False
        actions = then
        speeds = Sway(spec).steady_motion(stepper.history, np.flatnonzero(limited)).speed[0]
        speed = float((speeds * np.sign(then)[limited]).max())
        fastest = max(fastest, speed)
        is_slowing = 0 < speed < 0.9 * fastest
        return seconds >= 2 * ACTING_S or (interrupted and is_slowing)

    rehearsal.loop.endless = True
    rehearsal.play(lambda _: np.where(limited, actions, 0.0)[None], is_over, suddenly=True)
    return rehearsal


def _strike_problems(robot: Robot, unpowered: dict[int, float], driven: dict[int, float]) -> Iterator[str]:
    spec = robot.spec
    for index, speed in (driven | unpowered).items():
        actuator = spec.actuators[index]
        unit = spec.sensors[spec.driven[index]].unit
        if index in unpowered:
            how = "falls or coasts into a stop once its motor is off"
            fix = (
                f"Give the joint its real damping and friction in {spec.simulation.model}, counterbalance it, or "
                'drive it with a servo. If it only coasts, raise "travel.margin"'
            )
        else:
            how = "strikes a stop in spite of the travel limits"
            fix = 'Lower "travel.deceleration", or raise "travel.margin", "travel.delay_ms" or "brake_gain"'
        yield (
            f'{robot.folder / SPEC_FILE}: actuator "{actuator.name}": in a rehearsal, "{actuator.sensor}" {how}, at '
            f"{speed:.1f} {unit}/s against a limit of {spec.max_strike(index):g}. {fix}. If the stop can bear it, "
            'raise "travel.max_strike".'
        )
