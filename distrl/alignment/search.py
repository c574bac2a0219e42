"""Find φ from unpaired steps: the affine view under which the target moves like the source."""

import math

import numpy as np

from distrl.alignment.objective import Objective, Unknowns
from distrl.alignment.phi import Phi, assign_actions
from distrl.alignment.probe import Probe
from distrl.alignment.source_model import SourceModel
from distrl.alignment.starts import free_starts, matched_starts
from distrl.core.arrays import Array
from distrl.core.frames import Frame

_ROWS = 200
_FINALISTS = 6
_MATCHED_SHARE = 0.8


def align(source: SourceModel, probe: Probe, rng: np.random.Generator) -> list[Phi]:
    """Local optima of the alignment, the best first."""
    rows = probe[rng.permutation(len(probe))[:_ROWS]]
    objective = Objective(source, rows)
    rough = Objective(source, rows[np.arange(min(len(rows), _ROWS // 3))])
    free = _refine(rough, free_starts(source, rows, rng), 8)
    found = _finish(source, rows, free[np.argsort(_costs(objective, free))[:_FINALISTS]], 10, False)
    if (matched := matched_starts(source, rows, rng)) is not None:
        starts = (matched[np.array([start])] for start in range(len(matched.affine)))
        paired = [phi for start in starts for phi in _finish(source, rows, start, 4, True)]
        found += paired + _finish(source, rows, min(paired, key=_cost).solution, 8, False)
    return sorted(found, key=_cost)


def realign(source: SourceModel, probe: Probe, phi: Phi, rng: np.random.Generator) -> Phi:
    """The optimum nearest to `phi`, on other steps."""
    rows = probe[rng.permutation(len(probe))[: 2 * _ROWS]]
    return _finish(source, rows, phi.solution, 5, phi.one_to_one)[0]


def _cost(phi: Phi) -> float:
    return phi.cost


def _costs(objective: Objective, unknowns: Unknowns) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nan_to_num((np.hstack(objective.residuals(unknowns)) ** 2).sum(1), nan=np.inf)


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
    source: SourceModel, probe: Probe, unknowns: Unknowns, iterations: int, one_to_one: bool
) -> list[Phi]:
    if one_to_one:
        # A fixed map cannot look away from rows that the source never modelled, such as contacts.
        misses = Objective(source, probe).residuals(unknowns)[0].reshape(-1, len(probe)) ** 2
        probe = probe[np.argsort(misses.sum(0))[: math.ceil(_MATCHED_SHARE * len(probe))]]
    objective = Objective(source, probe)
    unknowns = _refine(objective, unknowns, iterations, one_to_one * unknowns.affine[0].size)
    residuals, reward, pull = ((part**2).sum(1) for part in objective.residuals(unknowns))
    costs = residuals + reward + pull * (not one_to_one)
    unwhiten = source.coordinates.frame.inverse
    found = []
    for start, gain in enumerate(unknowns.gain):
        states = Frame(unknowns.affine[start, :-1], unknowns.affine[start, -1])
        actions, misfit = assign_actions(probe.coordinates.codes, gain, source.coordinates.codes)
        phi = Phi(
            states=states,
            observations=probe.coordinates.frame.then(states).then(unwhiten),
            time_scale=float(np.exp(unknowns.scalars[start, 0])),
            action_gain=gain,
            actions=actions,
            action_misfit=misfit,
            residual=float(residuals[start]),
            cost=float(costs[start]),
            solution=unknowns[np.array([start])],
            one_to_one=one_to_one,
        )
        found.append(phi)
    return found
