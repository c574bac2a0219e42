"""The library: seven bodies, seven more versions of one, three impostors, and further tasks."""

import time
from functools import partial
from pathlib import Path

import distrl
from benchmarks import bodies, loops, vessel, worlds
from benchmarks.cache import CACHE, HERE, code_version
from distrl.cluster.inline import InlineWorkers
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.envs.parallel import Copies
from distrl.operations.adding import Addition
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import resolve
from distrl.policies.exploration import Explorer
from distrl.sources.evaluator import Evaluator
from distrl.sources.fleet import Fleet
from distrl.sources.retraining import train_in
from distrl.sources.solution import PROBE_STEPS, Solution
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf

# It is trained once for these tasks, and kept when distrl's code changes, as a user's would be.
FOLDER = CACHE / f"sources-{code_version((Path(bodies.__file__), Path(loops.__file__)))}"
SETTINGS = distrl.Settings()
BODIES = {
    name: name
    for name in (
        "Hopper-v5",
        "HalfCheetah-v5",
        "Walker2d-v5",
        "Reacher-v5",
        "InvertedPendulum-v5",
        "LunarLanderContinuous-v3",
    )
} | {"Motor": f"{loops.__file__}:Motor"}
# Each goes on from the nominal cheetah's learner for so many steps.
_VERSION_STEPS = 34_000
# Their machines, and the impostors', get a quarter of the usual effort.
_QUARTER = {"family_members": 100, "family_updates": 2250}
VERSIONS = {
    "HalfCheetah-heavy": {"mass": 1.6},
    "HalfCheetah-light": {"mass": 0.65},
    "HalfCheetah-weak": {"gears": 0.55},
    "HalfCheetah-moon": {"gravity": 0.5},
    "HalfCheetah-pressed": {"gravity": 1.5},
    "HalfCheetah-weak-behind": {"gears": [0.4, 0.4, 0.4, 1, 1, 1]},
    "HalfCheetah-weak-in-front": {"gears": [1, 1, 1, 0.4, 0.4, 0.4]},
}
_IMPOSTOR_STEPS = 38_000
IMPOSTORS = {
    "backward": lambda: bodies.Costly(bodies.changed("HalfCheetah-v5")),
    "springs-11": partial(bodies.Springs, 11, 3),
    "springs-17": partial(bodies.Springs, 17, 6),
}
# The main runs and rankings are offered these.
MAIN = (*BODIES, *IMPOSTORS, *VERSIONS)
CRANE = f"{HERE.parent / 'examples/crane/crane.py'}:Crane"
CRANE_RANGES = {"mass": (0.5, 2.5), "rope": (0.3, 2.0), "drag": (0.2, 2.0), "damping": (0.1, 1.0)}
# The task and the options of each entry that only another part needs.
SIDE = {
    "Reactor": (f"{loops.__file__}:Reactor", {}),
    "crane": (CRANE, {"vary": CRANE_RANGES}),
    "cartpole": (
        "distrl/CartPoleBalance-v0",
        {"set": {"half_length": 0.7, "force": 12.0, "time_step": 0.025}},
    ),
    "acrobot": (worlds.acrobot, {}),
    "car": (
        "distrl/MountainCar-v0",
        {"set": {"force": 0.0012, "gravity": 0.003, "time_step": 0.8}},
    ),
    "pendulum": ("Pendulum-v1", {"set": {"g": 8.0}}),
    "MC": ("distrl/MountainCar-v0", {}),
    "IP": ("distrl/PendulumBalance-v0", {}),
    "CP": ("distrl/CartPoleBalance-v0", {}),
    "mass": ("distrl/SingleMass-v0", {}),
    "swing-up": ("distrl/PendulumSwingUp-v0", {}),
}


def library():
    return distrl.Library(FOLDER, inline=True)


def source(name):
    return read_entry(Shelf(FOLDER), name).source


def add(name):
    if name in BODIES:
        library().add(BODIES[name], name=name)
    elif name in IMPOSTORS:
        library().add(
            IMPOSTORS[name], name=name, settings=_QUARTER | {"source_steps": _IMPOSTOR_STEPS}
        )
    elif name == "vessel":
        library().add(vessel.task_file(), name=name)
    elif name in SIDE:
        task, options = SIDE[name]
        library().add(task, name=name, **options)
    else:
        _add_version(name)


def trained_on(recipe, body, steps):
    """The body's learner, after so many further steps on that task."""
    return train_in([recipe] * 8, source(body), steps, SETTINGS, generator(0, recipe.name))


def _add_version(name):
    started, physics = time.monotonic(), VERSIONS[name] | {"env_id": "HalfCheetah-v5"}
    (recipe,) = resolve(distrl.Task(f"{bodies.__file__}:changed", physics, name))
    training, rng = (
        trained_on(recipe, "HalfCheetah-v5", _VERSION_STEPS),
        generator(0, name, "probe"),
    )
    with Copies(recipe.build) as copies:
        fleet = Fleet(copies)
        # The second stands in for the early steps of learning, which its machine would lack.
        probe, early = (
            fleet.collect(Explorer(fleet.action_set, rng), count // fleet.count, rng)
            for count in (PROBE_STEPS, _VERSION_STEPS // 2)
        )
        random = Evaluator(fleet, 0).play(None, 8, "random").returns
    best, steps = training.best, Transitions.concatenate([probe, early, training.history])
    returns = training.outcomes.returns
    solution = Solution(
        best.policy, probe, steps, returns, random, len(steps), 0, best.actor_critic
    )
    addition, task = (
        Addition(library()._context, distrl.Settings(**_QUARTER), 0, True),
        Inspected.of(recipe, SETTINGS, None),
    )
    addition.store(task, solution, None, InlineWorkers(), time.monotonic() - started, cheap=True)
