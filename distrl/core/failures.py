"""Which terminations are failures."""

import numpy as np

from distrl.core.goals import worth_of_going_on
from distrl.core.transitions import Transitions


def least_prize(steps: Transitions, protective: bool) -> float:
    """The lowest last reward at which an ending is the task's goal. Any lower one is a failure.

    A goal pays more than `worth_of_going_on`, and no less than the median step. If the run is
    `protective`, a goal must also pay more than 0, unless every step pays the same so that only
    speed counts.
    """
    running = steps.rewards[~steps.terminated]
    usual = np.median(running) if running.size else 0.0
    timed = running.size and not np.ptp(running)
    to_beat = max(worth_of_going_on(running), 0 if protective and not timed else -np.inf)
    return float(max(np.nextafter(to_beat, np.inf), usual))
