"""The thesis's experiments, and a figure for every method.

A published method is measured alone, on random target steps. In the loop, mapped policies and the
plain learner would race it and hide what it does.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import thesis_tasks as thesis
from benchmarks.cache import run_all, versioned
from benchmarks.experiments import METHODS
from benchmarks.thesis_tasks import WORKERS, checked, mean_return, random_steps
from benchmarks.worlds import family, make
from distrl.agents.dyna import fitted_q_policy
from distrl.agents.protocol import Learner
from distrl.alignment.pair import Pair
from distrl.alignment.probe import Probe
from distrl.alignment.protocols import Mapping, Measure
from distrl.alignment.search import align
from distrl.core.methods import LEARNERS, MAPPINGS, MEASURES, NFQ, choose_method
from distrl.core.samples import Samples
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.dynamics.machine import Machine
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.training import fine_tune
from distrl.envs.privileged import CountedSimulator, transition_table
from distrl.thesis.finite.tables import optimal_values
from distrl.thesis.finite.transfer import transfer_policy
from distrl.thesis.mappings.ftrrbm_published import PublishedFTrRBM
from distrl.thesis.measures import rbdist
from distrl.transfer.learners import policy_of
from distrl.transfer.ledger import Ledger
from distrl.transfer.loop import Loop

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


def paired(name, experience, rng):
    source, probe = thesis.catalogue().entry(name).source, Probe.of_target(experience, None, rng)
    return Pair(source, experience, probe, align(source, probe, rng)[0])


def mapped(pair):
    return pair.phi.carry(pair.source.policy)


def samples_by(mapping, pair, settings, rng):
    steps = choose_method("mapping", mapping, MAPPINGS, Mapping).translate(pair, settings, rng)
    steps = replace(steps, truncated=~steps.terminated)
    return Samples(steps, np.ones(len(steps)))


def learned(learner, experience, samples, settings, rng):
    if learner != NFQ:
        method = choose_method("learner", learner, LEARNERS, Learner)
        return policy_of(method, experience, samples, settings, rng)
    steps, transferred = experience.steps, samples and samples.steps
    machine = fine_tune(
        Machine.untrained(steps, experience.action_set, 0, rng), steps, 1000, rng, transferred, 0.1
    )
    simulator = Simulator.of(machine, experience, transferred, machine.memory, rng)
    return fitted_q_policy(simulator, steps, None, settings, rng)


def default_loop(build, source, budget, seed):
    shortlist = partial(thesis.catalogue().shortlist, WORKERS, [source]) if source else None
    return (
        Loop(Ledger(build(), budget, seed), shortlist, METHODS, WORKERS)
        .run()
        .selection.leader()
        .policy
    )


def phases(kind, seed):
    """Figures 7.3 to 7.8."""
    rng, entry, rows = generator(seed, "phases", kind), thesis.catalogue().entry(kind), []
    machine = rbdist.train(random_steps(checked(thesis.SOURCES[kind]), 5000, rng).steps, 1000, rng)
    for phase in np.arange(3).repeat(5).tolist():
        build = thesis.system(kind, phase, rng)
        experience = random_steps(build, 5000, rng)
        pair, random = paired(kind, experience, rng), mean_return(build, None, seed)
        measured = {
            "rbdist": rbdist.reconstruction_error(machine, experience.steps),
            "jumpstart": mean_return(build, entry.source.policy, seed) - random,
            "drbdist": METHODS.measure.distance(entry.belief_network, pair),
            "mapped_jumpstart": mean_return(build, mapped(pair), seed) - random,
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
        (name, kind): measure.prepare(thesis.catalogue().entry(kind).source, settings, rng)
        for name, measure in measures.items()
        for kind in thesis.PHASES
    }
    for number, (target, phase) in enumerate(
        (t, p) for t in thesis.PHASES for p in (0, 0, 1, 1, 2, 2)
    ):
        build = thesis.system(target, phase, rng)
        experience = random_steps(build, 1000, rng)
        for source in thesis.PHASES:
            pair = paired(source, experience, generator(seed, number))
            labels = {
                "source": source,
                "system": target,
                "phase": phase + 1,
                "seed": seed,
                "number": number,
            }
            for name, measure in measures.items():
                distance = measure.distance(prepared[name, source], pair)
                rows.append(labels | {"table": "distances", "method": name, "value": distance})
            if target == "CP" != source and number % 2 == 0:
                steps = samples_by("sparse-coding", pair, settings, rng).steps
                published = learned("lspi", replace(experience, steps=steps), None, settings, rng)
                for name, policy in {
                    "published": published,
                    "default": mapped(pair),
                    "random": None,
                }.items():
                    rows.append(
                        labels
                        | {
                            "table": "across",
                            "method": name,
                            "value": mean_return(build, policy, seed),
                        }
                    )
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
    labels = {"table": "cart-pole", "source": source, "seed": seed}
    return [
        labels | {"method": name, "value": mean_return(CART_POLE, p, seed)}
        for name, p in policies.items()
    ]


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
    labels = {"table": "learners", "seed": seed}
    return [
        labels | {"method": name, "value": mean_return(CART_POLE, p, seed)}
        for name, p in policies.items()
    ]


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
    return [
        labels
        | {
            "method": method,
            "value": thesis_reward(mean_return(build, policy, seed) / experience.horizon),
        }
        for method, policy in policies.items()
    ]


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


def measure(quick, processes):
    run_all(
        "Sources",
        [(versioned("added-thesis"), n, partial(thesis.add_source, n)) for n in thesis.SOURCES],
        processes,
    )
    works = [partial(frozen_lake)]
    for seed in SEEDS[:1] if quick else SEEDS:
        works += [partial(phases, kind, seed) for kind in thesis.PHASES]
        works += [partial(distances, seed), partial(learners, seed)]
        works += [partial(to_cart_pole, source, seed) for source in ("IP", "MC")]
        works += [
            partial(common_subspace, source, n, seed) for source in SUBSPACES for n in (1000, 5000)
        ]
    jobs = [(versioned("published"), f"{w.func.__name__}{w.args}", w) for w in works]
    return pd.DataFrame(run_all("Experiments", jobs, processes))
