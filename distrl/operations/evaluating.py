"""`distrl evaluate`: play a stored policy on fresh episodes."""

from pathlib import Path
from typing import Any

import numpy as np

from distrl.core.errors import InputError
from distrl.core.seeds import draw_seed, generator
from distrl.core.workers import Progress
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.loop.comparison import measure
from distrl.store.runs import run_manifest, run_network
from distrl.store.tasks import stored_recipe


def evaluate(
    folder: Path, recipe: Recipe | None, episodes: int, seed: int, progress: Progress
) -> dict[str, Any]:
    manifest, network = run_manifest(folder), run_network(folder)
    recipe = recipe or stored_recipe(manifest.runs[0]["target"], manifest.task)
    learned_on = Spaces.from_description(manifest.task.spaces)
    rng, returns, steps = generator(seed, "evaluate"), list[float](), 0
    with recipe.build() as env:
        if (env.spaces.sensors, env.spaces.action_set) != (
            learned_on.sensors,
            learned_on.action_set,
        ):
            raise InputError(f"'{recipe.name}' has other sensors or actions than the run's target.")
        for done in range(episodes):
            played, spent = measure(env, network.choose, 1, draw_seed(rng))
            returns, steps = [*returns, float(played[0])], steps + spent
            progress("Evaluating", done + 1, episodes)
    return {
        "path": str(folder),
        "target": recipe.name,
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "episodes": episodes,
        "returns": returns,
        "measuring_steps": steps,
    }
