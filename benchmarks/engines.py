"""Transfer from MuJoCo's bodies to PyBullet's, with the whole library offered and no map given."""

import shutil
import sys
import time
from functools import partial

import pandas as pd

from benchmarks import sources
from benchmarks.cache import versioned
from distrl.operations.resolve import resolve
from distrl.store.runs import read_checkpoints
from distrl.transfer.comparison import play_fresh
from distrl.transfer.ledger import Ledger

FOLDER = versioned("engines")
BUDGETS = {"InvertedPendulumBulletEnv-v0": 1000, "HopperBulletEnv-v0": 3000}
ARMS = ("transfer", "no transfer")
_EPISODES = 20


def jobs(seeds):
    return [
        (FOLDER, f"{target}-{arm}-{seed}", partial(run, target, arm, seed))
        for seed in seeds
        for target in BUDGETS
        for arm in ARMS
    ]


def run(target, arm, seed):
    task, out = f"pybullet_envs_gymnasium:{target}", FOLDER / "runs" / f"{target}-{arm}-{seed}"
    shutil.rmtree(out, ignore_errors=True)
    started = time.process_time()
    done = sources.library().transfer(
        task, budget=BUDGETS[target], seed=seed, out=out, no_transfer=arm == "no transfer"
    )
    row = {"table": "engines", "target": target, "arm": arm, "seed": seed}
    row |= {
        "steps": done.target_steps,
        "said_no_source_helped": "No source helped" in done.summary["verdict"],
        "first_ranked": next(iter(done.ranking["source"]), None),
        "seconds": time.process_time() - started,
    }
    policies = read_checkpoints(out)
    with resolve(task)[0].build() as env:
        returns = play_fresh(Ledger(env, sys.maxsize, seed + 1), policies[max(policies)], _EPISODES)
    return [row | {"return": float(returns.mean())}]


def table(rows):
    """The mean return over the seeds, and the worst in brackets."""
    returns = pd.DataFrame(rows).groupby(["target", "arm"])["return"]
    cells = returns.apply(lambda each: f"{each.mean():,.0f} ({each.min():,.0f})").unstack()
    found = cells.reindex(index=list(BUDGETS), columns=list(ARMS)).fillna("-")
    found.insert(0, "steps", [f"{budget:,}" for budget in BUDGETS.values()])
    return found.rename_axis(columns=None).reset_index()
