"""A calibration as the user sees it: each parameter's interval, and whether to trust them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from distrl.core.arrays import Array
from distrl.core.ranges import Ranges
from distrl.core.transitions import Transitions
from distrl.dynamics.family import Family
from distrl.dynamics.fitting import Z_95, Fit, best_member

# Steps are unexplained if their systematic error is above both the first figure and the second
# times the largest of a real member, or if their `error` is above the third.
_TOLERATED_ERROR, _ERROR_MARGIN, _HOPELESS_ERROR = 0.05, 1.5, 0.6
# A parameter is identified if its interval is at most this share of its range.
_IDENTIFIED = 0.2
_CONFOUNDED = 0.8


@dataclass(frozen=True)
class Calibration:
    """The member that fits a target's steps, and the uncertainty of its parameters.

    `covariance` is that of the member's code, and allows for noise, the machine's errors and the
    systematic error. The steps are `mapped` if they came through a map that was fitted to them.
    """

    ranges: Ranges
    fit: Fit
    covariance: Array
    explained: bool
    mapped: bool = False

    @classmethod
    def of(
        cls, family: Family, ranges: Ranges, steps: Transitions, rng: np.random.Generator
    ) -> "Calibration":
        fit, accuracy = best_member(family.machine, steps, rng), family.accuracy
        limit = max(_TOLERATED_ERROR, _ERROR_MARGIN * accuracy.largest_systematic_error)
        covariance = fit.covariance_beyond(accuracy.usual_systematic_error)
        covariance += fit.machine_covariance * np.outer(accuracy.widening, accuracy.widening)
        return cls(
            ranges, fit, covariance, fit.systematic_error <= limit and fit.error <= _HOPELESS_ERROR
        )

    @property
    def interval(self) -> tuple[Array, Array]:
        """The lower and upper ends of the code's 95% interval."""
        return (self.fit.code - self._reach).clip(-1), (self.fit.code + self._reach).clip(max=1)

    @property
    def _reach(self) -> Array:
        """The interval's half-width, which is infinite if the steps are unexplained or mapped."""
        trusted = self.explained and not self.mapped
        return np.where(trusted, Z_95 * np.sqrt(np.diag(self.covariance)), np.inf)

    @property
    def identified(self) -> Array:
        return self._reach <= _IDENTIFIED

    def parameters(self) -> list[dict[str, Any]]:
        values, lows, highs = map(self.ranges.values, (self.fit.code, *self.interval))
        return [
            {"name": name, "value": value, "low": lows[name], "high": highs[name]}
            | {"identified": bool(identified)}
            for (name, value), identified in zip(values.items(), self.identified, strict=True)
        ]

    def plausible(self, count: int, rng: np.random.Generator) -> Array:
        """The best code, and others that the steps allow."""
        others = rng.multivariate_normal(self.fit.code, self.covariance, count - 1)
        return np.vstack([self.fit.code, others]).clip(-1, 1)

    def warnings(self) -> list[str]:
        if not self.explained:
            return [
                "No member of the family explains these steps, so the values are only those of the "
                "nearest one. The target may lie outside the ranges, have something that the "
                "family lacks, such as a lag, or have other sensors or another length of step. "
                "If noise hides each step's change, thin a log with `every`."
            ]
        if self.mapped:
            return [
                "The target's sensors do not read like the family's, so a map between them was "
                "fitted. A map can stand in for a parameter, so none is identified. Give the "
                "steps in the simulator's own order and units."
            ]
        names, unknown = np.array(list(self.ranges.bounds)), ~self.identified
        deviations = np.sqrt(np.diag(self.covariance))
        linked = np.abs(self.covariance / np.outer(deviations, deviations)) > _CONFOUNDED
        groups = connected_components(linked & np.outer(unknown, unknown))[1]
        warnings = [
            f"These steps cannot tell {' and '.join(group)} apart: a change in one makes up for a "
            "change in another."
            if len(group := names[groups == label]) > 1
            else f"These steps say too little about {group[0]}."
            for label in np.unique(groups[unknown])
        ]
        return warnings + [
            f"{name} lies at the end of its range, and the truth may lie beyond it."
            for name in names[(np.abs(self.fit.code) == 1) & ~unknown]
        ]
