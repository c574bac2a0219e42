"""What a linear model would predict beyond the known steps.

Few steps under a controller show a narrow part of a plant. Beyond it a network is arbitrary, while
a plant that has been linear so far is likely to stay so.
"""

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.regression import with_constant
from distrl.core.transitions import Transitions
from distrl.dynamics.inference import validated_ridge
from distrl.dynamics.machine import Machine

_ROWS, _FEATURES, _NEGLIGIBLE_TRUST = 4000, 64, 0.05


def linear_prior(
    machine: Machine, steps: Transitions, rng: np.random.Generator
) -> tuple[Array, Array] | None:
    """Rows of the machine's inputs and outputs, and what each output counts for beside a real one.

    A sensor's change counts as far as the linear model predicts held-out steps, and as far as
    nonlinear features do no better. If none counts, there is no prior.
    """
    if (steps := steps.thinned(_ROWS)).one_hot:
        return None
    inputs, targets = machine.inputs(steps).astype(float), machine.targets(steps)
    present = with_constant(inputs[:, : machine.sensors + len(machine.rest)])
    bent = np.tanh(
        present @ rng.normal(size=(present.shape[1], _FEATURES)) / present.shape[1] ** 0.5
    )
    # Magnified, so that the least penalty leaves an exact relation alone.
    design = 10 * with_constant(inputs)
    fit, linear = validated_ridge(design, targets)
    nonlinear = validated_ridge(np.hstack([design, 5 * bent]), targets)[1]
    missed, least, sizes = (
        np.abs(each - targets).mean(0) + 1e-3 for each in (linear, nonlinear, 0)
    )
    trust = (least / missed).clip(max=1) ** hyper.LINEAR_STRICTNESS * (1 - missed / sizes).clip(
        0
    ) ** 2
    trust[-1] = 0
    if trust.max() < _NEGLIGIBLE_TRUST:
        return None
    shifts = rng.normal(size=(_ROWS, inputs.shape[1])) * rng.random((_ROWS, 1))
    shifted = inputs[rng.integers(len(inputs), size=_ROWS)] + hyper.LINEAR_REACH * shifts
    return np.hstack([shifted, 10 * with_constant(shifted) @ fit]), trust
