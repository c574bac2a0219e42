"""The machine: a deep source layer, and a factored three-way RBM on top of it.

Its inputs are a step's standardised state, its action's features, averages of the earlier actions,
and the earlier steps of any stacked observation. Its outputs are the step's standardised change and
reward. Its hidden layer says which task this is.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine, side_by_side, standardising
from distrl.core.arrays import Array
from distrl.core.memory import Memory
from distrl.core.regression import with_constant
from distrl.core.transitions import Transitions
from distrl.dynamics.three_way import SharedHiddenRBM

# Of the networks for a member's code and for the endings.
_SMALL_WIDTH = 64
# Samples predict a set point's change as nearly zero. Under this share of the sensor's spread it is
# given no scale of its own, which would magnify the rounding of the earlier steps.
_LEAST_CHANGE = 1e-5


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
    states: InvertibleAffine
    outputs: InvertibleAffine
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
        width = round(np.interp(action_set.workload(sensors), (0, 1), hyper.WIDTHS))
        rest = action_set.features(
            np.clip([np.zeros(len(action_set.controls))], *action_set.bounds)
        )
        inputs = sensors + (1 + len(hyper.ACTION_DECAYS)) * rest.size
        first, *deep, source, target = _random_layers([inputs, *[width] * 4, sensors + 1], rng)
        (gates,) = _random_layers([hyper.HIDDEN_UNITS, width], rng)
        first[sensors + rest.size : -1] *= bool(code_size)
        gates[:-1], gates[-1] = gates[:-1] * bool(code_size), 1
        states, changes = standardising(steps.observations), running.changes
        changes = changes * (changes.std(0) * np.diag(states.matrix) > _LEAST_CHANGE)
        return cls(
            action_set,
            states,
            standardising(np.column_stack([changes, running.rewards])),
            rest[0],
            (first, *deep),
            SharedHiddenRBM(source, gates, target[:-1]),
            np.zeros(hyper.HIDDEN_UNITS),
            np.zeros((width + 1, sensors + 1), np.float32),
            _random_layers([code_size, _SMALL_WIDTH, _SMALL_WIDTH, hyper.HIDDEN_UNITS], rng),
            never_ending(_random_layers([sensors, _SMALL_WIDTH, _SMALL_WIDTH, 1], rng)),
        )

    @property
    def sensors(self) -> int:
        return self.states.size

    @property
    def unstacked_inputs(self) -> int:
        return self.sensors + (1 + len(hyper.ACTION_DECAYS)) * len(self.rest)

    @property
    def memory(self) -> Memory:
        """The layout of the stacked observations that it reads."""
        earlier = len(self.layers[0]) - 1 - self.unstacked_inputs
        return Memory(self.sensors, self.action_set).of_inputs(self.sensors + earlier, False)

    def remembering(self, length: int) -> "Machine":
        """The same machine, with weights of zero for the steps of that memory that it lacks."""
        added = max(0, length - self.memory.length) * self.memory.slot
        first = np.insert(self.layers[0], np.full(added, -1), 0, axis=0)
        return replace(self, layers=(first, *self.layers[1:]))

    @property
    def earlier_steps(self) -> Affine:
        """From a stacked observation to each earlier step's standardised change and action."""
        memory, sensors, scale = self.memory, self.sensors, self.outputs.matrix[:-1, :-1]
        controls = standardising(np.array(self.action_set.bounds))
        slot = side_by_side(Affine.linear(-scale), controls, Affine(np.eye(1), -np.ones(1)))
        whole = side_by_side(Affine.linear(np.zeros((sensors, 0))), *[slot] * memory.length)
        later = np.reshape(memory.copies_of(tuple(range(sensors))), (-1, sensors))[:-1]
        for step, rows in enumerate(later):
            whole.matrix[rows, step * memory.slot : step * memory.slot + sensors] = scale
        return whole

    def inputs(self, steps: Transitions) -> Array:
        """One row for each of the steps, which must be in order."""
        actions = self.action_set.features(steps.actions)
        columns = [self.states(steps.observations), actions, self.averages(steps)]
        if self.memory.length:
            earlier = self.earlier_steps(self.memory.stack(steps).observations)
            columns.append(earlier.clip(-hyper.LARGEST_CHANGE, hyper.LARGEST_CHANGE))
        return np.hstack(columns, dtype=np.float32)

    def averages(self, steps: Transitions) -> Array:
        moves = self.action_set.features(steps.actions) - self.rest
        return decayed(moves, steps.ages, hyper.ACTION_DECAYS)

    def targets(self, steps: Transitions) -> Array:
        return self.outputs(np.column_stack([steps.changes, steps.rewards]))

    def source_layer(self, inputs: Array) -> Array:
        """With a constant unit last."""
        return with_constant(_deep(self.layers, inputs))

    def predict(self, steps: Transitions, rate: float = 1.0) -> Array:
        """Each step's change beside its reward, in the task's own units.

        A step lasts `rate` of the machine's own, and its reward is the mean of theirs.
        """
        inputs, count = self.inputs(steps), max(1, round(rate))
        states, actions, averages, _ = np.hsplit(
            inputs, [self.sensors, self.sensors + len(self.rest), self.unstacked_inputs]
        )
        total = np.zeros((len(steps), self.sensors + 1))
        for _ in range(count):
            outputs = self.mean(inputs)
            total += outputs * np.append(np.full(self.sensors, rate), 1) / count
            states += rate / count * outputs[:, :-1] @ self.states.matrix
            moves = np.tile(actions - self.rest, len(hyper.ACTION_DECAYS))
            averages += (moves - averages) * (1 - np.repeat(hyper.ACTION_DECAYS, len(self.rest)))
        return total

    def mean(self, inputs: Array) -> Array:
        """The target layer's mean given the hidden layer, in the task's own units."""
        outputs = self.source_layer(inputs) @ self.rbm.translation(self.hidden).astype(np.float32)
        return self.outputs.inverse(outputs.clip(-hyper.LARGEST_CHANGE, hyper.LARGEST_CHANGE))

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

    def carried(self, like: "Machine", view: Affine, actions: Affine, outputs: Affine) -> "Machine":
        """The same machine for another task, in the units of `like`. It must have no memory.

        `view` takes that task's stacked observations to this one's, `actions` does so for the
        features of its actions, and `outputs` takes this one's change and reward to that one's.
        They become part of the outer layers.
        """
        sensors, stacked = like.sensors, like.memory.size
        now, earlier = Affine.linear(np.eye(stacked, sensors)).then(like.states), like.earlier_steps
        read = Affine(
            np.hstack([now.matrix, earlier.matrix]), np.append(now.offset, earlier.offset)
        )
        states = InvertibleAffine.of(read).inverse.then(view).then(self.states)
        inputs = side_by_side(
            states, actions, *[Affine.linear(actions.matrix)] * len(hyper.ACTION_DECAYS)
        )
        order = np.r_[:sensors, stacked : len(inputs.matrix), sensors:stacked]
        # An ending is told from one observation, as if the earlier steps had been usual ones.
        inputs, states = (
            Affine(inputs.matrix[order], inputs.offset),
            Affine(states.matrix[:sensors], states.offset),
        )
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
    return steps[steps.going_on]


def decayed(values: Array, ages: Array, decays: tuple[float, ...]) -> Array:
    """For each decay, the exponential average of the episode's earlier values, begun from zero."""
    kept = np.reshape(decays, (-1, 1, 1))
    averages = (1 - kept) * np.roll(values, 1, axis=0) * (ages > 0)[:, None]
    # Each pass doubles the number of earlier values that a row takes in.
    for reach in 2 ** np.arange(int(ages.max(initial=0)).bit_length()):
        averages[:, reach:] += kept**reach * averages[:, :-reach] * (ages[reach:] >= reach)[:, None]
    return np.hstack(list(averages))


def never_ending(ending_layers: tuple[Array, ...]) -> tuple[Array, ...]:
    last = np.zeros_like(ending_layers[-1])
    last[-1] = -1
    return *ending_layers[:-1], last


def behind(transform: Affine, layer: Array) -> Array:
    """The layer, fed through `transform`."""
    rows = [transform.matrix @ layer[:-1], transform.offset @ layer[:-1] + layer[-1]]
    return np.vstack(rows, dtype=np.float32)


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
