"""Find the member that explains some steps best, and how far that can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import approx_fprime, minimize

from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.regression import with_constant
from distrl.core.transitions import Transitions
from distrl.dynamics.inference import REWEIGHTINGS, Evidence, validated_ridge
from distrl.dynamics.machine import Machine
from distrl.dynamics.three_way import natural_parameters

# Accuracy is measured at this many steps. More steps do not shrink the machine's own error.
USUAL_STEPS = 300
Z_95 = 1.96
_STARTS = 2000
# The precision of a code that is uniform from -1 to 1.
_PRIOR_PRECISION = 3.0


@dataclass(frozen=True)
class Fit:
    """The code of the member that fits some steps best, and how well it fits.

    Attributes:
        covariance: of the code, from the residuals as they are.
        machine_covariance: of the code, if the residuals were only the machine's usual errors.
        systematic_error: the part of the residuals that the state and the recent actions predict,
            as a share of the change, for the sensor where that is largest. Noise adds nothing.
        systematic: the same part, as a sum of squared scales over all steps and sensors.
        error: the mean size of the residuals, as a share of the changes' own spread.
    """

    code: Array
    covariance: Array
    machine_covariance: Array
    systematic_error: float
    systematic: float
    error: float

    def covariance_beyond(self, usual_systematic_error: float) -> Array:
        """The code's covariance, widened for any systematic error beyond the usual.

        Dynamics that the machine lacks bias the code by about as much as they show in residuals.
        """
        unusual = max(0.0, 1 - (usual_systematic_error / max(self.systematic_error, 1e-12)) ** 2)
        return self.covariance * (1 + unusual * self.systematic / Z_95**2)


@dataclass(frozen=True)
class Accuracy:
    """What fitting gave on members that the machine was not trained on.

    Attributes:
        widening: for each parameter, the factor on the machine's usual errors that makes 95% of its
            intervals hold the true value.
        usual_systematic_error, largest_systematic_error: the median and the largest.
    """

    widening: Array
    usual_systematic_error: float
    largest_systematic_error: float

    @classmethod
    def unknown(cls) -> "Accuracy":
        """That of a machine that has no parameters to fit."""
        return cls(np.zeros(0), 0.0, 0.0)

    @classmethod
    def of(cls, fits: Sequence[Fit], truths: Array) -> "Accuracy":
        if not fits:
            return cls.unknown()
        systematic_errors = np.array([fit.systematic_error for fit in fits])
        usual = float(np.median(systematic_errors))
        needed = (([fit.code for fit in fits] - truths) / Z_95) ** 2
        needed -= [np.diag(fit.covariance_beyond(usual)) for fit in fits]
        needed /= [np.diag(fit.machine_covariance) for fit in fits]
        widening = np.sqrt(np.quantile(needed, 0.95, axis=0, method="higher").clip(1))
        return cls(widening, usual, float(systematic_errors.max()))


def best_member(machine: Machine, steps: Transitions, rng: np.random.Generator) -> Fit:
    evidence = Evidence.of(machine, steps)
    hidden, size = evidence.hidden(), len(machine.code_layers[0]) - 1
    starts = rng.uniform(-1, 1, (_STARTS, size)) * rng.random((_STARTS, 1)) ** (1 - 1 / size)
    for _ in range(REWEIGHTINGS):
        weights = evidence.cautious_weights(hidden)
        code = _lowest_energy(machine, evidence, weights, starts)
        hidden, starts[0] = machine.hidden_of(code), code

    slopes = approx_fprime(code, machine.hidden_of).reshape(-1, size)
    residuals = evidence.residuals(hidden)
    scales = evidence.scales(residuals)

    def covariance(weights: Array) -> Array:
        precision = natural_parameters(evidence.design, evidence.outputs, weights)[0]
        return np.linalg.inv(slopes.T @ precision @ slopes + _PRIOR_PRECISION * np.eye(size))

    counted = min(1, USUAL_STEPS / len(residuals))
    clipped = residuals.clip(-hyper.LARGEST_RESIDUAL * scales, hyper.LARGEST_RESIDUAL * scales)
    predicted = validated_ridge(with_constant(evidence.inputs), clipped)[1]
    gained = (clipped**2 - (clipped - predicted) ** 2).mean(0).clip(0)
    # A sensor that hardly moved in these steps is judged by how it moves in the family.
    spreads = evidence.outputs.std(0).clip(0.3)
    return Fit(
        code,
        covariance(weights),
        covariance(counted / evidence.spreads**2),
        systematic_error=float((np.sqrt(gained) / spreads).max()),
        systematic=float(len(residuals) * (gained / (clipped**2).mean(0).clip(1e-12)).sum()),
        error=float((np.abs(residuals).mean(0) / spreads).mean()),
    )


def _lowest_energy(machine: Machine, evidence: Evidence, weights: Array, starts: Array) -> Array:
    """The code with the lowest energy, found by L-BFGS-B from the best of `starts`."""
    precision, pull = natural_parameters(evidence.design, evidence.outputs, weights)
    precision += 1e-6 * np.eye(len(pull))
    centre = np.linalg.solve(precision, pull)

    def energy(codes: Array) -> Array:
        apart = machine.hidden_of(codes) - centre
        return ((apart @ precision) * apart).sum(-1) + _PRIOR_PRECISION * (codes**2).sum(-1)

    start = starts[energy(starts).argmin()]
    return minimize(energy, start, method="L-BFGS-B", bounds=[(-1, 1)] * len(start)).x
