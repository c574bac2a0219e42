"""Runs that the parts share, and the fresh episodes that score a policy."""

import re
import shutil
import sys
import time

from benchmarks import sources
from benchmarks.cache import versioned
from distrl.envs.checked import CheckedEnv
from distrl.envs.parallel import Copies
from distrl.sources.evaluator import Evaluator
from distrl.sources.fleet import Fleet
from distrl.transfer.comparison import play_fresh
from distrl.transfer.ledger import Ledger

EPISODES = 20


def transfer(label, task, **options):
    """A run from the library, which stays in the cache, and the figures that every run has."""
    out = versioned("runs") / re.sub(r"\W+", "-", f"{label} {options['seed']}")
    shutil.rmtree(out, ignore_errors=True)
    started = time.process_time()
    run = sources.library().transfer(task, out=out, **options)
    row = {"seed": options["seed"], "seconds": time.process_time() - started}
    row |= {"steps": run.target_steps, "chosen": run.summary["chosen"]}
    return run, row | {"said_no_source_helped": "No source helped" in run.summary["verdict"]}


def fresh_return(build, policy, seed, episodes=EPISODES):
    """Of a policy that the run with this seed made, which may have a memory."""
    with build() as env:
        ledger = Ledger(env, sys.maxsize, seed + 1)
        return float(play_fresh(ledger, policy, episodes).mean())


def fresh_mean(build, act, episodes, seed):
    """Of a function of the observation, or of random actions for None."""
    with Copies(build) as copies:
        return float(
            Evaluator(Fleet(copies), seed).play(act, episodes, "fresh episodes").returns.mean()
        )


def checked(make):
    return lambda: CheckedEnv(make(), "target")
