"""Fit an ensemble to steps, on a GPU where there is one. It needs torch and NumPy alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.models.ensemble import MEMBERS, Ensemble
from distrl.rbm.devices import best_device
from distrl.rbm.training import as_tensor, descend, torch_generator

_BATCH = 128
# Errors past this many deviations count linearly, so that contacts do not swamp the rest.
HUBER = 0.05
_ENDINGS_IN_BATCH = 16
# In deviations. A larger target would swamp the odds of an ending, which share its network.
_LARGEST_FINE = 30


def train(
    ensemble: Ensemble,
    steps: Transitions,
    source_steps: Transitions | None,
    updates: int,
    rate: float,
    rng: np.random.Generator,
    endings_only: bool = False,
) -> Ensemble:
    """Train the ensemble further, from its present weights.

    `source_steps` are the source's steps in this task's terms. They fill a quarter of each batch,
    with an input flag of 0 in place of 1, so the ensemble learns how the tasks differ without
    forgetting the source.
    """
    device = best_device()
    generator = torch_generator(rng, device)
    parts = [(steps, 1.0), *([(source_steps, 0.0)] if source_steps else [])]
    tables = [as_tensor(_rows(ensemble, part, flag), device) for part, flag in parts]
    sensors = ensemble.states.size
    widths = [ensemble.layers[0].shape[1] - 1, sensors + 1, sensors + 1, 1, 1]

    def draw(pools: Sequence[Tensor], members: int, rows: int) -> Tensor:
        counts = [rows] if len(pools) == 1 else [rows - rows // 4, rows // 4]
        parts = [
            pool[torch.randint(len(pool), (members, count), generator=generator, device=device)]
            for pool, count in zip(pools, counts, strict=True)
        ]
        return torch.cat(parts, dim=1)

    def step_loss(network: Callable[[Tensor], Tensor]) -> Tensor:
        inputs, outputs, *_ = torch.split(draw(tables, MEMBERS, _BATCH), widths, dim=-1)
        return functional.smooth_l1_loss(network(inputs), outputs, beta=HUBER)

    endings = [rows for table in tables if len(rows := table[table[:, -1] > 0])]

    def ending_loss(network: Callable[[Tensor], Tensor]) -> Tensor:
        batch = torch.cat([draw(tables, 1, _BATCH), draw(endings, 1, _ENDINGS_IN_BATCH)], dim=1)
        _, _, reached, prizes, ended = torch.split(batch, widths, dim=-1)
        odds, expected = network(reached).chunk(2, dim=-1)
        missed = functional.smooth_l1_loss(expected * ended, prizes)
        return functional.binary_cross_entropy_with_logits(odds, ended) + missed

    layers = _fitted(ensemble.layers, step_loss, 0 if endings_only else updates, rate, device)
    if not endings:
        return replace(ensemble, layers=layers, ending_layers=_never(ensemble.ending_layers))
    ending_layers = _fitted(ensemble.ending_layers, ending_loss, updates // 2, 3 * rate, device)
    return replace(ensemble, layers=layers, ending_layers=ending_layers)


def _rows(ensemble: Ensemble, steps: Transitions, flag: float) -> Array:
    """Inputs, outputs, the ending's inputs, its prize, and whether it came."""
    running = steps.rewards[~steps.terminated]
    usual = steps.rewards.clip(running.min(), running.max()) if running.size else steps.rewards
    flags = np.full(len(steps), flag)
    return np.column_stack(
        [
            ensemble.states(steps.observations),
            ensemble.actions(steps.actions),
            flags,
            ensemble.outputs(np.column_stack([steps.changes, usual])),
            ensemble.states(steps.next_observations),
            flags,
            ((steps.rewards - usual) * ensemble.outputs.matrix[-1, -1]).clip(-_LARGEST_FINE),
            steps.terminated,
        ]
    )


def _never(layers: tuple[Array, ...]) -> tuple[Array, ...]:
    last = np.zeros_like(layers[-1])
    last[:, -1, 0] = -1
    return *layers[:-1], last


def minimise(
    loss: Callable[[], Tensor], parameters: list[Tensor], updates: int, rate: float
) -> None:
    """Minimise `loss`. The rate warms up briefly, holds until halfway, and then falls to zero."""
    done = np.arange(updates)
    rates = rate * np.minimum(np.minimum(1, (done + 1) / 20), 2 * (1 - done / max(1, updates)))
    descend(parameters, lambda _: torch.autograd.grad(loss(), parameters), rates.tolist())


def _fitted(
    layers: tuple[Array, ...],
    loss: Callable[[Callable[[Tensor], Tensor]], Tensor],
    updates: int,
    rate: float,
    device: torch.device,
) -> tuple[Array, ...]:
    weights = [as_tensor(layer[:, :-1], device).requires_grad_() for layer in layers]
    biases = [as_tensor(layer[:, -1:], device).requires_grad_() for layer in layers]

    def network(activity: Tensor) -> Tensor:
        for weight, bias in zip(weights[:-1], biases[:-1], strict=True):
            activity = functional.silu(torch.baddbmm(bias, activity, weight))
        return torch.baddbmm(biases[-1], activity, weights[-1])

    minimise(lambda: loss(network), [*weights, *biases], updates, rate)
    return tuple(
        torch.cat(pair, dim=1).detach().cpu().numpy() for pair in zip(weights, biases, strict=True)
    )
