"""Stores a little of everything that a release writes, with the values that the release itself reads back.

Run it with that release's tree on the path: `python make.py NEW_FOLDER FURUTA_POLICY SO101_POLICY`.
The two policies are those of `train` at its defaults. Nothing in a release's folder is ever edited afterwards.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from servoloop.controller.calibrate.guide import Guide
from servoloop.controller.log import Log
from servoloop.controller.policy import Policy
from servoloop.core.run import Run
from servoloop.sim.emulator.preset import load_preset

from servoloop import workflows
from servoloop.hardware.calibration import load_calibration
from servoloop.learn.training import Training
from servoloop.robots import find_robot
from tests.support.rigs import Bench

SMALL = "actor_widths = [8, 8]\ncritic_widths = [8, 8]\neval_episodes = 2\n"
REPLAY = "envs = 2\nreplay_size = 400\nbatch_size = 32\nwarmup_steps = 100\n"
RUNS = {
    "sac": ("furuta", REPLAY),
    "replay-ac": ("Pendulum-v1", REPLAY),
    "ppo": ("CartPole-v1", "envs = 2\nrollout_steps = 32\nbatch_size = 32\n"),
    "a2c": ("Pendulum-v1", "envs = 2\n"),
    "a3c": ("CartPole-v1", "envs = 2\n"),
    "reinforce": ("CartPole-v1", "envs = 2\n"),
    "qprop": ("Pendulum-v1", "envs = 2\nreplay_size = 400\nbatch_size = 32\n"),
    "online": ("Pendulum-v1", ""),
}


def observations(count):
    return np.sin(np.arange(4 * count, dtype=np.float32).reshape(4, count))


def store(furuta_policy, so101_policy):
    shutil.copyfile(furuta_policy, "furuta.onnx")
    shutil.copyfile(so101_policy, "so101.onnx")
    workflows.init("my-pendulum", like="furuta")
    workflows.init("my-arm", like="so101")
    config = Path("config.toml")
    for algo, (target, settings) in RUNS.items():
        config.write_text(SMALL + settings)
        workflows.train(target, algo=algo, config=config, steps=400, out=f"train-{algo}")
    config.write_text("practice_steps = 200\n")
    workflows.finetune(
        "train-sac", port="emulator:worn", target="my-pendulum", config=config, robot_seconds=26, out="finetune"
    )
    config.unlink()
    workflows.deploy("so101.onnx", port="emulator", episodes=1, out="deploy-so101")
    workflows.deploy("furuta.onnx", port="emulator:worn", episodes=1, out="deploy-furuta")
    workflows.identify("deploy-furuta")
    workflows.calibrate("furuta", port="emulator", out="furuta-calibration.json", yes=True)
    calibrate_arm()
    stop_a_sweep()


def stop_a_sweep():
    """After the first of its two rounds."""
    config, standings = Path("config.toml"), Path("sweep/standings.json")
    config.write_text(f'{SMALL}algo = "a2c"\nenvs = 2\nsteps = 1_024\nseeds = [0]\n[vary]\nlr = [0.001, 0.01]\n')
    command = [sys.executable, "-m", "servoloop", "sweep", "Pendulum-v1", "--config", config, "--out", "sweep"]
    with subprocess.Popen([*command, "--threads", "1"]) as sweep:
        while not (standings.exists() and len(json.loads(standings.read_text())) == 2):
            time.sleep(0.01)
        sweep.terminate()
    config.unlink()


def calibrate_arm():
    """`calibrate` wants a hand on a servo arm, so this plays the hand."""
    built = {"elbow_flex": {"zero_count": 1500, "offset": 30}}
    bench = Bench(find_robot("so101"), servos=built, reversed=["shoulder_lift"])
    rig = bench.board.rig

    def hand(instruction, meanwhile):
        joint = instruction.split('"')[-2]
        stop = rig.model.mj.joint(joint).range[int("positive" in instruction)]
        for angle in np.linspace(rig.data.joint(joint).qpos[0], stop, 5):
            rig.place(joint, angle)
            meanwhile()

    found = Guide(bench.robot.spec, bench.clock, bench.clock, lambda: None, hand).run()
    Path("so101-calibration.json").write_bytes(found.to_json())


def read_back():
    values = {"policies": {}, "checkpoints": {}, "logs": {}, "robots": {}, "calibrations": {}}
    for path in sorted(Path().rglob("*.onnx")):
        policy = Policy.load(path)
        obs = observations(len(policy.manifest.example_obs[0]))
        values["policies"][str(path)] = {"obs": obs.tolist(), "actions": policy.act(obs).tolist()}
    for path in sorted(Path().glob("*/checkpoint.safetensors")):
        training, _ = Training.load(Run.open(path.parent))
        obs = observations(training.collector.seen.shape[1])
        values["checkpoints"][str(path.parent)] = {
            "steps": training.collector.steps,
            "obs": obs.tolist(),
            "actions": training.act(obs).tolist(),
        }
    for path in sorted(Path().glob("*/log.sqlite")):
        log = Log(path)
        (found,) = log.transitions(Run.open(path.parent).target().robot)
        log.write_csv(table := Path("steps.csv"))
        values["logs"][str(path.parent)] = {
            "steps": log.count(),
            "csv_sha256": hashlib.sha256(table.read_bytes()).hexdigest(),
            "csv_header": table.read_text().partition("\n")[0].split(","),
            "episodes": [[each.version, each.phase, each.total_reward, each.success] for each in log.episodes()],
            "transitions": len(found.reward),
            "reward_sum": float(found.reward.sum()),
            "obs_sum": found.obs.sum(axis=0, dtype=np.float64).tolist(),
        }
        table.unlink()
    for name in ("my-pendulum", "my-arm"):
        robot = find_robot(name)
        values["robots"][name] = {
            "fingerprint": robot.meaning().fingerprint(),
            "spec": robot.spec.model_dump(mode="json", exclude_unset=True),
            "worn": load_preset(robot, "worn").model_dump(mode="json", exclude_unset=True),
        }
    for name in ("furuta", "so101"):
        calibration = load_calibration(find_robot(name).spec, Path(f"{name}-calibration.json"))
        values["calibrations"][name] = calibration.model_dump(mode="json")
    Path("values.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    folder, *policies = (Path(each).resolve() for each in sys.argv[1:])
    folder.mkdir()
    os.chdir(folder)
    store(*policies)
    read_back()
