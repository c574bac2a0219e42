"""Transfer from MuJoCo's bodies to PyBullet's, with no map given."""

from benchmarks import playing
from benchmarks.jobs import Job
from benchmarks.results import by, count, spread
from benchmarks.targets import SEEDS
from distrl.operations.resolve import resolve
from distrl.store.runs import read_policy

_PENDULUM = "InvertedPendulumBulletEnv-v0"
_BUDGETS = {_PENDULUM: 1000, "HopperBulletEnv-v0": 3000}
_OFFERED = "InvertedPendulum-v5", "Hopper-v5", "Walker2d-v5", "HalfCheetah-v5"
_ARMS = {"transfer": _OFFERED, "no transfer": ()}


def jobs():
    return [
        Job(run, (target, arm, seed), needs=offered, turn=turn)
        for turn, seed in enumerate(SEEDS)
        for target in _BUDGETS
        for arm, offered in _ARMS.items()
    ]


def run(target, arm, seed):
    task, offered = f"pybullet_envs_gymnasium:{target}", _ARMS[arm]
    options = {
        "budget": _BUDGETS[target],
        "seed": seed,
        "source": offered,
        "no_transfer": not offered,
    }
    done, row = playing.transfer(f"{target} {arm}", task, **options)
    row["first_ranked"] = next(iter(done.ranking["source"]), "")
    row["return"] = playing.fresh_return(resolve(task)[0].build, read_policy(done.path)[0], seed)
    return [row | {"table": "engines", "target": target, "run": arm}]


def _cells(own):
    return {
        "steps": f"{own.steps.max():,}",
        "return": spread(own["return"], ",.0f"),
        "ranked first": ", ".join(own.first_ranked.unique()),
        "seeds that said that no source helped": count(own.said_no_source_helped),
    }


def _balances(results):
    returns = results("engines", target=_PENDULUM, run="transfer")["return"]
    return spread(returns, ",.0f"), len(returns), returns.mean() >= 900


TABLES = {"engines": lambda results: by(results("engines"), ["target", "run"], _cells)}
GOALS = {("Return on PyBullet's pendulum, 1,000 steps", "900"): _balances}
