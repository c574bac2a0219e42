"""The library, and the returns that normalised returns are measured against."""

import distrl
from benchmarks.cache import cached, versioned
from benchmarks.suite import SOURCES
from distrl.envs.lanes import Copies
from distrl.operations.resolve import resolve
from distrl.sources.evaluator import Evaluator
from distrl.sources.fleet import Fleet
from distrl.sources.solving import solve


def library():
    return distrl.Library(versioned("library"), inline=True)


def add_source(name):
    if name not in set(library().list()["name"]):
        library().add(SOURCES[name], name=name)
    return []


def fresh_mean(build, behaviour, episodes, seed):
    with Copies(build) as copies:
        evaluator = Evaluator(Fleet(copies), seed)
        return float(evaluator.play(behaviour, episodes, "fresh episodes").returns.mean())


def reference(target):
    """The returns of a random policy, and of one trained at length on the undisguised target."""

    def train():
        solution, _ = solve(lambda _: None, resolve(target.plain)[0], distrl.Settings(), 0)
        return [{"random": solution.random_returns.mean(), "trained": solution.returns.mean()}]

    plain = target.plain
    return cached(
        versioned("references"), f"{plain.func.__name__}{plain.args}{plain.keywords}", train
    )


def normalised(target, mean_return):
    (known,) = reference(target)
    return (mean_return - known["random"]) / (known["trained"] - known["random"])
