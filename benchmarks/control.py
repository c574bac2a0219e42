"""Two control loops with delay and noise, against PI controllers; and ask and tell's latency."""

from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np

import distrl
from benchmarks import loops, playing, sources
from benchmarks.commands import clocked
from benchmarks.jobs import Job
from benchmarks.results import by, count, spread

SEEDS = range(311, 316)
_BUDGET, _EPISODES, SOURCES = 2000, 40, ("Motor", "Reactor")
_QUANTILES = "median", "99th percentile", "worst"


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
    "no flags": (None, None),
    "--memory auto": (None, "auto"),
    "--memory auto, tuned PI as baseline": ("tuned", "auto"),
    "--memory auto, sluggish PI as baseline": ("sluggish", "auto"),
}


def jobs():
    runs = [
        Job(run, (name, arm, seed), needs=SOURCES, turn=turn)
        for turn, seed in enumerate(SEEDS)
        for arm in ARMS
        for name in LOOPS
    ]
    return [*runs, Job(latency, needs=SOURCES, alone=True)]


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
    loop, (tuning, memory) = LOOPS[name], ARMS[arm]
    baseline = tuning and loop.controller(tuning)
    options = {"budget": _BUDGET, "seed": seed, "memory": memory, "baseline": baseline}
    done, row = playing.transfer(
        f"{name} {arm}", loop.env, set=loop.changes, source=SOURCES, **options
    )
    row |= {"table": "loops", "plant": name, "run": arm, "failures": done.summary["failures"]}
    row["kept"] = done.summary["chosen_kind"] == "baseline"
    peer = played(loop, loop.controller(tuning or "tuned"))
    row |= {f"pi_{key}": value for key, value in peer.items()}
    return [row | played(loop, distrl.load_policy(done.path, baseline))]


def latency():
    """Of ask plus tell on the motor, beside a step of Gymnasium's Pendulum in the same run."""
    loop, ours, theirs = LOOPS["motor"], [], []
    plant, peer = loop.simulator(**loop.changes), gym.make("Pendulum-v1").unwrapped
    peer.reset(seed=0)
    options = {"memory": 4, "baseline": loop.controller("sluggish"), "max_action_change": 0.5}
    options |= {"budget": _BUDGET, "source": SOURCES, "out": "run"}
    spaces = plant.observation_space, plant.action_space
    with sources.library().experiment(*spaces, 100, **options) as experiment:
        for number, episode in enumerate(experiment):
            observation, _ = plant.reset(seed=number)
            while not episode.over:
                asking, action = clocked(episode.ask, observation)
                observation, reward, tripped, *_ = plant.step(action)
                ours.append(asking + clocked(episode.tell, observation, reward, tripped)[0])
                theirs.append(clocked(peer.step, action)[0])
    return [
        {"table": "latency", "work": work, "calls": len(times)}
        | dict(zip(_QUANTILES, np.quantile(times, [0.5, 0.99, 1]), strict=True))
        for work, times in (("`ask` plus `tell`", ours), ("a step of Pendulum-v1", theirs))
    ]


def _cells(own):
    return {
        "seeds": len(own),
        "the PI's cost": f"{own.pi_cost.mean():.2f}",
        "cost ÷ the PI's": spread(own.cost / own.pi_cost, worst=max),
        "movement ÷ the PI's": spread(own.movement / own.pi_movement, ".1f", max),
        "trips in learning": spread(own.failures, ".1f", max),
        "trips afterwards": own.trips.sum(),
        "baseline kept": count(own.kept) * ("baseline" in own.run.iloc[0]),
    }


def _latency(results):
    rows = results("latency").drop(columns="table")
    return rows.assign(**{key: (1000 * rows[key]).map("{:.3f} ms".format) for key in _QUANTILES})


def _costs(plant, most, results):
    own = results("loops", plant=plant, run="no flags")
    costs = own.cost / own.pi_cost
    return spread(costs, worst=max), len(own), costs.mean() <= most


TABLES = {
    "loops": lambda results: by(
        results("loops").sort_values("plant", kind="stable"), ["plant", "run"], _cells
    ),
    "latency": _latency,
}
GOALS = {
    (f"The {plant}'s cost ÷ a tuned PI's, with no flags", f"At most {most}"): partial(
        _costs, plant, most
    )
    for plant, most in (("motor", 0.74), ("reactor", 0.69))
}
