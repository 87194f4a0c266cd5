"""Makes a training's policy files, and keeps the run's policy.onnx true to the chosen actor."""

import copy
from collections.abc import Callable
from functools import partial

import torch

from servoloop.core.arrays import Array, State
from servoloop.core.errors import InputError
from servoloop.core.history import History
from servoloop.export import Exported, export_actor, read_weights
from servoloop.formats.policy.file import Policy
from servoloop.formats.policy.probes import Probes
from servoloop.formats.policy.visits import Visits
from servoloop.formats.run import Run
from servoloop.learn.collector import Collector
from servoloop.learn.learner import Learner
from servoloop.learn.networks.actor import Actor
from servoloop.learn.saved import restore_module
from servoloop.learn.training.probing import ProbeSource
from servoloop.system.files import write_atomically


class PolicyFiles:
    def __init__(self, learner: Learner, collector: Collector) -> None:
        self._learner = learner
        self._collector = collector
        robot = collector.target.robot
        self._probe_source = ProbeSource(robot) if robot else None
        self.kept: State | None = None
        """The snapshot in policy.onnx."""

    def acting(self, weights: State | None = None) -> Callable[[Array], Array]:
        """The actor with these weights, or else the current one, without noise and in the target's units."""
        return partial(self._act, self._learner.actor if weights is None else self._actor_with(weights))

    def note_real(self, histories: History) -> None:
        """Give it histories from the robot's log, as `Transitions.history` has them. Later exports probe a sample."""
        if self._probe_source:
            self._probe_source.real.add(histories)

    def snapshot(self, evaluation: State, visits: Visits | None = None) -> State:
        """The evaluation, with the current actor and all else that goes into its policy file."""
        simulated = [visits.sample()] if visits else []
        probes = self._probe_source.probes(*simulated) if self._probe_source else None
        return evaluation | {
            "actor": copy.deepcopy(self._learner.actor.state_dict()),
            "seen": self._collector.seen.copy(),
            "probes": probes and probes.model_dump(),
        }

    def export(self, weights: State, version: int = 0, probes: Probes | None = None) -> Exported:
        """A policy file of these weights. Unless it is given `probes`, a robot's gets them from the real histories so
        far, from the robot's ranges, and from where the policy goes in the simulator, if there is one."""
        actor, collector = self._actor_with(weights), self._collector
        if probes is None and (source := self._probe_source):
            simulated = [source.simulate(collector.target, partial(self._act, actor))] if collector.simulates else []
            probes = source.probes(*simulated)
        return export_actor(actor, collector.target, collector.signature, collector.seen, version, probes)

    def export_snapshot(self, snapshot: State) -> Exported:
        """The policy file of a snapshot such as `kept`: the same bytes, whenever it is made."""
        if "seen" not in snapshot:  # An early checkpoint holds only the weights.
            return self.export(snapshot["actor"])
        actor, collector = self._actor_with(snapshot["actor"]), self._collector
        probes = probes_of(snapshot)
        return export_actor(actor, collector.target, collector.signature, snapshot["seen"], probes=probes)

    def keep(self, run: Run, snapshot: State) -> None:
        if snapshot is not self.kept:
            write_atomically(run.policy, self.export_snapshot(snapshot).data)
            self.kept = snapshot

    def mend(self, run: Run) -> None:
        """Write policy.onnx again if it is missing, cut or another policy."""
        if self.kept and not self.run_holds_kept(run):
            write_atomically(run.policy, self.export_snapshot(self.kept).data)

    def run_holds_kept(self, run: Run) -> bool:
        """Whether the run's policy.onnx is whole, and is the kept actor for this target."""
        try:
            policy = Policy.load(run.policy)
            policy.require_signature(self._collector.signature)
        except InputError:
            return False
        if self.kept is None or policy.manifest.target != self._collector.target.name:
            return False
        stored = read_weights(policy)
        kept = self._actor_with(self.kept["actor"]).state_dict()
        same_weights = all(name in stored and torch.equal(stored[name], value) for name, value in kept.items())
        return same_weights and probes_of(self.kept) in (None, policy.manifest.probes)

    def _actor_with(self, weights: State) -> Actor:
        actor = copy.deepcopy(self._learner.actor).cpu()
        restore_module(actor, weights)
        return actor

    @torch.no_grad()
    def _act(self, actor: Actor, obs: Array) -> Array:
        return self._collector.signature.from_unit(actor.greedy(obs).numpy(force=True))


def probes_of(snapshot: State | None) -> Probes | None:
    """There are none for a Gymnasium environment, or in an early checkpoint."""
    return Probes.model_validate(snapshot["probes"]) if snapshot and snapshot.get("probes") else None
