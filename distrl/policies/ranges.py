"""What a policy's inputs were while it was learned, and what follows from that for its use."""

from typing import Any

import numpy as np
from gymnasium.spaces import flatten_space

from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces

# An input is far outside when it is this many widths beyond the range that was seen.
_MARGIN = 3.0
# A few episodes show little of where an episode can start, so the margin is this over their count.
_MARGIN_OF_ONE_EPISODE = 20.0
# Declared bounds that are within this many widths are the sensor's own, and no placeholder.
_DECLARED = 50.0
# The width of a sensor that never moved, as a share of its value.
_STILL = 0.1
# The rounding that may be ignored, in a policy's standardised inputs or in a control's range.
_ROUNDING = 3e-5


def seen_range(steps: Transitions) -> Array:
    """(2, sensors): the lowest and the highest value of each sensor."""
    seen = np.concatenate([steps.observations, steps.next_observations])
    return np.array([seen.min(0), seen.max(0)])


def trusted_range(steps: Transitions, spaces: Spaces, ignored: Array, zeroed_clocks: bool) -> Array:
    """(2, sensors): the values beyond which a sensor is far outside all that was seen.

    A sensor that moved, and that the policy has `ignored`, has no limits: it may be a clock. In
    steps with `zeroed_clocks`, so may one that is always zero.
    """
    low, high = seen_range(steps)
    moved = ~np.isclose(low, high, rtol=1e-12, atol=0)
    width = np.where(moved, high - low, np.where(high == 0, 1, _STILL * np.abs(high)))
    margin = width * max(_MARGIN, _MARGIN_OF_ONE_EPISODE / steps.first_rows.sum())
    margin[ignored & (moved | ((high == 0) & zeroed_clocks))] = np.inf
    box: Any = flatten_space(spaces.observation_space)
    lowest, highest = box.low.astype(float), box.high.astype(float)
    declared = highest / _DECLARED <= width + lowest / _DECLARED
    return np.array(
        [
            np.minimum(low - margin, np.where(declared, lowest, low)),
            np.maximum(high + margin, np.where(declared, highest, high)),
        ]
    )


def fits_32_bits(steps: Transitions, spaces: Spaces, gains: Array) -> bool:
    """Whether a policy with these `gains` on the sensors acts alike on values of 32 bits."""

    def rounding(values: Array) -> Array:
        return np.abs(values - values.astype(np.float32)).max(0)

    low, high = spaces.action_set.bounds
    return bool(
        (rounding(steps.observations) * gains <= _ROUNDING).all()
        and (rounding(steps.actions) <= _ROUNDING * (high - low)).all()
    )
