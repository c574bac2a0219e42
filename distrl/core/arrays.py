"""The array type used in signatures."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# The largest size of a sensor or a reward. Networks compute in 32 bits, which end near 1e38.
LARGEST_VALUE = 1e30
