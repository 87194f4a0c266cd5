"""Adaptation: goes on training a run's actor and critics from a mix of the robot's steps and simulated ones."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch

from servoloop.core.arrays import Array, State
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.twin import Twin
from servoloop.export import read_weights
from servoloop.finetune.selection_file import SelectionFile
from servoloop.finetune.settings import FinetuneSettings
from servoloop.finetune.strategies.conversion import convert
from servoloop.finetune.strategies.real_steps import LogFollower
from servoloop.formats.log import Log
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.formats.task_source import same_source
from servoloop.formats.transitions import Transitions
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.algorithms.online import Online
from servoloop.learn.algorithms.sac import Sac
from servoloop.learn.buffers.replay import Batch, Replay
from servoloop.learn.off_policy import MOST_AT_ONCE
from servoloop.learn.saved import restore_module
from servoloop.learn.training.checkpoint import save_checkpoint
from servoloop.learn.training.loop import Training
from servoloop.sim.envs.batch_env import StepResult
from servoloop.system.files import write_atomically

REAL_STEPS = 5_000_000
"""Room for every real step: a day and more at 50 Hz."""
SIMULATE_EVERY = 20
"""Without a twin, the updates between steps of the simulated robots."""
REFILL_STEPS = 3_000
MEASURED_STEPS = 3_000
"""From scratch, the normalisers follow the robot's first steps, and then only inputs that outgrow them."""
PHASES = {"sac": (Phase.POLICY, Phase.EXPLORE), "online": (Phase.EXPLORE,)}
"""`online` is on-policy, so trials, which have no noise, tell it nothing."""
NEARLY_ONE = 1 - 1e-6


