"""What the machines share: random draws, and the ascent along a CD estimate."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from distrl.dynamics.tensors import Adam

BATCH = 128
_LEARNING_RATE = 1e-2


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
    optimiser = Adam(parameters)
    for update, batch in enumerate(batches):
        optimiser.step(estimate(batch), _LEARNING_RATE * (1 - update / updates))
