"""The measurements. Each takes a target and a seed, and returns rows."""

import time
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial

import numpy as np
from distrl.mappings.translation import translate

from benchmarks.peer import LADDER, THRESHOLDS
from benchmarks.references import library, normalised
from distrl.alignment.probe import Probe
from distrl.alignment.search import realign
from distrl.cluster.inline import InlineWorkers
from distrl.core.samples import Samples
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import silent
from distrl.distances.drbdist import DRBDist
from distrl.distances.drbdist_published import PublishedDRBDist
from distrl.distances.protocol import Pair
from distrl.envs.checked import CheckedEnv
from distrl.learners.dyna import DynaNFQ
from distrl.loop.comparison import Curve, five_metrics
from distrl.loop.entrants import Methods
from distrl.loop.select import WEIGHTS
from distrl.loop.solve import fresh_returns
from distrl.loop.transfer import transfer
from distrl.mappings.affine import Affine
from distrl.mappings.ftrrbm import FTrRBM
from distrl.models.denoising import denoised
from distrl.operations.ranking import candidates, chosen_entries
from distrl.operations.results import summary
from distrl.store.shelf import Shelf

METHODS = Methods(DRBDist(), FTrRBM(), DynaNFQ(), Settings())
PUBLISHED = PublishedDRBDist()
CONTROL_STEPS = (1000, 3000)
LONGEST_LADDER_RUN = 16_000


@cache
def _all_sources(measure):
    entries = chosen_entries(Shelf(library().path), (), ())
    found = candidates(entries, measure, METHODS.settings, InlineWorkers())
    return {candidate.source.name: candidate for candidate in found}


def _builder(target, seed):
    return lambda: CheckedEnv(target.disguised(seed), target.name)


def fresh_return(target, seed, policy, episodes=20):
    rng = generator(seed, "fresh episodes")
    return float(fresh_returns(_builder(target, seed), policy.choose, episodes, rng).mean())


def _score(target, seed, policy, episodes=20):
    return normalised(target, fresh_return(target, seed, policy, episodes))


def run(target, seed, budget, transferring):
    """The product's loop, and its row."""
    sources = [
        candidate
        for name, candidate in _all_sources(METHODS.measure).items()
        if transferring and not any(fnmatchcase(name, pattern) for pattern in target.exclude)
    ]
    started = time.process_time()
    with _builder(target, seed)() as env:
        outcome = transfer(env, sources, budget, METHODS, seed, InlineWorkers(), silent)
    seconds = time.process_time() - started
    mean_return = fresh_return(target, seed, outcome.winner.policy)
    return outcome, {
        "table": "runs",
        "arm": "transfer" if transferring else "no transfer",
        "return": mean_return,
        "score": normalised(target, mean_return),
        "target_steps": outcome.target_steps,
        "winner": outcome.winner.kind,
        "chosen": outcome.winner.name,
        "said_no_source_helped": "No source helped" in summary(outcome, None, True)["verdict"],
        "seconds": seconds,
    }


def main_runs(target, seed):
    """The loop with and without transfer, and on some targets the controls."""
    outcome, row = run(target, seed, target.budget, True)
    control, control_row = run(target, seed, target.budget, False)
    rows = [row, control_row]
    if target.controls:
        rows += metrics(target, seed, outcome, control)
        rows += ranking_controls(target, seed, outcome)
        rows += sample_controls(target, seed, outcome, CONTROL_STEPS)
    return rows


def metrics(target, seed, *outcomes):
    """The five metrics, in normalised return, with a threshold of 0.9."""
    curves = []
    for outcome in outcomes:
        steps, policies = zip(*outcome.checkpoints, strict=True)
        scores = np.array([_score(target, seed, policy, 8) for policy in policies])
        curves.append(Curve(np.array(steps), scores, scores[-1:], 0))
    return [{"table": "metrics"} | row for row in five_metrics(*curves, 0, target.budget, 0.9)]


def ranking_controls(target, seed, outcome):
    """Each source's parts of the score, and what its untuned mapped policy really returns."""
    rows, probe = [], outcome.ranking.probe
    for match in outcome.ranking.matches:
        published, phi = _all_sources(PUBLISHED)[match.source], match.maps[0]
        pair = Pair(published.source, probe, phi)
        rows.append(
            {
                "table": "rankings",
                "source": match.source,
                "solved": match.solved,
                **{part: getattr(match, part) for part in WEIGHTS},
                "published": PUBLISHED.distance(published.prepared, pair),
                "score": _score(target, seed, phi.carry(published.source.policy), 6),
            }
        )
    return rows


def sample_controls(target, seed, outcome, step_counts):
    """One learner on the run's own first steps, with each kind of samples from the first source."""
    match, coordinates = outcome.ranking.matches[0], outcome.ranking.coordinates
    source, rows = _all_sources(METHODS.measure)[match.source].source, []
    for count in step_counts:
        rng = partial(generator, seed, "controls", count)
        experience = denoised(
            replace(outcome.experience, steps=outcome.experience.steps[:count]), rng()
        )
        phi = realign(
            source.model, Probe.of_target(experience, coordinates, rng()), match.maps[0], rng()
        )
        kinds = {"no samples": None}
        for name, mapping in (("affine samples", Affine()), ("FTrRBM samples", FTrRBM())):
            found = translate(
                source, phi, coordinates, experience, mapping, METHODS.settings, rng()
            )
            kinds[name] = found.steps if found and found.usable else None
        kinds["shuffled samples"] = kinds["FTrRBM samples"] and _shuffled(
            kinds["FTrRBM samples"], rng()
        )
        policies = {"mapped policy alone": phi.carry(source.policy)}
        for name, steps in kinds.items():
            samples = steps and Samples(steps, np.ones(len(steps)))
            policies[name] = METHODS.learner.learn(experience, samples, METHODS.settings, rng())
        rows += [
            {"table": "samples", "steps": count, "arm": arm, "score": _score(target, seed, policy)}
            for arm, policy in policies.items()
        ]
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
        if passed := run(target, seed, budget, transferring)[1]["return"] >= THRESHOLDS[env_id]:
            break
    side = "transfer" if transferring else "no transfer"
    # A run that never passes is counted at the next rung.
    return [{"task": env_id, "side": side, "passed": passed, "steps": budget * (2 - passed)}]
