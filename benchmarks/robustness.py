"""A run's forecast of its robustness, beside real episodes at the same points."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import playing
from benchmarks.control import LOOPS
from benchmarks.jobs import Job
from benchmarks.results import by, spread
from benchmarks.targets import SEEDS
from distrl.envs.checked import Safety
from distrl.operations.resolve import stored_recipe
from distrl.store.policies import StoredPolicy
from distrl.transfer.ledger import Ledger

# The points that are played take about so many steps, and there are at least so many.
_STEPS, _FEWEST_POINTS = 80_000, 12
# Each plant's task, its changes and its source.
_PLANTS = {name: (loop.env, loop.changes, loop.simulator.__name__) for name, loop in LOOPS.items()}
_PLANTS["heavy Hopper"] = "distrl/Hopper-v0", {"mass": 1.4, "friction": 0.7}, "Hopper-v5"
_BUDGET, _EPISODES = 2000, 6
PACKAGES = "operations"


def jobs():
    return [
        Job(run, (plant, seed), needs=[source], turn=turn)
        for turn, seed in enumerate(SEEDS)
        for plant, (*_, source) in _PLANTS.items()
    ]


def run(plant, seed):
    task, changes, source = _PLANTS[plant]
    options = {"set": changes, "source": source, "same_sensors": True, "budget": _BUDGET}
    done, _ = playing.transfer(f"robustness {plant}", task, seed=seed, **options)
    labels = {"table": "robustness", "plant": plant, "seed": seed}
    return [labels | row for row in agreement(done.path, _EPISODES, seed)]


def agreement(run_folder, episodes, seed, baseline=None):
    """A row for each point that was played. They lie evenly over the forecast's ranks.

    Each is played as `evaluate --set` would, on the same seeds, but nothing is stored.
    """
    stored = StoredPolicy.find(run_folder, None)
    table = pd.read_parquet(run_folder / "robustness.parquet").sort_values("return", kind="stable")
    count = max(_FEWEST_POINTS, _STEPS // (episodes * stored.options["max_episode_steps"]))
    table = table[~table["inferred"]]
    places = np.linspace(0, len(table) - 1, min(count, len(table))).round().astype(int)
    safety = Safety(baseline=stored.baseline(baseline), max_action_change=stored.max_change)
    steps, rows = stored.steps, []
    for point in table.iloc[places].to_dict("records"):
        change = {point["parameter"]: point["value"]}
        recipe = stored_recipe(stored.name, stored.task, run_folder, change)
        with replace(recipe, safety=safety).build() as env:
            ledger = Ledger(env, episodes * env.time_limit, seed)
            ledger.remember(stored.actor.layout(ledger.memory).length)
            ledger.earlier_steps = steps
            returns = ledger.measure(stored.actor.within(ledger.memory).act, [None] * episodes)
        rows.append(
            {
                "parameter": point["parameter"],
                "value": point["value"],
                "forecast_return": point["return"],
                "forecast_failure_chance": point["failure_chance"],
                "real_return": float(np.mean(returns)),
                "real_failures": len(ledger.failures),
                "episodes": episodes,
            }
        )
    return rows


def _correlations(rows):
    def spearman(own):
        return {"value": own.forecast_return.corr(own.real_return, "spearman")}

    return by(rows, ["plant", "seed"], spearman).value


def _cells(own):
    cells = {"seeds": own.seed.nunique(), "points": len(own)}
    return cells | {"rank correlation": spread(_correlations(own))}


def _agrees(results):
    found = _correlations(results("robustness"))
    return spread(found), len(found), (found > 0.5).all()


TABLES = {"robustness": lambda results: by(results("robustness"), ["plant"], _cells)}
GOALS = {
    (
        "Forecast robustness against real episodes",
        "A rank correlation over 0.5 in each run",
    ): _agrees
}
