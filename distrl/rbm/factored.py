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
from torch.nn.functional import pad

from distrl.rbm.training import bernoulli, contrastive_divergence, normal

_MEAN_FIELD_STEPS = 8


def _with_constant(layer: Tensor) -> Tensor:
    return pad(layer, (0, 1), value=1.0)


@dataclass(frozen=True)
class FactoredRBM:
    """U, V and H: (models, units + 1, factors) each."""

    source_weights: Tensor
    target_weights: Tensor
    hidden_weights: Tensor

    @property
    def parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.source_weights, self.target_weights, self.hidden_weights

    def gates(self, source: Tensor) -> Tensor:
        """s̃ U: what the clamped source layer contributes to each factor."""
        return _with_constant(source) @ self.source_weights

    def hidden_means(self, gates: Tensor, target: Tensor) -> Tensor:
        factors = gates * (_with_constant(target) @ self.target_weights)
        return (factors @ self.hidden_weights[:, :-1].mT).sigmoid()

    def target_means(self, gates: Tensor, hidden: Tensor) -> Tensor:
        factors = gates * (_with_constant(hidden) @ self.hidden_weights)
        return factors @ self.target_weights[:, :-1].mT

    def free_energy_gradients(self, source: Tensor, target: Tensor) -> list[Tensor]:
        """Of the mean of F(s, t) = -log Σ_h exp -E(s, t, h) over the rows, for U, V and H."""
        s, t = _with_constant(source), _with_constant(target)
        from_s, from_t = s @ self.source_weights, t @ self.target_weights
        both = from_s * from_t
        h = _with_constant((both @ self.hidden_weights[:, :-1].mT).sigmoid())
        from_h = h @ self.hidden_weights
        pulls = s.mT @ (from_t * from_h), t.mT @ (from_s * from_h), h.mT @ both
        return [pull / -source.shape[1] for pull in pulls]

    def translate(self, source: Tensor) -> Tensor:
        """The mean-field target for each source row."""
        gates = self.gates(source)
        hidden = source.new_full((*source.shape[:2], self.hidden_weights.shape[1] - 1), 0.5)
        for _ in range(_MEAN_FIELD_STEPS):
            hidden = self.hidden_means(gates, self.target_means(gates, hidden))
        return self.target_means(gates, hidden)


def train_factored(
    source: Tensor,
    target: Tensor,
    hidden: int,
    factors: int,
    updates: int,
    generator: torch.Generator,
) -> FactoredRBM:
    """CD-1 on paired rows, (models, rows, units) each."""
    models, rows, _ = source.shape
    sizes = source.shape[2], target.shape[2], hidden
    machine = FactoredRBM(*(0.1 * normal((models, size + 1, factors), generator) for size in sizes))

    def estimate(batch: Tensor) -> list[Tensor]:
        given, seen = source[:, batch], target[:, batch]
        gates = machine.gates(given)
        means = machine.target_means(gates, bernoulli(machine.hidden_means(gates, seen), generator))
        dreamt = means + normal(means.shape, generator)
        phases = (machine.free_energy_gradients(given, layer) for layer in (seen, dreamt))
        return [positive - negative for positive, negative in zip(*phases, strict=True)]

    contrastive_divergence(machine.parameters, estimate, rows, updates, generator)
    return machine
