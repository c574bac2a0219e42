"""Bodies behind other wiring: whether the map is found."""

import time
from dataclasses import replace

import numpy as np

from benchmarks import bodies, sources
from benchmarks.jobs import Job
from benchmarks.results import by, count, spread
from distrl.alignment.probe import Probe
from distrl.cluster.inline import InlineWorkers
from distrl.envs.checked import CheckedEnv
from distrl.ranking.recognising import recognised_maps
from distrl.transfer.ledger import Ledger
from distrl.transfer.rounds import Privileges, cleaned_experience
from distrl.transfer.schedule import FIRST_LOOK

BODIES = ("Hopper-v5", "HalfCheetah-v5")
# Each seed draws a wiring, and the body's physics from these ranges. Tuning used seeds under 100.
SEEDS = range(441, 461)
_PHYSICS = {"mass": (0.7, 1.6), "gears": (0.7, 1.3), "gravity": (0.6, 1.3), "friction": (0.6, 1.4)}
CASES = {
    "reordered, reversed and rescaled": {},
    "and with noise of 5%": {"noise": 0.05},
    "and with one sensor missing and two extra": {"missing": 1, "extra": 2},
    "and at half the control rate": {"repeat": 2},
}
_PROBE = 1000


def jobs():
    return [Job(maps, (body, case), needs=[body]) for case in CASES for body in BODIES]


def maps(body, case):
    source, labels = sources.source(body), {"table": "maps", "body": body, "case": case}
    return [labels | {"seed": seed} | _found(source, case, seed) for seed in SEEDS]


def _found(source, case, seed):
    """The probe is a run's: a first look, and then the rest."""
    rng = np.random.default_rng(seed)
    physics = {name: rng.uniform(*ends) for name, ends in _PHYSICS.items()}
    wiring = dict(CASES[case])
    slowed = bodies.Slowed(bodies.changed(source.name, **physics), wiring.pop("repeat", 1))
    env = bodies.Rewired(slowed, seed, **wiring)
    ledger = Ledger(CheckedEnv(env, "target"), _PROBE, seed)
    for steps in (FIRST_LOOK, _PROBE):
        ledger.follow(ledger.probe(steps))
    names = tuple(f"obs_{index}" for index in range(ledger.memory.sensors))
    experience = replace(
        cleaned_experience(ledger, Privileges(), InlineWorkers()), sensor_names=names
    )
    probe, started = Probe.of_target(experience, None, rng), time.process_time()
    found, _ = recognised_maps(source, experience, probe, seed)
    row = {"seconds": time.process_time() - started, "recognised": bool(found), "exact": False}
    row["scale_error"] = None
    if not found:
        return row
    matrix, present = found[0].observations.matrix, env.sensors.any(1)
    gains = np.diag(env.sensors @ matrix[: env.sensors.shape[1]])[present]
    sensors = (gains > 0) & (np.count_nonzero(matrix, axis=0)[present] == 1)
    motors = np.diag(found[0].actions.transform.matrix @ env.motors.T) > 0
    exact = bool(sensors.all() and motors.all())
    return row | {"exact": exact, "scale_error": np.abs(gains - 1).mean()}


def _cells(own):
    return {
        "exact": count(own.exact),
        "wrong": (own.recognised & ~own.exact).sum(),
        "not recognised": (~own.recognised).sum(),
        "error of the scales": spread(own.scale_error[own.exact], ".0%", max),
        "seconds": f"{own.seconds.mean():.1f}",
    }


TABLES = {"maps": lambda results: by(results("maps"), ["body", "case"], _cells)}
