"""The thesis's experiments, and a figure for every method.

A published method is measured alone, on random target steps. In the loop, mapped policies and the
plain learner would compete with it and hide what it does.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import published_tables, sources
from benchmarks import thesis_tasks as thesis
from benchmarks.jobs import Job
from benchmarks.playing import checked
from benchmarks.thesis_tasks import (
    default_loop,
    learned,
    mean_return,
    paired,
    random_steps,
    samples_by,
)
from benchmarks.worlds import family, make
from distrl.alignment.protocols import Measure
from distrl.core.methods import LEARNERS, MAPPINGS, MEASURES, NFQ, choose_method
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.envs.privileged import CountedSimulator, transition_table
from distrl.ranking.drbdist import DRBDist
from distrl.thesis.finite.tables import optimal_values
from distrl.thesis.finite.transfer import transfer_policy
from distrl.thesis.mappings.ftrrbm_published import PublishedFTrRBM
from distrl.thesis.measures import rbdist

PACKAGES, TABLES = "thesis", published_tables.TABLES
SEEDS = (101, 102, 103)
CART_POLE = checked(partial(family, "CartPoleBalance", max_episode_steps=1500))
# Table 4.1's pairs: the target, the variables shared with the source, and the thesis's reward.
SUBSPACES = {
    "mass": (
        "DoubleMass",
        {"inner_position": "position", "inner_velocity": "velocity"},
        lambda r: r,
    ),
    "swing-up": (
        "CartPoleSwingUp",
        {name: name for name in ("cos_angle", "sin_angle", "angular_velocity")},
        lambda reward: 20 * reward - 10,
    ),
}


def jobs():
    found = [Job(frozen_lake)]
    for turn, seed in enumerate(SEEDS):
        job = partial(Job, turn=turn)
        found += [job(phases, (kind, seed), needs=[kind]) for kind in thesis.PHASES]
        found += [job(distances, (seed,), needs=list(thesis.PHASES)), job(learners, (seed,))]
        found += [job(to_cart_pole, (source, seed), needs=[source]) for source in ("IP", "MC")]
        found += [
            job(common_subspace, (source, steps, seed), needs=[source])
            for source in SUBSPACES
            for steps in (1000, 5000)
        ]
    return found


def _mapped(pair):
    return pair.phi.policy_of(pair.source)


def _rows(labels, build, policies):
    values = {name: mean_return(build, each, labels["seed"]) for name, each in policies.items()}
    return [labels | {"method": name, "value": value} for name, value in values.items()]


def phases(kind, seed):
    """Figures 7.3 to 7.8."""
    rng, rows = generator(seed, "phases", kind), []
    machine = rbdist.train(random_steps(thesis.system(kind), 5000, rng).steps, 1000, rng)
    for phase in np.arange(3).repeat(5).tolist():
        build = thesis.in_phase(kind, phase, rng)
        experience = random_steps(build, 5000, rng)
        pair, random = paired(kind, experience, rng), mean_return(build, None, seed)
        measured = {
            "rbdist": rbdist.reconstruction_error(machine, experience.steps),
            "jumpstart": mean_return(build, pair.source.policy, seed) - random,
            "drbdist": DRBDist().distance({}, pair),
            "mapped_jumpstart": mean_return(build, _mapped(pair), seed) - random,
        }
        rows.append(
            {"table": "phases", "system": kind, "phase": phase + 1, "seed": seed} | measured
        )
    return rows


def distances(seed):
    """Table 7.1, for every measure that compares across spaces; and figures 7.9 and 7.10."""
    rng, settings, rows = generator(seed, "distances"), Settings(transferred_samples=5000), []
    names = ("drbdist-published", "drbdist", "dynamics", "gromov-wasserstein")
    measures = {name: choose_method("measure", name, MEASURES, Measure) for name in names}
    prepared = {
        (name, kind): measure.prepare(sources.source(kind), settings, rng)
        for name, measure in measures.items()
        for kind in thesis.PHASES
    }
    for number, (target, phase) in enumerate(
        (t, p) for t in thesis.PHASES for p in (0, 0, 1, 1, 2, 2)
    ):
        build = thesis.in_phase(target, phase, rng)
        experience = random_steps(build, 1000, rng)
        for source in thesis.PHASES:
            pair = paired(source, experience, generator(seed, number))
            labels = {"source": source, "system": target, "phase": phase + 1}
            labels |= {"seed": seed, "number": number}
            for name, measure in measures.items():
                distance = measure.distance(prepared[name, source], pair)
                rows.append(labels | {"table": "distances", "method": name, "value": distance})
            if target == "CP" != source and number % 2 == 0:
                steps = samples_by("sparse-coding", pair, settings, rng).steps
                published = learned("lspi", replace(experience, steps=steps), None, settings, rng)
                policies = {"published": published, "default": _mapped(pair), "random": None}
                rows += _rows(labels | {"table": "across"}, build, policies)
    return rows


def to_cart_pole(source, seed):
    """Chapters 5 and 6: 1,000 target steps and 5,000 transferred samples."""
    rng, settings = (
        partial(generator, seed, source),
        Settings(transferred_samples=5000, discount=0.95),
    )
    experience = random_steps(CART_POLE, 1000, generator(seed))
    pair = paired(source, experience, rng())
    mappings = {name: name for name in MAPPINGS if name != "common-subspace"}
    mappings["trrbm on random pairs"] = PublishedFTrRBM(factored=False)
    samples = {
        name: samples_by(mapping, pair, settings, rng()) for name, mapping in mappings.items()
    }
    samples["no samples"] = None
    arms = [("lspi", name) for name in samples] + [("fqi", "sparse-coding"), ("fqi", "no samples")]
    policies = {
        f"{m}, {learner}": learned(learner, experience, samples[m], settings, rng())
        for learner, m in arms
    }
    policies["default loop"] = default_loop(CART_POLE, source, 1000, seed)
    return _rows({"table": "cart-pole", "source": source, "seed": seed}, CART_POLE, policies)


def learners(seed):
    experience = replace(
        random_steps(CART_POLE, 1000, generator(seed)), simulator=CountedSimulator(CART_POLE())
    )
    settings = Settings(discount=0.95)
    policies = {
        name: learned(name, experience, None, settings, generator(seed))
        for name in (NFQ, *LEARNERS)
    }
    policies["fqi, trees"] = learned(
        "fqi", experience, None, replace(settings, fqi_regressor="trees"), generator(seed)
    )
    policies |= {"default loop": default_loop(CART_POLE, None, 1000, seed), "random": None}
    return _rows({"table": "learners", "seed": seed}, CART_POLE, policies)


def common_subspace(source, steps, seed):
    """Table 4.1, as the mean reward of a step in the thesis's units."""
    name, shared, thesis_reward = SUBSPACES[source]
    build, rng = checked(partial(family, name)), partial(generator, seed, source)
    settings = Settings(shared_variables=shared, transferred_samples=steps, discount=0.95)
    experience = replace(random_steps(build, steps, rng()), simulator=CountedSimulator(build()))
    samples = samples_by("common-subspace", paired(source, experience, rng()), settings, rng())
    policies = {
        "fvi": learned("fvi", experience, None, settings, rng()),
        "common-subspace, fvi": learned("fvi", experience, samples, settings, rng()),
        "default loop": default_loop(build, source, steps, seed),
        "default loop, no transfer": default_loop(build, None, steps, seed),
    }
    labels = {"table": "subspace", "source": source, "steps": steps, "seed": seed}
    rows = _rows(labels, build, policies)
    return [row | {"value": thesis_reward(row["value"] / experience.horizon)} for row in rows]


def frozen_lake():
    """The slides' example: the optimal 4x4 policy, carried to 8x8."""
    small, large = (
        transition_table(checked(partial(make, "FrozenLake-v1", map_name=m))())
        for m in ("4x4", "8x8")
    )
    best = (small.rewards + 0.9 * small.transitions @ optimal_values(small, 0.9)).argmax(1)
    found = transfer_policy(small, best, large, 0.9)
    figures = {"distance": found.distance, "bound": found.bound, "true loss": found.loss}
    figures["greatest value"] = optimal_values(large, 0.9).max()
    return [{"table": "lake", "method": name, "value": value} for name, value in figures.items()]
