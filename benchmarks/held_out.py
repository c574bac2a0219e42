"""How well a source's machine predicts a target's further steps, after it has seen a few."""

from dataclasses import replace

from benchmarks import sources
from benchmarks.jobs import Job
from benchmarks.targets import REPORTED, SEEDS
from benchmarks.transfer import QUICK
from distrl.alignment.seeding import Inferred, fitted_simulator
from distrl.alignment.unchanged import unchanged_map
from distrl.core.memory import Memory
from distrl.core.seeds import generator
from distrl.dynamics.errors import Errors
from distrl.envs.checked import CheckedEnv
from distrl.transfer.ledger import Ledger

_SEEN, _UNSEEN, _UPDATES = 200, 1000, 360


def jobs():
    return [
        Job(errors, (target, seed), needs=[target.body], turn=turn)
        for turn, seed in enumerate(SEEDS)
        for target in REPORTED.values()
    ]


def quick_jobs():
    return [Job(errors, (target, 1), needs=[target.body]) for target in QUICK]


def errors(target, seed):
    source, rng = sources.source(target.body), generator(seed, "held out")
    seen, unseen = (_steps(target, source, count, seed + count) for count in (_SEEN, _UNSEEN))
    phi = replace(unchanged_map(source, seen.action_set, True), rate=target.repeat)
    own, inferred = (Inferred(source, phi, seen, infers) for infers in (False, True))
    memory = Memory(len(source.sensor_names), seen.action_set)

    def tuned(start):
        translation = start and start.translation(rng)
        return fitted_simulator(None, start, translation, seen, memory, _UPDATES, rng).machine, 1

    models = {
        "without a source": tuned(None),
        "the source's own": (own.machine, phi.rate),
        "fine-tuned": tuned(own),
        "inferred": (inferred.machine, phi.rate),
        "inferred and fine-tuned": tuned(inferred),
    }
    row, steps = {"table": "errors", "target": target.name, "seed": seed}, unseen.steps
    return [
        row | {"arm": name, "error": Errors.of(machine.predict(steps, rate)[:, :-1], steps).mean}
        for name, (machine, rate) in models.items()
    ]


def _steps(target, source, count, seed):
    ledger = Ledger(CheckedEnv(target.plain(), target.name), count, seed)
    ledger.follow(ledger.probe(count, source.policy))
    return ledger.experience


def _table(results):
    rows = results("errors")
    means = rows.pivot_table("error", "target", "arm", sort=False).map("{:.3f}".format)
    return means.assign(seeds=rows.groupby("target").seed.nunique()).reset_index()


TABLES = {"errors": _table}
