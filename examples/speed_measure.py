"""A measure of your own. From this folder: distrl rank TASK --measure speed_measure:SpeedGap"""

import numpy as np


class SpeedGap:
    """How unlike the two tasks' paces are, as a log ratio."""

    def prepare(self, source, settings, rng):
        return {"pace": np.array([pace(source.probe)])}

    def distance(self, prepared, pair):
        return abs(np.log(pace(pair.target_steps) / prepared["pace"][0]))


def pace(steps):
    changes = steps.next_observations - steps.observations
    return np.mean(np.abs(changes) / (steps.observations.std(0) + 1e-9))
