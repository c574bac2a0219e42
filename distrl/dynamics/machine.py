"""The machine: a deep source layer, and a factored three-way RBM on top of it.

Its inputs are a step's standardised state, its action's features, and the recent past. Its outputs
are the step's standardised change and reward. Its hidden layer says which task this is.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Frame, Whitening, standardising
from distrl.core.regression import with_constant
from distrl.core.transitions import Transitions
from distrl.dynamics.three_way import SharedHiddenRBM

# The recent past is the earlier actions and changes, averaged with these rates of decay. A rate of
# 0 gives the last one alone. They stand in for what no sensor shows, such as a lagging actuator.
ACTION_DECAYS, CHANGE_DECAYS = (0.0, 0.5, 0.8, 0.95), (0.0, 0.8)
# In deviations. No input or output goes further, so that one jolt cannot throw a rollout off.
LARGEST_CHANGE = 12.0
# The width of the three deep layers: for the smallest tasks, and for large ones.
_WIDTHS = (64, 160)
_HIDDEN_UNITS, _SMALL_WIDTH = 32, 64


@dataclass(frozen=True)
class Machine:
    """Layers are (inputs + 1, outputs), with the biases last.

    Attributes:
        states, outputs: standardise an observation, and a change beside its reward.
        rest: the features of the action that is taken to precede an episode.
        layers: from the inputs to the source layer.
        hidden: the hidden layer of the task that it now models.
        spread_layer: from the source layer to the log of each output's usual error.
        code_layers: from a family member's code to its hidden layer.
        ending_layers: from the state reached to the log odds that the task ends there.
    """

    action_set: ActionSet
    states: Whitening
    outputs: Whitening
    rest: Array
    layers: tuple[Array, ...]
    rbm: SharedHiddenRBM
    hidden: Array
    spread_layer: Array
    code_layers: tuple[Array, ...]
    ending_layers: tuple[Array, ...]

    @classmethod
    def untrained(
        cls, steps: Transitions, action_set: ActionSet, code_size: int, rng: np.random.Generator
    ) -> "Machine":
        """Scaled for those steps. With a code of no size it models one task, and not a family."""
        sensors, running = steps.observations.shape[1], going_on(steps)
        width = round(np.interp(action_set.workload(sensors), (0, 1), _WIDTHS))
        rest = action_set.features(
            np.clip([np.zeros(len(action_set.controls))], *action_set.bounds)
        )
        inputs = sensors + (1 + len(ACTION_DECAYS)) * rest.size
        first, *deep, source, target = _random_layers([inputs, *[width] * 4, sensors + 1], rng)
        (gates,) = _random_layers([_HIDDEN_UNITS, width], rng)
        gates[:-1], gates[-1] = gates[:-1] * bool(code_size), 1
        return cls(
            action_set,
            standardising(steps.observations),
            standardising(np.column_stack([running.changes, running.rewards])),
            rest[0],
            (with_unused_changes(first, sensors), *deep),
            SharedHiddenRBM(source, gates, target[:-1]),
            np.zeros(_HIDDEN_UNITS),
            np.zeros((width + 1, sensors + 1), np.float32),
            _random_layers([code_size, _SMALL_WIDTH, _SMALL_WIDTH, _HIDDEN_UNITS], rng),
            never_ending(_random_layers([sensors, _SMALL_WIDTH, _SMALL_WIDTH, 1], rng)),
        )

    @property
    def sensors(self) -> int:
        return self.states.size

    def inputs(self, steps: Transitions) -> Array:
        """One row for each of the steps, which must be in order."""
        actions = self.action_set.features(steps.actions)
        changes = (steps.changes @ self.outputs.matrix[:-1, :-1]).clip(
            -LARGEST_CHANGE, LARGEST_CHANGE
        )
        past = decayed(actions - self.rest, steps.ages, ACTION_DECAYS)
        columns = self.states(steps.observations), actions, past
        return np.hstack([*columns, decayed(changes, steps.ages, CHANGE_DECAYS)], dtype=np.float32)

    def targets(self, steps: Transitions) -> Array:
        return self.outputs(np.column_stack([steps.changes, steps.rewards]))

    def source_layer(self, inputs: Array) -> Array:
        """With a constant unit last."""
        return with_constant(_deep(self.layers, inputs))

    def predict(self, steps: Transitions, rate: float = 1.0) -> Array:
        """Each step's change beside its reward, in the task's own units.

        A step lasts `rate` of the machine's own, and its reward is the mean of theirs.
        """
        inputs, count = self.inputs(steps), int(np.ceil(rate))
        total = np.zeros((len(steps), self.sensors + 1))
        for _ in range(count):
            outputs = self.mean(inputs)
            total += outputs * np.append(np.full(self.sensors, rate), 1) / count
            inputs[:, : self.sensors] += rate / count * outputs[:, :-1] @ self.states.matrix
        return total

    def mean(self, inputs: Array) -> Array:
        """The target layer's mean given the hidden layer, in the task's own units."""
        outputs = self.source_layer(inputs) @ self.rbm.translation(self.hidden).astype(np.float32)
        return self.outputs.inverse(outputs.clip(-LARGEST_CHANGE, LARGEST_CHANGE))

    def ends(self, reached: Array) -> Array:
        """Whether the task terminates at each of those observations."""
        *layers, last = self.ending_layers
        return with_constant(_deep(tuple(layers), self.states(reached))) @ last[:, 0] > 0

    def hidden_of(self, codes: Array) -> Array:
        """The hidden layer of the member with each code."""
        activity = codes
        for layer in self.code_layers[:-1]:
            activity = np.tanh(activity @ layer[:-1] + layer[-1])
        return activity @ self.code_layers[-1][:-1] + self.code_layers[-1][-1]

    def trajectory(self, steps: Transitions, restarts: Array) -> Array:
        """The last steps' next observations, predicted from the actions alone. The mask `restarts`
        has a row for each of those steps, and marks the ones that start from a real observation."""
        inputs, real = self.inputs(steps)[-len(restarts) :], steps.observations[-len(restarts) :]
        predicted = np.zeros(real.shape)
        for row, restart in enumerate(restarts):
            observation = real[row] if restart else predicted[row - 1]
            inputs[row, : self.sensors] = self.states(observation)
            predicted[row] = observation + self.mean(inputs[row : row + 1])[0, :-1]
        return predicted

    def carried(self, like: "Machine", view: Frame, actions: Frame, outputs: Frame) -> "Machine":
        """The same machine for another task with continuous controls, in the frames of `like`.

        `view` and `actions` take that task's observations and actions to this one's, and `outputs`
        takes this one's change and reward to that one's. They become part of the outer layers.
        """
        ours, theirs = (standardising(np.array(m.action_set.bounds)) for m in (self, like))
        states = like.states.inverse.then(view).then(self.states)
        controls = theirs.inverse.then(actions).then(ours)
        changes = (
            like.outputs.inverse.matrix[:-1, :-1] @ view.matrix @ self.outputs.matrix[:-1, :-1]
        )
        blocks = [controls.matrix] * (1 + len(ACTION_DECAYS)) + [changes] * len(CHANGE_DECAYS)
        matrix = _block_diagonal(states.matrix, *blocks)
        offset = np.concatenate([states.offset, controls.offset])
        inputs = Frame(matrix, np.pad(offset, (0, matrix.shape[1] - len(offset))))
        return replace(
            self,
            action_set=like.action_set,
            states=like.states,
            outputs=like.outputs,
            rest=like.rest,
            layers=(behind(inputs, self.layers[0]), *self.layers[1:]),
            rbm=self.rbm.before(self.outputs.inverse.then(outputs).then(like.outputs)),
            spread_layer=np.zeros((len(self.spread_layer), like.sensors + 1), np.float32),
            ending_layers=(behind(states, self.ending_layers[0]), *self.ending_layers[1:]),
        )


def going_on(steps: Transitions) -> Transitions:
    """The steps that do not terminate, or all of them if there are no others."""
    return steps[~steps.terminated | steps.terminated.all()]


def decayed(values: Array, ages: Array, decays: tuple[float, ...]) -> Array:
    """For each decay, the exponential average of the episode's earlier values, begun from zero."""
    kept = np.reshape(decays, (-1, 1, 1))
    averages = (1 - kept) * np.roll(values, 1, axis=0) * (ages > 0)[:, None]
    # Each pass doubles the number of earlier values that a row takes in.
    for reach in 2 ** np.arange(int(ages.max(initial=0)).bit_length()):
        averages[:, reach:] += kept**reach * averages[:, :-reach] * (ages[reach:] >= reach)[:, None]
    return np.hstack(list(averages))


