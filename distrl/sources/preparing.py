"""The models that make a solved task a source. They are fitted once."""

from typing import Any

import numpy as np
from scipy.stats import ttest_ind_from_stats

from distrl.agents.fitted_q import reward_scale
from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.signature import signature
from distrl.alignment.source import Source
from distrl.alignment.source_model import SourceModel
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.privileges import FiniteModel, Outline, estimate_table
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import ContinuousActor, LinearActor
from distrl.policies.imitation import continuous_clone
from distrl.sources.solution import Solution
from distrl.sources.solvers import with_fitted_critics

# The chance that a policy no better than random passes for solved.
_FALSE_PASS = 0.002
# The chance that a policy is called unsolved which gains this many deviations of a random return.
_FALSE_FAIL, _LEAST_GAIN = 0.01, 0.75


def beats_random(returns: Array, random_returns: Array) -> bool | None:
    """True or False where Welch's one-sided test shows it, and None where the episodes cannot."""
    if min(len(returns), len(random_returns)) < 2:
        return None
    # The floor stands for rounding, so that constant returns can be compared too.
    floor = 1e-9 * max(1.0, np.abs(random_returns).max())
    (mean, *own), random = (
        (each.mean(), max(each.std(ddof=1), floor), len(each)) for each in (returns, random_returns)
    )

    def p_value(gain: float, alternative: str) -> float:
        test = ttest_ind_from_stats(mean - gain, *own, *random, False, alternative)
        return float(test.pvalue)

    if p_value(0, "greater") < _FALSE_PASS:
        return True
    return (
        False if p_value(max(_LEAST_GAIN * random[1], 100 * floor), "less") < _FALSE_FAIL else None
    )


def fit_source(
    task: Outline, solution: Solution, table: FiniteModel | None, settings: Settings, seed: int
) -> tuple[Source, dict[str, float]]:
    """The source without its machine, and its signature. `table` is the task's own, if any."""
    rng, action_set = generator(seed, task.name, "fit"), task.action_set
    coordinates = Coordinates.of(solution.probe, action_set, rng)
    learning = solution.steps.thinned(settings.source_samples)
    # Targets are aligned from random steps, so those must not be outnumbered.
    samples = Transitions.concatenate([solution.probe.sample(len(learning) // 2, rng), learning])
    model, marks = _fitted(solution.probe, samples, action_set, coordinates, rng)
    source = Source(
        name=task.name,
        sensor_names=task.sensor_names,
        action_set=action_set,
        probe=solution.probe,
        samples=samples,
        policy=solution.policy,
        model=model,
        solved=beats_random(*solution.scores or (solution.returns, solution.random_returns)),
        table=table or (estimate_table(samples, action_set) if task.finite else None),
        actor_critic=solution.actor_critic
        or _with_critics(solution, action_set, settings.discount, rng),
    )
    return source, marks


def refit_source(parts: dict[str, Any], seed: int) -> tuple[Source, dict[str, float]]:
    """As `fit_source`, from every field of a source but its model."""
    rng, probe, action_set = (
        generator(seed, parts["name"], "fit"),
        parts["probe"],
        parts["action_set"],
    )
    coordinates = Coordinates.of(probe, action_set, rng)
    # The same draws as in `fit_source`, so that the same seed gives the same content hash.
    probe.sample(0, rng)
    model, marks = _fitted(probe, parts["samples"], action_set, coordinates, rng)
    return Source(model=model, **parts), marks


def _fitted(
    probe: Transitions,
    samples: Transitions,
    action_set: ActionSet,
    coordinates: Coordinates,
    rng: np.random.Generator,
) -> tuple[SourceModel, dict[str, float]]:
    seen, everything = (Probe.of(steps, action_set, coordinates, rng) for steps in (probe, samples))
    return SourceModel.fit(seen, everything, rng), signature(seen)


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
