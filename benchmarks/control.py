"""Two control loops with delay and noise, against PI controllers; and ask and tell's latency."""

import shutil
import time
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd

import distrl
from benchmarks import loops
from benchmarks.cache import run_all, versioned

FOLDER = versioned("control")
SEEDS = range(311, 316)
_BUDGET, _EPISODES = 2000, 40


@dataclass(frozen=True)
class Loop:
    """`changes` make the plant of the nominal simulator. `gains` are proportional and integral."""

    simulator: type
    changes: dict
    bias: float
    gains: dict

    @property
    def env(self):
        return f"{loops.__file__}:{self.simulator.__name__}"

    def controller(self, tuning):
        return loops.PI(*self.gains[tuning], self.bias, self.simulator.action_space)


LOOPS = {
    "motor": Loop(
        loops.Motor,
        {"resistance": 0.024, "inductance": 1.6e-4, "flux": 0.19, "delay": 1, "noise": 0.01},
        0.275,
        {"tuned": (1.8, 0.15), "sluggish": (0.3, 0.01)},
    ),
    "reactor": Loop(
        loops.Reactor,
        {"cooling": 5.3e4, "feed": 0.99, "inlet": 351, "delay": 1, "noise": 0.002},
        298.5,
        {"tuned": (-80, -18), "sluggish": (-13, -1.2)},
    ),
}
# Each arm's baseline, and its memory.
ARMS = {
    "--memory auto": (None, "auto"),
    "--memory auto, tuned PI as baseline": ("tuned", "auto"),
    "--memory auto, sluggish PI as baseline": ("sluggish", "auto"),
    "no flags": (None, None),
}


def measure(quick, processes):
    rows = run_all("Sources", [job(add, name) for name in LOOPS], processes)
    seeds = SEEDS[:1] if quick else SEEDS
    jobs = [job(run, name, arm, seed) for name in LOOPS for arm in ARMS for seed in seeds]
    rows += run_all("Runs", jobs, processes)
    return pd.DataFrame(rows + run_all("Latency", [job(latency)], 1))


def job(work, *arguments):
    return FOLDER, "-".join([work.__name__, *map(str, arguments)]), partial(work, *arguments)


def _library():
    return distrl.Library(FOLDER / "library", inline=True)


def add(name):
    _library().add(LOOPS[name].env, replace=True)
    return []


def played(loop, controller):
    """The mean cost, the mean move in a step as a share of the range, and the trips."""
    plant, costs, moves, trips = loop.simulator(**loop.changes), [], [], 0
    for episode in range(_EPISODES):
        (observation, _), actions, cost, over = plant.reset(seed=9000 + episode), [], 0.0, False
        controller.reset()
        while not over:
            actions.append(controller(observation))
            observation, reward, tripped, timed_out, _ = plant.step(actions[-1])
            cost, over, trips = cost - reward, tripped or timed_out, trips + tripped
        costs.append(cost)
        moves += np.abs(np.diff(actions, axis=0)).mean(1).tolist()
    span = float((plant.action_space.high - plant.action_space.low).mean())
    return {"cost": float(np.mean(costs)), "movement": float(np.mean(moves)) / span, "trips": trips}


def run(name, arm, seed):
    loop, (tuning, memory), out = LOOPS[name], ARMS[arm], FOLDER / "runs" / f"{name}-{arm}-{seed}"
    baseline, started = tuning and loop.controller(tuning), time.process_time()
    shutil.rmtree(out, ignore_errors=True)
    options = {"budget": _BUDGET, "seed": seed, "memory": memory, "baseline": baseline}
    summary = _library().transfer(loop.env, set=loop.changes, out=out, **options).summary
    row = {"table": "runs", "task": name, "arm": arm, "seed": seed}
    row |= {"seconds": time.process_time() - started}
    row |= {key: summary[key] for key in ("failures", "chosen", "chosen_kind", "memory")}
    if gain := (summary["baseline"] or {}).get("gain"):
        row |= {"gain_low": gain["low"], "gain_high": gain["high"]}
    peer = played(loop, loop.controller(tuning or "tuned"))
    row |= {f"pi_{key}": value for key, value in peer.items()}
    return [row | played(loop, distrl.load_policy(out, baseline))]


def latency():
    """Of ask plus tell on the motor, beside a step of Gymnasium's Pendulum in the same run."""
    loop, out, ours, theirs = LOOPS["motor"], FOLDER / "runs" / "latency", [], []
    plant, peer = loop.simulator(**loop.changes), gym.make("Pendulum-v1").unwrapped
    peer.reset(seed=0)
    shutil.rmtree(out, ignore_errors=True)
    options = {"memory": 4, "baseline": loop.controller("sluggish"), "max_action_change": 0.5}
    spaces = plant.observation_space, plant.action_space
    with _library().experiment(*spaces, 100, budget=_BUDGET, out=out, **options) as experiment:
        for number, episode in enumerate(experiment):
            observation, _ = plant.reset(seed=number)
            while not episode.over:
                asking, action = _timed(episode.ask, observation)
                observation, reward, tripped, *_ = plant.step(action)
                ours.append(asking + _timed(episode.tell, observation, reward, tripped)[0])
                theirs.append(_timed(peer.step, action)[0])
    return [
        {"table": "latency", "arm": arm, "median": np.median(times), "worst": max(times)}
        | {"percentile_99": np.quantile(times, 0.99)}
        for arm, times in (("ask plus tell", ours), ("a step of Pendulum-v1", theirs))
    ]


def _timed(function, *arguments):
    started = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - started, result
