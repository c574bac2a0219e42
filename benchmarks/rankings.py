"""One ranking of the main library, beside what each source's mapped policy really returns."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import sources
from benchmarks.bodies import changed
from benchmarks.cache import CACHE
from benchmarks.references import fresh_mean
from distrl.cluster.inline import InlineWorkers
from distrl.core.seeds import generator
from distrl.core.workers import silent
from distrl.envs.checked import CheckedEnv
from distrl.operations.catalogue import Catalogue
from distrl.operations.results import ranking_table
from distrl.ranking.drbdist import DRBDist
from distrl.ranking.ranker import rank
from distrl.ranking.scores import PREDICTION
from distrl.store.shelf import Shelf
from distrl.transfer.ledger import Ledger
from distrl.transfer.rounds import Privileges, cleaned_experience

PROBE, _EPISODES, _WORKERS = 500, 4, InlineWorkers()


@cache
def _catalogue(folder):
    shelf = Shelf(folder)
    return Catalogue(shelf, DRBDist(), sources.SETTINGS)


def ranked(target, seed):
    rows = against_returns(partial(target.disguised, seed), sources.FOLDER, (), seed)
    return [{"table": "rankings", "target": target.name, "seed": seed} | row for row in rows]


def nearest(seed):
    """Each version of HalfCheetah, with its physics moved by a further 7%, among all eight."""
    versions, rng, rows = {"HalfCheetah-v5": {}} | sources.VERSIONS, generator(seed, "nearest"), []
    for own, physics in versions.items():
        moved = {
            name: np.multiply(physics.get(name, 1.0), rng.choice([0.93, 1.07])).tolist()
            for name in ("mass", "gears", "gravity", "friction")
        }
        make = partial(changed, "HalfCheetah-v5", **moved)
        table = sources.library().rank(
            make, source=list(versions), probe=200, same_sensors=True, seed=seed, out=_scratch()
        )
        for row in table[["source", "score", "distance", "misfit", *PREDICTION]].to_dict("records"):
            acts = {"return": sources.source(row["source"]).policy.act, "random": None}
            rows.append(
                {"table": "nearest", "target": own, "seed": seed}
                | row
                | {
                    k: fresh_mean(lambda m=make: CheckedEnv(m(), "t"), a, 2, seed)
                    for k, a in acts.items()
                }
            )
    return rows


def _scratch():
    return Path(tempfile.mkdtemp(dir=CACHE)) / "ranking"


def against_returns(make, folder, hidden, seed):
    """A row for each source that is not `hidden`."""

    def build():
        return CheckedEnv(make(), "target")

    ledger = Ledger(build(), PROBE, seed)
    ledger.follow(ledger.probe(PROBE))
    names = tuple(f"obs_{index}" for index in range(ledger.memory.sensors))
    experience = cleaned_experience(ledger, Privileges(names), _WORKERS)
    offered = Catalogue(Shelf(folder), DRBDist(), sources.SETTINGS, exclude=hidden).hashes
    shortlist = partial(_catalogue(folder).shortlist, _WORKERS, list(offered))
    ranking = rank(shortlist, experience, None, DRBDist(), seed, _WORKERS, silent)
    rows, random = (
        ranking_table(ranking).to_dict("records"),
        fresh_mean(build, None, _EPISODES, seed),
    )
    for row, each in zip(rows, ranking.sources, strict=True):
        policy = each.maps[0].policy_of(ranking.shared[each.source].source)
        row |= {"return": fresh_mean(build, policy.act, _EPISODES, seed), "random": random}
    return [{k: v.item() if isinstance(v, np.generic) else v for k, v in r.items()} for r in rows]
