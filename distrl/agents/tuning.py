"""Adjust how a policy sees its observations until it does well in the model.

For a mapped policy this tunes φ: the search is over the affine view and a bias for each output,
while the network between them stays as the source learned it.
"""

from dataclasses import replace

import numpy as np

from distrl.core.affine import Affine, whitening
from distrl.core.arrays import Array
from distrl.core.regression import with_constant
from distrl.dynamics.rollouts import TRAINING_HORIZON, Dynamics, play, training_starts
from distrl.policies.actors import Actor

_POPULATION = 32
_ELITE = 8
_STARTS = 8


def tune(
    model: Dynamics, policy: Actor, generations: int, spread: float, rng: np.random.Generator
) -> Actor:
    """The cross-entropy method (Rubinstein, 1999), with mirrored draws of size `spread`.

    If the search finds nothing better, the result is the same `policy` object.
    """
    network, inside = policy.network, policy.network.behind(model.scaling.inverse)
    seen = model.visited[rng.integers(len(model.visited), size=500)]
    whitened = whitening(model.scaling.inverse(seen), 0.02)
    of_states, size, view_size = (
        model.scaling.inverse.then(whitened),
        whitened.size,
        inside.scaling.size,
    )
    view_scale = np.tile(inside.scaling(seen).std(0) / np.sqrt(size), size + 1)
    bias_scale = np.full(
        len(network.biases[-1]), policy.output_spread(model.scaling.inverse(seen)) / 2
    )
    scale = np.concatenate([view_scale, bias_scale])
    horizon = min(model.horizon, TRAINING_HORIZON)

    def unpack(moves: Array) -> tuple[Array, Array]:
        views, biases = np.split(moves * scale, [len(view_scale)], axis=-1)
        return views.reshape(*moves.shape[:-1], size + 1, view_size), biases

    def returns(moves: Array, starts: Array) -> Array:
        views, biases = (np.repeat(part, len(starts), axis=0) for part in unpack(moves))

        def choose(states: Array, rollout_ids: Array) -> Array:
            nudges = with_constant(of_states(states))[:, None] @ views[rollout_ids]
            scaled = inside.scaling(states) + nudges[:, 0]
            return policy.decode(inside.head(scaled) + biases[rollout_ids])

        rewards = play(model, choose, np.tile(starts, (len(moves), 1)), horizon, rng).rewards
        return rewards.sum(1).reshape(len(moves), -1).mean(1)

    means, deviation = [np.zeros(len(scale))], np.full(len(scale), spread)
    for _ in range(generations):
        draws = rng.standard_normal((_POPULATION // 2, len(scale))) * deviation
        moves = np.vstack([draws, -draws])
        scores = returns(means[-1] + moves, training_starts(model, _STARTS, rng))
        elite = moves[scores >= np.sort(scores)[-_ELITE]]
        means.append(means[-1] + elite.mean(0))
        deviation = np.sqrt(0.6 * deviation**2 + 0.4 * (elite**2).mean(0)) * 0.93
    # The search can drift, so the policy as it came competes too, and wins a tie.
    finalists = np.array([means[0], *means[:0:-2]])
    if not (best := finalists[returns(finalists, training_starts(model, 48, rng)).argmax()]).any():
        return policy
    view, bias = unpack(best)
    nudge = whitened.then(Affine(view[:-1], view[-1]))
    tuned = replace(
        network,
        scaling=Affine(
            network.scaling.matrix + nudge.matrix, network.scaling.offset + nudge.offset
        ),
        biases=(*network.biases[:-1], (network.biases[-1] + bias).astype(np.float32)),
    )
    return replace(policy, network=tuned)
