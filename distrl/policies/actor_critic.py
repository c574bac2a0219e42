"""What an actor-critic has learned, as data that a library can store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine, side_by_side, standardising
from distrl.core.arrays import Array
from distrl.policies.actors import ContinuousActor
from distrl.policies.perceptrons import Perceptrons, with_inputs

WIDTH = 128
_FIRST_TEMPERATURE = 0.05
# The log of the actor's deviation is this middle, plus or minus this half range.
_MIDDLE, _HALF_RANGE = -1.5, 3.5


@dataclass(frozen=True)
class ActorCritic:
    """An actor and its critics. Inside the networks, each control runs from -1 to 1.

    Attributes:
        scaling: standardises observations.
        controls: takes actions to that range, and its inverse takes them back.
        actor: gives each control's mean, and then each one's spread, before tanh.
        critics: two estimates of the value of a state and an action, in scaled rewards.
        log_temperature: (1,); the log of the price of entropy.
    """

    scaling: Affine
    controls: InvertibleAffine
    actor: Perceptrons
    critics: Perceptrons
    log_temperature: Array
    reward_scale: float

    @classmethod
    def untrained(
        cls,
        observations: Array,
        action_set: ActionSet,
        reward_scale: float,
        rng: np.random.Generator,
    ) -> "ActorCritic":
        sensors, controls = observations.shape[1], len(action_set.controls)
        scaling = standardising(observations, 1.5)
        return cls(
            Affine(scaling.matrix, scaling.offset),
            standardising(np.array(action_set.bounds)),
            Perceptrons.untrained(1, [sensors, WIDTH, WIDTH, 2 * controls], False, rng),
            Perceptrons.untrained(2, [sensors + controls, WIDTH, WIDTH, 1], True, rng),
            np.log([_FIRST_TEMPERATURE], dtype=np.float32),
            reward_scale,
        )

    @classmethod
    def around(
        cls, policy: ContinuousActor, reward_scale: float, rng: np.random.Generator
    ) -> "ActorCritic":
        """The policy with a moderate spread, and with critics that have learned nothing yet."""
        network, controls = policy.network, len(policy.readout.matrix)
        layers = [
            np.vstack(pair)[None] for pair in zip(network.weights, network.biases, strict=True)
        ]
        layers[-1] = np.concatenate([layers[-1], np.zeros_like(layers[-1])], axis=-1)
        sizes = [network.scaling.size + controls, WIDTH, WIDTH, 1]
        return cls(
            network.scaling,
            InvertibleAffine.undoing(policy.readout),
            Perceptrons(tuple(layers), False),
            Perceptrons.untrained(2, sizes, True, rng),
            np.log([_FIRST_TEMPERATURE], dtype=np.float32),
            reward_scale,
        )

    @classmethod
    def mean(cls, learners: Sequence["ActorCritic"]) -> "ActorCritic":
        """Their weights, averaged. That makes sense only if they were trained from one start."""

        def averaged(networks: Sequence[Perceptrons]) -> Perceptrons:
            layers = zip(*(network.layers for network in networks), strict=True)
            return replace(networks[0], layers=tuple(np.mean(same, axis=0) for same in layers))

        actors, critics = zip(*((each.actor, each.critics) for each in learners), strict=True)
        return replace(learners[0], actor=averaged(actors), critics=averaged(critics))

    def policy(self, action_set: ActionSet) -> ContinuousActor:
        """The actor's usual action, as a snapshot that later updates leave alone."""
        network = self.actor.first(self.scaling, self.controls.size)
        return ContinuousActor(network, self.controls.inverse, *action_set.bounds)

    def explore(
        self, observations: Array, action_set: ActionSet, rng: np.random.Generator
    ) -> Array:
        """Actions drawn from the actor."""
        outputs = self.actor(self.scaling(observations).astype(np.float32))[0]
        return self.controls.inverse(squashed(outputs, rng)[0]).clip(*action_set.bounds)

    def carried(self, observations: Affine, actions: Affine, reward_gain: float) -> "ActorCritic":
        """The same actor-critic, expressed in another task's terms.

        `observations` maps that task's observations to this one's, `actions` maps this task's
        actions to that one's, and that task pays `reward_gain` times as much.
        """
        return replace(
            self,
            scaling=observations.then(self.scaling),
            controls=InvertibleAffine.undoing(self.controls.inverse.then(actions)),
            reward_scale=self.reward_scale / reward_gain,
        )

    def widened(self, extra: Affine) -> "ActorCritic":
        """A copy with further inputs, which `extra` standardises. Their weights start at zero."""
        actor, critics = (
            replace(net, layers=with_inputs(net.layers, self.scaling.size, extra.size))
            for net in (self.actor, self.critics)
        )
        return replace(
            self, scaling=side_by_side(self.scaling, extra), actor=actor, critics=critics
        )


def squashed(outputs: Array, rng: np.random.Generator) -> tuple[Array, Array, Array, Array]:
    """Draw a = tanh(μ + σ ε) from the actor's (rows, 2 controls) outputs.

    Returns a, its log density, σ ε, and the slope of log σ by its output.
    """
    controls = outputs.shape[1] // 2
    bend = np.tanh(outputs[:, controls:])
    log_deviation = _MIDDLE + _HALF_RANGE * bend
    normal = rng.standard_normal(bend.shape, np.float32)
    noise = np.exp(log_deviation) * normal
    actions = np.tanh(outputs[:, :controls] + noise)
    surprise = 0.5 * normal * normal + log_deviation + np.log(1.000001 - actions * actions) + 0.919
    return actions, -surprise.sum(1), noise, _HALF_RANGE * (1 - bend * bend)
