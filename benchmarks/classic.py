"""Small, disguised tasks: whether transfer pays, and hostile libraries do no harm."""

from functools import partial

import pandas as pd

from benchmarks import experiments, peer, references
from benchmarks.cache import run_all, versioned
from benchmarks.suite import PEER_TARGETS, REPORTING, SOURCES

SEEDS = range(101, 106)
_QUICK_TARGETS = ("cart-pole", "car", "pendulum", "car to acrobot")


def measure(quick, processes):
    targets = [target for target in REPORTING if not quick or target.name in _QUICK_TARGETS]
    seeds = SEEDS[:1] if quick else SEEDS
    # The quick form does without the sources that take minutes to solve.
    sources = [name for name in SOURCES if not quick or name not in ("lander", "opposite-acrobot")]
    preparations = [
        (versioned("added"), name, partial(references.add_source, name)) for name in sources
    ]
    preparations += [
        (versioned("normalised"), t.name, partial(references.reference, t)) for t in targets
    ]
    run_all("Library and references", preparations, processes)

    folder = versioned(f"transfer-{len(references.library().list())}")
    by_name, jobs = {target.name: target for target in targets}, []
    for seed in seeds:
        for target in sorted(targets, key=lambda target: -target.budget):
            work = partial(experiments.main_runs, target, seed)
            jobs.append((folder, f"{target.name}-{seed}", work))
        for env_id, name in {} if quick else PEER_TARGETS.items():
            for transferring in (True, False):
                work = partial(experiments.ladder, env_id, by_name[name], seed, transferring)
                jobs.append((folder, f"ladder-{env_id}-{seed}-{transferring}", work))
    for seed in () if quick else seeds:
        jobs += [
            ("peer", f"{env_id}-{seed}", partial(_peer, env_id, seed)) for env_id in PEER_TARGETS
        ]
    return pd.DataFrame({"table": "ladder"} | row for row in run_all("Runs", jobs, processes))


def _peer(env_id, seed):
    return [peer.steps_to_threshold(env_id, seed)]
