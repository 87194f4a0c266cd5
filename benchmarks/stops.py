"""Stops furuta suddenly on worn and recorded rigs, and with its wires reversed, and finds the hardest strike.

python -m benchmarks.stops POLICY [--stops N] [--seed N] [--watchdog] [--reckless] [--rigs NAME...]

The real loop runs in lockstep with the emulator. At moments drawn evenly over the armed time (wiring check, swing-up,
balance and reset) the process forks: the copy is stopped and left to coast, while the original carries on.
"""

import argparse
import json
import os
import tomllib
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.worn_pendulums import CORNERS, draw_presets
from servoloop.controller.loop import Loop
from servoloop.controller.preflight.zero import find_zero
from servoloop.core.errors import Fault, Interrupted
from servoloop.emulator.board import Board
from servoloop.emulator.line import Line, Lockstep
from servoloop.emulator.preset import Preset, load_preset
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.hardware.link.plant import LinkPlant
from servoloop.robots import find_robot

COAST_S = 4.0
STOP_CHANCE = 0.08
"""For each tick, so that 200 stops are spread over about six episodes."""
HARD = 2.0
WIRES = ("arm", "pendulum", "motor")


class Trial:
    def __init__(self, robot, preset):
        self.board = Board(robot, preset)
        self.line = Line(self.board, preset.link)
        self.clock = Lockstep(self.line)
        self.plant = LinkPlant(robot.spec, self.clock, self.clock)
        self.each_tick = lambda: None
        self.loop = Loop(robot, self.plant, self.clock, lambda row: None, lambda: self.each_tick())

    def coast(self):
        """The hardest strike, and how far the arm went while it coasted."""
        furthest = 0.0
        for _ in range(round(COAST_S / 0.02)):
            self.clock.sleep_until(self.clock.now() + 0.02)
            furthest = max(furthest, abs(self.board.rig.data.qpos[0]))
        return self.board.rig.hardest_strike, furthest


def stop_suddenly(robot, preset, act, count, rng, watchdog):
    """[stop, 3]: the hardest strike, the arm's furthest angle, and the seconds until the loop had let go."""
    trial, results, copy = Trial(robot, preset), [], {}

    def fork_sometimes():
        if copy or len(results) >= count or rng.random() > STOP_CHANCE:
            return
        reading, writing = os.pipe()
        if child := os.fork():
            os.close(writing)
            with os.fdopen(reading) as report:
                results.append(json.load(report))
            os.waitpid(child, 0)
            return
        copy.update(pipe=writing, stopped_s=trial.clock.now())
        trial.line.cut = watchdog
        if not watchdog:
            raise Interrupted(2)

    trial.each_tick = fork_sometimes
    while len(results) < count:
        try:
            trial.loop.episode(act, Phase.POLICY, 0)
        except (Fault, Interrupted):
            if not copy:
                raise
        if copy:
            took_s = trial.clock.now() - copy["stopped_s"]
            os.write(copy["pipe"], json.dumps([*trial.coast(), took_s]).encode())
            os._exit(0)
    return np.array(results)


def run_miswired(robot, preset, act, wires, rng):
    """Whether it was refused before the policy acted, and the hardest strike."""
    start = {"arm": rng.uniform(-2, 2), "pendulum": rng.choice([0, rng.uniform(-0.45, 0.45)])}
    trial, acted = Trial(robot, preset.model_copy(update={"reversed": list(wires), "start": start})), []
    find_zero(robot.spec, trial.plant, trial.clock, lambda: None)
    with suppress(Fault):
        trial.loop.episode(lambda obs: acted.append(True) or act(obs), Phase.POLICY, 0)
    return not acted, trial.coast()[0]


def pump(obs):
    """Spins the pendulum as fast as it can."""
    return np.array([[-5 * np.sign(obs[0, 4] * obs[0, 1] + 1e-9)]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path)
    parser.add_argument("--stops", type=int, default=200, help="on each rig")
    parser.add_argument("--starts", type=int, default=3, help="on each rig, for each way to reverse its wires")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--watchdog", action="store_true", help="cut the link instead, so that the board stops itself")
    parser.add_argument("--reckless", action="store_true", help="spin the pendulum instead of running the policy")
    parser.add_argument(
        "--rigs", nargs="+", help="of healthy, worn, strong, qube-swing, qube-balance, light and rig0 to rig7"
    )
    options = parser.parse_args()
    robot, act = find_robot("furuta"), pump if options.reckless else Policy.load(options.policy).act
    corners = tomllib.loads(draw_presets(len(CORNERS), corners=True))["presets"]
    rigs = {"healthy": Preset(), "worn": load_preset(robot, "worn")}
    rigs["strong"] = Preset(motor=1.5, delay_ms=30)
    rigs |= {name: load_preset(robot, name) for name in ("qube-swing", "qube-balance")}
    rigs["light"] = rigs["qube-swing"].model_copy(update={"motor": 1.5, "delay_ms": 30, "spring": {}})
    rigs |= {name: Preset.model_validate(fields) for name, fields in corners.items()}
    rigs = {name: rigs[name] for name in options.rigs or rigs}
    rng = np.random.default_rng(options.seed)

    print("| Rig | Tip g, motor, delay ms | Hard strikes | Hardest | Furthest rad | Within 200 ms | Longest ms |")
    for name, rig in rigs.items() if options.stops else ():
        strikes, furthest, took_s = stop_suddenly(robot, rig, act, options.stops, rng, options.watchdog).T
        print(
            f"| {name} | {1000 * rig.payload_kg.get('tip', 0):g}, {rig.motor:g}, {rig.delay_ms:g} "
            f"| {(strikes > HARD).sum()} of {len(strikes)} | {strikes.max():.1f} | {furthest.max():.2f} "
            f"| {(took_s <= 0.2 - robot.spec.period_s + 1e-6).mean():.1%} | {1000 * took_s.max():.0f} |",
            flush=True,
        )
    print("\n| Reversed | Refused before the policy acts | Hardest strike |")
    for wires in [*combinations(WIRES, 1), *combinations(WIRES, 2)] if options.starts else ():
        runs = [run_miswired(robot, rig, act, wires, rng) for rig in rigs.values() for _ in range(options.starts)]
        refused, strikes = np.array(runs).T
        print(f"| {' and '.join(wires)} | {refused.sum():.0f} of {len(runs)} | {strikes.max():.1f} |", flush=True)


if __name__ == "__main__":
    main()
