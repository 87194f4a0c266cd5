"""Films an episode as a GIF, in a process of its own, because MuJoCo picks its GL backend as it is imported."""

import os
import re
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from PIL import Image

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.target import Target
from servoloop.formats.log import Log
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.sim.camera import Camera
from servoloop.sim.envs.gym_making import make_env, receive_target, send_target
from servoloop.sim.gym_view import RobotEnv
from servoloop.sim.view.looks import light
from servoloop.sim.view.poser import Poser
from servoloop.system.child import Child, Parent, run_child
from servoloop.system.files import replacing
from servoloop.system.progress import stage
from servoloop.system.screen import has_screen
from servoloop.system.signals import StopRequest

FRAMES_PER_S = 25
MAX_FRAMES = 300
LEAD_IN_S = 0.5

Frames = Iterator[tuple[Any, float]]
"""Pixels, and for how many seconds they stand."""


def film_policy(target: Target, policy: Path, seed: int, out: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        place = target.robot.folder if target.robot else Path(folder, "target")
        if not target.robot:
            send_target(target, place)
        _in_child(out, target.name.kind, place, policy, str(seed), *map(str, target.goal or ()))


def film_recording(robot: Robot, log: Path, episode: int, out: Path) -> None:
    _in_child(out, "recording", robot.folder, log, str(episode))


@stage("filming")
def _in_child(out: Path, *arguments: str | Path) -> None:
    no_screen = not (has_screen() or "MUJOCO_GL" in os.environ)
    child = Child("renderer", __name__, out, *arguments, environment={"MUJOCO_GL": "egl"} if no_screen else {})
    try:
        child.wait_until_ready(StopRequest())
    except InputError as error:
        lacks_gl = no_screen and bool(re.search("GL|egl|died as it started", str(error)))
        hint = " With no screen, MuJoCo needs EGL (libegl1 and libgl1-mesa-dri on Debian)." if lacks_gl else ""
        raise InputError(f"cannot film an episode: {str(error).rstrip('.')}.{hint}") from error
    finally:
        child.close(1.0)


def _policy_frames(env: gymnasium.Env[Any, Any], policy: Policy, seed: int) -> Frames:
    rate_hz = env.metadata.get("render_fps") or FRAMES_PER_S
    ticks_per_frame = max(1, round(rate_hz / FRAMES_PER_S))
    obs, _ = env.reset(seed=seed)
    with env:
        while True:
            yield env.render(), ticks_per_frame / rate_hz
            for _ in range(ticks_per_frame):
                obs, _, terminated, truncated, _ = env.step(policy(obs))
                if terminated or truncated:
                    return


def _recorded_frames(robot: Robot, log: Log, episode: int) -> Frames:
    ticks_per_frame = max(1, round(robot.spec.rate_hz / FRAMES_PER_S))
    recording = log.episode_steps(episode, ticks_per_frame * MAX_FRAMES)
    # A long reset, such as a walker's being stood up, would use up the film.
    first = max(0, int(np.argmax(recording.column("phase") != Phase.RESET)) - round(LEAD_IN_S * robot.spec.rate_hz))
    readings, ages = recording.group("value", robot.spec.sensor_names), recording.ages(robot.spec)
    commands = recording.group("applied", robot.spec.actuator_names)
    goals = recording.group("goal", list(robot.task.goals))
    with Camera(robot) as camera:
        poser = Poser(camera.model)
        for row in range(first, len(recording), ticks_per_frame):
            poser.fade_unseen(ages[row])
            pixels = camera.render(poser.pose(readings[row], commands[row]), goals[row])
            yield pixels, ticks_per_frame * robot.spec.period_s


def _film(parent: Parent, out: str, kind: str, target: str, source: str, number: str, *goal: str) -> None:
    """Runs in the child. `source` and `number` are a log and an episode in it, or else a policy and a seed."""
    if kind == "recording":
        frames = _recorded_frames(Robot.load(Path(target)), Log(Path(source)), int(number))
    else:
        held = np.array(goal, dtype=np.float64) if goal else None
        env = (
            make_env(receive_target(Path(target)), render_mode="rgb_array")
            if kind == "gymnasium"
            else RobotEnv(Path(target), "rgb_array", held)
        )
        if isinstance(model := getattr(env.unwrapped, "model", None), mujoco.MjModel):
            light(model)
        frames = _policy_frames(env, Policy.load(Path(source)), int(number))
    shots = [(Image.fromarray(pixels), seconds) for pixels, seconds in islice(frames, MAX_FRAMES)]
    # One palette for all frames lets each store only what has changed.
    first_image, frame_s = shots[0]
    palette = first_image.quantize(128, Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image, _ in shots)
    with replacing(Path(out)) as partial:
        first.save(partial, "GIF", save_all=True, append_images=rest, duration=1000 * frame_s, loop=0)
    parent.ready()


if __name__ == "__main__":
    run_child(_film)
