"""The learner process, as a Coach. Orders and verdicts are lines on its standard streams; policies are files."""

from servoloop.controller.driver import Driver
from servoloop.controller.finetune.schedule import Verdict
from servoloop.core.child import Child
from servoloop.core.clock import Clock

THINK, ROLL_BACK, START_OVER, BUSY = "think", "roll back", "start over", "busy"
PATIENCE_S = 30.0
"""A learner that says nothing for this long is stuck, and the robot goes on without it."""


class ProcessCoach:
    def __init__(self, learner: Child, driver: Driver, clock: Clock, has_twin: bool) -> None:
        self._learner, self._driver, self._clock, self._has_twin = learner, driver, clock, has_twin
        self._thinking = False

    def think(self) -> Verdict:
        if not self._has_twin:
            return Verdict()
        if not self._thinking:
            self._thinking = self._learner.send(THINK)
        heard_at, verdict = self._clock.now(), Verdict()

        def done() -> bool:
            nonlocal heard_at, verdict
            for line in self._learner.hear():
                heard_at = self._clock.now()
                if line != BUSY:
                    verdict, self._thinking = Verdict.model_validate_json(line), False
            return not self._thinking or self._clock.now() - heard_at > PATIENCE_S

        self._driver.rest(until=done)
        return verdict

    def roll_back(self) -> None:
        self._learner.send(ROLL_BACK)

    def start_over(self) -> None:
        self._learner.send(START_OVER)
