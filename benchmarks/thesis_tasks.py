"""The thesis's systems as the shipped families, with the settings that it leaves out chosen."""

from functools import cache, partial

import distrl
from benchmarks.cache import versioned
from benchmarks.references import fresh_mean
from benchmarks.worlds import family
from distrl.cluster.inline import InlineWorkers
from distrl.core.lanes import collect
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.envs.checked import CheckedEnv
from distrl.envs.lanes import open_lanes
from distrl.operations.catalogue import Catalogue
from distrl.policies.exploration import Explorer, uniform
from distrl.ranking.drbdist import DRBDist
from distrl.store.shelf import Shelf

WORKERS = InlineWorkers()
# For each system, the range of the constant that sets its phase, in each of three phases.
PHASES = {
    "MC": [(0.9, 1.1), (1.5, 1.9), (2.6, 3.4)],
    "IP": [(0.0, 0.3), (3.0, 5.0), (15.0, 25.0)],
    "CP": [(0.4, 0.6), (1.2, 1.8), (3.5, 5.0)],
}
SOURCES = {
    "MC": partial(family, "MountainCar"),
    "IP": partial(family, "PendulumBalance"),
    "CP": partial(family, "CartPoleBalance"),
    "mass": partial(family, "SingleMass"),
    "swing-up": partial(family, "PendulumSwingUp"),
}


def checked(build):
    return lambda: CheckedEnv(build(), "target")


def system(kind, phase, rng):
    value = rng.uniform(*PHASES[kind][phase])
    physics = {
        "MC": {"force": 0.001 / (value or 1)},
        "IP": {"damping": value},
        "CP": {"half_length": value},
    }
    return checked(partial(SOURCES[kind], **physics[kind]))


def library():
    return distrl.Library(versioned("thesis-library"), inline=True)


def add_source(name):
    library().add(SOURCES[name], name=name, replace=True)
    return []


@cache
def catalogue():
    shelf = Shelf(library().path)
    return Catalogue(shelf, DRBDist(), distrl.Settings())


def random_steps(build, count, rng):
    with open_lanes(build, count // 250, rng) as lanes, build() as env:
        steps = collect(lanes, Explorer(lanes.action_set, rng), 250)
        return Experience(steps, lanes.action_set, env.time_limit, env.env.unwrapped.sensor_names)


def mean_return(build, policy, seed):
    """Of 20 fresh episodes. Without a policy, the actions are random."""
    behaviour = policy.act if policy else uniform(build().spaces.action_set, generator(seed))
    return fresh_mean(build, behaviour, 20, seed)
