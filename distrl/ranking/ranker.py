"""Rank a library's sources for a target."""

from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Result, Workers
from distrl.distances.protocol import Carrier, Measure
from distrl.models.simulation import shortfalls
from distrl.models.smooth import SmoothModel
from distrl.policies.actors import Actor
from distrl.ranking.fitting import RESAMPLES, Fitting
from distrl.ranking.prediction import OwnReturn, Span
from distrl.ranking.scores import RankedSource, Ranking, Shortlist

_REHEARSED_SOURCES = 10
_RESAMPLED_SOURCES = 4
# A recognised source with a smaller gap in goals leaves an affine map of a large task no chance.
_SAME_GOAL = 0.3


def rank(
    shortlist: Shortlist,
    experience: Experience,
    coordinates: Coordinates | None,
    measure: Measure,
    seed: int,
    workers: Workers,
    progress: Progress,
    same_sensors: bool = False,
) -> Ranking:
    """`experience` may be the workers' copy. `coordinates` are those of its random steps, if it
    holds others too. With `same_sensors` no map is searched for."""
    rng = generator(seed, "probe")
    probe = workers.submit(Probe.of_target, experience, coordinates, rng).result()
    held = {each.source.name: each for each in shortlist(probe)}
    target = experience, workers.share(probe), measure, seed, same_sensors
    jobs = [workers.submit(_recognised, e.shared, e.prepared, *target) for e in held.values()]
    paired = _gathered(jobs, "Pairing sensors", progress)
    outdone = any(
        maps and maps[0].trusted and goals < _SAME_GOAL and each.source.solved is not False
        for each, (maps, goals) in zip(held.values(), paired, strict=True)
    )
    fits = [
        workers.submit(_fitted, e.own_return, *found, outdone, e.shared, e.prepared, *target)
        for e, found in zip(held.values(), paired, strict=True)
    ]
    order = sorted(_gathered(fits, "Ranking sources", progress), key=_place)

    # A distant source keeps the full gap beside a close one, and so can never come before it.
    rivals = [ranked for ranked in order if ranked.close] or order
    # The rehearsal's model is a smooth one, which has nothing to add to a better judge, and cannot
    # tell a large task's maps apart.
    rehearsed = [r for r in rivals if not r.well_judged and (r.unchanged or not probe.large)]
    del rehearsed[_REHEARSED_SOURCES:]
    gaps = {ranked.source: 0 * ranked.rehearsal_gap for ranked in rivals if ranked.well_judged}
    if rehearsed:
        policies = [r.carried or r.rehearsed.policy_of(held[r.source].source) for r in rehearsed]
        found = workers.submit(_rehearse, experience, policies, seed).result().tolist()
        gaps |= {ranked.source: gap for ranked, gap in zip(rehearsed, found, strict=True)}
    order = [replace(r, rehearsal_gap=gaps.get(r.source, r.rehearsal_gap)) for r in order]
    order.sort(key=_place)

    leaders = [(held[m.source], m) for m in order[:_RESAMPLED_SOURCES] if m.comparable]
    chances = np.arange(len(order)) == 0
    # The score of a recognised source is not resampled, so a near tie between two would not show.
    recognised = sum(ranked.maps[0].sureness is not None for _, ranked in leaders)
    if isinstance(measure, Carrier) or not leaders or recognised > 1:
        chances = np.full(len(order), np.nan)
    elif len(leaders) > 1:
        scores = [workers.submit(_resampled, m, c.shared, c.prepared, *target) for c, m in leaders]
        firsts = np.nan_to_num([job.result() for job in scores], nan=np.inf).argmin(0)
        chances = np.bincount(firsts, minlength=len(order)) / RESAMPLES
    sure = [replace(m, chance_first=float(c)) for m, c in zip(order, chances, strict=True)]
    return Ranking(probe, sure, held)


def _place(ranked: RankedSource) -> tuple[float, str]:
    return ranked.score if ranked.comparable else np.inf, ranked.source


def _gathered(jobs: list[Future[Result]], label: str, progress: Progress) -> list[Result]:
    for done, job in enumerate(jobs, 1):
        job.result()
        progress(label, done, len(jobs))
    return [job.result() for job in jobs]


def _recognised(*arguments: Any) -> tuple[list[Phi], float]:
    return Fitting(*arguments).recognised()


def _fitted(
    own: OwnReturn, maps: list[Phi], goals: float, outdone: bool, *arguments: Any
) -> RankedSource:
    fitting = Fitting(*arguments)
    ranked = fitting.ranked(maps, goals, outdone)
    span = Span.of(fitting.source, own, fitting.experience, ranked.maps[0].rate)
    return replace(ranked, span=span)


def _resampled(ranked: RankedSource, *arguments: Any) -> list[float]:
    return Fitting(*arguments).resampled(ranked)


def _rehearse(experience: Experience, policies: list[Actor], seed: int) -> Array:
    if not experience.rewarded:
        return np.full(len(policies), np.nan)
    rng = generator(seed, "rehearse")
    return shortfalls(SmoothModel.fit(experience, None, rng), policies, rng)
