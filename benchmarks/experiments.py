"""The classic benchmark's measurements. Each takes a target and a seed, and returns rows."""

import time
from fnmatch import fnmatchcase
from functools import cache, partial

from benchmarks.peer import LADDER, THRESHOLDS
from benchmarks.references import fresh_mean, library, normalised
from distrl.alignment.seeding import FTrRBM
from distrl.cluster.inline import InlineWorkers
from distrl.core.methods import AUTO
from distrl.core.settings import Settings
from distrl.envs.checked import CheckedEnv
from distrl.operations.catalogue import Catalogue
from distrl.operations.results import summary
from distrl.ranking.drbdist import DRBDist
from distrl.store.shelf import Shelf
from distrl.transfer.ledger import Ledger
from distrl.transfer.loop import Loop
from distrl.transfer.methods import Methods

METHODS = Methods(DRBDist(), FTrRBM(), AUTO, Settings())
WORKERS = InlineWorkers()
LONGEST_LADDER_RUN = 16_000


@cache
def _catalogue(measure):
    shelf = Shelf(library().path)
    return Catalogue(shelf, measure, METHODS.settings)


def _shortlist(target, measure):
    names = _catalogue(measure).hashes
    visible = [n for n in names if not any(fnmatchcase(n, pattern) for pattern in target.exclude)]
    return partial(_catalogue(measure).shortlist, WORKERS, visible)


def _builder(target, seed):
    return lambda: CheckedEnv(target.disguised(seed), target.name)


def fresh_return(target, seed, policy, episodes=20):
    return fresh_mean(_builder(target, seed), policy.act, episodes, seed)


def run(target, seed, budget, transferring):
    shortlist = _shortlist(target, METHODS.measure) if transferring else None
    started = time.process_time()
    with _builder(target, seed)() as env:
        ledger = Ledger(env, budget, seed)
        loop = Loop(ledger, shortlist, METHODS, WORKERS).run()
    seconds, winner = time.process_time() - started, loop.selection.leader()
    mean_return = fresh_return(target, seed, winner.policy)
    return {
        "table": "runs",
        "arm": "transfer" if transferring else "no transfer",
        "return": mean_return,
        "score": normalised(target, mean_return),
        "target_steps": loop.ledger.spent,
        "winner": winner.kind,
        "chosen": winner.name,
        "said_no_source_helped": "No source helped" in summary(loop)["verdict"],
        "seconds": seconds,
    }


def main_runs(target, seed):
    """The loop with and without transfer."""
    labels = {"target": target.name, "group": target.group, "family": target.family, "seed": seed}
    return [labels | run(target, seed, target.budget, each) for each in (True, False)]


def ladder(env_id, target, seed, transferring):
    """Separate runs at 500, 1,000, 2,000, ... steps, until one passes on 20 fresh episodes."""
    for budget in (rung for rung in LADDER if rung <= LONGEST_LADDER_RUN):
        row = run(target, seed, budget, transferring)
        if passed := row["return"] >= THRESHOLDS[env_id]:
            break
    # A run that never passes is counted at the next rung.
    result = {"passed": passed, "steps": budget * (2 - passed), "seconds": row["seconds"]}
    return [{"task": env_id, "seed": seed, "side": row["arm"]} | result]
