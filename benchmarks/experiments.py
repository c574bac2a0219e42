"""The transfer benchmark's measurements. Each takes a target and a seed, and returns rows."""

import time
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial

import numpy as np

from benchmarks.peer import LADDER, THRESHOLDS
from benchmarks.references import fresh_mean, library, normalised
from distrl.alignment.pair import Pair
from distrl.cluster.inline import InlineWorkers
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.distances.drbdist import DRBDist
from distrl.distances.drbdist_published import PublishedDRBDist
from distrl.envs.checked import CheckedEnv
from distrl.learners import AUTO
from distrl.learners.dyna import DynaNFQ
from distrl.loop.comparison import Curve, five_metrics
from distrl.loop.ledger import Ledger
from distrl.loop.methods import Methods
from distrl.loop.transfer import Loop
from distrl.mappings.affine import Affine
from distrl.mappings.ftrrbm import FTrRBM
from distrl.mappings.translation import pooled, translate
from distrl.models.denoising import denoised
from distrl.operations.catalogue import Catalogue
from distrl.operations.results import summary
from distrl.policies.actors import MenuActor
from distrl.ranking.ranker import WEIGHTS
from distrl.store.shelf import Shelf

METHODS = Methods(DRBDist(), FTrRBM(), AUTO, Settings())
PUBLISHED, WORKERS = PublishedDRBDist(), InlineWorkers()
CONTROL_STEPS = (1000, 3000)
LONGEST_LADDER_RUN = 16_000


@cache
def _catalogue(measure):
    shelf = Shelf(library().path)
    return Catalogue(shelf, shelf.names(), measure, METHODS.settings)


def _shortlist(target, measure):
    names = _catalogue(measure).hashes
    visible = [n for n in names if not any(fnmatchcase(n, pattern) for pattern in target.exclude)]
    return partial(_catalogue(measure).shortlist, WORKERS, visible)


def _builder(target, seed):
    return lambda: CheckedEnv(target.disguised(seed), target.name)


def fresh_return(target, seed, policy, episodes=20):
    return fresh_mean(_builder(target, seed), policy.act, episodes, seed)


def _score(target, seed, policy, episodes=10):
    return normalised(target, fresh_return(target, seed, policy, episodes))


def run(target, seed, budget, transferring):
    """The product's loop, the sources that led it after each number of steps, and its row."""
    shortlist = _shortlist(target, METHODS.measure) if transferring else None
    started, leading = time.process_time(), {}

    def note_leaders(loop):
        leading[loop.ledger.spent] = [
            (each.name, each.phi) for each in loop.sources_in_the_running()
        ]

    with _builder(target, seed)() as env:
        ledger = Ledger(env, budget, seed)
        loop = Loop(ledger, shortlist, METHODS, WORKERS, on_leader=note_leaders).run()
    seconds, winner = time.process_time() - started, loop.race.leader()
    mean_return = fresh_return(target, seed, winner.policy)
    row = {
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
    return loop, leading, row


def main_runs(target, seed):
    """The loop with and without transfer, and on some targets the controls."""
    loop, leading, row = run(target, seed, target.budget, True)
    control, _, control_row = run(target, seed, target.budget, False)
    rows = [row, control_row]
    if target.controls:
        rows += metrics(target, seed, loop, control)
        rows += ranking_controls(target, seed, loop)
        rows += sample_controls(target, seed, loop, leading)
    return _labelled(target, seed, rows)


def controls_alone(target, seed):
    loop, leading, _ = run(target, seed, target.budget, True)
    rows = ranking_controls(target, seed, loop) + sample_controls(target, seed, loop, leading)
    return _labelled(target, seed, rows)


def _labelled(target, seed, rows):
    labels = {"target": target.name, "group": target.group, "family": target.family, "seed": seed}
    return [labels | row for row in rows]


def metrics(target, seed, *loops):
    """The five metrics, in normalised return, with a threshold of 0.9."""
    curves = []
    for loop in loops:
        policies = {id(policy): policy for policy in loop.checkpoints.values()}
        known = {key: _score(target, seed, policy, 6) for key, policy in policies.items()}
        scores = np.array([known[id(policy)] for policy in loop.checkpoints.values()])
        curves.append(Curve(np.array(list(loop.checkpoints)), scores, scores[-1:], 0))
    return [{"table": "metrics"} | row for row in five_metrics(*curves, 0, target.budget, 0.9)]


def ranking_controls(target, seed, loop):
    """Each source's parts of the score, and what its untuned mapped policy really returns."""
    rows, probe = [], loop.selection.ranking.probe
    candidates = {c.source.name: c for c in _shortlist(target, PUBLISHED)(probe)}
    for match in loop.selection.ranking.sources:
        published, phi = candidates[match.source], match.maps[0]
        pair = Pair(published.source, loop.ledger.experience, probe, phi)
        rows.append(
            {
                "table": "rankings",
                "source": match.source,
                "solved": match.solved,
                **{part: getattr(match, part) for part in WEIGHTS},
                "published": PUBLISHED.distance(published.prepared, pair),
                "score": _score(target, seed, phi.carry(published.source.policy), 5),
            }
        )
    return rows


def sample_controls(target, seed, loop, leading):
    """One learner on the run's own first steps, with each kind of samples from the source that led
    the run at that time, or from the first-ranked one if none did."""
    first, sources = loop.selection.ranking.sources[0], loop.selection.ranking.shared
    coordinates = loop.selection.ranking.probe.coordinates
    everything, settings, rows = loop.ledger.experience, METHODS.settings, []
    for count in CONTROL_STEPS:
        leads = leading[max(spent for spent in leading if spent <= count)]
        name, phi = leads[0] if leads else (first.source, first.maps[0])
        source, kinds = sources[name].source, {"no samples": None}
        rng = partial(generator, seed, "controls", count)
        experience = denoised(replace(everything, steps=everything.steps[:count]), rng())
        for arm, mapping in (("affine samples", Affine()), ("FTrRBM samples", FTrRBM())):
            found = translate(source, phi, coordinates, experience, mapping, settings, rng())
            kinds[arm] = samples = found and pooled({name: found})[0]
        kinds["shuffled samples"] = samples and replace(
            samples, steps=_shuffled(samples.steps, rng())
        )
        policies = {"mapped policy alone": first.maps[0].carry(sources[first.source].source.policy)}
        for arm, samples in kinds.items():
            values = DynaNFQ().learn(experience, samples, settings, rng())
            policies[arm] = MenuActor(values, experience.action_set.menu)
        labels = {"table": "samples", "steps": count, "source": name}
        rows += [labels | {"arm": a, "score": _score(target, seed, p)} for a, p in policies.items()]
    return rows


def _shuffled(steps, rng):
    """The same states and actions, each with another sample's change, reward and ending."""
    others = steps[rng.permutation(len(steps))]
    return replace(
        others,
        observations=steps.observations,
        actions=steps.actions,
        next_observations=steps.observations + others.changes,
    )


def ladder(env_id, target, seed, transferring):
    """Separate runs at 500, 1,000, 2,000, ... steps, until one passes on 20 fresh episodes."""
    for budget in (rung for rung in LADDER if rung <= LONGEST_LADDER_RUN):
        row = run(target, seed, budget, transferring)[2]
        if passed := row["return"] >= THRESHOLDS[env_id]:
            break
    # A run that never passes is counted at the next rung.
    result = {"passed": passed, "steps": budget * (2 - passed), "seconds": row["seconds"]}
    return [{"task": env_id, "seed": seed, "side": row["arm"]} | result]
