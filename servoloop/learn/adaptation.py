"""Adaptation: goes on training a run's actor and critics from the steps that a robot records."""

import numpy as np
import torch

from servoloop.controller.finetune_settings import FinetuneSettings
from servoloop.controller.log import Log
from servoloop.controller.policy import Policy
from servoloop.core.arrays import State
from servoloop.core.errors import InputError
from servoloop.core.run import Run
from servoloop.export import read_weights
from servoloop.learn.algorithms.sac import Sac
from servoloop.learn.checkpoint import restore_module, save_checkpoint
from servoloop.learn.replay import Batch, Replay
from servoloop.learn.training import Training

REAL_STEPS = 5_000_000
"""Room for every real step: a day and more at 50 Hz."""
SIMULATE_EVERY = 20
"""Updates between steps of the simulated robots."""


class Adaptation:
    """The normalisers stay frozen. Batches begin part simulated, and that part fades as the updates go by."""

    def __init__(self, source: Run, run: Run, settings: FinetuneSettings) -> None:
        """`source` holds the checkpoint to start from. On resuming, it is `run` itself."""
        self._run, self._settings = run, settings
        changes = {"threads": settings.threads, "actor_every": settings.actor_every}
        self.training, state = Training.load(source, changes)
        robot, sac = self.training.target.robot, self.training.learner
        if robot is None or not isinstance(sac, Sac):
            raise InputError(f"{source.folder} is not a run of sac on a robot.")
        self._robot, self._sac = robot, sac
        sac.actor_optimiser.lr, sac.critic_optimiser.lr = settings.actor_lr, settings.critic_lr
        meaning = self.training.collector.meaning
        self.real = Replay(REAL_STEPS, 1, len(meaning.observations), len(meaning.actions))
        self._next_row = 1
        self.updates = self.version = 0
        if source.folder == run.folder:
            self.updates, self.version = state["adaptation"]["updates"], state["adaptation"]["version"]
        else:
            torch.manual_seed(settings.seed)
            sac.rng = np.random.default_rng(settings.seed)
            start = Policy.load(run.policy)
            self.adopt(start)
            self.version = start.manifest.version

    def adopt(self, policy: Policy) -> None:
        """Give the actor a policy file's weights. The critics keep what they have learned."""
        try:
            restore_module(self._sac.actor, read_weights(policy))
        except RuntimeError as error:
            raise InputError(f"{policy.source} is not from the same run as its checkpoint.") from error

    def read(self, log: Log) -> None:
        """Put the steps that have arrived into replay."""
        first = max(1, self._next_row - self._robot.spec.episode.history)
        steps = log.steps(first)
        # Whether a row's successor is usable shows only two rows on, so the last two wait.
        settled = first + len(steps) - 2
        if settled <= self._next_row:
            return
        found = steps.transitions(self._robot)
        new = (found.row >= self._next_row) & (found.row < settled)
        action = self.training.collector.meaning.to_unit(found.proposed)
        self.real.add(*(x[new] for x in (found.obs, action, found.reward, found.next_obs, found.terminated, found.cut)))
        self._next_row = settled

    def update(self) -> bool:
        """Learn from one batch. False when the robot's steps so far have had their share of updates."""
        settings, sac, recipe = self._settings, self._sac, self._sac.settings
        if len(self.real) < recipe.batch_size or self.updates >= len(self.real) * settings.updates_per_step:
            return False
        fading = max(0.0, 1 - self.updates / settings.sim_fade_updates)
        simulated = round(recipe.batch_size * settings.sim_share * fading)
        if simulated and (self.updates % SIMULATE_EVERY == 0 or not sac.replay):
            sac.collect(normalise=False)
        shares = ((self.real, recipe.batch_size - simulated), (sac.replay, simulated))
        parts = [replay.sample(size, recipe.n_step, recipe.gamma, sac.rng) for replay, size in shares if size]
        sac.update(Batch(*map(torch.cat, zip(*parts, strict=True))))
        self.updates += 1
        return True

    def export(self) -> bytes:
        """Today's actor as a policy file, under the next version."""
        self.version += 1
        return self.training.export(self._sac.actor.state_dict(), self.version).data

    def save(self) -> None:
        """The real steps are left out: the log holds them."""
        progress: State = {"updates": self.updates, "version": self.version}
        save_checkpoint(self._run.checkpoint, self.training.state() | {"adaptation": progress})
