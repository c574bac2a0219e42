"""The models that make a solved task a source. They are fitted once."""

import numpy as np
from scipy.special import stdtrit

from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.signature import signature
from distrl.alignment.source import Source
from distrl.alignment.source_model import SourceModel
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.privileges import FiniteModel, Outline
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.finite.tables import estimate_table
from distrl.learners.fitted_q import reward_scale
from distrl.models.ensemble import Ensemble
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import ContinuousActor, LinearActor
from distrl.policies.imitation import continuous_clone
from distrl.sources.solution import Solution
from distrl.sources.solvers import with_fitted_critics

# The chance that a policy no better than random passes for solved.
_FALSE_PASS = 0.002
_STEPS_PER_UPDATE = 6
_ENSEMBLE_RATE = 2e-3


def beats_random(returns: Array, random_returns: Array) -> bool | None:
    """By a one-sided t-test of unequal variances; None without two whole episodes of each."""
    if min(len(returns), len(random_returns)) < 2:
        return None
    sizes = np.array([len(returns), len(random_returns)])
    variances = np.array([returns.var(ddof=1), random_returns.var(ddof=1)]) / sizes + 1e-24
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = stdtrit(freedom, 1 - _FALSE_PASS) * np.sqrt(variances.sum())
    return bool(returns.mean() - random_returns.mean() > margin + 1e-9)


def fit_source(
    task: Outline, solution: Solution, table: FiniteModel | None, settings: Settings, seed: int
) -> tuple[Source, dict[str, float]]:
    """The source without its ensemble, and its signature. `table` is the task's own, if any."""
    rng, action_set = generator(seed, task.name, "fit"), task.action_set
    coordinates = Coordinates.of(solution.probe, action_set, rng)
    learning = solution.steps.thinned(settings.source_samples)
    # Targets are aligned from random steps, so those must not be outnumbered.
    samples = Transitions.concatenate([solution.probe.sample(len(learning) // 2, rng), learning])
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
        actor_critic=solution.actor_critic
        or _with_critics(solution, action_set, settings.discount, rng),
    )
    return source, signature(probe)


def fit_ensemble(task: Outline, steps: Transitions, seed: int) -> Ensemble:
    """A trainer's job."""
    from distrl.models.ensemble_training import train

    rng = generator(seed, task.name, "ensemble")
    updates = round(
        task.action_set.workload(len(task.sensor_names)) * len(steps) / _STEPS_PER_UPDATE
    )
    return train(
        Ensemble.untrained(steps, task.action_set, rng), steps, None, updates, _ENSEMBLE_RATE, rng
    )


def _with_critics(
    solution: Solution, action_set: ActionSet, discount: float, rng: np.random.Generator
) -> ActorCritic | None:
    """A continuous policy that came without critics gets some, which learn its value."""
    if not isinstance(policy := solution.policy, ContinuousActor):
        return None
    if isinstance(policy, LinearActor):
        seen = solution.steps.observations
        policy = continuous_clone(seen, policy.act(seen), action_set, rng)
    start = ActorCritic.around(policy, reward_scale(solution.probe.rewards), rng)
    return with_fitted_critics(start, solution.steps, discount, rng)
