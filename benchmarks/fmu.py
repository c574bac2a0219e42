"""An FMU that distrl was not tuned on, with changed parameters, a delay and noise.

`python -m benchmarks.fmu` finds the PI's gains again, on the changed plant itself.
"""

from functools import partial

import gymnasium as gym
import numpy as np
from scipy.optimize import differential_evolution

from benchmarks import playing, sources, vessel
from benchmarks.jobs import Job
from benchmarks.loops import PI
from benchmarks.results import by, spread
from distrl.operations.resolve import resolve

SEEDS = range(921, 926)
CHANGES = {"valve_size": 1.4, "transfer": 0.75, "feed": 0.4, "capacity": 100}
CHANGES |= {"actuator.delay": 1, "sensor.noise": 0.05}
ARMS = "no flags", "--baseline"
_GAINS_AND_BIAS, _VALVE = (0.0589, 0.0018, 0.4836), gym.spaces.Box(0, 1, (1,))
_BUDGET, _EPISODES = 1000, 40


def jobs():
    return [
        Job(run, (arm, seed), needs=["vessel"], turn=turn)
        for turn, seed in enumerate(SEEDS)
        for arm in ARMS
    ]


def run(arm, seed):
    """`evaluate` plays the policy and the PI on the same fresh episodes."""
    tuned = PI(*_GAINS_AND_BIAS, _VALVE)
    options = {"set": CHANGES, "source": "vessel", "budget": _BUDGET, "seed": seed}
    options["baseline"] = tuned if arm == "--baseline" else None
    done, row = playing.transfer(f"vessel {arm}", vessel.task_file(), **options)
    ours = sources.library().evaluate(done.path, episodes=_EPISODES, seed=seed, baseline=tuned)
    row |= {"table": "vessel", "run": arm, "in_learning": done.summary["failures"]}
    for prefix, side in ("", ours), ("pi_", ours["baseline"]):
        figures = {"cost": -side["mean_return"], "overshoot": side["tracking"][0]["overshoot"]}
        figures |= {"failures": side["failures"], "movement": side["action_movement"]}
        row |= {prefix + key: value for key, value in figures.items()}
    return [row]


def _cells(own):
    return {
        "seeds": len(own),
        "cost ÷ the PI's": spread(own.cost / own.pi_cost, worst=max),
        "overshoot, %": spread(own.overshoot, ".1f", max),
        "the PI's": spread(own.pi_overshoot, ".1f", max),
        "movement ÷ the PI's": spread(own.movement / own.pi_movement, ".1f", max),
        "failures in learning": spread(own.in_learning, ".1f", max),
        "failures afterwards": f"{own.failures.sum()}; the PI {own.pi_failures.sum()}",
    }


def _beats_the_pi(arm, results):
    own = results("vessel", run=arm)
    costs = own.cost / own.pi_cost
    met = (costs <= 0.7) & (own.overshoot <= own.pi_overshoot) & (own.failures <= own.pi_failures)
    return spread(costs, worst=max), len(own), met.all()


TABLES = {"vessel": lambda results: by(results("vessel"), ["run"], _cells)}
GOALS = {
    (
        f"The vessel's cost ÷ a tuned PI's, with {arm}",
        "At most 0.7, with no more overshoot or failures",
    ): partial(_beats_the_pi, arm)
    for arm in ARMS
}


def _cost_of_pi(plant, gains_and_bias):
    controller, cost = PI(*gains_and_bias, _VALVE), 0.0
    for seed in range(_EPISODES // 2):
        (observation, _), over = plant.reset(seed=seed), False
        controller.reset()
        while not over:
            observation, reward, failed, timed_out, _ = plant.step(controller(observation))
            cost, over = cost - reward, failed or timed_out
    return cost / (_EPISODES // 2)


if __name__ == "__main__":
    cost = partial(_cost_of_pi, resolve(vessel.task_file(), CHANGES)[0]._construct())
    ranges = [(0, 0.2), (0, 0.01), (0.2, 0.7)]
    found = differential_evolution(cost, ranges, popsize=5, maxiter=20, polish=False, rng=0)
    print(np.round(found.x, 5), found.fun, "against", cost(_GAINS_AND_BIAS))