def with_unused_changes(first_layer: Array, sensors: int) -> Array:
    """The layer with weights of zero for the earlier changes, which come last among the inputs."""
    return np.insert(first_layer, [-1] * len(CHANGE_DECAYS) * sensors, 0, axis=0)


def never_ending(ending_layers: tuple[Array, ...]) -> tuple[Array, ...]:
    last = np.zeros_like(ending_layers[-1])
    last[-1] = -1
    return *ending_layers[:-1], last


def behind(frame: Frame, layer: Array) -> Array:
    """The layer, fed through `frame`."""
    rows = [frame.matrix @ layer[:-1], frame.offset @ layer[:-1] + layer[-1]]
    return np.vstack(rows, dtype=np.float32)


def _block_diagonal(*blocks: Array) -> Array:
    """SciPy has this, but a GPU machine may have torch and NumPy alone."""
    ends = np.cumsum([block.shape[1] for block in blocks])
    margins = [
        (end - block.shape[1], ends[-1] - end) for block, end in zip(blocks, ends, strict=True)
    ]
    return np.vstack([np.pad(b, ((0, 0), m)) for b, m in zip(blocks, margins, strict=True)])


def _random_layers(sizes: list[int], rng: np.random.Generator) -> tuple[Array, ...]:
    return tuple(
        (rng.uniform(-1, 1, (inputs + 1, outputs)) / max(1, inputs) ** 0.5).astype(np.float32)
        for inputs, outputs in pairwise(sizes)
    )


def _deep(layers: tuple[Array, ...], inputs: Array) -> Array:
    activity = inputs.astype(np.float32)
    for layer in layers:
        activity = activity @ layer[:-1]
        activity += layer[-1]
        # SiLU, through tanh, which cannot overflow.
        activity *= 0.5
        activity += activity * np.tanh(activity)
    return activity
