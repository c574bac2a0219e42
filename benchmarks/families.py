"""Families of tasks: adding one, calibrating it, and transferring from it."""

import json
import shutil
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import distrl
from benchmarks import real_size
from benchmarks.cache import CACHE, run_all, versioned
from benchmarks.commands import timed
from benchmarks.references import fresh_mean
from distrl.core.ranges import Ranges
from distrl.core.seeds import generator
from distrl.operations.resolve import resolve
from distrl.sources.retraining import train_in
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from distrl.store.tasks import stored_task

FOLDER = versioned("families")
_BODIES = f"{CACHE.parent / 'bodies.py'}:changed"
_BODY_RANGES = {
    "mass": (0.5, 2.0),
    "gears": (0.6, 1.5),
    "gravity": (0.6, 1.4),
    "friction": (0.5, 1.5),
    "damping": (0.5, 2.0),
}
SEEDS, _REFERENCE_STEPS, _EPISODES = range(201, 204), 200_000, 12
_TARGETS, _PROBE = 40, 300
LAG = {"actuator.lag": 0.5}


@dataclass(frozen=True)
class Plant:
    """`inside` is the target within the ranges. With `LAG` added, it lies outside the family."""

    env: str
    kwargs: dict
    vary: dict
    inside: dict

    def task(self, changes, name=None):
        return distrl.Task(self.env, self.kwargs | changes, name)


PLANTS = {
    "Hopper": Plant(_BODIES, {"env_id": "Hopper-v5"}, _BODY_RANGES, {"mass": 1.4, "friction": 0.7}),
    "HalfCheetah": Plant(
        _BODIES,
        {"env_id": "HalfCheetah-v5"},
        _BODY_RANGES,
        {"mass": 1.7, "damping": 0.7, "friction": 0.7},
    ),
    "crane": Plant(
        f"{CACHE.parent.parent / 'examples/crane/crane.py'}:Crane",
        {},
        {"mass": (0.5, 2.5), "rope": (0.3, 2.0), "drag": (0.2, 2.0), "damping": (0.1, 1.0)},
        {"mass": 0.6, "rope": 0.35, "drag": 0.3},
    ),
}
# Each arm's source, whether its target has the lag, its budget and its flags.
ARMS = {
    "inside, --simulate": ("family", False, 2000, ["--simulate"]),
    "inside": ("family", False, 3000, []),
    "outside": ("family", True, 2000, []),
    "outside, from the nominal source": ("nominal", True, 2000, []),
}


def measure(quick, processes):
    names = ["crane"] if quick else list(PLANTS)
    rows = run_all("Families", [job(add, name) for name in names], processes)
    return pd.DataFrame(rows + run_all("Targets", later_jobs(names), processes))


def job(work, *arguments):
    return FOLDER, "-".join([work.__name__, *map(str, arguments)]), partial(work, *arguments)


def later_jobs(names):
    jobs = [job(work, name) for name in names for work in (calibrations, reference)]
    return jobs + [job(run, name, arm, seed) for name in names for arm in ARMS for seed in SEEDS]


def _library(name):
    return FOLDER / name


def _source(name, entry):
    return read_entry(Shelf(_library(name)), entry).source


def add(name):
    """The time is that of solving the nominal task and of making a family of it."""
    plant, options = PLANTS[name], ["--library", _library(name), "--replace", "--inline", "--json"]
    FOLDER.mkdir(parents=True, exist_ok=True)
    if plant.env == _BODIES:
        solving = _copy_of_solved_body(plant, _library(name))
    else:
        solving = timed(FOLDER, "add", plant.env, "--name", "nominal", *options)[0]
    ranges = [f"--vary={key}={low}:{high}" for key, (low, high) in plant.vary.items()]
    seconds, _, output = timed(FOLDER, "add", "nominal", "--name", "family", *ranges, *options)
    row = {"table": "add", "task": name, "seconds": solving + seconds}
    return [row | {"return": json.loads(output)[0]["mean_return"]}]


def _copy_of_solved_body(plant, library):
    """An unchanged body is the real-size benchmark's source, which is solved only once."""
    env_id = plant.kwargs["env_id"]
    (solved,) = run_all("Solving", [real_size.source_job(env_id)], 1)
    manifest, files = Shelf(real_size.LIBRARY).read(env_id)
    update = {"name": "nominal", "task": _stored(plant.task({}))}
    Shelf(library).write(manifest.model_copy(update=update), files, True)
    return solved["seconds"]


def calibrations(name):
    """Targets are drawn evenly from the family. Every fourth is also given the lag."""
    plant, library, rows = PLANTS[name], distrl.Library(_library(name), inline=True), []
    codes = np.random.default_rng(SEEDS[0]).uniform(-1, 1, (_TARGETS, len(plant.vary)))
    for seed, truth in enumerate(map(Ranges(plant.vary).values, codes), SEEDS[0]):
        fit = partial(library.calibrate, "family", probe=_PROBE, seed=seed)
        result, row = fit(plant.task(truth)), {"task": name, "seed": seed}
        rows += [
            row
            | parameter
            | {"table": "parameters", "truth": truth[parameter["name"]]}
            | {"explained": result["explained"]}
            for parameter in result["parameters"]
        ]
        if seed % 4 == 0:
            lagged = fit(plant.task(truth | LAG))
            rows.append(row | {"table": "lagged", "explained": lagged["explained"]})
    options = ["--probe", _PROBE, "--library", library.path, "--inline"]
    seconds = timed(FOLDER, "calibrate", "family", *_target(plant, False), *options)[0]
    return [*rows, {"table": "calibrate", "task": name, "seconds": seconds}]


def _stored(task):
    (recipe,) = resolve(task)
    with recipe.build() as env:
        return stored_task(recipe, env)


def reference(name):
    """The family's policy, trained on in the target itself; that policy as it is; and random."""
    plant, source, rng = PLANTS[name], _source(name, "family"), generator(0, "reference")
    (recipe,) = resolve(plant.task(plant.inside))
    steps = round(_REFERENCE_STEPS * source.action_set.workload(len(source.sensor_names)) ** 0.5)
    best = train_in([recipe] * 16, source, steps, distrl.Settings(), rng).best
    acts = {"return": best.policy.act, "random": None, "untuned": source.policy.act}
    returns = {key: fresh_mean(recipe.build, act, _EPISODES, 0) for key, act in acts.items()}
    return [{"table": "reference", "task": name} | returns]


def _target(plant, lagged):
    changes = plant.kwargs | plant.inside | (LAG if lagged else {})
    return [plant.env, *(f"--set={key}={value}" for key, value in changes.items())]


def run(name, arm, seed):
    source, lagged, budget, flags = ARMS[arm]
    out = FOLDER / "runs" / f"{name}-{arm}-{seed}"
    shutil.rmtree(out, ignore_errors=True)
    options = ["--budget", budget, "--seed", seed, "--library", _library(name), "--out", out]
    options += ["--source", source, "--same-sensors", "--inline", *flags]
    seconds = timed(FOLDER, "transfer", *_target(PLANTS[name], lagged), *options)[0]
    fresh = distrl.Library().evaluate(out, seed=seed)["mean_return"]
    row = {"table": "runs", "task": name, "arm": arm, "seed": seed, "seconds": seconds}
    return [row | {"return": fresh, "chosen": distrl.load_run(out).summary["chosen"]}]
