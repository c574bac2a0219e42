"""The ways in which distrl is run on a main target, and the score that a return is given."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import pandas as pd

import distrl
from benchmarks import playing, sources
from benchmarks.commands import peak_gigabytes
from benchmarks.jobs import Job
from benchmarks.results import Unmeasured, some
from benchmarks.targets import PEERS_BUDGET
from distrl.store.runs import read_checkpoints


@dataclass(frozen=True)
class Arm:
    """With `known` sensors the source is given too. A control is set `against` another arm."""

    name: str
    budget: int
    known: bool
    against: str | None = None
    options: dict = field(default_factory=dict)


FEW, KNOWN = Arm("known, 500", 500, True), Arm("known, 2,000", 2000, True)
UNKNOWN = Arm("nothing given, 3,000", 3000, False)
NO_INFERENCE = Arm("no inference", 500, True, FEW.name, {"settings": {"ablation": "no-inference"}})
NO_SAMPLES = Arm("no samples", 2000, True, KNOWN.name, {"settings": {"ablation": "no-samples"}})
NO_TRANSFER = Arm("no transfer", 3000, False, UNKNOWN.name, {"no_transfer": True})
HOSTILE = Arm("hostile library", 3000, False, NO_TRANSFER.name)
SIMULATE = Arm("--simulate", 2000, True, KNOWN.name, {"simulate": True})
SAC, CROSSQ = "SAC, fine-tuned", "CrossQ"
# On these the peer from scratch runs, and distrl's earlier policies are measured.
PACED = "weak Hopper", "uphill HalfCheetah"


def _offered(target, arm):
    return [] if arm == NO_TRANSFER else [target.body] if arm.known else list(sources.MAIN)


def job(target, arm, seed, turn=0):
    return Job(run, (target, arm, seed), needs=_offered(target, arm), turn=turn)


def run(target, arm, seed):
    make = target.plain if arm.known else partial(target.disguised, seed)
    options = arm.options | {"budget": arm.budget, "seed": seed, "same_sensors": arm.known}
    options["source"] = _offered(target, arm)
    if arm == HOSTILE:
        options["exclude"] = target.body.replace("-v5", "*")
    task = distrl.Task(make, name=target.name)
    done, row = playing.transfer(f"{target.name} {arm.name}", task, **options)
    labels = {"target": target.name, "arm": arm.name, "seed": seed}
    row |= labels | {"table": "runs", "gigabytes": peak_gigabytes()}
    policies, build = read_checkpoints(done.path), playing.checked(make)
    curve = [
        labels
        | {"table": "curves", "steps": steps}
        | {"return": playing.fresh_return(build, policy, seed, playing.EPISODES // 4)}
        for steps, policy in (policies.items() if target.name in PACED and arm == KNOWN else ())
    ]
    return [row | {"return": playing.fresh_return(build, policies[max(policies)], seed)}, *curve]


def references(results):
    """By target. `top` is the best long training by any method, or a short one's mean if higher."""
    found = results("references").set_index("target")
    tops = [found["return"]]
    with suppress(Unmeasured):
        tops.append(results("peers").set_index("target")["return"])
    with suppress(Unmeasured):
        tops.append(results("runs").groupby(["target", "arm"])["return"].mean().droplevel("arm"))
    found["top"] = pd.concat(tops).groupby(level=0).max()
    return found.assign(score=(found.unchanged - found.random) / (found.top - found.random))


def scored(results, kind="runs", **where):
    rows, ends = results(kind, **where), references(results)
    top, bottom = rows.target.map(ends.top), rows.target.map(ends.random)
    return some(
        rows.assign(score=(rows["return"] - bottom) / (top - bottom)).dropna(subset="score")
    )


def final(results, name):
    """A method's runs. The peer is credited with its best checkpoint, which costs it no steps."""
    if name != SAC:
        return scored(results, arm=name)
    checkpoints = scored(results, "peers", arm=SAC).query(f"steps <= {PEERS_BUDGET}")
    return checkpoints.loc[checkpoints.groupby("target").score.idxmax()]


def differences(results, first, second):
    """Scores are paired by target and seed, or by target alone for the peer, which has one seed."""
    keys = ["target"] if SAC in (first, second) else ["target", "seed"]
    ours, theirs = (final(results, name).groupby(keys).score.mean() for name in (first, second))
    return some((ours - theirs).dropna())
