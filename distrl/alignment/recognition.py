"""Recognise a source's system behind sensors that are reordered, reversed, rescaled or missing.

The task graphs propose pairings, and the source's machine chooses among them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from distrl.alignment.graph import Graph
from distrl.alignment.graph_matching import Matcher
from distrl.alignment.known import Known
from distrl.alignment.units import Fitted, Units, error_of
from distrl.core.actions import ActionSet
from distrl.core.affine import InvertibleAffine
from distrl.core.arrays import Array
from distrl.core.seeds import draw_seed
from distrl.core.transitions import Transitions

_STARTS, _ROUNDS, _EARLY = 4, 50, 200
_FIRST_FITS, _NEIGHBOURS, _NEIGHBOURS_FITTED, _JOINT_MOVES_FITTED, _MOST_MOVES = 4, 80, 2, 4, 8
# After its first fits, a source with a larger error than this is another system.
_HOPELESS = 0.8
# One with a smaller error, but above the second figure, gets so many searches anew.
_FURTHER_SEARCHES, _SURELY_RIGHT = 2, 0.4
# The order, the units and the rate as given are kept unless their error is this many times larger.
AS_GIVEN = 1.2
_RESAMPLES = 50
# Beside the source's own control rate, the one of these that the steps suggest is tried.
RATES = (1 / 4, 1 / 3, 1 / 2, 2, 3, 4)


@dataclass(frozen=True)
class Recognised:
    """One map of the target onto a source.

    Attributes:
        observations: from the target's to the source's.
        controls: (source's, target's); 1 or -1 for each pair.
        rate: how many of the source's steps one of the target's lasts.
        error: of the source's machine through the map; near 0 if exact, and 1 if it tells nothing.
        worst_error: the same for the sensor that it predicts worst.
        reward_error: the same for the reward alone; 2 if the rewards are opposed.
        sureness: for each of the source's sensors and then its controls, how often its pairing
            is the best one on resampled steps.
    """

    observations: InvertibleAffine
    controls: Array
    rate: float
    error: float
    worst_error: float
    reward_error: float
    sureness: Array

    @property
    def unchanged(self) -> bool:
        matrices = self.observations.matrix, self.controls
        in_place = all(np.array_equal(matrix, np.eye(len(matrix))) for matrix in matrices)
        return in_place and not self.observations.offset.any()


def recognise(
    known: Known,
    steps: Transitions,
    action_set: ActionSet,
    hints: Array | float,
    rng: np.random.Generator,
) -> list[Recognised]:
    """The best map, the same with anchored units if those differ, and the next best if resampled
    steps sometimes prefer it.

    `steps` are random ones, and `hints` are as for `Matcher`.
    """
    proposed = _proposals(steps, known.probe, hints, rng)
    at_rate = partial(Units, known, steps, action_set, seed=draw_seed(rng))
    search = _search(at_rate(1.0), proposed, np.inf, rng)
    for _ in range(_FURTHER_SEARCHES):
        if not _SURELY_RIGHT < search.best.error < _HOPELESS:
            break
        further = _proposals(steps, known.probe, hints, rng)
        again = _search(search.units, further, search.best.error * AS_GIVEN, rng)
        if again.best.error < search.best.error:
            search, proposed = again, further
    apparent = search.units.apparent_rate(search.best.pairing)
    other = min(RATES, key=lambda rate: abs(np.log(rate / apparent)))
    # Where the pairing is right, only the rate is in question.
    right = [(search.best.pairing, search.matcher)] * (search.best.error < _SURELY_RIGHT)
    rival = _search(at_rate(other), right or proposed, AS_GIVEN * search.best.error, rng)
    if AS_GIVEN * rival.best.error < search.best.error:
        # The graphs agree better once the steps of both tasks last as long.
        tasks = _merged(steps, round(1 / other)), _merged(known.probe, round(other))
        again = _search(rival.units, _proposals(*tasks, hints, rng), np.inf, rng)
        search = min(rival, again, key=lambda each: each.best.error)
    units, matcher, fits, best = search
    fits, best = [*fits, best], _plainest(best, units, matcher)
    fits = [best, *(fit for fit in fits if not np.array_equal(fit.pairing, best.pairing))]
    wins = _wins(fits, rng)
    kept = [0, *(place for place in np.argsort(-wins) if place and wins[place])][:2]
    found = [fits[place] for place in kept]
    if not np.any(best.own_units) and (anchored := units.anchored(best)):
        found.insert(int(anchored.error > AS_GIVEN * best.error), anchored)
    return [_described(fit, fits, wins, units) for fit in found]


def _proposals(
    steps: Transitions, probe: Transitions, hints: Array | float, rng: np.random.Generator
) -> list[tuple[Array, Matcher]]:
    # A plant may drift far in a long episode, or fall over. So both tasks are compared over
    # episodes of one length, and the early steps also get their say.
    longest = min(steps.ages.max(), probe.ages.max()) + 1
    lengths = longest, min(_EARLY, 1 + 2 * longest // 3)
    tasks = [(_early(steps, length), _early(probe, length)) for length in lengths]
    matchers = [Matcher(Graph.of(ours), Graph.of(theirs), hints) for ours, theirs in tasks]
    return [
        (matcher.pruned(turned), matcher)
        for matcher in matchers
        for pairing in matcher.search(_STARTS, _ROUNDS, rng)
        for turned in (pairing, matcher.mirrored(pairing))
    ]


def _merged(steps: Transitions, count: int) -> Transitions:
    """Each run of so many steps as one, with its mean action and reward."""
    firsts = np.flatnonzero(steps.ages % max(1, count) == 0)
    lengths = np.diff(firsts, append=len(steps))
    return replace(
        steps[firsts + lengths - 1],
        observations=steps.observations[firsts],
        actions=np.add.reduceat(steps.actions, firsts) / lengths[:, None],
        rewards=np.add.reduceat(steps.rewards, firsts) / lengths,
    )


class _Search(NamedTuple):
    units: Units
    matcher: Matcher
    fits: list[Fitted]
    best: Fitted


def _search(
    units: Units, proposed: list[tuple[Array, Matcher]], to_beat: float, rng: np.random.Generator
) -> _Search:
    """Fit the likeliest pairings. If the least error is under `to_beat`, try its neighbours."""
    # Under first guesses at the units, even the true pairing predicts next to nothing.
    distinct = {pairing.tobytes(): pairing for pairing, _ in proposed}.values()
    rough = sorted((units.refined(units.guess(pairing), 1) for pairing in distinct), key=_error)
    fits = [units.refined(fit, 2) for fit in rough[:_FIRST_FITS]]
    best, tried = units.refined(min(fits, key=_error), 3), {f.pairing.tobytes() for f in fits}
    matcher = next(
        matcher for pairing, matcher in proposed if np.array_equal(pairing, best.pairing)
    )
    for _ in range(_MOST_MOVES if best.error < min(_HOPELESS, to_beat) else 0):
        new = []
        for near, count in (
            (matcher.near(best.pairing, _NEIGHBOURS, rng), _NEIGHBOURS_FITTED),
            (matcher.with_joints_moved(best.pairing), _JOINT_MOVES_FITTED),
        ):
            new += _fit_best(units, [p for p in near if p.tobytes() not in tried], best, count)
            tried |= {fit.pairing.tobytes() for fit in new}
        fits += new
        if (better := min([best, *new], key=_error)) is best:
            break
        best = units.refined(better, 1)
    return _Search(units, matcher, fits, best)


def _plainest(best: Fitted, units: Units, matcher: Matcher) -> Fitted:
    """The first of these that does about as well: nothing changed, the order as given, and the best
    pairing."""
    in_order = np.eye(len(best.pairing))
    if matcher.allows(in_order, best.pairing):
        unchanged = units.unconverted(as_given := units.guess(in_order, best))
        if unchanged.error <= AS_GIVEN * best.error:
            return unchanged
        if (
            best.error < _HOPELESS
            and (fit := units.refined(as_given, 3)).error < AS_GIVEN * best.error
        ):
            best = fit
    # Fitted units also take up a change in the physics. Where most come out near the source's own,
    # that is no accident, and those are taken to be the same.
    near = units.near_own_units(best)
    return replace(best, own_units=near & (near.mean() > 0.5))


def _early(steps: Transitions, length: int) -> Transitions:
    return replace(steps, truncated=steps.truncated | (steps.ages == length - 1))[
        steps.ages < length
    ]


def _error(fitted: Fitted) -> float:
    return fitted.error


def _fit_best(units: Units, pairings: Sequence[Array], like: Fitted, count: int) -> list[Fitted]:
    distinct = {pairing.tobytes(): pairing for pairing in pairings}.values()
    guesses = sorted((units.guess(pairing, like) for pairing in distinct), key=_error)
    return [units.refined(guess, 2) for guess in guesses[:count]]


def _wins(fits: Sequence[Fitted], rng: np.random.Generator) -> Array:
    """The share of resampled rows on which each has the least error."""
    rows = len(fits[0].errors)
    draws = rng.integers(rows, size=(_RESAMPLES, rows))
    winners = [np.argmin([error_of(fit.errors[draw]) for fit in fits]) for draw in draws]
    return np.bincount(winners, minlength=len(fits)) / _RESAMPLES


def _described(fit: Fitted, fits: Sequence[Fitted], wins: Array, units: Units) -> Recognised:
    observations = units.transform(fit)
    agreeing = np.array([(other.pairing == fit.pairing).all(0) for other in fits])
    return Recognised(
        observations,
        fit.pairing[len(observations.matrix) : -1, observations.size : -1].T,
        units.rate,
        fit.error,
        float(fit.errors[:, :-1].mean(0).max()),
        float(fit.errors[:, -1].mean()),
        (wins @ agreeing)[:-1],
    )
