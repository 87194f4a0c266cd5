"""Trains a bundled robot at its defaults, and scores each policy in twins of recorded machines and on the data sheet.

python -m benchmarks.real_figures RECORDINGS FOLDER [--robot furuta|so101] [--seeds N...] [--episodes N]

RECORDINGS holds a folder of fit_*.csv files for each machine: qube_swing and qube_balance, or so101. A twin is scored
in simulation, with the variation that its uncertainty gives. The emulated rigs run the real loop, resets and all, in
lockstep. Runs that FOLDER already holds are not repeated.
"""

import argparse
from pathlib import Path

from benchmarks.commands import once
from benchmarks.emulated import score
from servoloop import workflows
from servoloop.robots import find_robot

MACHINES = {"furuta": ("qube_swing", "qube_balance"), "so101": ("so101",)}
PRESETS = {"furuta": (None, "qube-swing", "qube-balance"), "so101": (None,)}
"""None is the data sheet's rig."""
TWIN_EPISODES = 200


def fit_twin(robot_name, recordings, run):
    if not run.exists():
        workflows.import_(robot_name, *sorted(recordings.glob("fit_*.csv")), out=run)
    if not (run / "identified.json").exists():
        workflows.identify(run)
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--robot", choices=MACHINES, default="furuta")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--episodes", type=int, default=20, help="on each emulated rig")
    options = parser.parse_args()
    name, folder = options.robot, options.folder
    folder.mkdir(exist_ok=True)
    twins = [fit_twin(name, options.recordings / machine, folder / machine) for machine in MACHINES[name]]
    robot = find_robot(name)

    columns = [f"Twin of {each}" for each in MACHINES[name]] + [each or "Data sheet" for each in PRESETS[name]]
    print(f"| Seed | Steps | Wall s | {' | '.join(columns)} | Faults |")
    for seed in options.seeds:
        trained = once(folder / f"{name}{seed}", "train", name, "--seed", seed)
        policy = trained["policy"]
        rates = [workflows.evaluate(policy, twin=twin, episodes=TWIN_EPISODES)["success_rate"] for twin in twins]
        emulated = [score(robot, preset, policy, options.episodes) for preset in PRESETS[name]]
        rates += [each["success_rate"] for each in emulated]
        cells = " | ".join([*(f"{rate:.1%}" for rate in rates), str(sum(each["faults"] for each in emulated))])
        print(f"| {seed} | {trained['steps']} | {trained['wall_s']:.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
