"""The loop's timing at 1 kHz beside a busy process, and its memory over many steps.

python -m benchmarks.realtime POLICY [--seconds S] [--steps N]

Timing is `deploy --shadow` against the emulator, next to a loop that sleeps one period at a time. Memory is the armed
loop and its recorder, in lockstep with the emulator.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.training import servoloop
from servoloop.controller.loop import Loop
from servoloop.controller.policy import Policy
from servoloop.controller.recorder import Recorder
from servoloop.core.signals import StopRequest
from servoloop.core.steps import Phase, columns
from servoloop.hardware.link import LinkPlant
from servoloop.robots import find_robot
from servoloop.sim.emulator.board import Board
from servoloop.sim.emulator.line import Line, Lockstep
from servoloop.sim.emulator.preset import Preset

RATE_HZ = 1000


def resident_mb(pid="self"):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def timing(policy, seconds, folder):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        flags = ("--shadow", "--rate", RATE_HZ, "--seconds", seconds, "--out", folder / "run")
        result = servoloop("deploy", policy, "--port", "emulator", *flags)[0]
        times = [time.monotonic()]
        while times[-1] - times[0] < seconds:
            time.sleep(1 / RATE_HZ)
            times.append(time.monotonic())
        busy.kill()
    missed = result["missed_ticks"] / (result["steps"] + result["missed_ticks"])
    print(f"servoloop: p99 {result['late_p99_us']:.0f} µs late, {missed:.3%} of ticks missed, fault {result['fault']}")
    print(f"  (real-time priority: {result['real_time_priority']})")
    late_us = np.percentile(np.diff(times) * 1e6 - 1e6 / RATE_HZ, 99)
    print(f"plain sleep: p99 {late_us:.0f} µs late, {1 - len(times) / (seconds * RATE_HZ):.3%} of ticks missed")


def memory(policy, steps, folder):
    robot, act = find_robot("furuta"), Policy.load(policy).act
    recorder, wire = (
        Recorder(folder / "log.sqlite", columns(robot)),
        Lockstep(Line(Board(robot, Preset()), Preset().link)),
    )
    recorder.child.wait_until_ready(StopRequest())
    loop = Loop(robot, LinkPlant(robot.spec, wire, wire), wire, recorder.record, recorder.check)
    pid = recorder.child.process.pid
    for mark in np.linspace(0, steps, 6)[1:]:
        while loop.steps < mark:
            loop.episode(act, Phase.POLICY, 0)
        print(f"{loop.steps:,} steps: loop {resident_mb():.1f} MB, recorder {resident_mb(pid):.1f} MB")
    recorder.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path, help="for furuta")
    parser.add_argument("--seconds", type=float, default=60, help="0 skips the timing")
    parser.add_argument("--steps", type=int, default=500_000, help="0 skips the memory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for measure, amount in ((timing, options.seconds), (memory, options.steps)):
            if amount:
                measure(options.policy, amount, Path(folder))


if __name__ == "__main__":
    main()
