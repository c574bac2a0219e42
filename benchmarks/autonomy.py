"""The main benchmark: transfer to changed plants, with known sensors and with nothing given."""

import shutil
import sys
import time
from dataclasses import dataclass, field
from functools import partial

import pandas as pd

import distrl
from benchmarks import held_out, rankings, sources
from benchmarks.cache import CACHE, code_version, finished, restore, run_all, versioned
from benchmarks.references import fresh_mean
from benchmarks.targets import REPORTED, SEEDS, TUNING
from distrl.envs.checked import CheckedEnv
from distrl.operations.resolve import resolve
from distrl.store.runs import read_checkpoints
from distrl.store.shelf import Shelf
from distrl.transfer.comparison import play_fresh
from distrl.transfer.ledger import Ledger


@dataclass(frozen=True)
class Arm:
    """With `known` sensors the source is given too. A control is set `against` another arm."""

    budget: int
    known: bool
    against: str | None = None
    options: dict = field(default_factory=dict)


_FEW, _KNOWN, _UNKNOWN, _HOSTILE = (
    "known, 500",
    "known, 2,000",
    "nothing given, 3,000",
    "hostile library",
)
ARMS = {
    _FEW: Arm(500, True),
    _KNOWN: Arm(2000, True),
    _UNKNOWN: Arm(3000, False),
    "no inference": Arm(500, True, _FEW, {"settings": {"ablation": "no-inference"}}),
    "no samples": Arm(2000, True, _KNOWN, {"settings": {"ablation": "no-samples"}}),
    "no transfer": Arm(3000, False, _UNKNOWN, {"no_transfer": True}),
    _HOSTILE: Arm(3000, False, "no transfer"),
}
_TASKS = tuple(CACHE.parent / f"{name}.py" for name in ("targets", "bodies", "loops"))
FOLDER, KEPT = versioned(f"autonomy-{code_version(_TASKS)}"), CACHE / f"kept-{code_version(_TASKS)}"
# On these the peer from scratch runs, and distrl's earlier policies are measured.
PACED, _PACED_STEPS = ("weak Hopper", "uphill HalfCheetah"), 12_500
_REFERENCE_STEPS, _EPISODES = 150_000, 20
_QUICK = ("lagging Hopper", "lame HalfCheetah", "motor")
_RESULTS = CACHE.parent / "results" / "autonomy.parquet"


def measure(quick, processes):
    _restore()
    sources.build(processes, [TUNING[name].body for name in _QUICK] if quick else None)
    run_all("Runs, references and peers", jobs(quick), processes)
    return so_far(quick)


def _restore():
    if _RESULTS.exists():
        restore(pd.read_parquet(_RESULTS))


def so_far(quick):
    _restore()
    return pd.DataFrame(finished(jobs(quick)))


def jobs(quick=False):
    """The most telling first. References and peers are kept when distrl's code changes.

    The quick form is for trying ideas, so it has the tuning targets.
    """
    targets, prefix = (TUNING, "tuning-") if quick else (REPORTED, "")
    names, seeds = (_QUICK, (1,)) if quick else (REPORTED, SEEDS)

    def job(folder, work, name, *arguments):
        key = prefix + "-".join([work.__name__, name, *map(str, arguments)])
        return folder, key, partial(work, targets[name], *arguments)

    found = [job(KEPT, reference, name) for name in names]
    found += [job(FOLDER, held_out.errors, name, seed) for seed in seeds for name in names]
    if quick:
        return found + [job(FOLDER, run, name, _KNOWN, *seeds) for name in names]
    found += [
        job(FOLDER, run, name, label, seed)
        for seed in seeds
        for label, arm in ARMS.items()
        for name in names
        if targets[name].controls or not arm.against
    ]
    found += [job(KEPT, fine_tuned, name) for name in names]
    found += [job(KEPT, crossq, name) for name in PACED]
    found += [(FOLDER, f"nearest-{seed}", partial(rankings.nearest, seed)) for seed in seeds]
    return found + [job(FOLDER, rankings.ranked, name, seed) for seed in seeds for name in names]


def reference(target):
    """Its body's learner, trained on at length in the undisguised target; its body's policy as it
    is; and random actions."""
    (recipe,) = resolve(distrl.Task(target.plain, name=target.name))
    policy = sources.trained_on(recipe, target.body, _REFERENCE_STEPS).best.policy
    acts = {
        "return": policy.act,
        "unchanged": sources.source(target.body).policy.act,
        "random": None,
    }
    returns = {key: fresh_mean(recipe.build, act, _EPISODES, 0) for key, act in acts.items()}
    return [{"table": "references", "target": target.name} | returns]


def crossq(target):
    from benchmarks import peers

    return peers.crossq(target, SEEDS[0], _PACED_STEPS)


def fine_tuned(target):
    from benchmarks import peers

    return peers.fine_tuned(target, SEEDS[0])


def run(target, label, seed):
    arm, name, out = ARMS[label], target.name, FOLDER / "runs" / f"{target.name}-{label}-{seed}"
    shutil.rmtree(out, ignore_errors=True)
    make = target.plain if arm.known else partial(target.disguised, seed)
    options = arm.options | ({"same_sensors": True, "source": target.body} if arm.known else {})
    if label == _HOSTILE:
        options["exclude"] = target.body.replace("-v5", "*")
    task, started = distrl.Task(make, name=name), time.process_time()
    summary = (
        sources.library().transfer(task, budget=arm.budget, seed=seed, out=out, **options).summary
    )
    labels = {"target": name, "arm": label, "seed": seed}
    row = labels | {"table": "runs", "seconds": time.process_time() - started}
    row |= {"chosen": summary["chosen"], "steps": summary["target_steps"]}
    row |= {"said_no_source_helped": "No source helped" in summary["verdict"]}

    def fresh(policy, episodes):
        ledger = Ledger(CheckedEnv(make(), name), sys.maxsize, seed + 1)
        return float(play_fresh(ledger, policy, episodes).mean())

    policies = read_checkpoints(out)
    row |= {"memory": summary["memory"], "library": len(Shelf(sources.FOLDER).names())}
    curve = [
        labels | {"table": "curves", "steps": steps, "return": fresh(policy, _EPISODES // 4)}
        for steps, policy in (policies.items() if name in PACED and label == _KNOWN else ())
    ]
    return [row | {"return": fresh(policies[max(policies)], _EPISODES)}, *curve]
