"""What `add` costs for each body, and the machine's share of that."""

import time

import distrl
from benchmarks import sources
from benchmarks.jobs import Job
from benchmarks.results import spread
from distrl.store.shelf import Shelf

_FIGURES = {
    "name",
    "mean_return",
    "source_steps",
    "evaluation_steps",
    "family_steps",
    "seconds",
    "added",
}


def jobs():
    found = [Job(added, (name,), needs=[name]) for name in sources.BODIES]
    refits = enumerate(("HalfCheetah-v5", "Hopper-v5"))
    return found + [Job(refitted, (name,), needs=[name], turn=turn) for turn, name in refits]


def added(name):
    return [{"table": "added"} | Shelf(sources.FOLDER).manifest(name).model_dump(include=_FIGURES)]


def refitted(name):
    """A copy of the entry keeps its solution, and has its family sampled and its models fitted."""
    sources.library().copy(name, to="library")
    started = time.process_time()
    distrl.Library("library", inline=True).add(f"entry:{name}", replace=True)
    return [{"table": "refitted", "name": name, "seconds": time.process_time() - started}]


def _table(results):
    rows = results("added")
    columns = {"body": rows.name, "return": rows.mean_return.map("{:,.4g}".format)}
    for title, key in {
        "learning": "source",
        "checking": "evaluation",
        "the family": "family",
    }.items():
        columns[f"steps of {title}"] = rows[f"{key}_steps"].map("{:,.0f}".format)
    columns |= {
        "minutes": (rows.seconds / 60).map("{:.1f}".format),
        "solved on": rows.added.str[:10],
    }
    return rows.assign(**columns, runs=1)[[*columns, "runs"]]


def _share(results):
    seconds = results("refitted").seconds
    return f"{spread(seconds, '.0f', max)} s", len(seconds), seconds.mean() <= 240


TABLES = {"added": _table}
GOALS = {("The machine's share of `add`, on a body", "240 processor seconds"): _share}
