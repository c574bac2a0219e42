"""The three-way RBM as the thesis trains it (algorithm 23), kept for comparison."""

from dataclasses import dataclass

import numpy as np

from distrl.alignment.pair import Pair
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.thesis.mappings.machines import regress
from distrl.thesis.mappings.triples import as_steps, greedy_triples


@dataclass(frozen=True)
class PublishedFTrRBM:
    """A mapping that trains on random pairs of source and target triples.

    The two are independent, so the machine can only learn what target triples look like, and not
    which belongs to which source triple.
    """

    factored: bool = True

    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        source, target = pair.source.probe.triples(), pair.target_steps.triples()
        queries = greedy_triples(pair.source, settings.transferred_samples, rng)
        triples = regress(source, target, queries, settings, rng, self.factored, paired=False)
        return as_steps(triples, pair.experience, rng)
