"""Recognise a source's system behind sensors that are reordered, reversed, rescaled or missing.

The task graphs propose pairings, and the source's ensemble chooses among them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distrl.alignment.graph import Graph
from distrl.alignment.graph_matching import Matcher
from distrl.alignment.known import Known
from distrl.alignment.units import Fitted, Units, miss_of
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Whitening
from distrl.core.seeds import draw_seed
from distrl.core.transitions import Transitions

_STARTS, _ROUNDS, _EARLY = 4, 50, 200
_FIRST_FITS, _NEIGHBOURS, _NEIGHBOURS_FITTED, _MOST_MOVES = 4, 80, 2, 8
# After its first fits, a source that misses by more than this is another system.
_HOPELESS = 0.8
# The order and the units as given are kept unless they miss by this many times more than the best.
_AS_GIVEN = 1.2
_RESAMPLES = 50
_RATES, _RATES_TRIED = (1 / 4, 1 / 3, 1 / 2, 2, 3, 4), 1


@dataclass(frozen=True)
class Recognised:
    """One map of the target onto a source.

    Attributes:
        observations: from the target's to the source's.
        controls: (source's, target's); 1 or -1 for each pair.
        rate: how many of the source's steps one of the target's lasts.
        miss: of the source's ensemble through the map; near 0 if exact, and 1 if it tells nothing.
        reward_miss: the same for the reward alone; 2 if the rewards are opposed.
        sureness: for each of the source's sensors and then its controls, how often its pairing
            is the best one on resampled steps.
    """

    observations: Whitening
    controls: Array
    rate: float
    miss: float
    reward_miss: float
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
    """The best map, and the next best if resampled steps sometimes prefer it.

    `steps` are random ones, and `hints` are as for `Matcher`.
    """
    # A plant may drift far in a long episode, or fall over, so the early steps also get their say.
    tasks = (steps, known.probe), (_early(steps), _early(known.probe))
    matchers = [Matcher(Graph.of(ours), Graph.of(theirs), hints) for ours, theirs in tasks]
    proposed = [
        (matcher.pruned(turned), matcher)
        for matcher in matchers
        for pairing in matcher.search(_STARTS, _ROUNDS, rng)
        for turned in (pairing, matcher.mirrored(pairing))
    ]
    at_rate = partial(Units, known, steps, action_set, seed=draw_seed(rng))
    units, fits = _first_fits(at_rate, [pairing for pairing, _ in proposed])
    best, tried = units.refined(min(fits, key=_miss), 3), {f.pairing.tobytes() for f in fits}
    matcher = next(
        matcher for pairing, matcher in proposed if np.array_equal(pairing, best.pairing)
    )
    for _ in range(_MOST_MOVES if best.miss < _HOPELESS else 0):
        near = [p for p in matcher.near(best.pairing, _NEIGHBOURS, rng) if p.tobytes() not in tried]
        fits += (new := _fit_best(units, near, best, _NEIGHBOURS_FITTED))
        tried |= {fit.pairing.tobytes() for fit in new}
        if (better := min([best, *new], key=_miss)) is best:
            break
        best = units.refined(better, 1)
    fits, best = [*fits, best], _plainest(best, units, matcher)
    fits = [best, *(fit for fit in fits if not np.array_equal(fit.pairing, best.pairing))]
    wins = _wins(fits, rng)
    kept = [0, *(place for place in np.argsort(-wins) if place and wins[place])][:2]
    return [_described(fits[place], fits, wins, units) for place in kept]


def _first_fits(
    at_rate: Callable[[float], Units], pairings: Sequence[Array]
) -> tuple[Units, list[Fitted]]:
    """At the source's own control rate, unless the steps suggest another that fits far better."""
    fits = _fit_best(units := at_rate(1.0), pairings, None, _FIRST_FITS)
    first = min(fits, key=_miss)
    apparent = units.apparent_rate(first.pairing)
    others = sorted(_RATES, key=lambda rate: abs(np.log(rate / apparent)))[:_RATES_TRIED]
    tried = [(units, fits, first.miss / _AS_GIVEN)]
    for rate in others:
        fits = _fit_best(units := at_rate(rate), pairings, None, _FIRST_FITS // 2)
        tried.append((units, fits, min(map(_miss, fits))))
    return min(tried, key=lambda each: each[2])[:2]


def _plainest(best: Fitted, units: Units, matcher: Matcher) -> Fitted:
    """The first of these that does about as well: nothing changed, the order as given, and the best
    pairing."""
    in_order = np.eye(len(best.pairing))
    if matcher.allows(in_order, best.pairing):
        unchanged = units.unconverted(as_given := units.guess(in_order, best))
        if unchanged.miss <= _AS_GIVEN * best.miss:
            return unchanged
        if (
            best.miss < _HOPELESS
            and (fit := units.refined(as_given, 3)).miss < _AS_GIVEN * best.miss
        ):
            best = fit
    # Fitted units also take up a change in the physics. Where most come out near the source's own,
    # that is no accident, and those are taken to be the same.
    near = units.near_own_units(best)
    return replace(best, own_units=near & (near.mean() > 0.5))


def _early(steps: Transitions) -> Transitions:
    return replace(steps, truncated=steps.truncated | (steps.ages == _EARLY - 1))[
        steps.ages < _EARLY
    ]


def _miss(fitted: Fitted) -> float:
    return fitted.miss


def _fit_best(
    units: Units, pairings: Sequence[Array], like: Fitted | None, count: int
) -> list[Fitted]:
    distinct = {pairing.tobytes(): pairing for pairing in pairings}.values()
    guesses = sorted((units.guess(pairing, like) for pairing in distinct), key=_miss)
    return [units.refined(guess, 2) for guess in guesses[:count]]


def _wins(fits: Sequence[Fitted], rng: np.random.Generator) -> Array:
    """The share of resampled rows on which each misses least."""
    rows = len(fits[0].errors)
    draws = rng.integers(rows, size=(_RESAMPLES, rows))
    winners = [np.argmin([miss_of(fit.errors[draw]) for fit in fits]) for draw in draws]
    return np.bincount(winners, minlength=len(fits)) / _RESAMPLES


def _described(fit: Fitted, fits: Sequence[Fitted], wins: Array, units: Units) -> Recognised:
    observations = units.frame(fit)
    agreeing = np.array([(other.pairing == fit.pairing).all(0) for other in fits])
    return Recognised(
        observations,
        fit.pairing[len(observations.matrix) : -1, observations.size : -1].T,
        units.rate,
        fit.miss,
        float(fit.errors[:, -1].mean()),
        (wins @ agreeing)[:-1],
    )
