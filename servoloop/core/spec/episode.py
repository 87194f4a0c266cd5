"""How an episode begins, lasts and is judged."""

from typing import Annotated

from pydantic import Field

from servoloop.core.validation import Positive, Table, Whole

LONGEST_HISTORY = 64


class EpisodeSpec(Table):
    seconds: Annotated[Positive, Field(le=3600)]
    hold_s: Positive
    """An episode is a success when the task is on target through this last stretch."""
    reset_s: Positive = 15.0
    """The scripted reset may take this long before it is a fault."""
    reset_by_hand: bool = False
    """The robot cannot reach its start pose alone. It waits, disarmed, until someone holds it there."""
    history: Annotated[Whole, Field(ge=2, le=LONGEST_HISTORY)] = 4
