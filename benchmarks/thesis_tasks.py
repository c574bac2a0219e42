"""The thesis's systems as the shipped families, and its methods one step at a time."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import sources
from benchmarks.playing import EPISODES, checked, fresh_mean
from benchmarks.worlds import make
from distrl.agents.dyna import fitted_q_policy
from distrl.agents.protocol import Learner
from distrl.alignment.pair import Pair
from distrl.alignment.probe import Probe
from distrl.alignment.protocols import Mapping
from distrl.alignment.search import align
from distrl.alignment.seeding import FTrRBM
from distrl.cluster.inline import InlineWorkers
from distrl.core.methods import AUTO, LEARNERS, MAPPINGS, NFQ, choose_method
from distrl.core.samples import Experience, Samples
from distrl.core.sampling import collect
from distrl.dynamics.machine import Machine
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.training import fine_tune
from distrl.envs.parallel import open_envs
from distrl.operations.catalogue import Catalogue
from distrl.policies.exploration import Explorer
from distrl.ranking.drbdist import DRBDist
from distrl.store.shelf import Shelf
from distrl.transfer.learners import policy_of
from distrl.transfer.ledger import Ledger
from distrl.transfer.loop import Loop
from distrl.transfer.methods import Methods

# For each system, the range of the constant that sets its phase, in each of three phases.
PHASES = {
    "MC": [(0.9, 1.1), (1.5, 1.9), (2.6, 3.4)],
    "IP": [(0.0, 0.3), (3.0, 5.0), (15.0, 25.0)],
    "CP": [(0.4, 0.6), (1.2, 1.8), (3.5, 5.0)],
}


def system(kind, **physics):
    return checked(partial(make, sources.SIDE[kind][0], **physics))


def in_phase(kind, phase, rng):
    value = rng.uniform(*PHASES[kind][phase])
    physics = {
        "MC": {"force": 0.001 / (value or 1)},
        "IP": {"damping": value},
        "CP": {"half_length": value},
    }
    return system(kind, **physics[kind])


def random_steps(build, count, rng):
    with open_envs(build, count // 250, rng) as envs, build() as env:
        steps = collect(envs, Explorer(envs.action_set, rng), 250)
        return Experience(steps, envs.action_set, env.time_limit, env.env.unwrapped.sensor_names)


def mean_return(build, policy, seed):
    """Without a policy, the actions are random."""
    return fresh_mean(build, policy and policy.act, EPISODES, seed)


def paired(name, experience, rng):
    source, probe = sources.source(name), Probe.of_target(experience, None, rng)
    return Pair(source, experience, probe, align(source, probe, rng)[0])


def samples_by(mapping, pair, settings, rng):
    steps = choose_method("mapping", mapping, MAPPINGS, Mapping).translate(pair, settings, rng)
    steps = replace(steps, truncated=~steps.terminated)
    return Samples(steps, np.ones(len(steps)))


def learned(learner, experience, samples, settings, rng):
    if learner != NFQ:
        method = choose_method("learner", learner, LEARNERS, Learner)
        return policy_of(method, experience, samples, settings, rng)
    steps, transferred = experience.steps, samples and samples.steps
    untrained = Machine.untrained(steps, experience.action_set, 0, rng)
    machine = fine_tune(untrained, steps, 1000, rng, transferred, 0.1)
    simulator = Simulator.of(machine, experience, transferred, machine.memory, rng)
    return fitted_q_policy(simulator, steps, None, settings, rng)


def default_loop(build, source, budget, seed):
    methods, workers, shortlist = (
        Methods(DRBDist(), FTrRBM(), AUTO, sources.SETTINGS),
        InlineWorkers(),
        None,
    )
    if source:
        catalogue = Catalogue(Shelf(sources.FOLDER), methods.measure, methods.settings, [source])
        shortlist = partial(catalogue.shortlist, workers, [source])
    loop = Loop(Ledger(build(), budget, seed), shortlist, methods, workers).run()
    return loop.selection.leader().policy