class Adaptation:
    """The normalisers stay frozen, and every real step stays in replay."""

    def __init__(self, source: Run | None, run: Run, settings: FinetuneSettings) -> None:
        """`source` holds the checkpoint to start from. On resuming it is `run` itself, and from scratch, None."""
        self.run, self.settings, self.log = run, settings, Log(run.log)
        self.updates = self.version = self._age = 0
        self._updates_owed = 0.0
        """Without a twin, each step that enters replay earns `updates_per_step` updates."""
        self.training = self._begin(source) if source else self._begin_from_scratch()
        published = Policy.load(run.candidate).manifest.version if run.candidate.exists() else 0
        self.version = max(self.version, published, self.log.last_version())
        self.robot = cast(Robot, self.training.target.robot)
        signature = self.training.collector.signature
        self.real = Replay(REAL_STEPS, 1, len(signature.observations), len(signature.actions))
        self._follower = LogFollower(self.log, self.robot, PHASES[settings.algo])
        self.earlier_logs = [Log(Run.open(Path(folder)).log) for folder in settings.data]
        self.first_episode = self.first_row = 1
        """Of the robot as it is now."""
        if SelectionFile.load(run).first_episode > 1:
            self.start_over()
        if settings.algo == "online":
            self._follower.next_row = self.log.count() + 1
        for found in (part for log in self.earlier_logs for part in log.transitions(self.robot)):
            self._take(found)
        self.read()
        self._updates_owed = max(0.0, self._updates_owed - self.updates)  # A resumed run has had some.

    def adopt(self, policy: Policy) -> None:
        """Give the actor a policy file's weights. The critics keep what they have learned."""
        _adopt(self.training, policy)

    def read(self) -> None:
        """Put the steps that have arrived into replay or, for `online`, learn from each and let it go."""
        if found := self._follower.take():
            self._take(found)

    def start_over(self) -> None:
        """Steps from before the robot last changed stay in the log, but leave replay."""
        self.first_episode = SelectionFile.load(self.run).first_episode
        self.first_row = self.log.first_step_of(self.first_episode)
        self.real.clear()
        self._updates_owed = 0.0
        self.earlier_logs, self._follower.next_row = [], self.first_row

    def move_into(self, twin: Twin, forget: bool) -> None:
        """Simulate `twin` from now on. With `forget`, the simulated steps so far are of another robot, and go."""
        self.robot, sac = replace(self.robot, twin=twin), self._sac
        self.training.collector.retarget(replace(self.training.target, robot=self.robot), int(torch.randint(2**31, ())))
        if forget:
            sac.q.replay.clear()
        while len(sac.q.replay) < min(REFILL_STEPS, sac.settings.replay_size // 2):
            sac.collect()

    def practise(self, steps: int, real_share: float) -> None:
        """Train in the simulator for so many steps, by the run's own recipe."""
        recipe, owed = self._sac.settings, 0.0
        for _ in range(0, steps, recipe.envs):
            whole, owed = divmod(owed + recipe.envs * recipe.updates_per_step, 1)
            self._sac.collect(meanwhile=partial(self._update, real_share if self.real else 0.0, int(whole)))

    def replay_once(self) -> bool:
        """Without a twin: learn from one batch. False when the robot's steps have had their share of updates."""
        settings, sac = self.settings, self._sac
        if not self.real or len(self.real) < sac.settings.batch_size:
            return False
        if self._updates_owed < 1:
            return False
        self._updates_owed -= 1
        sac.actor_optimiser.lr, sac.q.optimiser.lr = settings.actor_lr, settings.critic_lr
        simulated = max(0.0, 1 - self.updates / settings.sim_fade_updates) / 2 * self.training.collector.simulates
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

    @property
    def _sac(self) -> Sac:
        return cast(Sac, self.training.learner)

    def _begin(self, source: Run) -> Training:
        machine = self.settings.model_dump(include={"threads", "device"})
        stays = source.record.settings["algo"] == self.settings.algo
        training, state = Training.load(source, machine if stays else {}, self.run.target())
        if source.folder == self.run.folder:
            self.updates, self.version = state["adaptation"]["updates"], state["adaptation"]["version"]
            return training
        _adopt(training, start := Policy.load(self.run.policy))
        self.version = start.manifest.version
        is_new_task = training.collector.simulates and not _has_task_of(source, cast(Robot, training.target.robot))
        # Critics of another algorithm, or of another reward, are fitted anew.
        if training.settings.algo != self.settings.algo or is_new_task:
            training = convert(training, self.settings.algo, machine)
        torch.manual_seed(self.settings.seed)
        return training

    def _begin_from_scratch(self) -> Training:
        target, chosen = self.run.target(), self.settings.model_dump(include={"algo", "seed", "threads", "device"})
        training = Training(target, resolve_settings(target, None, chosen), simulates=False)
        write_atomically(self.run.policy, training.export(training.learner.actor.state_dict()).data)
        return training

    def _take(self, found: Transitions) -> None:
        learner, collector = self.training.learner, self.training.collector
        self.training.note_real(found.history)
        action = np.clip(collector.signature.to_unit(found.proposed), -1, 1)
        if not collector.simulates and len(found.obs):
            self._measure(found)
        if isinstance(learner, Online):
            for index in range(len(action)):
                self._learn_online(learner, found, action, slice(index, index + 1))
        else:
            self.real.add(found.obs, action, found.reward, found.next_obs, found.terminated, found.cut)
            self._updates_owed += len(action) * self.settings.updates_per_step

    def _measure(self, found: Transitions) -> None:
        learner, seen = cast(Sac | Online, self.training.learner), self.training.collector.seen
        seen[...] = np.concatenate([seen, found.obs])[-len(seen) :]
        is_measuring = learner.obs_moments.count < MEASURED_STEPS
        learner.obs_moments.update(found.obs)
        if is_measuring:
            learner.actor.track(learner.obs_moments)
        else:
            learner.actor.track_outgrown(learner.obs_moments)
        if isinstance(learner, Sac):
            learner.reward_moments.update(found.reward)

    def _update(self, real_share: float, count: int = 1) -> None:
        sac, recipe = self._sac, self._sac.settings
        real = round(recipe.batch_size * real_share)
        sizes = ((self.real, real), (sac.q.replay, recipe.batch_size - real))
        for first in range(0, count, MOST_AT_ONCE):
            batches = min(MOST_AT_ONCE, count - first)
            parts = [each.sample(batches * n, sac.n_step, recipe.gamma, sac.q.rng) for each, n in sizes if n]
            sac.update(Batch.mixed(parts, batches))
        self.updates += count

    def _learn_online(self, online: Online, found: Transitions, actions: Array, row: slice) -> None:
        obs, cut = found.obs[row], found.cut[row]
        if self.training.collector.simulates:
            online.traces["actor"].caution = self.settings.online_caution
        else:
            online.return_scale.update(found.reward[row], cut)
        raw = torch.as_tensor(actions[row], dtype=torch.float32).clamp(-NEARLY_ONE, NEARLY_ONE).atanh()
        online.learn(
            obs,
            raw.numpy(),
            StepResult(found.next_obs[row], found.reward[row], found.terminated[row], cut, cut),
            self._age,
        )
        self._age = 0 if cut[0] else self._age + 1
        self.updates += 1


def _has_task_of(run: Run, robot: Robot) -> bool:
    try:
        return same_source(cast(Robot, run.target(quietly=True).robot).task, robot.task)
    except InputError:  # The run's own task is broken, and the robot's is not.
        return False


def _adopt(training: Training, policy: Policy) -> None:
    try:
        restore_module(training.learner.actor, read_weights(policy))
    except RuntimeError as error:
        raise InputError(f"{policy.source} is not from the same run as its checkpoint.") from error
