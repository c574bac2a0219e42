"""Four of Gymnasium's small tasks behind rotated sensors, with transfer and without."""

from functools import partial

import distrl
from benchmarks import playing
from benchmarks.jobs import Job
from benchmarks.results import by, count, spread
from benchmarks.worlds import Rotated, make
from distrl.store.runs import read_policy

_THRESHOLDS = {"MountainCar-v0": -130, "Acrobot-v1": -100, "CartPole-v1": 475, "Pendulum-v1": -200}
_ARMS = {"transfer": ("car", "acrobot", "cartpole", "pendulum"), "no transfer": ()}
_SEEDS, _BUDGET = range(101, 106), 1000


def jobs():
    return [
        Job(run, (task, arm, seed), needs=offered, turn=turn)
        for turn, seed in enumerate(_SEEDS)
        for task in _THRESHOLDS
        for arm, offered in _ARMS.items()
    ]


def run(task, arm, seed):
    target = partial(Rotated, partial(make, task), seed)
    options = {"budget": _BUDGET, "seed": seed, "source": _ARMS[arm], "no_transfer": not _ARMS[arm]}
    done, row = playing.transfer(f"{task} {arm}", distrl.Task(target, name=task), **options)
    row["return"] = playing.fresh_return(playing.checked(target), read_policy(done.path)[0], seed)
    return [row | {"table": "small", "task": task, "run": arm}]


def _cells(own):
    threshold = _THRESHOLDS[own.task.iloc[0]]
    cells = {"return": spread(own["return"], ".0f"), "threshold": threshold}
    return cells | {"seeds that pass": count(own["return"] >= threshold)}


def _passes(task, results):
    returns = results("small", task=task, run="transfer")["return"]
    return spread(returns, ".0f"), len(returns), returns.mean() >= _THRESHOLDS[task]


TABLES = {"small": lambda results: by(results("small"), ["task", "run"], _cells)}
GOALS = {
    (f"Return on {task}, rotated, 1,000 steps", str(_THRESHOLDS[task])): partial(_passes, task)
    for task in ("MountainCar-v0", "Acrobot-v1")
}
