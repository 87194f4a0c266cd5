"""Environments in a process of their own, which steps them while the learner learns. That process loads no torch.

The steps are just those that the learner's own process would take, so a run does not depend on its threads.
"""

import json
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.errors import InputError
from servoloop.core.signature import PolicySignature
from servoloop.core.target import Target
from servoloop.learn.parallel.handover import hand_over, take_over
from servoloop.learn.training.checkpoint import load_checkpoint, save_checkpoint
from servoloop.sim.envs.batch_env import StepResult
from servoloop.sim.evaluation import checked_step, make_batch
from servoloop.system.child import POLL_S, Child, Parent, run_child
from servoloop.system.signals import StopRequest

STEP, RESTART, SAVE, RESTORE = "step", "restart", "save", "restore"
STEP_FIELDS = ("next_obs", "next_privileged", "reward", "terminated", "truncated", "success")


class SubprocessEnv:
    """The learner's end. Arrays pass through a mapped file, and requests through the child's standard streams."""

    def __init__(self, target: Target, size: int, seed: int, threads: int) -> None:
        with tempfile.TemporaryDirectory() as handover:
            hand_over(target, Path(handover))
            self._child = Child("simulator", __name__, handover, str(size), str(seed), str(threads))
            try:
                self._folder = Path(self._child.wait_until_ready(StopRequest()))
            except InputError as error:
                self._child.close(0.0)
                raise InputError(
                    f"the second core cannot make its own environments: {error} Name them as module:Env-v0, or use "
                    "one thread."
                ) from error
        self.close = weakref.finalize(self, _end, self._child, self._folder)
        self.signature = PolicySignature.model_validate_json((self._folder / "signature").read_bytes())
        self._shared = np.asarray(np.load(self._folder / "arrays", mmap_mode="r+"))
        self._copy_newest()

    def step(self, actions: Array, meanwhile: Callable[[], None]) -> StepResult:
        """Of each reward term, only its mean comes back."""
        self._shared["actions"] = actions
        term_means = json.loads(self._request(STEP, meanwhile))
        parts: State = {name: self._shared[name].copy() for name in STEP_FIELDS}
        return StepResult(**parts, reward_terms={name: np.array([mean]) for name, mean in term_means.items()})

    def restart(self, which: Mask) -> None:
        self._shared["restart"] = which
        self._request(RESTART)

    def state(self) -> State:
        self._request(SAVE)
        return load_checkpoint(self._folder / "state")

    def restore(self, state: State) -> None:
        save_checkpoint(self._folder / "state", state)
        self._request(RESTORE)

    def _request(self, request: str, meanwhile: Callable[[], None] = lambda: None) -> str:
        self._child.send(request)
        meanwhile()
        while not (answers := self._child.hear(POLL_S)):
            self._child.check()
        self._copy_newest()
        return answers[0]

    def _copy_newest(self) -> None:
        self.obs: Array = self._shared["obs"].copy()
        self.privileged: Array = self._shared["privileged"].copy()


def _end(child: Child, folder: Path) -> None:
    child.close(2.0)
    shutil.rmtree(folder, ignore_errors=True)  # The child does so itself, unless it was killed.


def _serve(parent: Parent, handover: str, size: str, seed: str, threads: str) -> None:
    env = make_batch(take_over(Path(handover)), int(size), int(seed), practice=True, threads=int(threads))
    obs = (np.float32, env.obs.shape[1:])
    privileged = (np.float32, env.privileged.shape[1:])
    actions = (np.int64 if env.signature.choices else np.float64, env.signature.action_shape)
    flags = [(name, bool) for name in ("terminated", "truncated", "success", "restart")]
    layout = [("obs", *obs), ("next_obs", *obs), ("actions", *actions), ("reward", np.float64), *flags]
    layout += [("privileged", *privileged), ("next_privileged", *privileged)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:  # Windows deletes no mapped file.
        folder = Path(name)
        (folder / "signature").write_text(env.signature.model_dump_json(), encoding="utf-8")
        shared = np.asarray(open_memmap(folder / "arrays", "w+", np.dtype(layout), (int(size),)))
        shared["obs"], shared["privileged"] = env.obs, env.privileged
        parent.ready(name)
        while (requests := parent.listen(None)) is not None:
            for request in map(bytes.decode, requests):
                term_means = {}
                if request == STEP:
                    step = checked_step(env, shared["actions"].copy())
                    for part in STEP_FIELDS:
                        if shared[part].size:
                            shared[part] = getattr(step, part)
                    term_means = {name: float(term.mean()) for name, term in step.reward_terms.items()}
                elif request == RESTART:
                    env.restart(shared["restart"].copy())
                elif request == SAVE:
                    save_checkpoint(folder / "state", env.state())
                else:
                    env.restore(load_checkpoint(folder / "state"))
                shared["obs"], shared["privileged"] = env.obs, env.privileged
                parent.say(json.dumps(term_means))


if __name__ == "__main__":
    run_child(_serve)
