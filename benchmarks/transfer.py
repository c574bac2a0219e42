"""Transfer to eight changed plants, beside its controls and its peers."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

import distrl
from benchmarks import arms, sources
from benchmarks.arms import CROSSQ, FEW, KNOWN, SAC, UNKNOWN, differences, final, scored
from benchmarks.jobs import Job
from benchmarks.playing import EPISODES, fresh_mean
from benchmarks.results import Unmeasured, by, count, lead, some, spread
from benchmarks.targets import REPORTED, SEEDS, TUNING
from distrl.operations.resolve import resolve

_MAIN = FEW, KNOWN, UNKNOWN
_CONTROLS = arms.NO_INFERENCE, arms.NO_SAMPLES, arms.NO_TRANSFER, arms.HOSTILE, arms.SIMULATE
_REFERENCE_STEPS, _CROSSQ_STEPS, _THRESHOLD = 150_000, 12_500, 0.7
QUICK = [TUNING[name] for name in ("lagging Hopper", "lame HalfCheetah", "motor")]


def jobs():
    targets = REPORTED.values()
    found = [_kept(reference, target) for target in targets]
    found += [
        arms.job(target, arm, seed, turn)
        for turn, seed in enumerate(SEEDS)
        for arm in (*_MAIN, *_CONTROLS)
        for target in targets
        if target.controls or arm in _MAIN
    ]
    found += [_kept(fine_tuned, target) for target in targets]
    return found + [Job(crossq, (REPORTED[name],), kept=True) for name in arms.PACED]


def quick_jobs():
    return [_kept(reference, each) for each in QUICK] + [arms.job(each, KNOWN, 1) for each in QUICK]


def _kept(work, target):
    return Job(work, (target,), needs=[target.body], kept=True)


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
    returns = {key: fresh_mean(recipe.build, act, EPISODES, 0) for key, act in acts.items()}
    return [{"table": "references", "target": target.name} | returns]


def crossq(target):
    from benchmarks import peers

    return peers.crossq(target, SEEDS[0], _CROSSQ_STEPS)


def fine_tuned(target):
    from benchmarks import peers

    return peers.fine_tuned(target, SEEDS[0])


def _by_target(results):
    ends, runs = arms.references(results), scored(results)
    table = pd.DataFrame(
        index=pd.Index([name for name in REPORTED if name in ends.index], name="target")
    )
    table["return at 1"] = ends.top.map("{:,.4g}".format)
    table["the source's policy"] = ends.score.map("{:.2f}".format)
    for name in (*(arm.name for arm in _MAIN), SAC):
        with suppress(Unmeasured):
            table[name] = final(results, name).groupby("target").score.apply(spread)
    sizes = pd.crosstab(runs.target, runs.arm).reindex(columns=[arm.name for arm in _MAIN])
    table["seeds"] = sizes.fillna(0).astype(int).astype(str).agg(", ".join, axis=1)
    return table.fillna("-").reset_index()


def _by_method(results):
    scored(results)
    rows = []
    for name, against in {arm.name: arm.against for arm in (*_MAIN, *_CONTROLS)}.items():
        with suppress(Unmeasured):
            rows.append(_method(results, name, against))
    with suppress(Unmeasured):
        rows.append(_method(results, SAC, KNOWN.name))
    return pd.DataFrame(some(rows)).fillna("")


def _method(results, name, against):
    own = final(results, name)
    row = {"method": name, "runs": len(own), "seeds": own.seed.nunique()}
    row |= {"score": spread(own.score), "trails": ""}
    if against:
        with suppress(Unmeasured):
            row["trails"] = f"{against}, by {lead(differences(results, against, name))[0]}"
    if name != SAC:
        row["said that no source helped"] = count(own.said_no_source_helped)
        row["processor seconds"] = spread(own.seconds, ".0f", max)
    return row


def _paces(results):
    """For each of distrl's runs, the steps to its first checkpoint that passes, and the peer's."""

    def first(curve):
        passed = curve.steps[curve.score >= _THRESHOLD]
        return {
            "steps": passed.min() if len(passed) else curve.steps.max(),
            "passed": bool(len(passed)),
        }

    ours = by(scored(results, "curves"), ["target", "seed"], first)
    theirs = by(scored(results, "peers", arm=CROSSQ), ["target"], first)
    return some(ours.merge(theirs, on="target", suffixes=("", "_peer")))


def _steps(results):
    def said(steps, passed):
        return "over " * (not passed) + f"{steps:,.0f}"

    def cells(own):
        ours = "; ".join(map(said, own.steps, own.passed))
        peer = said(own.steps_peer.iloc[0], own.passed_peer.iloc[0])
        return {"distrl, each seed": ours, "CrossQ, one seed": peer}

    return by(_paces(results), ["target"], cells)


def _reaches(arm, mean, results, run=-np.inf, target=-np.inf):
    own = final(results, arm.name)
    means = own.groupby("target").score.mean()
    met = own.score.mean() >= mean and own.score.min() >= run and means.min() >= target
    return spread(own.score) + f"; worst target {means.min():.2f}" * (target > 0), len(own), met


def _leads(first, second, results, mean=0.0, clear=True):
    found = differences(results, first, second)
    text, low = lead(found)
    return (
        f"{text} ({found.min():+.2f})",
        len(found),
        found.mean() >= mean and (low > 0 or not clear),
    )


def _fewer_steps(results):
    paces = _paces(results)
    times = paces.passed * paces.steps_peer / paces.steps
    bound = "at least " * (not paces.passed_peer.all())
    return (
        f"{bound}{spread(times, '.0f')}",
        len(times),
        times.groupby(paces.target).mean().min() >= 25,
    )


def _verdicts(results):
    said = results("runs", arm=arms.HOSTILE.name).said_no_source_helped
    return count(said), len(said), said.mean() >= 0.95


def _cost(results):
    own = results("runs", arm=KNOWN.name)
    own = some(own[~own.target.isin(["lander", "motor"])])
    text = f"{spread(own.seconds, '.0f', max)} s; {spread(own.gigabytes, worst=max)} GB"
    return text, len(own), own.seconds.mean() <= 150 and own.gigabytes.max() < 1.5


TABLES = {"targets": _by_target, "methods": _by_method, "steps": _steps}
GOALS = {
    ("Score with known sensors, 500 steps", "0.8"): partial(_reaches, FEW, 0.8),
    ("Score with known sensors, 2,000 steps", "0.9, and no run under 0.7"):
        partial(_reaches, KNOWN, 0.9, run=0.7),
    ("Score with nothing given, 3,000 steps", "0.85, and no target under 0.7"):
        partial(_reaches, UNKNOWN, 0.85, target=0.7),
    ("Lead over fine-tuned SAC, by target", "0.1, clear of zero"):
        partial(_leads, KNOWN.name, SAC, mean=0.1),
    ("Times fewer steps to 0.7 than CrossQ", "25 on each target"): _fewer_steps,
    ("Lead over no inference, 500 steps", "Clear of zero"):
        partial(_leads, FEW.name, arms.NO_INFERENCE.name),
    ("Lead over no transferred samples", "0.2"):
        partial(_leads, KNOWN.name, arms.NO_SAMPLES.name, mean=0.2, clear=False),
    ("A hostile library against `--no-transfer`", "-0.05 or more"):
        partial(_leads, arms.HOSTILE.name, arms.NO_TRANSFER.name, mean=-0.05, clear=False),
    ("Runs from a hostile library that say so", "19 of 20"): _verdicts,
    ("A 2,000-step run on a MuJoCo body, inline", "150 processor seconds, under 1.5 GB"): _cost,
}  # fmt: skip
