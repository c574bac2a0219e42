"""What the machines share: a device, a generator, and the ascent along a CD estimate."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from distrl.core.arrays import Array
from distrl.core.seeds import draw_seed

BATCH = 128
_LEARNING_RATE = 1e-2


def best_device() -> torch.device:
    """Call this inside the process that trains: only there is it known which GPU it was given."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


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
    optimiser = torch.optim.Adam(parameters, _LEARNING_RATE, fused=True)
    batches = torch.randint(rows, (updates, BATCH), generator=generator, device=generator.device)
    for update, batch in enumerate(batches):
        for parameter, gradient in zip(parameters, estimate(batch), strict=True):
            parameter.grad = gradient
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - update / updates)
        optimiser.step()
