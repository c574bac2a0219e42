"""From a source's samples to target samples: states by φ, changes by φ and a learned correction,
and rewards and endings from the source, checked against the real ones."""

from collections.abc import Callable

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.core.goals import discovery_reward
from distrl.core.regression import ridge
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions

# A source state further than this from every image of a target state has no counterpart.
_FURTHEST_FROM_IMAGE = 0.7

# From paired source and target rows, and further source rows, to a target row for each of those.
Correction = Callable[[Array, Array, Array], Array]


def through_phi(
    pair: Pair, correction: Correction, settings: Settings, rng: np.random.Generator
) -> Transitions:
    """The source's samples as target steps.

    φ gives each real step its counterpart in the source, and those pairs train `correction`.

    A source row is a source step beside the target state and action that stand for it. A target
    row is the part of the target's change that φ does not predict.
    """
    source, phi, real, coordinates = pair.source, pair.phi, pair.probe, pair.probe.coordinates
    view = coordinates.scaling.inverse.then(phi.observations).then(source.model.coordinates.scaling)
    back = np.linalg.pinv(view.matrix, rcond=0.05)
    drawn, states, actions = _counterparts(pair, view, back, settings, rng)
    if not len(drawn):
        return pair.experience.steps[:0]

    def source_rows(states: Array, actions: Array, changes: Array) -> Array:
        codes = coordinates.coded(actions, real.action_set)
        return np.hstack([states, codes, changes @ source.model.change_scale])

    source_codes = _source_codes(source, phi, real.actions)
    expected = source.model.predict(view(real.states), source_codes)[:, :-1]
    carry = phi.rate * back
    changes = drawn.changes @ carry + correction(
        source_rows(real.states, real.actions, expected),
        real.changes - expected @ carry,
        source_rows(states, actions, drawn.changes),
    )
    return Transitions(
        observations=coordinates.scaling.inverse(states),
        actions=actions,
        rewards=_rewards(source, phi, pair.experience, drawn, actions),
        next_observations=coordinates.scaling.inverse(states + changes),
        terminated=drawn.terminated,
        truncated=~drawn.terminated,
    )


def _source_codes(source: Source, phi: Phi, actions: Array) -> Array:
    return source.model.coordinates.coded(phi.actions.to_source(actions), source.action_set)


def _counterparts(
    pair: Pair, view: Affine, back: Array, settings: Settings, rng: np.random.Generator
) -> tuple[Probe, Array, Array]:
    """Some of the source's samples, with the target state and action that stand for each."""
    source, phi, real = pair.source, pair.phi, pair.probe
    samples = Probe.of(source.samples, source.action_set, source.model.coordinates, rng)
    # Whatever φ does not see of the target is borrowed from a real step.
    borrowed = real.states[rng.integers(len(real), size=len(samples))]
    states = borrowed + (samples.states - view(borrowed)) @ back
    off_image = np.sqrt(((view(states) - samples.states) ** 2).mean(1))
    actions, matched = phi.actions.to_target(samples.actions, rng)
    usable = np.flatnonzero(matched & (off_image < _FURTHEST_FROM_IMAGE))
    # Endings are rare and teach the most, so they are drawn first.
    priority = rng.random(len(usable)) * np.where(samples.terminated[usable], 0.2, 1)
    rows = usable[np.argsort(priority)[: settings.transferred_samples]]
    return samples[rows], states[rows], actions[rows]


def _rewards(
    source: Source,
    phi: Phi,
    experience: Experience,
    drawn: Probe,
    actions: Array,
) -> Array:
    """The source's rewards on the target's scale, with the target's own price for each action."""
    steps, action_set = experience.steps, experience.action_set
    running, codes = ~steps.terminated, _source_codes(source, phi, steps.actions)
    states = source.model.coordinates.scaling(phi.observations(steps.observations))
    expected = source.model.predict(states, codes)[:, -1]

    def causes(source_rewards: Array, actions: Array) -> Array:
        return np.column_stack(
            [source_rewards, np.eye(len(action_set))[action_set.nearest(actions)]]
        )

    usual = np.median(steps.rewards)
    fit = ridge(causes(expected, steps.actions), steps.rewards - usual, 1e-6, running.astype(float))
    rewards = usual + causes(drawn.rewards, actions) @ fit
    if steps.terminated.any():
        rewards[drawn.terminated] = steps.rewards[steps.terminated].mean()
    elif source.model.goal.ending_is_good:
        rewards[drawn.terminated] = discovery_reward(steps.rewards.min())
    return rewards
