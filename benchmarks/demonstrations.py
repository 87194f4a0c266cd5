"""What demonstrations and corrections are worth on `so101-cube`. All of them here are scripted, and none is a person's.

python -m benchmarks.demonstrations sparse FOLDER [--seeds N...] [--seconds S | --steps N] [--demonstrations N]
python -m benchmarks.demonstrations corrections FOLDER RUN [--rig NAME] [--seeds N...] [--robot-seconds S] [--no-twin]

`sparse` rewards success alone. It records a sloppy script through the leader arm's path, in lockstep, and then trains
with those demonstrations, by imitation alone, and with none. Each policy is scored on new episodes.
`corrections` fine-tunes RUN, of `train so101-cube`, on an emulated rig, in lockstep, with and without a script that
takes over. Each policy is scored on that rig, and on more episodes of a simulation of it.
What FOLDER already holds is not repeated.
"""

import argparse
import json
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.commands import once, servoloop
from benchmarks.lockstep import finetune_in_lockstep
from servoloop.core.twin import Twin
from servoloop.emulator.preset import Preset, load_preset
from servoloop.formats.log import Log
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.robots import find_target
from servoloop.robots.so101_cube.leader import TeacherAtLeader
from servoloop.robots.so101_cube.teacher import SLOPPY
from servoloop.sim.evaluation import score
from servoloop.sim.model import Model
from tests.support.leaders import record_in_lockstep
from tests.support.rigs import Bench

SPARSE_REWARD = "\n\ndef reward(h):\n    return 1.0 * on_target(h)\n"
METHODS = {"demonstrations": "", "imitation alone": "imitation_only = true", "no demonstrations": 'teacher = ""'}
SCORED_EPISODES, SCORING_SEED = 200, 1000
RIG_EPISODES = 30
OTHER_RIGS = {
    name: Preset.model_validate({"bias": bias, "mass": {"cube": mass}, "surfaces": {"cube": {"friction": friction}}})
    for name, bias, mass, friction in (
        ("ahead-right", {"cube_x": 0.011, "cube_y": -0.017, "cube_z": -0.005}, 4.0, 0.2),
        ("behind-left", {"cube_x": -0.015, "cube_y": 0.018}, 2.5, 0.35),
    )
}
"""No default was chosen on these."""
PATIENCE_S, LIFTED_M, MOST_HELPS = 2.0, 0.08, 5


class Corrections:
    """Takes over if the cube is still down after PATIENCE_S, and hands back once it is up.

    It lets every other such episode fail, and stops after MOST_HELPS: a policy is judged only when it has no help.
    """

    def __init__(self, seed):
        self._teacher = TeacherAtLeader(SLOPPY, seed)
        self._struggles = 0

    def __call__(self, view):
        is_up = view.rig.data.body("cube").xpos[2] > LIFTED_M
        is_due = view.phase in ("policy", "explore") and view.step == round(PATIENCE_S * view.robot.spec.rate_hz)
        if is_due and not is_up:
            self._struggles += 1
            if self._struggles % 2 and self._struggles < 2 * MOST_HELPS:
                view.press(" ")
        elif view.phase == "reset" or (view.phase == "person" and is_up):
            view.press("h")
        return self._teacher(view)


def sparse(options):
    folder = options.folder
    robot = folder / "sparse-cube"
    if not robot.exists():
        servoloop("init", robot, "--like", "so101-cube")
        with (robot / "task.py").open("a") as task:
            task.write(SPARSE_REWARD)
    budget = ["--steps", options.steps] if options.steps else ["--seconds", options.seconds]
    print("| Seed | Scripted demonstrations that succeed | Method | Success | First evaluation at 90% | Wall s |")
    for seed in options.seeds:
        demos = folder / f"demos{seed}"
        if not demos.exists():
            script = TeacherAtLeader(SLOPPY, seed)
            record_in_lockstep(find_target(robot), script, options.demonstrations, demos, seed=seed)
        shown = [each.success for each in Log(demos / "log.sqlite").episodes()]
        for method, settings in METHODS.items():
            run = folder / f"{method.replace(' ', '-')}{seed}"
            config = run.with_suffix(".toml")
            config.write_text(settings)
            data = [] if method == "no demonstrations" else ["--data", demos]
            trained = once(run, "train", robot, *data, "--config", config, "--seed", seed, *budget)
            scored, *_ = servoloop("eval", trained["policy"], "--episodes", SCORED_EPISODES, "--seed", SCORING_SEED)
            good = [line for line in Run.open(run).metric_lines() if line["success_rate"] >= 0.9]
            reached = f"{good[0]['seconds']:.0f} s, {good[0]['steps']:,} steps" if good else "never"
            cells = [seed, f"{sum(shown)} of {len(shown)}", method, f"{scored['success_rate']:.0%}", reached]
            print("|", " | ".join(map(str, cells)), f"| {trained['wall_s']:.0f} |", flush=True)


