"""Gathers the histories from which a training's policy files get their probes."""

from collections.abc import Callable
from functools import cached_property

from servoloop.core.arrays import Array
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.core.target import Target
from servoloop.formats.policy.probes import Probes
from servoloop.formats.policy.ranges import range_histories
from servoloop.formats.policy.visits import Visits
from servoloop.sim.evaluation import simulated_visits

SIMULATE_EVERY = 50
"""A learner on the robot exports twice a second, and its policy changes little in between."""


class ProbeSource:
    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self.real = Visits(robot)
        """The histories that the real robot has been in."""
        self._simulated: History | None = None
        self._simulated_in: Target | None = None
        self._uses = 0

    def simulate(self, target: Target, act: Callable[[Array], Array]) -> History:
        """Where the policy goes in simulation. It is played again only in a new twin, or after many calls."""
        if self._simulated is None or target is not self._simulated_in or self._uses >= SIMULATE_EVERY:
            self._simulated = simulated_visits(target, act)
            self._simulated_in = target
            self._uses = 0
        self._uses += 1
        return self._simulated

    def probes(self, *simulated: History) -> Probes:
        """Of these histories, the real ones and the robot's ranges."""
        return Probes.take(self._robot, History.joined([*simulated, self.real.sample(), self._ranges]))

    @cached_property
    def _ranges(self) -> History:
        return range_histories(self._robot)
