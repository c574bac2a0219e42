"""Find φ from unpaired steps: the affine view under which the target moves like the source."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distrl.alignment.action_map import ActionMap
from distrl.alignment.objective import Objective, Unknowns
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.sensor_matching import sensor_maps
from distrl.alignment.source import Source
from distrl.alignment.starts import free_starts, paired_start
from distrl.core.affine import Affine, InvertibleAffine
from distrl.core.arrays import Array

_ROWS = 200
_FINALISTS = 6
_MATCHED_SHARE = 0.8
# A map that shrinks the target onto one point of the source fits any dynamics. The search begins
# under a stiffer pull, and a direction that keeps less than half its length is charged for.
_STIFF_PULL = 0.5
_COLLAPSE_COST, _COLLAPSED = 0.5, 0.5
# A fitted rate is kept within this factor of 1.
_FASTEST = 8.0


class _Optimum(NamedTuple):
    cost: float
    unknowns: Unknowns
    phi: Phi


def rough_alignment(source: Source, probe: Probe, rng: np.random.Generator) -> Phi:
    """The best of the starts, hardly refined: enough to describe a source that will not be used."""
    rows = probe[rng.permutation(len(probe))[:_ROWS]]
    starts = _cheapest(Objective(source.model, rows), free_starts(source.model, rows, rng), 1)
    return _finish(source, rows, starts, 4, False)[0].phi


def align(source: Source, probe: Probe, rng: np.random.Generator) -> list[Phi]:
    """Local optima of the alignment, the best first."""
    rows = probe[rng.permutation(len(probe))[:_ROWS]]
    stiff = Objective(source.model, rows, _STIFF_PULL)
    rough = Objective(source.model, rows[np.arange(min(len(rows), _ROWS // 3))], _STIFF_PULL)
    free = _refine(rough, free_starts(source.model, rows, rng), 8)
    finalists = _refine(stiff, _cheapest(stiff, free, _FINALISTS), 5)
    found = _finish(source, rows, _cheapest(stiff, finalists, _FINALISTS // 2), 0, False)
    found += _finish(source, rows, finalists, 10, False)
    pairings = sensor_maps(probe.coordinates.profile, source.model.coordinates.profile, rng)
    if paired := [_paired(source, rows, pairing) for pairing in pairings]:
        found += paired + _finish(source, rows, min(paired, key=_cost).unknowns, 8, False)
    return [optimum.phi for optimum in sorted(found, key=_cost)]


def _paired(source: Source, rows: Probe, pairing: Affine) -> _Optimum:
    (found,) = _finish(source, rows, paired_start(source.model, rows, pairing), 4, True)
    # The pairing itself, since a short probe's scaling may have dropped a sensor that matters.
    return found._replace(phi=replace(found.phi, observations=InvertibleAffine.of(pairing)))


def _action_map(source: Source, probe: Probe, gain: Array) -> ActionMap:
    """A weak motor is scaled up first, or its full push would stand for the source's idling."""
    left, strengths, right = np.linalg.svd(gain, full_matrices=False)
    pushes = probe.coordinates.codes @ (left * np.maximum(strengths, 1)) @ right
    theirs = source.model.coordinates.codes
    return ActionMap.by_effect(source.action_set, probe.action_set, pushes, theirs)


def _cost(optimum: _Optimum) -> float:
    return optimum.cost


def _costs(objective: Objective, unknowns: Unknowns) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nan_to_num((np.hstack(objective.residuals(unknowns)) ** 2).sum(1), nan=np.inf)


def _cheapest(objective: Objective, unknowns: Unknowns, count: int) -> Unknowns:
    return unknowns[np.argsort(_costs(objective, unknowns))[:count]]


def _refine(objective: Objective, unknowns: Unknowns, iterations: int, fixed: int = 0) -> Unknowns:
    """Levenberg-Marquardt on every start at once, leaving the first `fixed` unknowns alone."""
    costs = _costs(objective, unknowns)
    damping = np.full(len(costs), 1e-2)
    for _ in range(iterations):
        curvature, gradient = objective.normal_equations(unknowns)
        curvature = curvature[:, fixed:, fixed:]
        curvature += np.eye(curvature.shape[1]) * (damping[:, None, None] + 1e-4 * curvature)
        steps = np.zeros_like(gradient)
        steps[:, fixed:] = -np.linalg.solve(curvature, gradient[:, fixed:, None])[..., 0]
        tried = _costs(objective, unknowns.moved(steps))
        better = tried < costs
        unknowns = unknowns.moved(np.where(better[:, None], steps, 0))
        costs, damping = np.minimum(tried, costs), damping * np.where(better, 0.25, 8)
    return unknowns


def _finish(
    source: Source, probe: Probe, unknowns: Unknowns, iterations: int, one_to_one: bool
) -> list[_Optimum]:
    if one_to_one:
        # A fixed map cannot look away from rows that the source never modelled, such as contacts.
        squared_errors = (
            Objective(source.model, probe).residuals(unknowns)[0].reshape(-1, len(probe)) ** 2
        )
        probe = probe[np.argsort(squared_errors.sum(0))[: math.ceil(_MATCHED_SHARE * len(probe))]]
    objective = Objective(source.model, probe)
    unknowns = _refine(objective, unknowns, iterations, one_to_one * unknowns.affine[0].size)
    residuals, reward, pull = ((part**2).sum(1) for part in objective.residuals(unknowns))
    costs = residuals + reward + pull * (not one_to_one)
    stretches = np.linalg.svdvals(unknowns.affine[:, :-1])
    costs += _COLLAPSE_COST * np.maximum(0, 1 - stretches / _COLLAPSED).mean(1)
    ours, theirs, found = probe.coordinates.scaling, source.model.coordinates.scaling, []
    for start, gain in enumerate(unknowns.gain):
        states = Affine(unknowns.affine[start, :-1], unknowns.affine[start, -1])
        undone = np.linalg.pinv(states.matrix, rcond=0.05)
        there = ours.then(states).then(theirs.inverse)
        back = theirs.then(Affine(undone, -states.offset @ undone)).then(ours.inverse)
        phi = Phi(
            observations=InvertibleAffine(there.matrix, there.offset, back),
            actions=_action_map(source, probe, gain),
            rate=float(np.exp(unknowns.scalars[start, 0]).clip(1 / _FASTEST, _FASTEST)),
            error=float(np.sqrt(residuals[start])),
            one_to_one=one_to_one,
        )
        found.append(_Optimum(float(costs[start]), unknowns[np.array([start])], phi))
    return found
