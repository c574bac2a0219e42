"""Run a mapping, and check its samples against real steps that it was not shown."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.regression import ridge
from distrl.core.samples import Experience, Samples
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.mappings.protocol import Mapping
from distrl.models.features import SMOOTHNESS_PRIORS, Features

_FEWEST_SAMPLES = 50
_HELD_OUT_RUN = 20
# Samples that miss held-out steps by this much count half, and far worse ones hardly at all.
_HALF_TRUSTED = 0.7


@dataclass(frozen=True)
class Translation:
    """Transferred steps.

    Attributes:
        real_changes: of held-out real steps, in the sensors' own units.
        predicted_changes: of the same steps, by the model that made the transferred steps, or by a
            regression fitted to the transferred steps alone.
        error: the prediction error as a share of the real change. Predicting no change scores 1.
    """

    steps: Transitions
    real_changes: Array
    predicted_changes: Array
    error: float


def translate(
    source: Source,
    phi: Phi,
    coordinates: Coordinates,
    experience: Experience,
    mapping: Mapping,
    settings: Settings,
    rng: np.random.Generator,
) -> Translation | None:
    """The source's samples as target steps, or None if too few of them have a counterpart."""
    probe = Probe.of_target(experience, coordinates, rng)
    held_out = np.arange(len(probe)) // min(_HELD_OUT_RUN, 1 + len(probe) // 10) % 5 == 0
    pair = Pair(source, experience, probe[~held_out], phi)
    steps = mapping.translate(pair, settings, rng)
    steps = steps[np.isfinite(steps.triples()).all(1) & np.isfinite(steps.rewards)]
    if len(steps) < _FEWEST_SAMPLES:
        return None

    real, frame = experience.steps[probe.rows[held_out]], coordinates.frame
    action_features = experience.action_set.features
    features = Features.draw(frame.size, action_features(real.actions).shape[1], rng)

    def design(rows: Transitions) -> Array:
        blocks = features.blocks(frame(rows.observations), action_features(rows.actions))
        return np.hstack(blocks, dtype=float)

    penalty = 1e-2 * features.penalties(SMOOTHNESS_PRIORS[1])
    predicted = design(real) @ ridge(design(steps), steps.changes, penalty, np.ones(len(steps)))
    missed, moved = (
        np.abs(c @ frame.matrix).sum() for c in (predicted - real.changes, real.changes)
    )
    apart = replace(steps, truncated=~steps.terminated)
    return Translation(apart, real.changes, predicted, float(missed / (moved or 1.0)))


def pooled(translations: dict[str, Translation]) -> tuple[Samples, dict[str, float]]:
    """All the samples, and each source's share: its precision on held-out real steps."""
    precisions = np.array([1 / (t.error + 1e-3) ** 2 for t in translations.values()])
    trust = 1 / (1 + (min(t.error for t in translations.values()) / _HALF_TRUSTED) ** 4)
    parts = [translation.steps for translation in translations.values()]
    weights = np.repeat(trust * precisions / precisions.max(), [len(part) for part in parts])
    shares = dict(zip(translations, (precisions / precisions.sum()).tolist(), strict=True))
    return Samples(Transitions.concatenate(parts), weights), shares
