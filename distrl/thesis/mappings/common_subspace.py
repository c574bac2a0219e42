"""Transfer through variables that the user says are shared (Bou Ammar, 2013, chapter 4)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from distrl.alignment.pair import Pair
from distrl.core.arrays import Array
from distrl.core.errors import InputError, did_you_mean
from distrl.core.privileges import Outline
from distrl.core.regression import with_constant
from distrl.core.sampling import collect
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.rollouts import ModelEnvs
from distrl.dynamics.simulator import Simulator
from distrl.thesis.mappings.triples import MODEL_UPDATES

# The thesis's β₁: a target step further than this from every source step has no partner.
_FURTHEST_PARTNER = 0.9
_NEIGHBOURS = 40
_STEPS_PER_ENV = 100


class CommonSubspace:
    """A mapping whose samples are episodes of a policy that imitates the source's.

    Algorithm 14 learns χ from target states to source states. In each state, algorithm 15 takes the
    action whose next state, under χ, is nearest to where the source's policy would go. Fitted
    models replace the simulators that the thesis calls for both tasks.
    """

    def check(self, target: Outline, sources: Sequence[Outline], settings: Settings) -> None:
        if not (shared := settings.shared_variables):
            raise InputError(
                "common-subspace needs `shared_variables: {target sensor: source sensor}` in "
                f"--settings. The sensors of '{target.name}' are {', '.join(target.sensor_names)}."
            )
        for name in set(shared) - set(target.sensor_names):
            raise InputError(
                f"'{target.name}' has no sensor '{name}'.{did_you_mean(name, target.sensor_names)} "
                f"It has {', '.join(target.sensor_names)}."
            )
        if not any(set(shared.values()) <= set(source.sensor_names) for source in sources):
            raise InputError(
                f"No source has the sensors {', '.join(shared.values())}. `distrl show` lists them."
            )

    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        source, experience, shared = pair.source, pair.experience, settings.shared_variables
        if not set(shared.values()) <= set(source.sensor_names):
            return experience.steps[:0]
        ours = [experience.sensor_names.index(name) for name in shared]
        theirs = [source.sensor_names.index(name) for name in shared.values()]
        inputs, outputs = paired_states(pair.target_steps, ours, source.samples, theirs)
        if not len(inputs):
            return experience.steps[:0]
        model = replace(Simulator.learned(experience, MODEL_UPDATES, rng), frontier=None)
        scale, scaling = model.machine.states, source.model.coordinates.scaling
        chi = LocalRegression(scale(inputs), scaling(outputs))
        discretised = experience.action_set.menu

        def imitate(observations: Array) -> Array:
            states, now = model.scaling(observations), scale(observations)
            images, slopes = chi.with_slopes(now)
            codes = source.model.coordinates.coded(
                source.policy.act(scaling.inverse(images)), source.action_set
            )
            wanted = source.model.predict(images, codes)[:, :-1]
            reached = (
                model.step(states, np.tile(row, (len(now), 1)), 0, rng)[0] for row in discretised
            )
            moves = [each[:, : scale.size] - now for each in reached]
            distances = np.linalg.norm(
                (np.array(moves)[..., None, :] @ slopes)[..., 0, :] - wanted, axis=2
            )
            return discretised[distances.argmin(0)]

        envs = ModelEnvs(model, settings.transferred_samples // _STEPS_PER_ENV, 1, rng)
        return collect(envs, imitate, _STEPS_PER_ENV)


def paired_states(
    target: Transitions, ours: list[int], source: Transitions, theirs: list[int]
) -> tuple[Array, Array]:
    """Whole target and source states of the steps that are nearest in the shared variables."""
    distances, nearest = KDTree(
        np.hstack([source.observations[:, theirs], source.next_observations[:, theirs]])
    ).query(np.hstack([target.observations[:, ours], target.next_observations[:, ours]]))
    near = distances <= _FURTHEST_PARTNER
    return target.observations[near], source.observations[nearest[near]]


class LocalRegression:
    """Locally weighted linear regression, with tricube weights over the nearest inputs."""

    def __init__(self, inputs: Array, outputs: Array) -> None:
        self._tree, self._outputs = KDTree(inputs), outputs

    def with_slopes(self, queries: Array) -> tuple[Array, Array]:
        count = min(_NEIGHBOURS, len(self._outputs))
        distances, rows = self._tree.query(queries, range(1, count + 1))
        weights = (1 - (distances / (1.1 * distances[:, -1:] + 1e-12)) ** 3) ** 3
        design = with_constant(self._tree.data[rows] - queries[:, None])
        weighted = design.mT * weights[:, None]
        gram = weighted @ design + 1e-4 * np.eye(design.shape[2])
        fit = np.linalg.solve(gram, weighted @ self._outputs[rows])
        return fit[:, -1], fit[:, :-1]
