"""Whether screening by signature picks as well as aligning every source."""

import inspect
from functools import cache, partial

import numpy as np
import pandas as pd

import distrl
from benchmarks.cache import run_all, versioned
from benchmarks.references import fresh_mean
from benchmarks.suite import Target
from benchmarks.worlds import Linear, family
from distrl.cluster.inline import InlineWorkers
from distrl.core.seeds import generator
from distrl.core.workers import silent
from distrl.envs.checked import CheckedEnv
from distrl.envs.families import FAMILIES
from distrl.operations.catalogue import Catalogue
from distrl.policies.exploration import uniform
from distrl.ranking.drbdist import DRBDist
from distrl.ranking.ranker import rank
from distrl.store.shelf import Shelf
from distrl.transfer.ledger import Ledger
from distrl.transfer.rounds import Privileges, cleaned_experience

QUICK_TRAINING = {"source_steps": 23_000, "source_samples": 4000, "dbn_updates": 400}
TARGETS = 20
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


def library():
    return distrl.Library(versioned("large-library"), inline=True)


def _add(name):
    library().add(SOURCES[name], name=name, settings=QUICK_TRAINING, replace=True)
    return []


def build_library(processes):
    run_all(
        "150 sources",
        [(versioned("added-quickly"), name, partial(_add, name)) for name in SOURCES],
        processes,
    )


@cache
def _catalogue(shortlist):
    shelf = Shelf(library().path)
    return Catalogue(shelf, DRBDist(), distrl.Settings(shortlist=shortlist))


def both_picks(number):
    """The return of the first source's mapped policy, with the screen and without."""
    name, seed, workers = list(FAMILIES)[number % len(FAMILIES)], 101 + number, InlineWorkers()
    target = Target(name, "kin", name, partial(varied, name, "target", number))

    def build():
        return CheckedEnv(target.disguised(seed), name)

    def mean_return(behaviour):
        return fresh_mean(build, behaviour, 20, seed)

    ledger = Ledger(build(), 500, seed)
    ledger.follow(ledger.probe(500))
    experience = cleaned_experience(ledger, Privileges(), workers)
    row = {
        "target": name,
        "seed": seed,
        "random": mean_return(uniform(ledger.action_set, generator(seed))),
    }
    for way, size in (("screened", distrl.Settings().shortlist), ("exhaustive", len(SOURCES))):
        shortlist = partial(_catalogue(size).shortlist, workers, list(SOURCES))
        ranking = rank(shortlist, experience, None, DRBDist(), seed, workers, silent)
        first = ranking.sources[0]
        policy = first.maps[0].carry(ranking.shared[first.source].source.policy)
        row |= {way: mean_return(policy.act), f"{way}_pick": first.source}
    return [row]


def measure(quick, processes):
    build_library(processes)
    jobs = [
        (versioned("screen"), str(n), partial(both_picks, n))
        for n in range(2 if quick else TARGETS)
    ]
    return pd.DataFrame(run_all("Targets", jobs, processes))
