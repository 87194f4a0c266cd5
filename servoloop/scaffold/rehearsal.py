"""Rehearses in simulation what the real loop will do: the wiring check, the reset, the limits and a sudden stop."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from servoloop.controller.loop import Act, Loop
from servoloop.controller.preflight.start_pose import explain_unready
from servoloop.core.arrays import Array
from servoloop.core.errors import Fault
from servoloop.core.guard.limit import Trip
from servoloop.core.guard.swinging_load import Sway
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.emulator.direct import DirectPlant
from servoloop.emulator.preset import Preset
from servoloop.formats.log_row import LogRow, Phase

ACTING_S = 2.0
COASTING_S = 2.0
SETTLING_S = 0.6
WAITING_S = 10.0
FLAILING_S = 0.2
"""How long an untrained policy is taken to keep an action."""


class SuddenStop(Exception):
    """Stands for a signal."""


class Rehearsal:
    """One simulated robot under the real loop."""

    def __init__(self, robot: Robot, preset: Preset) -> None:
        self._robot, self.plant = robot, DirectPlant(robot, preset)
        self.loop = Loop(robot, self.plant, self.plant, lambda row: None, lambda: None)

    def play(self, act: Act, is_over: Callable[[float], bool], suddenly: bool) -> None:
        """One episode, until `is_over` says so of the seconds that it has acted for."""
        ticks, has_acted = 0, False

        def watch(row: LogRow, _observation: Array) -> None:
            nonlocal ticks, has_acted
            ticks += 1
            if has_acted := is_over(ticks * self._robot.spec.period_s) or bool(row.ended):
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
                raise Fault(f"a hand held it at its start pose, and `ready` did not stay true: {reason}")
        except Fault:
            # A reckless policy may well run the robot into something, and then the Guard is right to stop it.
            was_acting = ticks > 0 and not has_acted
            if not (was_acting and self.loop.ticks.stepper.guard.trips[0] == Trip.STALL):
                raise

    def hard_strikes(self) -> dict[int, float]:
        """By actuator, since this was last asked."""
        spec, rig = self._robot.spec, self.plant.rig
        strikes = {index: speed for index, speed in rig.strikes.items() if speed > spec.max_strike(index)}
        rig.strikes.clear()
        return strikes


def rehearsal_problems(robot: Robot) -> Iterator[str]:
    """Only the first trouble is told, since the rest may follow from it."""
    spec = robot.spec
    try:
        for rehearsal in _rehearsals(robot):
            driven = rehearsal.hard_strikes()
            if rehearsal.plant.rig.has_stops:
                rehearsal.plant.has_a_hand = False
                rehearsal.plant.sleep_until(rehearsal.plant.now() + COASTING_S)
            let_go = rehearsal.hard_strikes()
            if problems := [*_strike_problems(robot, let_go, driven)]:
                yield from problems
                return
    except Fault as fault:
        in_reset = "the reset" in str(fault) or "start pose" in str(fault)
        where = robot.task.path if in_reset else robot.folder / SPEC_FILE
        fix = f' Correct `reset` or `ready`, or raise "episode.reset_s" in {SPEC_FILE}.' if in_reset else ""
        by_hand = ' If only a hand can do it, set "episode.reset_by_hand".' * (
            in_reset and not spec.episode.reset_by_hand
        )
        yield f"{where}: in a rehearsal, {str(fault).rstrip('.')}.{fix}{by_hand}"


def _rehearsals(robot: Robot) -> Iterator[Rehearsal]:
    """Each is yielded once it has been played."""
    spec, ranges = robot.spec, robot.spec.simulation.randomise
    stops = {str(each.sensor): each.travel.stops for each in spec.actuators if each.travel}
    # Not played at all: a robot can be disarmed anywhere, so it is only let go of.
    for share in (0.4, 0.6) if stops else ():
        yield Rehearsal(robot, Preset(start={name: low + share * (high - low) for name, (low, high) in stops.items()}))
    rehearsal = Rehearsal(robot, Preset())
    rehearsal.play(_flailing(robot), lambda seconds: seconds >= ACTING_S, suddenly=False)
    yield rehearsal
    if not stops:
        return

    weakest = Preset(motor=(1 - ranges.motor) / (1 + ranges.mass), delay_ms=ranges.delay_ms[1])
    strongest = Preset(motor=(1 + ranges.motor) / (1 - ranges.mass), delay_ms=ranges.delay_ms[1])
    for preset, first, then in ((weakest, spec.high, spec.low), (strongest, spec.low, spec.high)):
        for stops_in_flight in (False, True):
            yield _wall_to_wall(Rehearsal(robot, preset), robot, first, then, stops_in_flight)


def _flailing(robot: Robot) -> Act:
    spec, rng = robot.spec, np.random.default_rng(0)
    actions = rng.uniform(spec.low, spec.high)

    def act(_observation: Array) -> Array:
        fresh = rng.random(len(actions)) < spec.period_s / FLAILING_S
        actions[fresh] = rng.uniform(spec.low, spec.high)[fresh]
        return actions[None].copy()

    return act


def _wall_to_wall(rehearsal: Rehearsal, robot: Robot, first: Array, then: Array, stops_in_flight: bool) -> Rehearsal:
    """Flat out one way and then the other. It is stopped at the end, or when it is past its fastest on the way back."""
    spec, stepper = robot.spec, rehearsal.loop.ticks.stepper
    limited, actions, fastest = np.array([each.travel is not None for each in spec.actuators]), first, 0.0

    def is_over(seconds: float) -> bool:
        nonlocal actions, fastest
        if seconds < ACTING_S:
            return False
        actions = then
        speeds = Sway(spec).steady_motion(stepper.history, np.flatnonzero(limited)).speed[0]
        speed = float((speeds * np.sign(then)[limited]).max())
        fastest = max(fastest, speed)
        return seconds >= 2 * ACTING_S or (stops_in_flight and 0 < speed < 0.9 * fastest)

    rehearsal.loop.endless = True
    rehearsal.play(lambda _: (actions * limited)[None], is_over, suddenly=True)
    return rehearsal


def _strike_problems(robot: Robot, let_go: dict[int, float], driven: dict[int, float]) -> Iterator[str]:
    spec = robot.spec
    for index, speed in (driven | let_go).items():
        actuator, unit = spec.actuators[index], spec.sensors[spec.driven[index]].unit
        if index in let_go:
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
