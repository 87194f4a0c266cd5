"""Fine-tunes the duck on worn rigs, drawn at random, and sets the result beside a widely randomised policy.

python -m benchmarks.worn_ducks FOLDER [--rigs N] [--first-seed N] [--lockstep] [--healthy]

A rig counts if the frozen policy succeeds in under half of its episodes. Each has wear that a twin can express, and
effects that it cannot. Success is the task's own, by the emulator's true velocity, on goals that no trial had.
`finetune` runs in real time, through the command line, or with --lockstep in this process on one thread. What FOLDER
already holds is not repeated.
"""

import argparse
import itertools
import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.commands import once, remembered, servoloop
from benchmarks.lockstep import finetune_in_lockstep
from servoloop.controller.loop import Loop
from servoloop.emulator.direct import DirectPlant
from servoloop.emulator.preset import Preset
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.robots import find_robot

ROBOT_SECONDS = 90
EPISODES, SCREENING_EPISODES = 20, 10
WITHIN_M_S, WITHIN_RAD_S = 0.04, 0.15
BUS_MS = 4
"""Policies are scored with no bus, which is quicker. This stands for its time from a reading to the next command."""
LEGS = [
    f"{side}_{joint}" for side in ("left", "right") for joint in ("hip_yaw", "hip_roll", "hip_pitch", "knee", "ankle")
]
WIDE_STEPS = 4_000_000
"""As many as the default policy and its fine-tuning together."""
WIDE = {
    "mass = 0.1\n": "mass = 0.35\n",
    "motor = 0.08": "motor = 0.45",
    "damping = 0.15": "damping = 0.3",
    "delay_ms = [0, 24]": "delay_ms = [0, 50]",
    "trunk = 0.01": "trunk = 0.025",
    **{f"\n{joint} = 0.02": f"\n{joint} = 0.06" for joint in LEGS},
}


def draw_wear(seed):
    rng = np.random.default_rng(seed)

    def uniform(low, high):
        return round(float(rng.uniform(low, high)), 3)

    weak_joints, rubbing_joint = rng.choice(LEGS, rng.integers(2, 5), replace=False).tolist(), str(rng.choice(LEGS))
    expressible = {
        "strength": {joint: uniform(0.4, 0.7) for joint in weak_joints},
        "motor": uniform(0.7, 0.9),
        "payload_kg": {"back": uniform(0.1, 0.5)},
        "delay_ms": uniform(15, 35),
        "bias": {joint: uniform(-0.05, 0.05) for joint in LEGS},
    }
    beyond_the_twin = {
        "sag": uniform(0.0, 0.02),
        "jitter_ms": uniform(0, 8),
        "surfaces": {"floor": {"friction": uniform(0.5, 1.0), "softness_ms": uniform(20, 50)}},
        "play": {joint: uniform(0.005, 0.02) for joint in ("left_ankle", "right_ankle")},
        "rubbing": {rubbing_joint: {"stiction": uniform(0.02, 0.1), "forward": uniform(0.0, 0.05)}},
        "askew": {"trunk": [uniform(-0.03, 0.03), uniform(-0.03, 0.03), uniform(-0.03, 0.03)]},
    }
    return expressible | beyond_the_twin


def play(wear, path, seed):
    """Whether each episode is a success, in turn. The rig is new for each, as after a hand has stood it up."""
    robot, policy = find_robot("duck"), Policy.load(Path(path))
    preset = Preset.model_validate(wear | {"delay_ms": wear.get("delay_ms", 0) + BUS_MS})
    for goal in robot.task.draw_goals(np.random.default_rng([1, seed]), EPISODES):
        plant, velocities = DirectPlant(robot, preset), []
        loop = Loop(robot, plant, plant, lambda row: None, lambda: None)
        loop.goal = goal

        def watch(row, _obs, data=plant.rig.data, velocities=velocities):
            velocities.append([*data.sensor("velocity").data[:2], data.qvel[5]])

        episode = loop.episode(policy.act, Phase.POLICY, 0, watch=watch, ends_within_s=30)
        forward, left, turn = np.mean(velocities, axis=0) - goal if velocities else np.full(3, np.inf)
        yield bool(episode and episode.success and np.hypot(forward, left) <= WITHIN_M_S and abs(turn) <= WITHIN_RAD_S)


