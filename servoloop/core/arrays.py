"""Names for the kinds of array that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]
State = dict[str, Any]
"""What a checkpoint stores of an object: nested dicts of arrays, tensors and JSON values."""
