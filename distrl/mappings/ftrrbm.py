"""The factored three-way RBM as a mapping."""

import numpy as np

from distrl.core.arrays import Array
from distrl.core.regression import with_constant
from distrl.core.settings import Settings
from distrl.mappings.affine import linear_fit

_SIGMA = 0.3
_LARGEST_DEVIATION = 4.0


class FTrRBM:
    """Trains on pairs matched by φ; the thesis's random pairs hold no mapping to learn.

    The linear fit is the target layer's bias, so the machine models what is left. It is asked only
    about source rows within the range it trained on, since three-way products extrapolate wildly.
    """

    def translate(
        self,
        source_rows: Array,
        target_rows: Array,
        queries: Array,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Array:
        from distrl.rbm.factored import train_factored
        from distrl.rbm.training import as_tensor, best_device, torch_generator

        linear = linear_fit(source_rows, target_rows)
        left = target_rows - with_constant(source_rows) @ linear
        centre, spread, size = source_rows.mean(0), source_rows.std(0) + 1e-9, left.std(0) + 1e-9
        known = np.clip(queries, source_rows.min(0), source_rows.max(0))
        device = best_device()
        source, target, asked = (
            as_tensor(np.clip(rows, -_LARGEST_DEVIATION, _LARGEST_DEVIATION), device)[None]
            for rows in ((source_rows - centre) / spread, left / size, (known - centre) / spread)
        )
        machine = train_factored(
            source,
            target / _SIGMA,
            settings.rbm_hidden,
            settings.rbm_factors,
            settings.rbm_updates,
            torch_generator(rng, device),
        )
        answers = _SIGMA * machine.translate(asked)[0].cpu().numpy()
        return with_constant(queries) @ linear + size * answers.clip(
            -_LARGEST_DEVIATION, _LARGEST_DEVIATION
        )
