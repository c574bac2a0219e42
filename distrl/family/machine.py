"""The FTrRBM of a family, with the network that turns a step into its source layer."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.core.arrays import Array
from distrl.core.frames import Frame
from distrl.core.transitions import Transitions
from distrl.models.ensemble import Ensemble, features
from distrl.rbm.shared_hidden import SharedHiddenRBM

# Averages of past actions that fade at these rates stand in for a state that no sensor shows.
FADING = (0.0, 0.5, 0.8, 0.95)


@dataclass(frozen=True)
class FamilyMachine:
    """A family's FTrRBM, whose target layer is a step's standardised change and reward.

    Attributes:
        shell: an ensemble without layers, for its frames and its endings.
        layers: from the faded actions, the state, the action and a flag to the source layer. The
            flag is 1 where the faded actions are withheld, as they are in a learner's rollouts.
        spread_layer: from the source layer to the log of each output's usual error.
        code_layers: from a member's code to its hidden layer.
    """

    shell: Ensemble
    layers: tuple[Array, ...]
    rbm: SharedHiddenRBM
    spread_layer: Array
    code_layers: tuple[Array, ...]

    def source_layer(self, inputs: Array) -> Array:
        activity = features(self.layers, inputs)
        return np.concatenate([activity, np.ones_like(activity[..., :1])], axis=-1)

    def hidden_of(self, codes: Array) -> Array:
        """The hidden layer of the member with each code."""
        activity = codes
        for layer in self.code_layers[:-1]:
            activity = np.tanh(activity @ layer[:-1] + layer[-1])
        return activity @ self.code_layers[-1][:-1] + self.code_layers[-1][-1]

    def ensemble(self, translation: Array) -> Ensemble:
        """The machine as an ordinary ensemble, given the `translation` of a fixed hidden layer."""
        faded = len(FADING) * self.shell.actions.size
        layers = self.layers[0][:, faded:], *self.layers[1:], translation.astype(np.float32)
        return replace(self.shell, layers=layers)

    def trajectory(self, steps: Transitions, hidden: Array, restarts: Array) -> Array:
        """The last steps' next observations, predicted from the actions alone. The mask `restarts`
        has a row for each of those steps, and marks the ones that start from a real observation."""
        shell, translation, last = self.shell, self.rbm.translation(hidden), -len(restarts)
        inputs, real = inputs_of(shell, steps, True)[last:], steps.observations[last:]
        states = slice(first := len(FADING) * shell.actions.size, first + shell.states.size)
        predicted = np.zeros(real.shape)
        for row, restart in enumerate(restarts):
            observation = real[row] if restart else predicted[row - 1]
            inputs[row, states] = shell.states(observation)
            outputs = (self.source_layer(inputs[row : row + 1]) @ translation).mean(0)[0]
            predicted[row] = observation + shell.outputs.inverse(outputs)[:-1]
        return predicted


def inputs_of(shell: Ensemble, steps: Transitions, remembering: bool) -> Array:
    """The network's inputs. `remembering` adds past actions, so the steps must be in order."""
    faded = np.zeros((len(steps), len(FADING) * shell.actions.size))
    if remembering:
        faded = np.vstack([_faded(shell.actions, part.actions) for _, part in steps.episodes()])
    now = shell.states(steps.observations), shell.actions(steps.actions)
    return np.column_stack([faded, *now, np.full(len(steps), not remembering)])


def outputs_of(shell: Ensemble, steps: Transitions) -> Array:
    return shell.outputs(np.column_stack([steps.changes, steps.rewards]))


def _faded(frame: Frame, actions: Array) -> Array:
    """Exponential averages of an episode's earlier actions, starting from zero."""
    kept = np.reshape(FADING, (-1, 1, 1))
    averages = (1 - kept) * np.pad(actions[:-1], ((1, 0), (0, 0)))
    # Each pass doubles the number of earlier actions that a row takes in.
    for reach in 2 ** np.arange(len(actions).bit_length()):
        averages[:, reach:] += kept**reach * averages[:, :-reach]
    return np.hstack(list(frame(averages)))
