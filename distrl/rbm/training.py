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
_ADAM: dict[str, Any] = dict(eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False, fused=True)


def torch_generator(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(draw_seed(rng))


def as_tensor(array: Array, device: torch.device) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array), dtype=torch.float32, device=device)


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


class Adam:
    """torch's own Adam, called as a function: its class imports torch's compiler, which costs every
    worker 2 seconds."""

    def __init__(
        self, parameters: Sequence[Tensor], betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        self._parameters, self._betas = list(parameters), dict(beta1=betas[0], beta2=betas[1])
        self._moments = [[torch.zeros_like(each) for each in parameters] for _ in range(2)]
        self._counts = [torch.zeros((), device=each.device) for each in parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        # The fused kernel scrambles a gradient that is not contiguous.
        slopes, (means, squares) = [each.contiguous() for each in gradients], self._moments
        options: dict[str, Any] = _ADAM | self._betas
        adam(self._parameters, slopes, means, squares, [], self._counts, lr=rate, **options)
