"""Train a family's machine, on a GPU where there is one. It needs torch and NumPy alone.

Each member's hidden layer is a learned function of its code. The target layer's distribution is
then known in closed form, so its likelihood is raised directly, with no contrastive divergence.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.family.machine import FADING, FamilyMachine, inputs_of, outputs_of
from distrl.models.ensemble import MEMBERS, Ensemble, random_layers
from distrl.models.ensemble_training import minimise, train
from distrl.rbm.devices import best_device
from distrl.rbm.shared_hidden import SharedHiddenRBM
from distrl.rbm.training import as_tensor, torch_generator

# The width of the network's layers: for the smallest tasks, and for large ones.
_WIDTHS = (64, 176)
_HIDDEN, _CODE_WIDTH = 24, 64
_BATCH, _RATE = 192, 3e-3
# Errors past this many deviations count linearly. Parameters show in the small ones.
_HUBER = 0.01
# The prior of the hidden layer is this much wider than its spread over the members.
_PRIOR_WIDTH = 2.0


def train_machine(
    members: Sequence[Transitions],
    codes: Array,
    action_set: ActionSet,
    updates: int,
    rng: np.random.Generator,
    start: FamilyMachine | None = None,
) -> FamilyMachine:
    """Train a machine. Each of `members` is one member's ordered steps, with a row in `codes`."""
    steps = Transitions.concatenate(members)
    machine = start or _untrained(steps, codes.shape[1], action_set, updates, rng)
    shell, rbm, device = machine.shell, machine.rbm, best_device()
    owners = np.repeat(np.arange(len(members)), [len(member) for member in members])
    # An ending's reward is the shell's to predict.
    kept = ~steps.terminated | steps.terminated.all()
    inputs, outputs, row_codes = (
        as_tensor(rows[kept], device)
        for rows in (inputs_of(shell, steps, True), outputs_of(shell, steps), codes[owners])
    )
    layers, code_layers, (source, hidden, target, spread) = (
        [as_tensor(array, device).requires_grad_() for array in arrays]
        for arrays in (
            machine.layers,
            machine.code_layers,
            (rbm.source_weights, rbm.hidden_weights, rbm.target_weights, machine.spread_layer),
        )
    )
    generator, faded = torch_generator(rng, device), len(FADING) * shell.actions.size

    def loss() -> Tensor:
        rows = torch.randint(len(inputs), (MEMBERS, _BATCH), generator=generator, device=device)
        activity, state = inputs[rows], row_codes[rows]
        activity[:, ::2, :faded], activity[:, ::2, -1] = 0, 1
        for layer in layers:
            activity = functional.silu(_affine(activity, layer))
        for layer in code_layers[:-1]:
            state = _affine(state, layer).tanh()
        gates = _affine(_affine(state, code_layers[-1]), hidden)
        predicted = (_affine(activity, source) * gates) @ target
        missed = functional.smooth_l1_loss(predicted, outputs[rows], reduction="none", beta=_HUBER)
        errors = (predicted - outputs[rows]).detach().abs().clamp(min=1e-6).log()
        return missed.mean() + functional.l1_loss(_affine(activity.detach(), spread), errors)

    parameters = [*layers, *code_layers, source, hidden, target, spread]
    minimise(loss, parameters, updates, _RATE / (3 if start else 1))
    trained = FamilyMachine(
        shell,
        _arrays(layers),
        SharedHiddenRBM(*_arrays([source, hidden, target])),
        _arrays([spread])[0],
        _arrays(code_layers),
    )
    return trained if start else _with_standard_prior(trained, codes)


def _affine(activity: Tensor, layer: Tensor) -> Tensor:
    return activity @ layer[..., :-1, :] + layer[..., -1:, :]


def _arrays(tensors: Sequence[Tensor]) -> tuple[Array, ...]:
    return tuple(tensor.detach().cpu().numpy() for tensor in tensors)


def _untrained(
    steps: Transitions,
    code_size: int,
    action_set: ActionSet,
    updates: int,
    rng: np.random.Generator,
) -> FamilyMachine:
    sensors, controls = steps.observations.shape[1], steps.actions.shape[1]
    width = round(np.interp(action_set.workload(sensors), (0, 1), _WIDTHS))
    shell = Ensemble.untrained(steps, action_set, rng)
    shell = train(shell, steps, None, updates // 2, _RATE, rng, endings_only=True)
    inputs = sensors + (1 + len(FADING)) * controls + 1
    *layers, source, target = random_layers(MEMBERS, [inputs, *[width] * 4, sensors + 1], rng)
    (hidden,) = random_layers(MEMBERS, [_HIDDEN, width], rng)
    hidden[:, -1] = 1
    code_layers = random_layers(1, [code_size, _CODE_WIDTH, _CODE_WIDTH, _HIDDEN], rng)
    return FamilyMachine(
        replace(shell, layers=()),
        tuple(layers),
        SharedHiddenRBM(source, hidden, target[:, :-1]),
        np.zeros((MEMBERS, width + 1, sensors + 1), np.float32),
        tuple(layer[0] for layer in code_layers),
    )


def _with_standard_prior(machine: FamilyMachine, codes: Array) -> FamilyMachine:
    """The same machine, with its hidden layer written so that the prior is standard normal."""
    states = machine.hidden_of(codes)
    centre = states.mean(0)
    variances, axes = np.linalg.eigh(np.cov(states.T))
    back = (axes * _PRIOR_WIDTH * np.sqrt(variances.clip(0) + 1e-5 * variances.max())).T
    last = machine.code_layers[-1].astype(float)
    last[-1] -= centre
    weights, bias = machine.rbm.hidden_weights[:, :-1], machine.rbm.hidden_weights[:, -1:]
    hidden = np.concatenate([back @ weights, bias + centre[None] @ weights], axis=1)
    return replace(
        machine,
        rbm=replace(machine.rbm, hidden_weights=hidden.astype(np.float32)),
        code_layers=(*machine.code_layers[:-1], last @ np.linalg.inv(back)),
    )