def like_the_rig(target, preset):
    """The target in simulation, about the rig's true camera and cube. No fit has a part in it."""
    friction = Model.load(target.robot).mj.geom("cube").friction[0]
    values = {f"offset.{name}": offset for name, offset in preset.bias.items()}
    values["mass.cube"] = math.log(preset.mass["cube"])
    values["grip.cube"] = math.log(preset.surfaces["cube"].friction / friction)
    certain = {"priors": [1.0] * len(values), "covariance": (1e-12 * np.eye(len(values))).tolist()}
    truth = Twin(robot=target.robot.spec.name, values=values, error_before=0, error_after=0, motion=0, **certain)
    return replace(target, robot=replace(target.robot, twin=truth))


def corrections(options):
    target = Run.open(options.run).target()
    preset = OTHER_RIGS.get(options.rig) or load_preset(target.robot, options.rig)

    def successes(policy):
        bench, act = Bench(target.robot, preset, SCORING_SEED), Policy.load(Path(policy)).act
        emulated = sum(bench.episode(act).success for _ in range(options.episodes))
        simulated = score(like_the_rig(target, preset), act, SCORED_EPISODES, SCORING_SEED).success_rate
        return f"{emulated} of {options.episodes} on the rig, {simulated:.0%} in simulation"

    def kept(name, compute):
        record = options.folder / f"{options.rig}-{name}.json"
        if not record.exists():
            record.write_text(json.dumps(compute()))
        return json.loads(record.read_text())

    def tune(name, seed, script):
        out = options.folder / f"{options.rig}-{name}"
        settings = {"seed": seed, "robot_seconds": options.robot_seconds, "twin": not options.no_twin}
        result = finetune_in_lockstep(options.run, preset, out, script=script, **settings)
        return result | {"helped": sum(each.had_help for each in Log(out / "log.sqlite").episodes())}

    rows = ["| Seed | Scripted corrections | Outcome | Robot-s | Learner's CPU-s | Lifts afterwards |"]
    for seed in options.seeds:
        for script in (None, Corrections(seed)):
            name = f"{'replay' if options.no_twin else 'twin'}-{'helped' if script else 'alone'}{seed}"
            result = kept(name, partial(tune, name, seed, script))
            cells = [seed, *(result[key] for key in ("helped", "outcome", "robot_seconds", "learner_cpu_s"))]
            cells.append(kept(f"{name}-lifts", partial(successes, result["policy"])))
            rows.append(f"| {' | '.join(map(str, cells))} |")
            print(rows[-1], flush=True)
    print(f"Before fine-tuning: {kept('before', partial(successes, options.run / 'policy.onnx'))}", *rows, sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {each: commands.add_parser(each.__name__) for each in (sparse, corrections)}
    for function, each in parsers.items():
        each.set_defaults(function=function)
        each.add_argument("folder", type=Path)
        each.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parsers[sparse].add_argument("--seconds", type=float, default=540, help="of each training")
    parsers[sparse].add_argument("--steps", type=int, help="in place of --seconds, for a busy machine")
    parsers[sparse].add_argument("--demonstrations", type=int, default=20)
    parsers[corrections].add_argument("run", type=Path)
    parsers[corrections].add_argument("--rig", default="shifted", choices=["shifted", *OTHER_RIGS])
    parsers[corrections].add_argument("--robot-seconds", type=float, default=600)
    parsers[corrections].add_argument("--episodes", type=int, default=RIG_EPISODES, help="that score each policy")
    parsers[corrections].add_argument("--no-twin", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    options.function(options)


if __name__ == "__main__":
    main()
