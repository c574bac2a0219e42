"""The map that changes nothing, for a source that may be the target's own system.

The search for φ can miss it, above all where the dynamics are not smooth, and it is the first thing
that a user would try.
"""

import numpy as np

from distrl.alignment.action_map import ActionMap
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.sensor_matching import SensorProfile
from distrl.alignment.source import Source
from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine
from distrl.core.privileges import Outline
from distrl.core.samples import Experience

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


def may_be_the_same(source: Source, probe: Probe) -> bool:
    """Whether both tasks have as many actions, and sensors that read alike."""
    same_actions = probe.action_set.menu.shape == source.action_set.menu.shape
    return same_actions and reads_alike(probe.coordinates.profile, source.model.coordinates.profile)


def named_alike(source: Source, experience: Experience) -> bool:
    """Whether both tasks have as many actions, and give their sensors the same names.

    Under a controller the sensors stay near their set-points, and so no longer read alike.
    """
    unnamed = tuple(f"obs_{index}" for index in range(len(source.sensor_names)))
    same_actions = experience.action_set.menu.shape == source.action_set.menu.shape
    return same_actions and experience.sensor_names == source.sensor_names != unnamed


def same_shape(source: Outline, target: Outline) -> bool:
    """Whether both have as many sensors, and controls of the same kinds in the same order."""

    def shape(task: Outline) -> object:
        controls = task.action_set.controls
        return len(task.sensor_names), [
            c.levels(0).tolist() if c.discrete else None for c in controls
        ]

    return shape(source) == shape(target)


def unchanged_map(source: Source, action_set: ActionSet, same_units: bool) -> Phi:
    """The actions keep their values if they have the `same_units`, and else their shares."""
    return Phi(
        observations=InvertibleAffine.of(Affine.linear(np.eye(len(source.sensor_names)))),
        actions=ActionMap.in_order(source.action_set, action_set, same_units),
        unchanged=True,
    )
