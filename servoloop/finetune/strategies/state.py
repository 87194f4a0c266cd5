"""FinetuneState: the networks that every strategy trains, with their loading, saving and export."""

import torch

from servoloop.core.arrays import State
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.export import read_weights
from servoloop.finetune.settings import FinetuneSettings
from servoloop.finetune.strategies.conversion import convert, for_one_robot
from servoloop.formats.data.copies import data_logs
from servoloop.formats.data.steps import summarise_data
from servoloop.formats.log import Log
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.formats.task_source import same_source
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.saved import restore_module
from servoloop.learn.training.checkpoint import save_checkpoint
from servoloop.learn.training.loop import Training
from servoloop.system.files import write_atomically

CHECKPOINT_KEY = "adaptation"
"""Under which a checkpoint holds `updates` and `version`."""


class FinetuneState:
    def __init__(
        self, run: Run, settings: FinetuneSettings, training: Training, updates: int = 0, version: int = 0
    ) -> None:
        self.run, self.settings, self.training = run, settings, training
        self.log = Log(run.log)
        self.updates = updates
        self._updates_when_published = updates
        # A run that was killed may have handed out versions since its last checkpoint.
        candidate_version = Policy.load(run.candidate).manifest.version if run.candidate.exists() else 0
        self.version = max(version, candidate_version, self.log.last_version())
        """Of the last policy that was exported."""

    @classmethod
    def load(cls, source: Run | None, run: Run, settings: FinetuneSettings) -> "FinetuneState":
        """`source` holds the checkpoint to start from. On resuming it is `run` itself, and from scratch, None."""
        if source is None:
            return cls(run, settings, _untrained(run, settings))
        machine = settings.model_dump(include={"threads", "device"})
        keeps_algorithm = source.record.settings["algo"] == settings.algo
        target = run.target()
        changes = for_one_robot(target) | (machine if keeps_algorithm else {})
        training, checkpoint = Training.load(source, changes, target)
        if source.folder == run.folder:
            counts = checkpoint[CHECKPOINT_KEY]
            return cls(run, settings, training, counts["updates"], counts["version"])
        start = Policy.load(run.policy)
        _load_actor(training, start)
        # Critics of another algorithm, of other inputs or of another reward are fitted anew.
        has_other_inputs = checkpoint.get("privileged", {}) != training.collector.privileged
        is_new_task = training.collector.simulates and not _has_task_of(source, _robot_of(training))
        has_only_imitated = training.collector.simulates and source.record.settings.get("imitation_only")
        if training.settings.algo != settings.algo or has_other_inputs or is_new_task or has_only_imitated:
            training = convert(training, settings.algo, machine)
        torch.manual_seed(settings.seed)
        return cls(run, settings, training, version=start.manifest.version)

    @property
    def robot(self) -> Robot:
        """With the twin that is being simulated, if there is one."""
        return _robot_of(self.training)

    def load_actor(self, policy: Policy) -> None:
        """Give the actor a policy file's weights. The critics keep what they have learned."""
        _load_actor(self.training, policy)

    def export(self, weights: State | None = None) -> bytes:
        """The actor, or other weights for it, as a policy file under the next version."""
        self.version += 1
        return self.training.policies.export(weights or self.training.learner.actor.state_dict(), self.version).data

    def publish_if_updated(self) -> None:
        """Write the actor as the run's candidate, for the robot to explore with."""
        if self.updates > self._updates_when_published:
            self._updates_when_published = self.updates
            write_atomically(self.run.candidate, self.export())

    def save(self) -> None:
        """The real steps are left out: the log holds them."""
        counts: State = {"updates": self.updates, "version": self.version}
        save_checkpoint(self.run.checkpoint, self.training.state() | {CHECKPOINT_KEY: counts})


def _untrained(run: Run, settings: FinetuneSettings) -> Training:
    """New networks, with no simulator. Their actor imitates any `--data`, and becomes the run's first policy."""
    target = run.target()
    flags = settings.model_dump(include={"algo", "seed", "threads", "device"})
    if settings.algo == "sac":  # A teacher needs a simulator.
        flags |= {"data": settings.data, "teacher": ""}
    of_training = resolve_settings(target, None, flags)
    if settings.data and target.robot:
        least_gamma = summarise_data(data_logs(run, settings.data), target.robot).least_gamma
        of_training = of_training.model_copy(update={"gamma": max(of_training.gamma, least_gamma)})
    training = Training(target, of_training, simulates=False)
    training.take_data(run)
    write_atomically(run.policy, training.policies.export(training.learner.actor.state_dict()).data)
    return training


def _robot_of(training: Training) -> Robot:
    assert training.target.robot, "only robots are fine-tuned"
    return training.target.robot


def _has_task_of(run: Run, robot: Robot) -> bool:
    try:
        earlier = run.target(quietly=True).robot
        return earlier is not None and same_source(earlier.task, robot.task)
    except InputError:  # The run's own task is broken, and the robot's is not.
        return False


def _load_actor(training: Training, policy: Policy) -> None:
    try:
        restore_module(training.learner.actor, read_weights(policy))
    except RuntimeError as error:
        raise InputError(f"{policy.source} is not from the same run as its checkpoint.") from error
