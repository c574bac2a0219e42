"""An ensemble of networks that predict a step's change, reward and ending (Chua et al., 2018)."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Frame, Whitening, side_by_side, standardising
from distrl.core.transitions import Transitions
from distrl.policies.perceptrons import with_inputs

MEMBERS = 3
# Of each of three hidden layers: for the smallest tasks, and for large ones.
_WIDTHS = (48, 160)
_ENDING_HIDDEN = (64, 64)


@dataclass(frozen=True)
class Ensemble:
    """Its members differ in their first weights and in the batches that they saw, so they disagree
    where data are missing. Layers are (members, inputs + 1, outputs), with the biases last.

    Attributes:
        states, actions: standardise the inputs.
        outputs: standardises a step's change and its reward, side by side.
        layers: from a state, an action and a flag to those outputs. The flag is 1 for the task
            itself, and 0 for the source that the ensemble was carried from.
        ending_layers: from the state reached and the flag to the log odds of an ending, and to
            the reward of that step less the usual one.
    """

    states: Whitening
    actions: Frame
    outputs: Whitening
    layers: tuple[Array, ...]
    ending_layers: tuple[Array, ...]

    @classmethod
    def untrained(
        cls, steps: Transitions, action_set: ActionSet, rng: np.random.Generator
    ) -> "Ensemble":
        sensors, controls = steps.observations.shape[1], steps.actions.shape[1]
        hidden = [round(np.interp(action_set.workload(sensors), (0, 1), _WIDTHS))] * 3
        running = steps if steps.terminated.all() else steps[~steps.terminated]
        return cls(
            standardising(steps.observations),
            standardising(steps.actions),
            standardising(np.column_stack([running.changes, running.rewards])),
            random_layers(MEMBERS, [sensors + controls + 1, *hidden, sensors + 1], rng),
            random_layers(1, [sensors + 1, *_ENDING_HIDDEN, 2], rng),
        )

    def members(self, states: Array, actions: Array) -> Array:
        """(members, rows, sensors + 1): each member's standardised change and reward."""
        return _forward(
            self.layers, np.column_stack([states, self.actions(actions), np.ones(len(states))])
        )

    def expected(self, steps: Transitions) -> tuple[Array, Array]:
        """The mean change and reward of each step, in the task's own units."""
        mean = self.members(self.states(steps.observations), steps.actions).mean(0)
        outputs = self.outputs.inverse(mean)
        return outputs[:, :-1], outputs[:, -1]

    def endings(self, reached: Array) -> tuple[Array, Array]:
        """Whether each state ends the task, and what reaching it then adds to the reward."""
        odds, prizes = _forward(
            self.ending_layers, np.column_stack([reached, np.ones(len(reached))])
        )[0].T
        return odds > 0, prizes * self.outputs.inverse.matrix[-1, -1]

    def carried(self, observations: Frame, actions: Frame, rewards: Frame) -> "Ensemble":
        """For another task, whose observations, actions and rewards those frames take to this
        one's. It starts out alike under either flag."""
        changes = side_by_side(Frame.linear(observations.matrix), rewards)
        return replace(
            self,
            states=Whitening.of(observations.then(self.states)),
            actions=actions.then(self.actions),
            outputs=Whitening.of(changes.then(self.outputs)),
            layers=_without_flag(self.layers),
            ending_layers=_without_flag(self.ending_layers),
        )

    def folded(self, like: "Ensemble", view: Frame, actions: Frame, outputs: Frame) -> "Ensemble":
        """For a task with other numbers of sensors or controls, in the frames of `like`.

        `view` and `actions` take that task's to this one's, and `outputs` takes this one's change
        and reward to that one's. The maps become part of the first and the last layer.
        """
        flag = Frame(np.zeros((1, 1)), np.ones(1))
        states = like.states.inverse.then(view).then(self.states)
        controls = Whitening.undoing(like.actions).then(actions).then(self.actions)
        inputs = side_by_side(side_by_side(states, controls), flag)
        first, *middle, last = self.layers
        readout = self.outputs.inverse.then(outputs).then(like.outputs)
        gain = readout.matrix[-1, -1]
        ending_first, *ending_middle, ending_last = self.ending_layers
        return replace(
            like,
            layers=(_behind(inputs, first), *middle, _before(last, readout)),
            ending_layers=(
                _behind(side_by_side(states, flag), ending_first),
                *ending_middle,
                _before(ending_last, Frame.linear(np.diag([1, gain]))),
            ),
        )

    def widened(self, extra: Frame) -> "Ensemble":
        """With further inputs after the action, which `extra` standardises. They start unused."""
        layers = with_inputs(self.layers, self.states.size + self.actions.size, extra.size)
        return replace(self, actions=side_by_side(self.actions, extra), layers=layers)


def random_layers(members: int, sizes: list[int], rng: np.random.Generator) -> tuple[Array, ...]:
    return tuple(
        (rng.uniform(-1, 1, (members, inputs + 1, outputs)) / inputs**0.5).astype(np.float32)
        for inputs, outputs in pairwise(sizes)
    )


def _behind(frame: Frame, layer: Array) -> Array:
    weights, biases = layer[:, :-1], layer[:, -1:]
    parts = frame.matrix @ weights, frame.offset[None] @ weights + biases
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _before(layer: Array, frame: Frame) -> Array:
    return np.concatenate([layer[:, :-1] @ frame.matrix, frame(layer[:, -1:])], 1, dtype=np.float32)


def _without_flag(layers: tuple[Array, ...]) -> tuple[Array, ...]:
    """The flag's weights move into the biases."""
    first = layers[0].copy()
    first[:, -1] += first[:, -2]
    first[:, -2] = 0
    return first, *layers[1:]


def features(layers: tuple[Array, ...], inputs: Array) -> Array:
    """The activity after those hidden layers."""
    activity = inputs.astype(np.float32)
    for layer in layers:
        activity = activity @ layer[:, :-1]
        activity += layer[:, -1:]
        # SiLU, through tanh, which cannot overflow.
        activity *= 0.5
        activity += activity * np.tanh(activity)
    return activity


def _forward(layers: tuple[Array, ...], inputs: Array) -> Array:
    return features(layers[:-1], inputs) @ layers[-1][:, :-1] + layers[-1][:, -1:]
