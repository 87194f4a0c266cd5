"""The two figures by which estimators are compared: the critic's explained variance, and the gradient's variance.

`explained_variance.py` and `gradient_variance.py` define them. The other modules measure them for each kind of learner.
Measuring changes nothing that is learned, and leaves the run's random generators where they were.
"""

import math
from typing import NamedTuple

MOST_STREAMS = 16
"""Only so many of a run's environments are measured, so that the cost does not grow with their number."""


class Diagnostics(NamedTuple):
    """Each is None where it has no meaning, or nothing has been measured yet."""

    explained_variance: float | None = None
    gradient_variance: float | None = None

    def finite(self) -> dict[str, float | None]:
        """For a line of the metrics, whose JSON has no NaN."""
        return {
            name: value if value is not None and math.isfinite(value) else None
            for name, value in self._asdict().items()
        }
