"""Make a solved task into a source: fit its models, once."""

import numpy as np

from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.source import Source
from distrl.alignment.source_model import SourceModel
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.loop.solve import Solution


def beats_random(returns: Array, random_returns: Array) -> bool:
    """Whether the gain is more than three standard errors."""
    if not (len(returns) and len(random_returns)):
        return False
    error = np.sqrt(returns.var() / len(returns) + random_returns.var() / len(random_returns))
    return bool(returns.mean() - random_returns.mean() > 3 * error + 1e-9)


def fit_source(name: str, action_set: ActionSet, solution: Solution, seed: int) -> Source:
    rng = generator(seed, name, "fit")
    coordinates = Coordinates.of(solution.probe, action_set, rng)
    # Targets are aligned from random steps, so those must not be outnumbered.
    random = solution.probe.sample(len(solution.history) // 2, rng)
    samples = Transitions.concatenate([random, solution.history])
    probe, everything = (
        Probe.of(steps, action_set, coordinates, rng) for steps in (solution.probe, samples)
    )
    return Source(
        name=name,
        action_set=action_set,
        probe=solution.probe,
        samples=samples,
        policy=solution.policy,
        model=SourceModel.fit(probe, everything, rng),
        solved=beats_random(solution.returns, solution.random_returns),
    )
