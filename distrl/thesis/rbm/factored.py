"""The factored three-way RBM (Bou Ammar, 2013, chapter 6).

A source layer s and a target layer t, both Gaussian with unit variance, meet binary units h in

    E(s, t, h) = |s|² / 2 + |t|² / 2 - Σ_f (s̃ U)_f (t̃ V)_f (h̃ H)_f

where a tilde appends a constant 1, which gives the model its biases and pairwise terms. The source
layer is always clamped, since transfer only ever asks for t given s.

Every tensor has a leading axis of independent models, which train as one batch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from distrl.thesis.rbm.three_way import ThreeWayRBM, with_constant
from distrl.thesis.rbm.training import normal


@dataclass(frozen=True)
class FactoredRBM(ThreeWayRBM):
    """U, V and H: (models, units + 1, factors) each."""

    source_weights: Tensor
    target_weights: Tensor
    hidden_weights: Tensor

    @property
    def parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.source_weights, self.target_weights, self.hidden_weights

    @property
    def hidden_units(self) -> int:
        return self.hidden_weights.shape[1] - 1

    def gates(self, source: Tensor) -> Tensor:
        """s̃ U: what the clamped source layer contributes to each factor."""
        return with_constant(source) @ self.source_weights

    def hidden_means(self, gates: Tensor, target: Tensor) -> Tensor:
        factors = gates * (with_constant(target) @ self.target_weights)
        return (factors @ self.hidden_weights[:, :-1].mT).sigmoid()

    def target_means(self, gates: Tensor, hidden: Tensor) -> Tensor:
        factors = gates * (with_constant(hidden) @ self.hidden_weights)
        return factors @ self.target_weights[:, :-1].mT

    def free_energy_gradients(self, source: Tensor, target: Tensor) -> list[Tensor]:
        """Of the mean of F(s, t) = -log Σ_h exp -E(s, t, h) over the rows, for U, V and H."""
        s, t = with_constant(source), with_constant(target)
        from_s, from_t = s @ self.source_weights, t @ self.target_weights
        both = from_s * from_t
        h = with_constant((both @ self.hidden_weights[:, :-1].mT).sigmoid())
        from_h = h @ self.hidden_weights
        pulls = s.mT @ (from_t * from_h), t.mT @ (from_s * from_h), h.mT @ both
        return [pull / -source.shape[1] for pull in pulls]

    @classmethod
    def untrained(
        cls, models: int, sizes: tuple[int, int, int], factors: int, generator: torch.Generator
    ) -> "FactoredRBM":
        """`sizes` are those of the source, target and hidden layers."""
        return cls(*(0.1 * normal((models, size + 1, factors), generator) for size in sizes))
