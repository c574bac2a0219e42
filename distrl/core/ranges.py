"""The parameters that a family varies, and their ranges."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError

MAX_PARAMETERS = 16


@dataclass(frozen=True)
class Ranges:
    """The range of each parameter. A member's *code* is its parameters, scaled to [-1, 1].

    A positive range is scaled logarithmically, so half and double lie equally far from the middle.
    """

    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> "Ranges":
        if len(given) > MAX_PARAMETERS:
            raise InputError(
                f"A family varies at most {MAX_PARAMETERS} parameters, not {len(given)}."
            )
        for name, ends in given.items():
            pair = isinstance(ends, list | tuple | np.ndarray) and len(ends) == 2
            numbers = pair and all(isinstance(e, Real) and not isinstance(e, bool) for e in ends)
            if not (numbers and -math.inf < ends[0] < ends[1] < math.inf):
                raise InputError(
                    f"The range of '{name}' must be two finite numbers, the lower first, "
                    f"not {ends!r}."
                )
        return cls({str(name): (float(low), float(high)) for name, (low, high) in given.items()})

    def __len__(self) -> int:
        return len(self.bounds)

    def values(self, code: Array) -> dict[str, float]:
        shares = ((code.clip(-1, 1) + 1) / 2).tolist()
        return {
            name: min(high, low * (high / low) ** share if low > 0 else low + share * (high - low))
            for (name, (low, high)), share in zip(self.bounds.items(), shares, strict=True)
        }
