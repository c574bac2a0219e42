"""Rank a library's sources for a target."""

from dataclasses import replace
from typing import Any

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.protocols import Carrier, Measure
from distrl.core.progress import gathered
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers
from distrl.ranking.fitting import Fitting
from distrl.ranking.prediction import Forecasts
from distrl.ranking.scores import RESAMPLES, RankedSource, Ranking, SharedSource, Shortlist

_FORECAST_SOURCES = 10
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
    jobs = (workers.submit(_recognised, e.shared, e.prepared, *target) for e in held.values())
    paired = gathered(jobs, progress, "Pairing sensors", len(held))
    outdone = any(
        maps and maps[0].trusted and goals < _SAME_GOAL and each.source.solved is not False
        for each, (maps, goals) in zip(held.values(), paired, strict=True)
    )
    fits = (
        workers.submit(_fitted, maps, outdone, each.shared, each.prepared, *target)
        for each, (maps, _) in zip(held.values(), paired, strict=True)
    )
    order = sorted(gathered(fits, progress, "Ranking sources", len(held)), key=_place)
    if probe.rewarded and order[0].comparable and not isinstance(measure, Carrier):
        order = _with_forecasts(order, held, experience, seed, workers)
    scores = np.nan_to_num([ranked.score + ranked.swings for ranked in order], nan=np.inf)
    chances = np.bincount(scores.argmin(0), minlength=len(order)) / RESAMPLES
    chances *= np.nan if isinstance(measure, Carrier) or not order[0].comparable else 1
    sure = [replace(r, chance_first=float(c)) for r, c in zip(order, chances, strict=True)]
    return Ranking(probe, sure, held)


def _with_forecasts(
    order: list[RankedSource],
    held: dict[str, SharedSource],
    experience: Experience,
    seed: int,
    workers: Workers,
) -> list[RankedSource]:
    """Play the leading policies in the machine that explains the target best."""
    played = [ranked for ranked in order if ranked.comparable][:_FORECAST_SOURCES]
    best = min(played, key=lambda ranked: ranked.unexplained)
    policies = [ranked.maps[0].policy_of(held[ranked.source].source) for ranked in played]
    given = held[best.source].shared, best.maps[0], experience, policies, seed
    forecasts = workers.submit(Forecasts.of, *given, trainer=True).result()
    gaps, resampled = forecasts.gaps(generator(seed, "resample"))
    order, anything_close = (
        [replace(r, rehearsal_gap=1.0) for r in order],
        any(r.close for r in played),
    )
    for place, ranked in enumerate(played):
        order[place] = replace(
            order[place],
            predicted=forecasts.predicted(place, ranked.maps[0]),
            success_rate=float(forecasts.success_rates[place]),
        )
        # A distant source keeps the full gap beside a close one.
        if ranked.close or not anything_close:
            swings = ranked.swings + resampled[place] - gaps[place]
            order[place] = replace(order[place], rehearsal_gap=float(gaps[place]), swings=swings)
    return sorted(order, key=_place)


def _place(ranked: RankedSource) -> tuple[float, str]:
    return ranked.score if ranked.comparable else np.inf, ranked.source


def _recognised(*arguments: Any) -> tuple[list[Phi], float]:
    return Fitting(*arguments).recognised()


def _fitted(maps: list[Phi], outdone: bool, *arguments: Any) -> RankedSource:
    return Fitting(*arguments).ranked(maps, outdone)
