"""The three-way RBM with a full weight tensor (Bou Ammar, 2013, chapter 6).

    E(s, t, h) = |s|² / 2 + |t|² / 2 - Σ_ijk W_ijk s̃_i t̃_j h̃_k

in the notation of `factored.py`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from distrl.thesis.rbm.three_way import ThreeWayRBM, with_constant
from distrl.thesis.rbm.training import normal


@dataclass(frozen=True)
class FullRBM(ThreeWayRBM):
    """W: (models, source units + 1, target units + 1, hidden units + 1)."""

    weights: Tensor

    @property
    def parameters(self) -> tuple[Tensor]:
        return (self.weights,)

    @property
    def hidden_units(self) -> int:
        return self.weights.shape[3] - 1

    def gates(self, source: Tensor) -> Tensor:
        """Each row's own pairwise weights between target and hidden units."""
        return torch.einsum("mni,mijk->mnjk", with_constant(source), self.weights)

    def hidden_means(self, gates: Tensor, target: Tensor) -> Tensor:
        return (with_constant(target)[..., None] * gates[..., :-1]).sum(2).sigmoid()

    def target_means(self, gates: Tensor, hidden: Tensor) -> Tensor:
        return (gates[:, :, :-1] * with_constant(hidden)[:, :, None]).sum(3)

    def free_energy_gradients(self, source: Tensor, target: Tensor) -> list[Tensor]:
        hidden = self.hidden_means(self.gates(source), target)
        layers = map(with_constant, (source, target, hidden))
        return [torch.einsum("mni,mnj,mnk->mijk", *layers).contiguous() / -source.shape[1]]

    @classmethod
    def untrained(
        cls, models: int, sizes: tuple[int, int, int], generator: torch.Generator
    ) -> "FullRBM":
        return cls(0.01 * normal((models, *(size + 1 for size in sizes)), generator))