def score(wear, path, seed):
    return float(np.mean(list(play(wear, path, seed))))


def screen(wear, path, seed):
    """The success rate in SCREENING_EPISODES, or None as soon as half of them have succeeded."""
    successes = 0
    for success in itertools.islice(play(wear, path, seed), SCREENING_EPISODES):
        successes += success
        if successes >= SCREENING_EPISODES / 2:
            return None
    return successes / SCREENING_EPISODES


def as_toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {as_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value)


def train(folder):
    wide = folder / "wide-robot"
    if not wide.exists():
        servoloop("init", wide, "--like", "duck")
        text = (wide / "robot.toml").read_text()
        for old, new in WIDE.items():
            text = text.replace(old, new)
        (wide / "robot.toml").write_text(text)
    once(folder / "frozen", "train", "duck")
    once(folder / "wide", "train", wide, "--steps", WIDE_STEPS)


def finetune(folder, name, wear, lockstep):
    out = folder / name
    if lockstep:
        preset, limit = Preset.model_validate(wear), {"robot_seconds": ROBOT_SECONDS}
        return remembered(
            out.with_suffix(".json"), lambda: finetune_in_lockstep(folder / "frozen", preset, out, **limit)
        )
    robot = folder / f"{name}-robot"
    shutil.copytree(folder / "frozen" / "robot", robot, dirs_exist_ok=True)
    (robot / "presets.toml").write_text(f"format = 1\npresets.rig = {as_toml(wear)}\n")
    options = ["--target", robot, "--port", "emulator:rig", "--robot-seconds", ROBOT_SECONDS]
    return once(out, "finetune", folder / "frozen", *options)


def measure(folder, seed, wear, frozen, lockstep):
    name = f"rig{seed}"
    tuned = finetune(folder, name, wear, lockstep)
    shown = ("outcome", "robot_seconds", "wall_s", "learner_cpu_s", "fault", "findings")
    row = {"seed": seed, "frozen": frozen}
    for method, policy in (("tuned", tuned["policy"]), ("wide", folder / "wide/policy.onnx")):
        row[method] = remembered(folder / f"{name}-{method}.json", partial(score, wear, policy, seed))
    return row | {key: tuned[key] for key in shown if key in tuned}


def failing_rigs(folder, first_seed):
    for seed in itertools.count(first_seed):
        wear, policy = draw_wear(seed), folder / "frozen/policy.onnx"
        frozen = remembered(folder / f"rig{seed}-frozen.json", partial(screen, wear, policy, seed))
        if frozen is not None:
            yield seed, wear, frozen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rigs", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--lockstep", action="store_true")
    parser.add_argument("--healthy", action="store_true", help="first see that a healthy duck is left as it is")
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(exist_ok=True)
    train(folder)
    if options.healthy:
        result = finetune(folder, "healthy", {}, options.lockstep)
        # The file itself differs, since it names the robot's folder.
        before, after = (Policy.load(path) for path in (folder / "frozen/policy.onnx", Path(result["policy"])))
        obs = np.random.default_rng(0).normal(size=(100, len(find_robot("duck").task.observations))).astype(np.float32)
        is_same = bool(np.array_equal(before.act(obs), after.act(obs)))
        print(
            json.dumps({"healthy": result["outcome"], "same_policy": is_same, "robot_seconds": result["robot_seconds"]})
        )
    rows = []
    for rig in itertools.islice(failing_rigs(folder, options.first_seed), options.rigs):
        rows.append(measure(folder, *rig, options.lockstep))
        print(json.dumps(rows[-1]), flush=True)
    if not rows:
        return
    for method in ("frozen", "wide", "tuned"):
        rates = np.array([row[method] for row in rows])
        print(f"{method}: {rates.mean():.0%} on average, and at least 85% on {(rates >= 0.85).sum()} of {len(rows)}")
    print(f"tuned beats wide on {sum(row['tuned'] > row['wide'] for row in rows)} of {len(rows)}")


if __name__ == "__main__":
    main()
