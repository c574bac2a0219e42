"""Transferred samples, and how far the real steps bear them out."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.features import SMOOTHNESS, Features
from distrl.alignment.pair import Pair
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.protocols import Mapping
from distrl.alignment.source import Source
from distrl.core.affine import standardising
from distrl.core.arrays import Array
from distrl.core.regression import ridge
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.errors import Errors

_FEWEST_SAMPLES = 50
_HELD_OUT_RUN = 20
# A reward that varies by less than this share of its size is judged as if it varied by that much.
_STEADY_REWARD = 0.05


@dataclass(frozen=True)
class Translation:
    """Transferred `steps`, and `real` ones that their maker predicted without having seen them.

    `predicted` has each real step's change beside its reward.
    """

    steps: Transitions
    real: Transitions
    predicted: Array

    @property
    def error(self) -> float:
        return Errors.of(self.predicted[:, :-1], self.real).mean

    @property
    def trust(self) -> Array:
        """From 0 to 1: what each sensor's change, and the reward, counts for beside a real one."""
        running = self.real.going_on
        rewards, predicted = self.real.rewards[running], self.predicted[running, -1]
        size = max(np.abs(rewards - rewards.mean()).mean(), _STEADY_REWARD * np.abs(rewards).mean())
        of_reward = min(1, np.abs(predicted - rewards).mean() / size) if size else 0
        of_changes = np.nan_to_num(Errors.of(self.predicted[:, :-1], self.real).by_sensor)
        return (1 - np.append(of_changes, of_reward)) ** 2


def translate(
    source: Source,
    phi: Phi,
    experience: Experience,
    mapping: Mapping,
    settings: Settings,
    rng: np.random.Generator,
) -> Translation | None:
    """The samples of any mapping, or None if it gives too few.

    It is not shown a fifth of the steps, and a regression on its samples then predicts those.
    """
    probe = Probe.of_target(experience, None, rng)
    held_out = np.arange(len(probe)) // min(_HELD_OUT_RUN, 1 + len(probe) // 10) % 5 == 0
    steps = mapping.translate(Pair(source, experience, probe[~held_out], phi), settings, rng)
    steps = steps[np.isfinite(steps.triples()).all(1) & np.isfinite(steps.rewards)]
    if len(steps) < _FEWEST_SAMPLES:
        return None
    real, scaling = experience.steps[probe.rows[held_out]], probe.coordinates.scaling
    action_features = experience.action_set.features
    features = Features.draw(scaling.size, action_features(real.actions).shape[1], rng)

    def design(rows: Transitions) -> Array:
        blocks = features.blocks(scaling(rows.observations), action_features(rows.actions))
        return np.hstack(blocks, dtype=float)

    outputs = np.column_stack([steps.changes, steps.rewards])
    scale, penalty = standardising(outputs), 1e-2 * features.penalties(SMOOTHNESS)
    fit = ridge(design(steps), scale(outputs), penalty, 1e-6 + ~steps.terminated)
    apart = replace(steps, truncated=~steps.terminated)
    return Translation(apart, real, scale.inverse(design(real) @ fit))
