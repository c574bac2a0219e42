"""One ranking of the main library, beside what each source's mapped policy really returns."""

from functools import cache, partial

import numpy as np

from benchmarks import sources
from benchmarks.references import fresh_mean
from distrl.cluster.inline import InlineWorkers
from distrl.core.workers import silent
from distrl.distances.drbdist import DRBDist
from distrl.envs.checked import CheckedEnv
from distrl.loop.ledger import Ledger
from distrl.loop.rounds import Privileges, cleaned_experience
from distrl.operations.catalogue import Catalogue, chosen_names
from distrl.operations.results import ranking_table
from distrl.ranking.ranker import rank
from distrl.store.shelf import Shelf

PROBE, _EPISODES, _WORKERS = 500, 4, InlineWorkers()


@cache
def _catalogue(folder):
    shelf = Shelf(folder)
    return Catalogue(shelf, shelf.names(), DRBDist(), sources.SETTINGS)


def ranked(target, seed):
    rows = against_returns(partial(target.disguised, seed), sources.FOLDER, (), seed)
    return [{"table": "rankings", "target": target.name, "seed": seed} | row for row in rows]


def against_returns(make, folder, hidden, seed):
    """A row for each source that is not `hidden`."""

    def build():
        return CheckedEnv(make(), "target")

    ledger = Ledger(build(), PROBE, seed)
    ledger.follow(ledger.probe(PROBE))
    names = tuple(f"obs_{index}" for index in range(ledger.memory.sensors))
    experience = cleaned_experience(ledger, Privileges(names), _WORKERS)
    shortlist = partial(
        _catalogue(folder).shortlist, _WORKERS, chosen_names(Shelf(folder), (), hidden)
    )
    ranking = rank(shortlist, experience, None, DRBDist(), seed, _WORKERS, silent)
    rows, random = (
        ranking_table(ranking).to_dict("records"),
        fresh_mean(build, None, _EPISODES, seed),
    )
    for row, each in zip(rows, ranking.sources, strict=True):
        policy = each.rehearsed.policy_of(ranking.shared[each.source].source)
        row |= {"return": fresh_mean(build, policy.act, _EPISODES, seed), "random": random}
        row |= {
            "well_judged": each.well_judged,
            "floor": each.span.floor,
            "ceiling": each.span.ceiling,
        }
    return [{k: v.item() if isinstance(v, np.generic) else v for k, v in r.items()} for r in rows]
