"""For tests that train."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

QUICK = {"sac": "warmup_steps = 64\nbatch_size = 32", "replay-ac": "warmup_steps = 64", "ppo": "rollout_steps = 16"}


def write_config(text):
    Path("config.toml").write_text(text)
    return "config.toml"


def quick(algo, more=""):
    return write_config(f'algo = "{algo}"\neval_episodes = 2\n{QUICK.get(algo, "")}\n{more}')


def assert_same_run(one, other):
    first, second = (load_file(f"{run}/checkpoint.safetensors") for run in (one, other))
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
    assert Path(one, "policy.onnx").read_bytes() == Path(other, "policy.onnx").read_bytes()
