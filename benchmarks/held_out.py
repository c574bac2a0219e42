"""How well a source's machine predicts a target's further steps, after it has seen a few."""

from benchmarks import sources
from distrl.core.seeds import generator
from distrl.distances.drbdist import reconstruction_error
from distrl.dynamics.training import fine_tune
from distrl.envs.checked import CheckedEnv
from distrl.loop.ledger import Ledger
from distrl.ranking.placing import likeliest_rate

_SEEN, _UNSEEN, _UPDATES, _RATE = 200, 1000, 300, 7e-4


def errors(target, seed):
    source, rng = sources.source(target.body), generator(seed, "held out")
    seen, unseen = (_steps(target, source, count, seed + count) for count in (_SEEN, _UNSEEN))
    own, rate = source.family.machine, likeliest_rate(source.family.machine, seen)
    inferred = source.family.inferred(seen, rate)

    def tuned(machine):
        samples = source.family.transferred(machine, seen, rate)
        return fine_tune(machine, [seen, samples], _UPDATES, _RATE, False, rng), 1

    models = {
        "the source's own": (own, rate),
        "fine-tuned": tuned(own),
        "inferred": (inferred, rate),
        "inferred and fine-tuned": tuned(inferred),
    }
    row = {"table": "errors", "target": target.name, "seed": seed}
    return [
        row | {"arm": name, "error": reconstruction_error(machine, unseen, steps_per_step)}
        for name, (machine, steps_per_step) in models.items()
    ]


def _steps(target, source, count, seed):
    ledger = Ledger(CheckedEnv(target.plain(), target.name), count, seed)
    ledger.follow(ledger.probe(count, source.policy))
    return ledger.steps
