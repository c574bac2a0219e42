"""Fitted value iteration (Bou Ammar, 2013, algorithm 16), which needs a simulator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distrl.agents.fitted_q import value_range
from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.privileges import Outline
from distrl.core.samples import Experience, Samples, together
from distrl.core.settings import Settings
from distrl.policies.network import Network
from distrl.thesis.learners.features import FeatureMaker, feature_count, radial_features
from distrl.thesis.learners.linear import projection

_STATES = 1500
_RESAMPLINGS = 4
_GREEDY_STEPS = 10
_ITERATIONS = 200


@dataclass(frozen=True)
class FVI:
    """Fitted value iteration on radial features, in the target's simulator.

    Real and transferred steps only supply the first states, and the greedy policy finds more. The
    returned policy is a fit to the last one-step lookahead, so it runs without the simulator.
    """

    needs_simulator = True

    features: FeatureMaker = radial_features

    def learn(
        self,
        experience: Experience,
        samples: Samples | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Network:
        simulator, discretised = experience.simulator, experience.action_set.menu
        assert simulator
        states = rng.permutation(together(experience, samples)[0].observations)[:_STATES]
        frontier, count = states, feature_count(settings.features, len(discretised))
        tried: list[tuple[Array, Array, Array]] = []
        for resampling in range(_RESAMPLINGS + 1):
            actions = np.tile(discretised, (len(frontier), 1))
            tried.append(simulator.simulate(frontier.repeat(len(discretised), 0), actions))
            following, rewards, ended = map(np.concatenate, zip(*tried, strict=True))
            features = self.features(states, count, rng)
            fit = projection(features(states), np.ones(len(states)))
            policy = features.network(
                lookahead_weights(fit, features(following), rewards, ended, settings.discount)
            )
            if resampling < _RESAMPLINGS:
                frontier = rng.permutation(states)[: _STATES // _RESAMPLINGS]
                for _ in range(_GREEDY_STEPS):
                    moved, _, over = simulator.simulate(
                        frontier, discretised[policy(frontier).argmax(1)]
                    )
                    frontier = np.where(over[:, None], frontier, moved)
                states = np.vstack([states, frontier])
        return policy

    def check(self, target: Outline, sources: Sequence[Outline], settings: Settings) -> None:
        if not target.simulates:
            raise InputError(
                f"fvi needs a simulator, and '{target.name}' has none that distrl can build. Give "
                "its class a method simulate(observations, actions), or use --learner nfq."
            )


def lookahead_weights(
    fit: Array, after: Array, rewards: Array, ended: Array, discount: float
) -> Array:
    """Iterate V ← fit of max_a r + γ V(s'). The last three have a row for each state and action."""
    bounds, values = value_range(rewards, ended, discount), np.zeros(len(fit))
    for _ in range(_ITERATIONS):
        future = discount * ~ended * (after @ values).clip(*bounds)
        lookahead = (rewards + future).reshape(fit.shape[1], -1)
        values = fit @ lookahead.max(1)
    return fit @ lookahead
