"""What the machines share: a device, a generator, and the ascent along a CD estimate."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from distrl.core.arrays import Array
from distrl.core.seeds import draw_seed

BATCH = 128
_LEARNING_RATE = 1e-2
_ADAM: dict[str, Any] = dict(
    beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False, fused=True
)


def torch_generator(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(draw_seed(rng))


def as_tensor(array: Array, device: torch.device) -> Tensor:
    return torch.tensor(array, dtype=torch.float32, device=device)


def normal(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return torch.randn(tuple(shape), generator=generator, device=generator.device)


def bernoulli(probabilities: Tensor, generator: torch.Generator) -> Tensor:
    draws = torch.rand(probabilities.shape, generator=generator, device=generator.device)
    return (draws < probabilities).to(probabilities.dtype)


def contrastive_divergence(
    parameters: Sequence[Tensor],
    estimate: Callable[[Tensor], Sequence[Tensor]],
    rows: int,
    updates: int,
    generator: torch.Generator,
) -> None:
    """Descend with Adam on `estimate(batch rows)`: the free energy's gradient at the data, less
    that at the data's reconstruction (Hinton, 2002). The rate falls linearly to zero."""
    batches = torch.randint(rows, (updates, BATCH), generator=generator, device=generator.device)
    rates = [_LEARNING_RATE * (1 - update / updates) for update in range(updates)]
    descend(parameters, lambda update: estimate(batches[update]), rates)


def descend(
    parameters: Sequence[Tensor],
    gradients: Callable[[int], Sequence[Tensor]],
    rates: Sequence[float],
) -> None:
    """One Adam step at each rate, along the `gradients` of that update."""
    # Adam as a function: its class imports torch's compiler, which costs every worker 2 seconds.
    means, squares = ([torch.zeros_like(each) for each in parameters] for _ in range(2))
    counts = [torch.zeros((), device=each.device) for each in parameters]
    for update, rate in enumerate(rates):
        slopes = list(gradients(update))
        with torch.no_grad():
            adam(list(parameters), slopes, means, squares, [], counts, lr=rate, **_ADAM)
