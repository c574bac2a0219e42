"""How often `distrl demo` shows a gain, and how long it takes."""

import json

import pandas as pd

from benchmarks.commands import timed
from benchmarks.jobs import Job
from benchmarks.results import count, spread

PACKAGES = "cli"
_SEEDS = range(101, 111)


def jobs():
    return [Job(demo, (seed,), turn=turn, alone=not turn) for turn, seed in enumerate(_SEEDS)]


def demo(seed):
    """The first seed runs on Ray. The others are the same runs inline, on one core."""
    inline = seed != _SEEDS[0]
    seconds, _, output = timed(
        "demo", "--seed", seed, "--out", "demo", "--json", *["--inline"] * inline
    )
    (run,) = json.loads(output)["runs"]
    row = {"table": "demo", "seed": seed, "inline": inline, "seconds": seconds}
    row |= {key: run["comparison"][key] for key in ("effect", "no_transfer_return")}
    return [row | {"return": run["mean_return"]}]


def _table(results):
    rows = results("demo")
    line = {"seeds on which transfer helped": count(rows.effect == "helped")}
    line |= {"return": spread(rows["return"], ".0f")}
    line["without transfer: mean (best)"] = spread(rows.no_transfer_return, ".0f", max)
    return pd.DataFrame([line])


def _return(results):
    returns = results("demo")["return"]
    return spread(returns, ".0f"), len(returns), returns.mean() >= 74


def _seconds(results):
    seconds = results.one("demo", inline=False)["seconds"]
    return f"{seconds:.0f} s", 1, seconds < 120


TABLES = {"demo": _table}
GOALS = {("The demo's return", "74"): _return, ("The whole demo, on Ray", "Under 120 s"): _seconds}
