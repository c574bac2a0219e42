"""What the full and the factored three-way RBM share: training and inference, source clamped."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from distrl.thesis.rbm.training import bernoulli, contrastive_divergence, normal

_MEAN_FIELD_STEPS = 8


def with_constant(layer: Tensor) -> Tensor:
    return pad(layer, (0, 1), value=1.0)


class ThreeWayRBM(ABC):
    """Layers are (models, rows, units)."""

    @property
    @abstractmethod
    def parameters(self) -> Sequence[Tensor]: ...

    @property
    @abstractmethod
    def hidden_units(self) -> int: ...

    @abstractmethod
    def gates(self, source: Tensor) -> Tensor:
        """The source layer, in the form that the two conditionals take it."""

    @abstractmethod
    def hidden_means(self, gates: Tensor, target: Tensor) -> Tensor: ...

    @abstractmethod
    def target_means(self, gates: Tensor, hidden: Tensor) -> Tensor: ...

    @abstractmethod
    def free_energy_gradients(self, source: Tensor, target: Tensor) -> list[Tensor]: ...

    def translate(self, source: Tensor) -> Tensor:
        """The mean-field target for each source row."""
        gates = self.gates(source)
        hidden = source.new_full((*source.shape[:2], self.hidden_units), 0.5)
        for _ in range(_MEAN_FIELD_STEPS):
            hidden = self.hidden_means(gates, self.target_means(gates, hidden))
        return self.target_means(gates, hidden)

    def train(
        self,
        source: Tensor,
        target: Tensor,
        updates: int,
        generator: torch.Generator,
        paired: bool = True,
    ) -> Self:
        """CD-1. Unless the rows are `paired`, each batch pairs them anew at random."""

        def estimate(batch: Tensor) -> list[Tensor]:
            others = batch
            if not paired:
                others = torch.randint(
                    source.shape[1], batch.shape, generator=generator, device=generator.device
                )
            given, seen = source[:, others], target[:, batch]
            gates = self.gates(given)
            means = self.target_means(gates, bernoulli(self.hidden_means(gates, seen), generator))
            dreamt = means + normal(means.shape, generator)
            phases = (self.free_energy_gradients(given, layer) for layer in (seen, dreamt))
            return [positive - negative for positive, negative in zip(*phases, strict=True)]

        contrastive_divergence(self.parameters, estimate, target.shape[1], updates, generator)
        return self
