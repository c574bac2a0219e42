"""The main benchmark: choose a source, find the map and transfer, with nothing given."""

import shutil
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest import mock

import pandas as pd

import distrl
from benchmarks import rankings, sources
from benchmarks.cache import CACHE, code_version, finished, restore, run_all, versioned
from benchmarks.references import fresh_mean
from benchmarks.targets import BUDGET, REPORTED, SEEDS
from distrl.envs.checked import CheckedEnv
from distrl.learners import practice
from distrl.operations.resolve import resolve
from distrl.store.runs import read_checkpoints

_TASKS = tuple(CACHE.parent / f"{name}.py" for name in ("targets", "bodies", "loops"))
FOLDER, KEPT = versioned(f"autonomy-{code_version(_TASKS)}"), CACHE / f"kept-{code_version(_TASKS)}"
CONTROLS = ("no transfer", "no samples", "raw samples", "hostile library")
# On these the peer from scratch goes on for longer, and distrl's earlier policies are measured.
PACED, _PACED_STEPS = ("weak Hopper", "uphill HalfCheetah"), 10 * BUDGET
_REFERENCE_STEPS, _EPISODES = 150_000, 20
_QUICK = "Reacher"
_RESULTS = CACHE.parent / "results" / "autonomy.parquet"


def measure(quick, processes):
    _restore()
    sources.build(processes, [REPORTED[_QUICK].body, *sources.IMPOSTORS] if quick else None)
    run_all("Runs, references and peers", jobs(quick), processes)
    return so_far(quick)


def _restore():
    if _RESULTS.exists():
        restore(pd.read_parquet(_RESULTS))


def so_far(quick):
    _restore()
    return pd.DataFrame(finished(jobs(quick)))


def jobs(quick=False):
    """The most telling first. References and peers are kept when distrl's code changes."""

    def job(folder, work, *arguments):
        return folder, "-".join([work.__name__, *map(str, arguments)]), partial(work, *arguments)

    if quick:
        # Its library is smaller, so its rows must not be taken for the full form's.
        runs = [job(versioned("quick"), run, _QUICK, arm, 1) for arm in ("distrl", "no transfer")]
        return [job(KEPT, reference, _QUICK), *runs]
    found = [job(KEPT, reference, name) for name in REPORTED]
    found += [job(FOLDER, run, name, "distrl", seed) for seed in SEEDS for name in REPORTED]
    found += [job(KEPT, peer, name) for peer in (crossq, fine_tuned) for name in REPORTED]
    found += [job(FOLDER, ranked, name, seed) for seed in SEEDS for name in REPORTED]
    controlled = [name for name, target in REPORTED.items() if target.controls]
    return found + [
        job(FOLDER, run, name, arm, seed)
        for seed in SEEDS
        for arm in CONTROLS
        for name in controlled
    ]


def reference(name):
    """Its body's learner, trained on at length in the undisguised target; and random actions."""
    (recipe,) = resolve(distrl.Task((target := REPORTED[name]).plain, name=name))
    policy = sources.trained_on(recipe, target.body, _REFERENCE_STEPS).best.policy
    trained, random = (fresh_mean(recipe.build, act, _EPISODES, 0) for act in (policy.act, None))
    return [{"table": "references", "target": name, "return": trained, "random": random}]


def crossq(name):
    from benchmarks import peers

    return peers.crossq(REPORTED[name], SEEDS[0], _PACED_STEPS if name in PACED else BUDGET)


def fine_tuned(name):
    from benchmarks import peers

    return peers.fine_tuned(REPORTED[name], SEEDS[0])


def ranked(name, seed):
    return rankings.ranked(REPORTED[name], seed)


def run(name, arm, seed, targets=REPORTED):
    target, out = targets[name], FOLDER / "runs" / f"{name}-{arm}-{seed}"
    shutil.rmtree(out, ignore_errors=True)
    make, started = partial(target.disguised, seed), time.process_time()
    options = {"no_transfer": True} if arm == "no transfer" else {"exclude": _hidden(target, arm)}
    with _samples(arm):
        library, task = sources.library(), distrl.Task(make, name=name)
        result = library.transfer(task, budget=BUDGET, seed=seed, out=out, **options)
    labels, summary = {"target": name, "arm": arm, "seed": seed}, result.summary
    row = labels | {"table": "runs", "seconds": time.process_time() - started}
    row |= {"chosen": summary["chosen"], "steps": summary["target_steps"]}
    row |= {"said_no_source_helped": "No source helped" in summary["verdict"]}
    fresh = partial(fresh_mean, lambda: CheckedEnv(make(), name), seed=seed)
    policies = read_checkpoints(out)
    curve = [
        labels | {"table": "curves", "steps": steps, "return": fresh(policy.act, _EPISODES // 4)}
        for steps, policy in (policies.items() if name in PACED and arm == "distrl" else ())
    ]
    return [row | {"return": fresh(policies[max(policies)].act, _EPISODES)}, *curve]


def _hidden(target, arm):
    """A hostile library has no version of the target's body, nor a body that folds into it."""
    if arm != "hostile library":
        return target.hidden
    return [target.body.replace("-v5", "*"), *["Hopper-v5"] * (target.body == "Walker2d-v5")]


def _samples(arm):
    """What a learner that started from a source practises on, beside the real steps."""
    learn = practice.PractisingAgent.learn

    def changed(agent, experience, settings, rng):
        if not agent.warm:
            return learn(agent, experience, settings, rng)
        raw = getattr(agent.model, "inner", agent.model).source_steps
        steps = raw if raw and arm == "raw samples" else experience.steps
        # A model of lagging actuators has earlier actions after each one, which no learner sees.
        steps = replace(steps, actions=steps.actions[:, : len(experience.action_set.controls)])
        with mock.patch.object(practice, "imagine", lambda *_: steps.closed()):
            return learn(agent, experience, settings, rng)

    if arm in ("no samples", "raw samples"):
        return mock.patch.object(practice.PractisingAgent, "learn", changed)
    return nullcontext()
