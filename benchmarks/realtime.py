"""The loop's timing at 1 kHz beside a busy process, and its memory over many steps.

python -m benchmarks.realtime POLICY [--seconds S] [--steps N]

Timing compares three loops: ours with the board in the same process, ours as `deploy --shadow` over a pty, and one that
sleeps a period at a time. Memory is the armed loop and its recorder, in lockstep with the emulator.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.commands import servoloop
from servoloop.controller.loop import Loop
from servoloop.controller.recorder import Recorder
from servoloop.emulator.line import Lockstep, build_line
from servoloop.emulator.preset import Preset
from servoloop.formats.log_row import Phase, columns
from servoloop.formats.policy.file import Policy
from servoloop.hardware.link.plant import LinkPlant
from servoloop.robots import find_robot
from servoloop.system.clock import WallClock
from servoloop.system.realtime import real_time_priority
from servoloop.system.signals import StopRequest

RATE_HZ = 1000


def resident_mb(pid="self"):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


class DirectWire:
    """The board answers in the loop's own thread, in real time, so that no kernel worker lies between them."""

    name = "direct"

    def __init__(self, line):
        self._line, self._began, self._arrived = line, time.monotonic(), b""

    def send(self, data):
        self._arrived += self._line.exchange(data, time.monotonic() - self._began)

    def receive(self, deadline):
        arrived, self._arrived = self._arrived, b""
        return arrived


def recorded_loop(robot, wire, clock, folder):
    recorder = Recorder(Path(tempfile.mkdtemp(dir=folder), "log.sqlite"), columns(robot))
    recorder.child.wait_until_ready(StopRequest())
    return Loop(robot, LinkPlant(robot.spec, wire, clock), clock, recorder.record, recorder.check), recorder


def direct(policy, seconds, folder):
    robot, act = find_robot("furuta"), Policy.load(policy).act
    wire = DirectWire(build_line(robot, Preset()))
    fast = replace(robot, spec=robot.spec.model_copy(update={"rate_hz": RATE_HZ}))
    loop, recorder = recorded_loop(fast, wire, WallClock(), folder)
    with real_time_priority() as allowed:
        print(f"real-time priority: {allowed}")
        loop.shadow(act, seconds)
    recorder.close()
    return loop.ticks.ticker.late_p99_us(), loop.ticks.ticker.missed


def over_a_pty(policy, seconds, folder):
    flags = ("--shadow", "--rate", RATE_HZ, "--seconds", seconds, "--out", folder / "run")
    result = servoloop("deploy", policy, "--port", "emulator", *flags)[0]
    assert result["fault"] is None, result
    return result["late_p99_us"], result["missed_ticks"]


def plain_sleep(_policy, seconds, _folder):
    times = [time.monotonic()]
    while times[-1] - times[0] < seconds:
        time.sleep(1 / RATE_HZ)
        times.append(time.monotonic())
    return np.percentile(np.diff(times) - 1 / RATE_HZ, 99) * 1e6, seconds * RATE_HZ - len(times)


def timing(policy, seconds, folder):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            for measure in (direct, over_a_pty, plain_sleep):
                late_us, missed = measure(policy, seconds, folder)
                print(
                    f"{measure.__name__}: p99 {late_us:.0f} µs late, {missed / seconds / RATE_HZ:.3%} missed",
                    flush=True,
                )
        finally:
            busy.kill()


def memory(policy, steps, folder):
    robot, act = find_robot("furuta"), Policy.load(policy).act
    wire = Lockstep(build_line(robot, Preset()))
    loop, recorder = recorded_loop(robot, wire, wire, folder)
    pid = recorder.child.process.pid
    for mark in np.linspace(0, steps, 6)[1:]:
        while loop.ticks.steps < mark:
            loop.episode(act, Phase.POLICY, 0)
        print(f"{loop.ticks.steps:,} steps: loop {resident_mb():.1f} MB, recorder {resident_mb(pid):.1f} MB")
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
