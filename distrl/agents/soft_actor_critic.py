"""Soft actor-critic (Haarnoja et al., 2018), on rows of replayed steps."""

from copy import deepcopy

import numpy as np

from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.policies.actor_critic import ActorCritic, squashed
from distrl.policies.adam import Adam

BATCH = 128
_TEMPERATURE_RATE = 3e-3
_LOOKAHEAD = 3
_TARGET_RATE = 0.015
_ENTROPY_PER_CONTROL = -0.5


class SoftActorCritic:
    """Trains a copy of `start`. It can be pickled, and then goes on where it was."""

    def __init__(self, start: ActorCritic, discount: float) -> None:
        self.learned, self._targets = deepcopy(start), deepcopy(start.critics)
        self.discount, self.updates = discount, 0
        self._critic_adam = Adam(start.critics.layers)
        self._actor_adam = Adam(start.actor.layers)
        self._temperature_adam = Adam([start.log_temperature])

    def rows(self, steps: Transitions, lookahead: int = 1) -> Array:
        """One row a step: its state and action, a state up to `lookahead` steps later in its
        episode, the discounted rewards between them, and the discount that is left."""
        last, ends = np.arange(len(steps)), steps.terminated | steps.truncated
        rewards, discounts = steps.rewards.astype(float), np.full(len(steps), self.discount)
        for _ in range(lookahead - 1):
            going = ~ends[last]
            last = last + going
            rewards = rewards + going * discounts * steps.rewards[last]
            discounts = np.where(going, discounts * self.discount, discounts)
        scaling = self.learned.scaling
        columns = [
            scaling(steps.observations),
            self.learned.controls(steps.actions),
            scaling(steps.next_observations[last]),
            self.learned.reward_scale * rewards,
            discounts * ~steps.terminated[last],
        ]
        return np.column_stack(columns).astype(np.float32)

    def update(
        self,
        rows: Array,
        critic_rate: float,
        actor_rate: float,
        rng: np.random.Generator,
        anchor: float = 0.0,
    ) -> None:
        """Update the critics, and every second time the actor."""
        self.updates += 1
        self.update_critics(rows, critic_rate, rng)
        if actor_rate and self.updates % 2 == 0:
            self.update_actor(rows, actor_rate, rng, anchor)

    def update_critics(self, rows: Array, rate: float, rng: np.random.Generator) -> None:
        """One step on the squared error from  r + γ (min Q'(x', a') - α log π(a' | x'))."""
        learned, size = self.learned, self.learned.scaling.size
        following = rows[:, -2 - size : -2]
        actions, log_densities, _, _ = squashed(learned.actor(following)[0], rng)
        first, second = self._targets(np.concatenate([following, actions], axis=1))[..., 0]
        future = np.minimum(first, second) - np.exp(learned.log_temperature) * log_densities
        values, trace = learned.critics.forward(rows[:, : -2 - size])
        errors = values - (rows[:, -2] + rows[:, -1] * future)[:, None]
        gradients = learned.critics.gradients(trace, errors / len(rows))
        self._critic_adam.step(learned.critics.layers, gradients, rate)
        for target, layer in zip(self._targets.layers, learned.critics.layers, strict=True):
            target += _TARGET_RATE * (layer - target)

    def update_actor(
        self, rows: Array, rate: float, rng: np.random.Generator, anchor: float = 0.0
    ) -> None:
        """One step on  α log π(a | x) - Q(x, a),  and on α toward a set entropy.

        An `anchor` also pulls toward the rows' own actions, in proportion to the critics' pull.
        """
        learned, size = self.learned, self.learned.scaling.size
        states, temperature = rows[:, :size], np.exp(learned.log_temperature)
        outputs, trace = learned.actor.forward(states)
        actions, log_densities, noise, spread_slope = squashed(outputs[0], rng)
        values, judged = learned.critics.forward(np.concatenate([states, actions], axis=1))
        pull = learned.critics.input_slopes(judged, np.full_like(values, 0.5))[:, size:]
        if anchor:
            pull += anchor * np.abs(pull).mean() * (rows[:, size : -2 - size] - actions)
        by_mean = 2 * temperature * actions - pull * (1 - actions * actions)
        by_spread = (by_mean * noise - temperature) * spread_slope
        slopes = np.concatenate([by_mean, by_spread], axis=1)[None] / len(rows)
        surplus = -log_densities.mean(keepdims=True) - _ENTROPY_PER_CONTROL * actions.shape[1]
        self._actor_adam.step(learned.actor.layers, learned.actor.gradients(trace, slopes), rate)
        self._temperature_adam.step([learned.log_temperature], [surplus], _TEMPERATURE_RATE)


def lookahead_for(steps: Transitions) -> int:
    """The n of the n-step returns, which is above 1 only in a task that can terminate.

    A longer return warns of an ending sooner, but is biased by the older policy that followed.
    """
    return _LOOKAHEAD if steps.terminated.any() else 1


def draw(rows: Array, count: int, rng: np.random.Generator) -> Array:
    return rows.take(rng.integers(len(rows), size=count), axis=0)
