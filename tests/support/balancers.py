"""The balancer of the guide to your own robot, and a hand-tuned controller for it."""

import re
import shutil
from pathlib import Path

import numpy as np

from servoloop.core.robot import Robot

ROOT = Path(__file__).parents[2]


def make_balancer(folder, seconds=10, more_task="", more_toml=""):
    """Its model also has a sensor `velocity`, which the robot lacks."""
    page = (ROOT / "docs/guides/your-own-robot.md").read_text()
    robot_file, task = (re.findall(rf"```{language}\n(.*?)```", page, re.S)[0] for language in ("toml", "python"))
    folder.mkdir()
    shutil.copy(ROOT / "examples/balancer.xml", folder / "model.xml")
    model = (folder / "model.xml").read_text()
    velocity = '<framelinvel name="velocity" objtype="xbody" objname="chassis"/></sensor>'
    (folder / "model.xml").write_text(model.replace("</sensor>", velocity))
    robot_file = robot_file.replace("seconds = 10", f"seconds = {seconds}").replace("hold_s = 10", "hold_s = 0.02")
    (folder / "robot.toml").write_text(robot_file.replace("[simulation]\n", f"[simulation]\n{more_toml}\n"))
    (folder / "task.py").write_text(task + more_task)
    return Robot.load(folder)


def balance(wheel_speed=lambda: 0.0, shake_volts=0.0):
    """An `act` that keeps it up, at that speed of its wheels. It shakes each wheel at random, to show what they do."""
    rng, noise = np.random.default_rng(0), np.zeros(2)

    def act(obs):
        tilt, pitch_rate, yaw_rate, speed = obs[0, :4]
        noise[:] = 0.8 * noise + 0.6 * shake_volts * rng.standard_normal(2)
        drive = -18 * tilt + 0.9 * pitch_rate + 0.08 * speed + 0.1 * (speed - wheel_speed())
        return (drive + 0.3 * yaw_rate * np.array([1, -1]) + noise)[None]

    return act
