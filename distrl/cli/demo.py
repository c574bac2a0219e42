"""From a simulator to a plant. A changed copy of the simulator stands in for the plant."""

from pathlib import Path

from distrl.envs.task import Task
from distrl.library import Library
from distrl.store.runs import Run

_SOURCES = (
    Task("distrl/Drone-v0", name="drone-simulator"),
    Task("distrl/PendulumBalance-v0", name="pendulum"),
    Task("distrl/SingleMass-v0", name="mass-on-a-spring"),
)
_PLANT = Task("distrl/Drone-v0", {"mass": 1.25, "worn": 0.2, "wind": 2, "noise": 0.003}, "drone")
_BUDGET = 1500
# Less computing than by default, for the run and for its control alike, so that it ends in minutes.
_SETTINGS = {
    "source_steps": 45_000,
    "family_members": 200,
    "family_updates": 4000,
    "rounds": 2,
    "learner_updates": 1200,
}


def run_demo(library: Library, out: Path, seed: int) -> Run:
    library.add(*_SOURCES, tag="demo", settings=_SETTINGS, seed=seed)
    return library.transfer(
        _PLANT, budget=_BUDGET, compare=True, settings=_SETTINGS, out=out, seed=seed
    )
