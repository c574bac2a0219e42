"""Regression by a three-way RBM, on arrays."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.settings import Settings
from distrl.thesis.mappings.affine import linear_correction

_SIGMA = 0.3
_LARGEST_DEVIATION = 4.0


def regress(
    source_rows: Array,
    target_rows: Array,
    queries: Array,
    settings: Settings,
    rng: np.random.Generator,
    factored: bool,
    paired: bool,
) -> Array:
    """Train on the rows, and return the mean-field target row for each of `queries`."""
    from distrl.dynamics.devices import best_device
    from distrl.dynamics.tensors import as_tensor, torch_generator
    from distrl.thesis.rbm.factored import FactoredRBM
    from distrl.thesis.rbm.full import FullRBM

    centre, spread = source_rows.mean(0), source_rows.std(0) + 1e-9
    middle, size = target_rows.mean(0), target_rows.std(0) + 1e-9
    standard = (
        (source_rows - centre) / spread,
        (target_rows - middle) / size,
        (queries - centre) / spread,
    )
    device = best_device()
    source, target, asked = (as_tensor(_tamed(rows), device)[None] for rows in standard)
    sizes = source.shape[2], target.shape[2], settings.rbm_hidden
    generator = torch_generator(rng, device)
    machine = (
        FactoredRBM.untrained(1, sizes, settings.rbm_factors, generator)
        if factored
        else FullRBM.untrained(1, sizes, generator)
    )
    machine.train(source, target / _SIGMA, settings.rbm_updates, generator, paired)
    return middle + size * _tamed(_SIGMA * machine.translate(asked)[0].cpu().numpy())


def machine_correction(
    source_rows: Array,
    target_rows: Array,
    queries: Array,
    settings: Settings,
    rng: np.random.Generator,
    factored: bool,
) -> Array:
    """A `Correction` that is a linear fit plus a three-way RBM's model of its residuals.

    Queries to the RBM are clipped to the range of its training rows, since three-way products
    extrapolate wildly.
    """
    linear = linear_correction(source_rows, target_rows, np.vstack([source_rows, queries]))
    left = target_rows - linear[: len(source_rows)]
    known = np.clip(queries, source_rows.min(0), source_rows.max(0))
    bends = regress(source_rows, left, known, settings, rng, factored, paired=True)
    return linear[len(source_rows) :] + bends


def _tamed(rows: Array) -> Array:
    return rows.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)
