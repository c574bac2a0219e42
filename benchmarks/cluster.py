"""What more workers gain, and how long the plant waits."""

import time
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium as gym
import pandas as pd

import distrl
from benchmarks import gpu, sources
from benchmarks.commands import clocked, timed
from benchmarks.jobs import Job
from benchmarks.results import Unmeasured
from benchmarks.targets import REPORTED, SEEDS
from benchmarks.timeline import ProfiledWorkers, replay
from distrl.cluster.actors import ray_workers
from distrl.cluster.session import loopback_only
from distrl.operations.resolve import resolve
from distrl.sources.discovery import find_parameters
from distrl.sources.study import Study
from distrl.store.shelf import digest
from distrl.transfer.population import load_learners

PACKAGES = "cluster"
_TARGET, _PROJECTED = REPORTED["uphill HalfCheetah"], (2, 8, 32)
_FAMILY_STEPS, _SLOW_STEPS = 240_000, 100_000
_SLOW = """
import time
import gymnasium as gym

def slow():
    env = gym.make("CartPole-v1")
    return gym.wrappers.TransformReward(env, lambda reward: time.sleep(0.005) or reward)
"""


def jobs():
    timing = partial(Job, needs=[_TARGET.body], alone=True)
    return [
        *(timing(transferred, given) for given in ((2, 2000), (1, 2000), (2, 500))),
        *(timing(family, (workers,)) for workers in (2, 1)),
        Job(batched, alone=True),
        *(timing(profiled, (size,), turn=turn) for turn, size in enumerate((2, 8))),
        *(Job(sampled, (samplers,), alone=True, turn=10) for samplers in (8, 1)),
    ]


@contextmanager
def _private_ray(cpus):
    with loopback_only():
        import ray

        plain = {"include_dashboard": False, "resources": {"TPU": 0}, "log_to_driver": False}
        ray.init("local", num_cpus=cpus, **plain)
        try:
            yield
        finally:
            ray.shutdown()


class Clocked(gym.Wrapper):
    """Notes how long the plant stands between the end of an episode and the next reset."""

    def __init__(self, env):
        super().__init__(env)
        self.waits, self._last = [], None

    def reset(self, **options):
        if self._last:
            self.waits.append(time.perf_counter() - self._last)
        return self.env.reset(**options)

    def step(self, action):
        self._last = time.perf_counter()
        return self.env.step(action)


def _transfer(library, plant, budget, population):
    known = {"same_sensors": True, "source": _TARGET.body, "settings": {"population": population}}
    task = distrl.Task(plant, name=_TARGET.name)
    return library.transfer(task, budget=budget, seed=SEEDS[0], out="run", **known)


def transferred(workers, budget):
    """Without Ray's start, but with that of its workers, and with the report."""
    plant = Clocked(_TARGET.plain())
    with _private_ray(workers):
        seconds, run = clocked(_transfer, distrl.Library(sources.FOLDER), plant, budget, 2)
    row = {"table": "workers", "work": f"transfer {budget}", "actors": workers, "seconds": seconds}
    result = digest((run.path / "policy.safetensors").read_bytes())
    return [row | {"result": result, "budget": budget, "longest_wait": max(plant.waits)}]


def family(count):
    """The members' steps alone, on workers that have started."""
    (recipe,), settings = resolve(_TARGET.body), sources.SETTINGS
    found = find_parameters(recipe, (), settings)
    with (
        _private_ray(count),
        ray_workers(None, 0) as held,
        held.on_call(count, False, load_learners) as workers,
    ):
        study = Study(sources.source(_TARGET.body), settings, 0, workers)
        seconds, members = clocked(study._switched, recipe, found, _FAMILY_STEPS)
    row = {"table": "workers", "work": "family", "actors": count, "seconds": seconds}
    return [row | {"result": digest(members.steps.next_observations.tobytes())}]


def sampled(samplers):
    """The whole command. One sampler is the worker itself, and is spared Ray's start."""
    Path("settings.yaml").write_text(f"source_steps: {_SLOW_STEPS}")
    Path("slow.py").write_text(_SLOW)
    options = ["--samplers", samplers] if samplers > 1 else ["--inline"]
    seconds = timed(
        "add", "slow.py:slow", "--library", "own", "--settings", "settings.yaml", *options
    )[0]
    row = {"table": "workers", "work": "add", "actors": samplers, "seconds": seconds}
    return [row | {"result": distrl.Library("own").show("slow")["content_hash"]}]


def batched():
    return [{"table": "batched"} | gpu.batching()]


def profiled(population):
    library, workers = sources.library(), ProfiledWorkers()
    library._context = replace(library._context, workers=partial(nullcontext, workers))
    _transfer(library, _TARGET.plain, 2000, population)
    whole = sum(event.before + (event.seconds or 0) for event in workers.events)
    row = {"table": "profile", "population": population, "seconds": whole}
    row["serial"] = replay(workers.events, len(workers.events))[1] / whole
    return [row | {f"on {count}": replay(workers.events, count)[0] for count in _PROJECTED}]


def _profile(results):
    return pd.DataFrame(
        {"population": row["population"], "runs": 1, "processor seconds": f"{row['seconds']:.0f}"}
        | {"serial share": f"{row['serial']:.0%}"}
        | {f"seconds on {count} workers": f"{row[f'on {count}']:.0f}" for count in _PROJECTED}
        for row in results("profile").to_dict("records")
    )


def _gain(work, goal, results):
    if len(rows := results("workers", work=work).sort_values("actors")) < 2:
        raise Unmeasured
    (one, many), same = rows.seconds, rows.result.nunique() == 1
    text = f"{one / many:.2f}, in {many:.0f} s, with {'the same' if same else 'another'} result"
    return text, 1, one / many >= goal and same


def _serial(results):
    share = results.one("profile", population=2)["serial"]
    return f"{share:.0%}", 1, share < 0.15


def _wait(budget, results):
    wait = results.one("workers", actors=2, budget=budget)["longest_wait"]
    return f"{wait:.1f} s", 1, wait < 15


def _batched(results):
    row = results.one("batched")
    ratio = row["in_turn"] / row["together"]
    return f"{ratio:.2f}; matrix products take {row['products']:.0%}", 1, ratio >= 1.5


TABLES = {"profile": _profile}
GOALS = {
    ("Times faster that 2 workers `transfer` than 1", "1.6"): partial(_gain, "transfer 2000", 1.6),
    ("Times faster that 2 workers sample a family", "1.8"): partial(_gain, "family", 1.8),
    ("Times faster that 8 samplers `add` a slow task", "5"): partial(_gain, "add", 5),
    ("The serial share of a run", "Under 15%"): _serial,
    ("The longest wait between episodes, 2,000 steps", "Under 15 s"): partial(_wait, 2000),
    ("The longest wait between episodes, 500 steps", "Under 15 s"): partial(_wait, 500),
    ("Times faster that 8 learners train as a batch", "1.5"): _batched,
}
