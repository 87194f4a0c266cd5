"""Films one episode as a GIF. It is a process of its own, because MuJoCo picks its GL backend as it is imported."""

from pathlib import Path
from typing import Any

import gymnasium
from PIL import Image

from servoloop.controller.child import Parent, run_child
from servoloop.controller.policy import Policy
from servoloop.core.files import replacing
from servoloop.sim.gym_batch import make_env
from servoloop.sim.gym_view import RobotEnv

FRAMES_PER_S = 25
MAX_FRAMES = 500


def film(parent: Parent, policy_path: str, kind: str, target: str, seed: str, out: str) -> None:
    policy = Policy.load(Path(policy_path))
    env: gymnasium.Env[Any, Any]
    env = make_env(target, render_mode="rgb_array") if kind == "gymnasium" else RobotEnv(Path(target), "rgb_array")
    rate_hz = env.metadata.get("render_fps") or FRAMES_PER_S
    every = max(1, round(rate_hz / FRAMES_PER_S))
    frames: list[Image.Image] = []
    with env:
        obs, _ = env.reset(seed=int(seed))
        for step in range(every * MAX_FRAMES):
            if step % every == 0:
                pixels: Any = env.render()
                frames.append(Image.fromarray(pixels).quantize(64, dither=Image.Dither.NONE))
            obs, _, terminated, truncated, _ = env.step(policy.act(obs[None].astype("float32"))[0])
            if terminated or truncated:
                break
    with replacing(Path(out)) as partial:
        frames[0].save(partial, "GIF", save_all=True, append_images=frames[1:], duration=1000 * every / rate_hz, loop=0)
    parent.ready()


if __name__ == "__main__":
    run_child(film)
