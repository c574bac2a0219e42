"""How well `calibrate` finds parameters: those that a user declared, and those of a body."""

from functools import partial

import numpy as np

import distrl
from benchmarks import bodies, sources
from benchmarks.jobs import Job
from benchmarks.results import by, count
from distrl.core.ranges import Ranges
from distrl.envs.parameters import values_of

_RANGES = {
    "crane": sources.CRANE_RANGES,
    "Hopper-v5": {
        "mass": (0.5, 2.0),
        "gears": (0.6, 1.5),
        "gravity": (0.6, 1.4),
        "friction": (0.5, 1.5),
        "damping": (0.5, 2.0),
    },
}
_FIRST_SEED, _TARGETS, _PROBE = 201, 40, 300


def jobs():
    return [Job(calibrations, (name,), needs=[name]) for name in _RANGES]


def calibrations(name):
    """Targets are drawn evenly from the ranges. Every fourth crane is also given a lag."""
    ranges, rows = Ranges(_RANGES[name]), []
    codes = np.random.default_rng(_FIRST_SEED).uniform(-1, 1, (_TARGETS, len(ranges)))
    for seed, drawn in enumerate(map(ranges.values, codes), _FIRST_SEED):
        fit = partial(sources.library().calibrate, name, probe=_PROBE, seed=seed)
        row = {"table": "parameters", "family": name, "seed": seed, "lag_noticed": None}
        if name == "crane":
            result, truth = fit(distrl.Task(sources.CRANE, drawn)), drawn
            if seed % 4 == 0:
                lagged = distrl.Task(sources.CRANE, drawn | {"actuator.lag": 0.5})
                row["lag_noticed"] = float(not fit(lagged)["explained"])
        else:
            make = partial(bodies.changed, name, **drawn)
            result, truth = fit(make), values_of(make())
        row["explained"] = result["explained"]
        found = [each for each in result["parameters"] if each["name"] in truth]
        rows += [row | each | {"truth": truth[each["name"]]} for each in found]
    return rows


def _cells(rows):
    targets, found, trusted = (
        rows.groupby("seed").first(),
        rows[rows.identified],
        rows[rows.explained],
    )
    errors = (found.value / found.truth - 1).abs()
    cells = {
        "targets explained": count(targets.explained),
        "their intervals that hold the truth": count(
            trusted.truth.between(trusted.low, trusted.high)
        ),
        "parameters identified": count(rows.identified),
        "of those, within 10%": count(errors <= 0.1),
        "median (worst) error": f"{errors.median():.1%} ({errors.max():.0%})"
        if len(found)
        else "-",
    }
    lagged = targets.lag_noticed.dropna().astype(bool)
    return cells | {"lag noticed": count(lagged) if len(lagged) else "-"}


TABLES = {"calibration": lambda results: by(results("parameters"), ["family"], _cells)}
