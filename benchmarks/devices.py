"""A robot with a Feetech bus, a Link IMU and a 30 Hz Python sensor: how soon it stops, and what a greedy sensor costs.

python -m benchmarks.devices [--policy FILE] [--repeats N] [--seconds S]

It trains benchmarks/turret, deploys it on the emulator, and reads its log. Then each serial device is reached through a
relay process of its own, and the camera runs its file, so that any one of the three can be killed or frozen. A stop is
timed from the signal to the emulated servos' torque going off. With the bus itself lost, nothing can reach the servos,
so that is timed to the loop's last request to the IMU.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.commands import servoloop
from servoloop.core.robot import Robot
from servoloop.emulator.devices import EmulatedRobot
from servoloop.emulator.preset import Preset
from servoloop.emulator.server import RobotServer
from servoloop.hardware.calibration.file import Calibration
from servoloop.system.realtime import real_time_priority

TURRET = Path(__file__).parent / "turret"
STOPPING_MS = 20
"""Allowed beyond the time to notice, for the servos to be told. The turret has no drive to brake."""
NOTICED_WITHIN_MS = {
    ("camera", signal.SIGKILL): 20,
    ("camera", signal.SIGSTOP): 270,
    ("imu", signal.SIGKILL): 20,
    ("imu", signal.SIGSTOP): 100,
    ("bus", signal.SIGKILL): 20,
    ("bus", signal.SIGSTOP): 100,
}
"""As docs/reference/devices.md states."""
RELAY = """
import contextlib, os, select, sys, tty
with contextlib.suppress(OSError):
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(20))
device = os.open(sys.argv[1], os.O_RDWR | os.O_NOCTTY)
near, far = os.openpty()
tty.setraw(far)
print(os.ttyname(far), flush=True)
while True:
    for source in select.select([device, near], [], [])[0]:
        os.write(near if source == device else device, os.read(source, 4096))
"""
GREEDY_CAMERAS = {
    "sleeps between frames": "time.sleep(1 / 30)",
    "spins between frames": "until = time.monotonic() + 1 / 30\n        while time.monotonic() < until: pass",
    "holds the interpreter": "sum(range(1_000_000))",
    "yields without pause": "pass",
}
CAMERA = "import time\ndef stream():\n    while True:\n        {}\n        yield dict(marker_y=0.0, marker_z=0.08)\n"


class Rig:
    """The emulated devices, in a thread of this process, with the times of what they saw."""

    def __init__(self, robot):
        self.times = {}
        self.emulated = EmulatedRobot(robot, Preset(), report=self._note)
        self.server = RobotServer(self.emulated)
        self.relays, self.options = {}, []
        imu = self.emulated.lines["imu"].board
        answer = imu.answer
        imu.answer = lambda frame: (self._note("imu asked"), answer(frame))[1]

    def _note(self, event):
        self.times[event] = time.monotonic()

    @contextmanager
    def serving(self):
        is_done = threading.Event()

        def serve():
            with real_time_priority():
                self.server.serve(is_done.is_set)

        thread = threading.Thread(target=serve)
        thread.start()
        with ExitStack() as stack:
            stack.callback(thread.join)
            stack.callback(is_done.set)
            for name in self.emulated.lines:
                command = [sys.executable, "-c", RELAY, self.server.ports[name]]
                relay = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
                stack.callback(relay.kill)
                self.relays[name] = relay.pid
                self.options += ["--port", f"{name}={relay.stdout.readline().strip()}"]
            yield self


def start_deploy(policy, folder, rig, seconds):
    calibration = folder.parent / "calibration.json"
    calibration.write_bytes(Calibration.neutral(rig.emulated.spec).to_json())
    options = [*rig.options, "--target", folder, "--calibration", calibration, "--seconds", seconds, "--yes", "--json"]
    command = [
        sys.executable,
        "-m",
        "servoloop",
        "deploy",
        policy,
        *options,
        "--out",
        Path(tempfile.mkdtemp(dir=folder.parent), "run"),
    ]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def camera_of(process):
    pids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return next(int(pid) for pid in pids if "stream_process" in Path(f"/proc/{pid}/cmdline").read_text())


def time_a_stop(policy, folder, victim, number, rng):
    with Rig(Robot.load(folder)).serving() as rig, start_deploy(policy, folder, rig, 10) as process:
        while "torque on" not in rig.times and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0.3, 0.8))
        pid = camera_of(process) if victim == "camera" else rig.relays[victim]
        signalled_at = time.monotonic()
        os.kill(pid, number)
        result = json.loads(process.communicate()[0])
    assert process.returncode == 3, result
    return 1000 * (rig.times["imu asked" if victim == "bus" else "torque off"] - signalled_at), result["fault"]


def stops(policy, folder, repeats):
    rng = random.Random(0)
    for (victim, number), stated_ms in NOTICED_WITHIN_MS.items():
        times_ms, faults = zip(*(time_a_stop(policy, folder, victim, number, rng) for _ in range(repeats)), strict=True)
        verdict = "within" if max(times_ms) <= stated_ms + STOPPING_MS else "OVER"
        spread = f"{min(times_ms):.0f} to {max(times_ms):.0f} ms"
        print(f"{victim} {number.name}: {spread}, {verdict} {stated_ms} + {STOPPING_MS} ms. {faults[0]}", flush=True)


def greedy_cameras(policy, folder, seconds):
    for name, work in GREEDY_CAMERAS.items():
        (folder / "camera.py").write_text(CAMERA.format(work))
        with Rig(Robot.load(folder)).serving() as rig, start_deploy(policy, folder, rig, seconds) as process:
            result = json.loads(process.communicate()[0])
        shown = ("steps", "missed_ticks", "late_p99_us", "real_time_priority", "fault")
        print(f"a camera that {name}:", {key: result.get(key) for key in shown}, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", type=Path, help="for benchmarks/turret (default: train one)")
    parser.add_argument("--repeats", type=int, default=5, help="of each stop; 0 skips them")
    parser.add_argument("--seconds", type=float, default=20, help="for each greedy camera; 0 skips them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(TURRET, Path(scratch, "turret"))
        policy = options.policy
        if policy is None:
            policy = servoloop("train", folder, "--steps", 30_000, "--out", Path(scratch, "train"))[0]["policy"]
            deployed = servoloop("deploy", policy, "--port", "emulator", "--out", Path(scratch, "deploy"))[0]
            logged = servoloop("log", deployed["run"])[0]["steps"]
            shown = {key: deployed[key] for key in ("episodes", "success_rate", "steps", "missed_ticks")}
            print("on the emulator:", shown, f"with {logged} steps in the log", flush=True)
        if options.repeats:
            stops(policy, folder, options.repeats)
        if options.seconds:
            greedy_cameras(policy, folder, options.seconds)


if __name__ == "__main__":
    main()
