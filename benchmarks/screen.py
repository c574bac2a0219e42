"""Whether screening by signature picks as well as aligning every source."""

import inspect
from functools import partial

import numpy as np
import pandas as pd

import distrl
from benchmarks.cache import CACHE
from benchmarks.jobs import Job, Stock
from benchmarks.playing import EPISODES, checked, fresh_mean
from benchmarks.rankings import mapped_return, ranking_of
from benchmarks.results import count
from benchmarks.worlds import Linear, Rotated, family
from distrl.core.seeds import generator
from distrl.envs.families import FAMILIES
from distrl.operations.catalogue import Catalogue
from distrl.ranking.drbdist import DRBDist
from distrl.store.shelf import Shelf

_FOLDER, _TARGETS = CACHE / "screened-sources", 20
_QUICK = {
    "source_steps": 23_000,
    "source_samples": 4000,
    "family_members": 100,
    "family_updates": 1000,
}
_FIXED = {"goal", "track", "max_speed", "tolerance", "max_angle"}


def varied(name, *identity):
    """The family, with each physical constant between 0.74 and 1.35 times its default."""
    rng, parameters = (
        generator(0, name, *identity),
        inspect.signature(type(family(name).unwrapped)).parameters,
    )
    physics = {
        key: p.default * np.exp(rng.uniform(-0.3, 0.3))
        for key, p in parameters.items()
        if key not in _FIXED
    }
    return family(name, **physics)


def opposed(name, number):
    """Still stepped as a batch, which a wrapper would prevent."""
    env = varied(name, "opposed", number)
    advance = env.unwrapped.advance

    def reversed_rewards(states, forces):
        following, rewards, terminated = advance(states, forces)
        return following, -rewards, terminated

    env.unwrapped.advance = reversed_rewards
    return env


SOURCES = (
    {f"{name}-{n}": partial(varied, name, "source", n) for name in FAMILIES for n in range(15)}
    | {f"opposed-{name}-{n}": partial(opposed, name, n) for name in FAMILIES for n in range(3)}
    | {
        f"linear-{n}": partial(Linear, 2 + n % 4, 3, ("stay", "leave", "cost")[n % 3], n)
        for n in range(24)
    }
)


def add(name):
    distrl.Library(_FOLDER, inline=True).add(SOURCES[name], name=name, settings=_QUICK)


def jobs():
    options = {"needs": list(SOURCES), "stock": Stock(_FOLDER, add), "turn": 1}
    return [Job(both_picks, (number,), **options) for number in range(_TARGETS)]


def both_picks(number):
    """The return of the first source's mapped policy, with the screen and without."""
    name, seed = list(FAMILIES)[number % len(FAMILIES)], 101 + number
    build = checked(partial(Rotated, partial(varied, name, "target", number), seed))
    row = {"table": "screen", "target": name, "seed": seed}
    row["random"] = fresh_mean(build, None, EPISODES, seed)
    for way, size in (("screened", distrl.Settings().shortlist), ("exhaustive", len(SOURCES))):
        catalogue = Catalogue(Shelf(_FOLDER), DRBDist(), distrl.Settings(shortlist=size))
        ranking = ranking_of(build, catalogue, seed)
        row[way] = mapped_return(build, ranking, 0, EPISODES, seed)
        row[f"{way}_pick"] = ranking.sources[0].source
        row.setdefault("shortlist", list(ranking.shared))
    shortlist = row.pop("shortlist")
    return [row | {"shortlisted": row["exhaustive_pick"] in shortlist}]


def _table(results):
    rows = results("screen")
    within = rows.screened >= rows.exhaustive - 0.05 * (rows.exhaustive - rows.random).abs()
    line = {
        "the best source is shortlisted": count(rows.shortlisted),
        "the same pick": count(rows.screened_pick == rows.exhaustive_pick),
        "within 5% of its gain over random, or better": count(within),
    }
    return pd.DataFrame([line])


def _kept(results):
    kept = results("screen").shortlisted
    return count(kept), len(kept), kept.mean() >= 0.95


TABLES = {"screen": _table}
GOALS = {("Screening keeps the best of 150 sources", "19 of 20"): _kept}
