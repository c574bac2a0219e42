"""The map that changes nothing, for a source that may be the target's own system.

The search for φ can miss it, above all where the dynamics are not smooth, and it is the first thing
that a user would try.
"""

from dataclasses import replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.search import around
from distrl.alignment.sensor_matching import SensorProfile
from distrl.alignment.source import Source
from distrl.core.actions import ActionSet
from distrl.core.frames import Frame

# The gap of a sensor whose spread has grown 2.3 times, or whose mean has moved by 0.8 deviations.
_ALIKE = 0.4


def reads_alike(first: SensorProfile, second: SensorProfile) -> bool:
    """Whether two tasks could have the same sensors, in the same order and units."""
    if len(first.means) != len(second.means):
        return False
    gaps = np.hypot(first.means - second.means, first.deviations - second.deviations)
    gaps /= first.deviations + second.deviations
    moving = (first.moving > 0) & (second.moving > 0)
    return bool(moving.any() and gaps[moving].mean() < _ALIKE)


def unchanged_map(
    source: Source, action_set: ActionSet, probe: Probe, rng: np.random.Generator
) -> Phi | None:
    """None unless both tasks have as many actions, and sensors that read alike."""
    profile, menu = probe.coordinates.profile, action_set.menu
    same_actions = menu.shape == source.action_set.menu.shape
    if not (same_actions and reads_alike(profile, source.model.coordinates.profile)):
        return None
    size = len(profile.means)
    phi = around(source.model, probe, Frame(np.eye(size), np.zeros(size)), rng)
    return replace(
        phi, actions=np.arange(len(menu)), action_misfit=np.zeros(len(menu)), unchanged=True
    )
