"""Adaptation: goes on training a run's actor and critics from a mix of the robot's steps and simulated ones."""

from dataclasses import replace
from typing import cast

import torch

from servoloop.controller.finetune_settings import FinetuneSettings
from servoloop.controller.log import Log
from servoloop.controller.policy import Policy
from servoloop.core.arrays import Array, Mask, State
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.run import Run
from servoloop.core.steps import Phase
from servoloop.core.twin import Twin
from servoloop.export import read_weights
from servoloop.learn.algorithms.online import Online
from servoloop.learn.algorithms.sac import Sac
from servoloop.learn.checkpoint import restore_module, save_checkpoint
from servoloop.learn.conversion import convert
from servoloop.learn.replay import Batch, Replay
from servoloop.learn.training import Training
from servoloop.sim.envs import Step

REAL_STEPS = 5_000_000
"""Room for every real step: a day and more at 50 Hz."""
SIMULATE_EVERY = 20
"""Without a twin, the updates between steps of the simulated robots."""
REFILL_STEPS = 3_000
PHASES = {"sac": (Phase.POLICY, Phase.EXPLORE), "online": (Phase.EXPLORE,)}
"""`online` is on-policy, so trials, which have no noise, tell it nothing."""
NEARLY_ONE = 1 - 1e-6


class Adaptation:
    """The normalisers stay frozen, and every real step stays in replay."""

    def __init__(self, source: Run, run: Run, settings: FinetuneSettings) -> None:
        """`source` holds the checkpoint to start from. On resuming, it is `run` itself."""
        self.run, self.settings = run, settings
        self.training, state = Training.load(source, {"threads": settings.threads})
        self.robot = cast(Robot, self.training.target.robot)
        self._next_row = 1
        self.updates = 0
        if source.folder == run.folder:
            self.updates, self.version = state["adaptation"]["updates"], state["adaptation"]["version"]
        else:
            start = Policy.load(run.policy)
            self.adopt(start)
            self.version = start.manifest.version
            if self.training.settings.algo != settings.algo:
                self.training = convert(self.training, settings.algo)
            torch.manual_seed(settings.seed)
        meaning = self.training.collector.meaning
        self.real = Replay(REAL_STEPS, 1, len(meaning.observations), len(meaning.actions))
        self._age = 0

    @property
    def _sac(self) -> Sac:
        return cast(Sac, self.training.learner)

    def adopt(self, policy: Policy) -> None:
        """Give the actor a policy file's weights. The critics keep what they have learned."""
        try:
            restore_module(self.training.learner.actor, read_weights(policy))
        except RuntimeError as error:
            raise InputError(f"{policy.source} is not from the same run as its checkpoint.") from error

    def read(self, log: Log) -> None:
        """Put the steps that have arrived into replay or, for `online`, learn from each and let it go."""
        first = max(1, self._next_row - self.robot.spec.episode.history)
        steps = log.steps(first)
        # Whether a row's successor is usable shows only two rows on, so the last two wait.
        settled = first + len(steps) - 2
        if settled <= self._next_row:
            return
        found = steps.transitions(self.robot, PHASES[self.settings.algo])
        new = (found.row >= self._next_row) & (found.row < settled)
        action = self.training.collector.meaning.to_unit(found.proposed)
        columns = [x[new] for x in (found.obs, action, found.reward, found.next_obs, found.terminated, found.cut)]
        if isinstance(self.training.learner, Online):
            for transition in zip(*(column[:, None] for column in columns), strict=True):
                self._learn_online(self.training.learner, *transition)
        else:
            self.real.add(*columns)
        self._next_row = settled

    def skip(self, log: Log) -> None:
        """Pass over the steps so far, which `online` has already learned from."""
        self._next_row = log.count() + 1

    def move_into(self, twin: Twin, forget: bool) -> None:
        """Simulate `twin` from now on. With `forget`, the simulated steps so far are of another robot, and go."""
        self.robot = replace(self.robot, twin=twin)
        self.training.collector.retarget(
            replace(self.training.target, robot=self.robot), int(self._sac.q.rng.integers(2**31))
        )
        if forget:
            self._sac.q.replay.clear()
            while len(self._sac.q.replay) < min(REFILL_STEPS, self._sac.settings.replay_size // 2):
                self._sac.collect()

    def practise(self, steps: int, real_share: float) -> None:
        """Train in the simulator for so many steps, by the run's own recipe."""
        recipe, owed = self._sac.settings, 0.0
        for _ in range(0, steps, recipe.envs):
            self._sac.collect()
            whole, owed = divmod(owed + recipe.envs * recipe.updates_per_step, 1)
            for _ in range(int(whole)):
                self._update(real_share if self.real else 0.0)

    def replay_once(self) -> bool:
        """Without a twin: learn from one batch. False when the robot's steps have had their share of updates."""
        settings, sac = self.settings, self._sac
        if (
            not self.real
            or len(self.real) < sac.settings.batch_size
            or self.updates >= len(self.real) * settings.updates_per_step
        ):
            return False
        sac.actor_optimiser.lr, sac.q.optimiser.lr = settings.actor_lr, settings.critic_lr
        simulated = max(0.0, 1 - self.updates / settings.sim_fade_updates) / 2
        if simulated and (self.updates % SIMULATE_EVERY == 0 or not sac.q.replay):
            sac.collect()
        self._update(1 - simulated)
        return True

    def export(self, weights: State | None = None) -> bytes:
        """Today's actor, or other weights for it, as a policy file under the next version."""
        self.version += 1
        return self.training.export(weights or self.training.learner.actor.state_dict(), self.version).data

    def save(self) -> None:
        """The real steps are left out: the log holds them."""
        progress: State = {"updates": self.updates, "version": self.version}
        save_checkpoint(self.run.checkpoint, self.training.state() | {"adaptation": progress})

    def _update(self, real_share: float) -> None:
        sac, recipe = self._sac, self._sac.settings
        real = round(recipe.batch_size * real_share)
        sizes = ((self.real, real), (sac.q.replay, recipe.batch_size - real))
        parts = [replay.sample(size, recipe.n_step, recipe.gamma, sac.q.rng) for replay, size in sizes if size]
        sac.update(Batch(*map(torch.cat, zip(*parts, strict=True))))
        self.updates += 1

    def _learn_online(
        self, online: Online, obs: Array, action: Array, reward: Array, next_obs: Array, terminated: Mask, cut: Mask
    ) -> None:
        online.traces["actor"].caution = self.settings.online_caution
        policy = online.actor.policy(online.actor.normalise(torch.from_numpy(obs)))
        raw = torch.as_tensor(action, dtype=torch.float32).clamp(-NEARLY_ONE, NEARLY_ONE).atanh()
        online.learn(obs, policy, raw, Step(next_obs, reward, terminated, cut, cut & False), self._age)
        self._age = 0 if cut[0] else self._age + 1
        self.updates += 1
