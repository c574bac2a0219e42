"""A simulator's state: the standardised stacked observation, then averages of earlier actions."""

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.affine import Affine, InvertibleAffine, side_by_side, standardising
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.dynamics.machine import Machine


def states_of(machine: Machine, steps: Transitions) -> Array:
    """A simulator's state before each of the steps, which must be in order."""
    states = state_scaling(machine)(machine.memory.stack(steps).observations)
    states[:, machine.memory.size :] = machine.averages(steps)
    return states.astype(np.float32)


def state_scaling(machine: Machine) -> InvertibleAffine:
    """From a stacked observation to the state of an episode that has had no actions."""
    controls, flag = standardising(np.array(machine.action_set.bounds)), Affine.linear(np.eye(1))
    whole = side_by_side(machine.states, *[machine.states, controls, flag] * machine.memory.length)
    scales, averages = np.diag(whole.matrix), (0, len(hyper.ACTION_DECAYS) * len(machine.rest))
    back = Affine(np.pad(np.diag(1 / scales), (averages, (0, 0))), -whole.offset / scales)
    return InvertibleAffine(
        np.pad(whole.matrix, ((0, 0), averages)), np.pad(whole.offset, averages), back
    )


def inputs_of_states(machine: Machine) -> Affine:
    """From a state, and an action's features after it, to the machine's inputs."""
    scaling, features = state_scaling(machine), len(machine.rest)
    earlier, size = scaling.inverse.then(machine.earlier_steps), scaling.size
    read = np.r_[: machine.sensors, size : size + features, machine.memory.size : size]
    matrix = [np.eye(size + features)[:, read], np.pad(earlier.matrix, ((0, features), (0, 0)))]
    return Affine(np.hstack(matrix), np.pad(earlier.offset, (len(read), 0)))
