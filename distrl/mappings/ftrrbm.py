"""The factored three-way RBM as a mapping."""

from functools import partial

import numpy as np

from distrl.alignment.pair import Pair
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.mappings.machines import machine_correction
from distrl.mappings.through_phi import through_phi


class FTrRBM:
    """Translates a source's samples with a factored three-way RBM.

    A family already has a trained machine, and the target's steps only set its hidden layer. For a
    single source, a machine is trained on pairs of steps that φ matches. The thesis pairs steps at
    random, which leaves no mapping to learn.
    """

    factored = True

    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        family, phi = pair.source.family, pair.phi
        if family and self.factored and phi.reversible and (pair.source.declared or phi.trusted):
            steps = phi.to_source(pair.experience.steps)
            samples = family.transferred(family.inferred(steps), steps)
            return phi.to_target(samples.sample(settings.transferred_samples, rng), rng)
        correction = partial(machine_correction, settings=settings, rng=rng, factored=self.factored)
        return through_phi(pair, correction, settings, rng)
