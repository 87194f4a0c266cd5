"""What the robot's side and the learner's process say to each other, as lines of JSON. Policies travel as files."""

from typing import Literal

from pydantic import Field

from servoloop.core.validation import Table
from servoloop.finetune.evidence import Forecast

HAS_TWIN = "twin"
"""The learner's greeting, if its strategy has a twin."""
BUSY = "busy"
"""The learner says this every second or so while it works on a round."""

Job = Literal["adapt", "roll back", "start over"]


class Order(Table):
    job: Job
    rows: int
    """How many rows the loop has recorded. The learner waits until the log holds them all."""


class RoundResult(Table):
    """The result of one round of fitting the twin and training in it."""

    candidate: int | None = None
    """The version, now in the run's candidate file, that did well enough in the twin to be tried on the robot."""
    forecasts: dict[int, Forecast] = Field(default_factory=dict)
    """For the best policy and the candidate, by version."""
    note: str = ""
