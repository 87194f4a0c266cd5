"""Trains Stable-Baselines3 or SBX for a time, and prints its learning curve as JSON lines.

It imports nothing of servoloop, so that it runs in a peer's own environment. The clock is the
process's CPU time, start-up included and evaluations left out. On one core that is the wall time
of a quiet machine, so no other job can make a peer look slow.
"""

import argparse
import json
import resource
import time
from importlib import import_module

import gymnasium
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

EPISODES = 10


class Curve(BaseCallback):
    def __init__(self, options):
        super().__init__()
        self.options, self.origin, self.points = options, 0.0, 0

    def _on_step(self):
        seconds = time.process_time() - self.origin
        in_step = self.num_timesteps % self.options.every == 0
        if seconds >= self.options.seconds * (self.points + 1) / self.options.points and in_step:
            self.points += 1
            line = {"seconds": seconds, "steps": self.num_timesteps, "return": self.score()}
            line["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(json.dumps(line), flush=True)
            self.origin = time.process_time() - seconds
        return self.points < self.options.points

    def score(self):
        envs = make_vec_env(lambda: gymnasium.make(self.options.task), EPISODES, seed=1000)
        if (scaled := self.model.get_vec_normalize_env()) is not None:
            envs = VecNormalize(envs, training=False, norm_reward=False)
            envs.obs_rms = scaled.obs_rms
        return float(evaluate_policy(self.model, envs, EPISODES)[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["stable_baselines3", "sbx"])
    parser.add_argument("algo", choices=["SAC", "PPO"])
    parser.add_argument("task")
    parser.add_argument("--settings", type=json.loads, default={}, help="the model's arguments, as JSON")
    parser.add_argument("--envs", type=int, default=1)
    parser.add_argument("--normalise", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--points", type=int, default=20)
    parser.add_argument("--every", type=int, default=1, help="points fall on multiples of so many steps")
    options = parser.parse_args()
    torch.set_num_threads(1)
    envs = make_vec_env(lambda: gymnasium.make(options.task), options.envs, seed=options.seed)
    if options.normalise:
        envs = VecNormalize(envs)
    algorithm = getattr(import_module(options.library), options.algo)
    algorithm("MlpPolicy", envs, seed=options.seed, **options.settings).learn(10**9, Curve(options))


if __name__ == "__main__":
    main()
