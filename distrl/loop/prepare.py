"""A worker's part in making a source: solve the task, and fit its models, once."""

import numpy as np

from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.signature import signature
from distrl.alignment.source import Source
from distrl.alignment.source_model import SourceModel
from distrl.core.arrays import Array
from distrl.core.privileges import FiniteModel, Outline
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.envs.privileged import transition_table
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.finite.tables import estimate_table
from distrl.loop.solve import Solution, solve


def beats_random(returns: Array, random_returns: Array) -> bool | None:
    """Whether the gain is more than three standard errors; None without whole episodes of both."""
    if not (len(returns) and len(random_returns)):
        return None
    error = np.sqrt(returns.var() / len(returns) + random_returns.var() / len(random_returns))
    return bool(returns.mean() - random_returns.mean() > 3 * error + 1e-9)


def solve_copies(
    recipe: Recipe, settings: Settings, seed: int
) -> tuple[Solution, FiniteModel | None]:
    def work() -> tuple[Solution, FiniteModel | None]:
        with recipe.build() as env:
            table = transition_table(env)
        return solve(recipe.build, recipe.name, settings, seed), table

    return watched(work, settings.step_timeout)


def fit_source(
    task: Outline, solution: Solution, table: FiniteModel | None, seed: int
) -> tuple[Source, dict[str, float]]:
    """The source, and its signature. `table` is the task's own, if it gives one."""
    rng, action_set = generator(seed, task.name, "fit"), task.action_set
    coordinates = Coordinates.of(solution.probe, action_set, rng)
    # Targets are aligned from random steps, so those must not be outnumbered.
    random = solution.probe.sample(len(solution.history) // 2, rng)
    samples = Transitions.concatenate([random, solution.history])
    probe, everything = (
        Probe.of(steps, action_set, coordinates, rng) for steps in (solution.probe, samples)
    )
    source = Source(
        name=task.name,
        sensor_names=task.sensor_names,
        action_set=action_set,
        probe=solution.probe,
        samples=samples,
        policy=solution.policy,
        model=SourceModel.fit(probe, everything, rng),
        solved=beats_random(solution.returns, solution.random_returns),
        table=table or (estimate_table(samples, action_set) if task.finite else None),
    )
    return source, signature(probe)
