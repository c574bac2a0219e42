"""The restricted Boltzmann machine, with binary or unit-variance Gaussian visible units.

    E(v, h) = -v W h - b h + |v - a|² / 2   (Gaussian)    or    -v W h - b h - a v   (binary)

Every tensor has a leading axis of independent models, which train as one batch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from distrl.thesis.rbm.training import contrastive_divergence, normal


@dataclass(frozen=True)
class RBM:
    """W (models, visible, hidden), a (models, 1, visible) and b (models, 1, hidden)."""

    weights: Tensor
    visible_bias: Tensor
    hidden_bias: Tensor
    gaussian: bool

    @property
    def parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.weights, self.visible_bias, self.hidden_bias

    def hidden_means(self, visible: Tensor) -> Tensor:
        return torch.baddbmm(self.hidden_bias, visible, self.weights).sigmoid_()

    def visible_means(self, hidden: Tensor) -> Tensor:
        field = torch.baddbmm(self.visible_bias, hidden, self.weights.mT)
        return field if self.gaussian else field.sigmoid_()

    def free_energy_gradients(self, visible: Tensor, hidden: Tensor) -> list[Tensor]:
        """Of the mean of F(v) = -log Σ_h exp -E(v, h) over the rows, for each parameter.

        `hidden` is `hidden_means(visible)`, which the caller has at hand.
        """
        # A product sums the rows far quicker than `mean` does.
        shares = visible.new_full((len(visible), 1, visible.shape[1]), -1 / visible.shape[1])
        return [
            visible.mT @ hidden / -visible.shape[1],
            shares @ visible + self.visible_bias * self.gaussian,
            shares @ hidden,
        ]


def train_rbm(
    data: Tensor, hidden: int, gaussian: bool, updates: int, generator: torch.Generator
) -> RBM:
    """CD-1 on (models, rows, visible), with the mean reconstruction in place of a sample."""
    models, rows, visible = data.shape
    machine = RBM(
        0.1 * normal((models, visible, hidden), generator),
        data.mean(1, keepdim=True) * gaussian,
        data.new_zeros(models, 1, hidden),
        gaussian,
    )

    def estimate(batch: Tensor) -> list[Tensor]:
        seen = data.index_select(1, batch)
        chances = machine.hidden_means(seen)
        # The models are independent, so one draw serves them all.
        draws = torch.rand(chances.shape[1:], generator=generator, device=generator.device)
        dreamt = machine.visible_means((chances - draws).ceil_())
        phases = (
            machine.free_energy_gradients(seen, chances),
            machine.free_energy_gradients(dreamt, machine.hidden_means(dreamt)),
        )
        return [positive - negative for positive, negative in zip(*phases, strict=True)]

    contrastive_divergence(machine.parameters, estimate, rows, updates, generator)
    return machine
