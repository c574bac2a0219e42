"""A machine and its family as safetensors, and the models of format 2 as machines."""

import numpy as np
from scipy.linalg import block_diag

from distrl.core import hyperparameters as hyper
from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.dynamics.family import Family
from distrl.dynamics.fitting import Accuracy
from distrl.dynamics.machine import Machine, behind
from distrl.dynamics.three_way import SharedHiddenRBM
from distrl.store.tensors import decode_arrays, rebuild

MACHINE, OLD_FAMILY, OLD_ENSEMBLE = (f"{n}.safetensors" for n in ("machine", "family", "ensemble"))


def decode_family(
    files: dict[str, bytes], action_set: ActionSet, samples: Transitions
) -> Family | None:
    """From an entry's files. `samples` are its own, which a format 2 ensemble goes with."""
    if MACHINE in files:
        family: Family = rebuild(Family, decode_arrays(files[MACHINE]), "", action_set)
        return family
    if OLD_FAMILY in files:
        return _from_family(decode_arrays(files[OLD_FAMILY]), action_set)
    if OLD_ENSEMBLE in files:
        machine = from_ensemble(decode_arrays(files[OLD_ENSEMBLE]), "", action_set)
        return Family(machine, samples, Accuracy.unknown())
    return None


def from_ensemble(arrays: dict[str, Array], prefix: str, action_set: ActionSet) -> Machine:
    """Its first member. That read a state, an action, any memory and a flag that was 1."""
    *layers, last = (layer[0] for layer in _layers(arrays, f"{prefix}layers."))
    states, actions = (rebuild(Affine, arrays, f"{prefix}{n}.") for n in ("states", "actions"))
    first, controls = _flagged(layers[0], 1), len(action_set.controls)
    actions = Affine(actions.matrix[:controls, :controls], actions.offset[:controls])
    read = (
        first[: states.size + controls],
        np.zeros((len(hyper.ACTION_DECAYS) * controls, first.shape[1])),
    )
    outputs = last.shape[1]
    return _machine(
        arrays,
        prefix,
        action_set,
        actions,
        [np.vstack([*read, first[-1:]]), *layers[1:]],
        SharedHiddenRBM(last, np.vstack([np.zeros(outputs), np.ones(outputs)]), np.eye(outputs)),
        hidden=np.zeros(1),
        spread_layer=np.zeros_like(last),
        code_layers=(np.zeros((1, 1)),),
    )


def _from_family(arrays: dict[str, Array], action_set: ActionSet) -> Family:
    """Its three members side by side, as one machine whose mean is theirs.

    They read the earlier actions, a state, an action, and a flag that was 0 beside a past.
    """
    first, *deep = _layers(arrays, "machine.layers.")
    actions, members = rebuild(Affine, arrays, "machine.shell.actions."), len(first)
    first = _flagged(np.hstack(list(first)), 0)
    past = len(hyper.ACTION_DECAYS) * actions.size
    source, gates, target = (
        arrays[f"machine.rbm.{name}_weights"] for name in ("source", "hidden", "target")
    )
    spread = arrays["machine.spread_layer"] / members
    machine = _machine(
        arrays,
        "machine.shell.",
        action_set,
        actions,
        [np.vstack([first[past:-1], first[:past], first[-1:]]), *map(_side_by_side, deep)],
        SharedHiddenRBM(
            _side_by_side(source), np.hstack(list(gates)), np.vstack(list(target)) / members
        ),
        hidden=arrays["nominal"],
        spread_layer=np.vstack([*spread[:, :-1], spread[:, -1].sum(0)]),
        code_layers=_layers(arrays, "machine.code_layers."),
    )
    samples, accuracy = (
        rebuild(Transitions, arrays, "samples."),
        rebuild(Accuracy, arrays, "accuracy."),
    )
    return Family(machine, samples, accuracy)


def _machine(
    arrays: dict[str, Array],
    prefix: str,
    action_set: ActionSet,
    actions: Affine,
    layers: list[Array],
    rbm: SharedHiddenRBM,
    *,
    hidden: Array,
    spread_layer: Array,
    code_layers: tuple[Array, ...],
) -> Machine:
    """The first of `layers` reads a state, and then an action and its averages through `actions`.
    Those averages began from an action of zero."""
    states, outputs = (
        rebuild(InvertibleAffine, arrays, f"{prefix}{n}.") for n in ("states", "outputs")
    )
    values = action_set.from_features
    rest = np.linalg.lstsq(values.matrix.T, -values.offset)[0]
    now = values.then(actions)
    matrix = block_diag(np.eye(states.size), *[now.matrix] * (1 + len(hyper.ACTION_DECAYS)))
    offset = np.concatenate(
        [np.zeros(states.size), now.offset, *[actions.offset] * len(hyper.ACTION_DECAYS)]
    )
    first = behind(Affine(matrix, offset), layers[0])
    ending, *middle, odds = (layer[0] for layer in _layers(arrays, f"{prefix}ending_layers."))
    endings = _flagged(ending, 1), *middle, odds[:, :1]
    deep = tuple(layer.astype(np.float32) for layer in (first, *layers[1:]))
    return Machine(
        action_set, states, outputs, rest, deep, rbm, hidden, spread_layer, code_layers, endings
    )


def _layers(arrays: dict[str, Array], prefix: str) -> tuple[Array, ...]:
    layers: tuple[Array, ...] = rebuild(tuple[Array, ...], arrays, prefix)
    return layers


def _flagged(layer: Array, flag: int) -> Array:
    """With its last input held at `flag`."""
    return np.vstack([layer[:-2], flag * layer[-2] + layer[-1]])


def _side_by_side(members: Array) -> Array:
    return np.vstack([block_diag(*members[:, :-1]), members[:, -1].ravel()])
