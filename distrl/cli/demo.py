"""From a simulator to a plant. A changed copy of the simulator stands in for the plant."""

from pathlib import Path

from distrl.cli import views
from distrl.envs.task import Task
from distrl.library import Library
from distrl.store.files import writing_to
from distrl.store.runs import Run, read_table

_SIMULATOR = """env: distrl/Drone-v0
vary: {mass: [0.7, 1.5], worn: [0, 0.3], wind: [-3, 3]}
"""
_OTHER_SOURCES = (
    Task("distrl/PendulumBalance-v0", name="pendulum"),
    Task("distrl/SingleMass-v0", name="mass-on-a-spring"),
)
_PHYSICS = {"mass": 1.25, "worn": 0.2, "wind": 2}
_PLANT = Task("distrl/Drone-v0", _PHYSICS | {"noise": 0.003}, "drone")
_BUDGET = 1500
# Less computing than by default, for the run and for its control alike, so that it ends soon.
_SETTINGS = {
    "source_steps": 34_000,
    "family_members": 100,
    "family_updates": 1200,
    "rounds": 2,
    "learner_updates": 900,
}


def run_demo(library: Library, folder: Path, seed: int) -> Run:
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (simulator := folder / "drone-simulator.yaml").write_text(_SIMULATOR)
    library.add(simulator, *_OTHER_SOURCES, tag="demo", settings=_SETTINGS, seed=seed)
    return library.transfer(
        _PLANT, budget=_BUDGET, compare=True, settings=_SETTINGS, out=folder / "run", seed=seed
    )


def tell(library: Library, run: Run) -> None:
    views.say("The library holds a drone's simulator and two other tasks:")
    views.entries(library.list().to_dict("records"))
    views.say(
        "",
        "The plant is a drone that is a quarter heavier, with a worn rotor and noisy sensors, in a "
        "wind. Twenty steps are one second of its flight.",
        "",
        "1. Its first steps ranked the library:",
    )
    views.ranking(ranking := run.ranking.to_dict("records"), run.ranking.attrs["warnings"])
    views.say(
        "",
        "2. They showed which of its sensors stands for each of the source's. This plant is wired "
        "like its simulator, which distrl was not told:",
    )
    views.sensor_map(read_table(run.path, "sensors").to_dict("records"))
    views.say(
        "",
        f"3. Its physics were inferred from them: {ranking[0]['member'] or 'no member fits'}.",
        f"The truth is {', '.join(f'{name}={value}' for name, value in _PHYSICS.items())}. The "
        "estimates are rounded to three digits, and `distrl calibrate` would give their intervals.",
        "",
        "4. The source's policy was adapted, and a second run learned without the library.",
    )
    views.runs([run.summary])
