"""Every algorithm, at its defaults, on a point that must move to a goal. The best return there is known exactly.

python -m benchmarks.point_goal [--algos A...] [--dimensions N...] [--seeds N...] [--steps N]

Each seed meets another version of the task. A score is the share of the way from the untrained policy's return to
the best possible one, on the episodes of the run's own evaluations.
"""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from servoloop import workflows
from servoloop.learn.algorithms import ALGORITHMS, resolve_settings
from servoloop.learn.training.evaluations import EVAL_SEED
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from servoloop.sim.evaluation import score

EPISODE_STEPS = 50
VERSIONS = {
    "open": {"stride": 0.1, "reach": 1.0, "wall": np.inf, "sees_offset": False},
    "walled": {"stride": 0.5, "reach": 4.0, "wall": 5.0, "sees_offset": False},
    "offset": {"stride": 0.05, "reach": 1.0, "wall": np.inf, "sees_offset": True},
}
STEPS = {"sac": 30_000, "replay-ac": 30_000, "online": 30_000}
ROLLOUT_STEPS = 100_000
"""The budget of the algorithms that learn from rollouts."""


class PointGoal(gymnasium.Env):
    """The point and the goal start within ±`reach`. A step moves the point by up to `stride` along each axis, and
    pays minus the distance that is left. It observes both places, or only the offset from the point to the goal."""

    def __init__(self, dimensions, stride, reach, wall, sees_offset):
        self.stride, self.reach, self.wall, self.sees_offset = stride, reach, wall, sees_offset
        self.action_space = Box(-1, 1, (dimensions,))
        self.observation_space = Box(-np.inf, np.inf, (dimensions if sees_offset else 2 * dimensions,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-self.reach, self.reach, (2, *self.action_space.shape))
        return self.observe(), {}

    def step(self, action):
        self.point = np.minimum(np.maximum(self.point + self.stride * action, -self.wall), self.wall)
        offset = self.goal - self.point
        return self.observe(), -(float(offset @ offset) ** 0.5), False, False, {}

    def observe(self):
        seen = self.goal - self.point if self.sees_offset else np.concatenate([self.point, self.goal])
        return seen.astype(np.float32)


def env_id(version, dimensions):
    """Registers that task, and returns a name by which other processes find it too."""
    name = f"PointGoal-{version}-{dimensions}d-v0"
    if name not in gymnasium.registry:
        options = {"dimensions": dimensions, **VERSIONS[version]}
        gymnasium.register(name, PointGoal, max_episode_steps=EPISODE_STEPS, kwargs=options)
    return f"benchmarks.point_goal:{name}"


for _version, _dimensions in product(VERSIONS, range(1, 13)):
    env_id(_version, _dimensions)


def best_action(version, obs):
    """Full speed along each axis until it is right. That makes every step's distance the least that it can be."""
    point, goal = (0.0, obs) if VERSIONS[version]["sees_offset"] else np.split(obs, 2, axis=-1)
    return np.clip((goal - point) / VERSIONS[version]["stride"], -1, 1)


def measure(algo, version, dimensions, seed, steps):
    """The returns of the untrained policy, the run's best evaluation, its last one, and the best possible policy."""
    name = env_id(version, dimensions)
    with tempfile.TemporaryDirectory() as folder:
        workflows.train(name, algo=algo, seed=seed, steps=steps, out=f"{folder}/run")
        lines = Path(folder, "run", "metrics.jsonl").read_text().splitlines()
    returns = [json.loads(line)["return_mean"] for line in lines]
    target = find_target(name)
    settings = resolve_settings(target, None, {"algo": algo, "seed": seed})
    untrained, optimal = (
        score(target, act, settings.eval_episodes, EVAL_SEED + seed).return_mean
        for act in (Training(target, settings).act, lambda obs: best_action(version, obs))
    )
    return untrained, max(returns), returns[-1], optimal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", nargs="+", default=list(ALGORITHMS))
    parser.add_argument("--dimensions", nargs="+", type=int, default=[2, 3, 6])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    print("| Algorithm | Dimensions | Version | Seed | Steps | Untrained | Best | Last | Optimal | Last's score |")
    for seed, dimensions, algo in product(options.seeds, options.dimensions, options.algos):
        version, steps = list(VERSIONS)[seed % len(VERSIONS)], options.steps or STEPS.get(algo, ROLLOUT_STEPS)
        untrained, _, last, optimal = returns = measure(algo, version, dimensions, seed, steps)
        cells = [algo, dimensions, version, seed, f"{steps:,}", *(f"{each:.1f}" for each in returns)]
        print("|", " | ".join(map(str, cells)), f"| {(last - untrained) / (optimal - untrained):.0%} |", flush=True)


if __name__ == "__main__":
    main()
