"""The sparse-coded inter-task mapping (Bou Ammar, 2013, algorithms 17 to 20)."""

import warnings

import numpy as np

from distrl.alignment.pair import Pair
from distrl.core.arrays import Array
from distrl.core.seeds import draw_seed
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.thesis.mappings.triples import as_steps, greedy_triples

_BASES = 100
_SPARSITY = 0.1
_SOURCE_ROWS = 2000
_TARGET_ROWS = 1000
_PSEUDO_INPUTS = 40


class SparseCoding:
    """Pairs triples that are near each other in a shared sparse code, and regresses on the pairs
    with a sparse pseudo-input Gaussian process. With `lspi` or `fqi` this is TrLSPI or TrFQI."""

    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        from distrl.thesis.mappings.spgp import SPGP

        source = pair.source.probe.sample(_SOURCE_ROWS, rng).triples()
        target = pair.target_steps.sample(_TARGET_ROWS, rng).triples()
        partners = nearest_in_shared_code(source, target, rng)
        process = SPGP.fit(source[partners], target, _PSEUDO_INPUTS, rng)
        queries = greedy_triples(pair.source, settings.transferred_samples, rng)
        return as_steps(process.predict(queries), pair.experience, rng)


def nearest_in_shared_code(source: Array, target: Array, rng: np.random.Generator) -> Array:
    """For each target row, the index of its source row."""
    from sklearn.decomposition import MiniBatchDictionaryLearning
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import pairwise_distances_argmin
    from sklearn.preprocessing import scale

    def coder(bases: int) -> MiniBatchDictionaryLearning:
        return MiniBatchDictionaryLearning(
            bases,
            alpha=_SPARSITY,
            max_iter=2,
            fit_algorithm="cd",
            transform_algorithm="lasso_cd",
            transform_max_iter=200,
            random_state=draw_seed(rng),
        )

    source_is_narrow = source.shape[1] <= target.shape[1]
    narrow, wide = map(scale, (source, target) if source_is_narrow else (target, source))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if narrow.shape[1] < wide.shape[1]:
            narrow = coder(wide.shape[1]).fit_transform(narrow)
        shared = coder(_BASES).fit(narrow)
        codes = shared.transform(narrow), shared.transform(wide)
    source_codes, target_codes = codes if source_is_narrow else codes[::-1]
    return pairwise_distances_argmin(target_codes, source_codes)
