"""The sparse pseudo-input Gaussian process (Snelson and Ghahramani, 2006).

With M pseudo-inputs, Q = K_nm K_mm⁻¹ K_mn, and Λ = diag(K_nn - Q) + σ² I, the outputs are taken
to be N(0, Q + Λ). All outputs share one squared-exponential kernel of unit height.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from distrl.core.arrays import Array

_JITTER = 1e-8
_LEAST_NOISE = 1e-4
_UPDATES = 80


def kernel(first: Tensor, second: Tensor, lengths: Tensor) -> Tensor:
    a, b = first / lengths, second / lengths
    return torch.exp(a @ b.T - (a**2).sum(1)[:, None] / 2 - (b**2).sum(1) / 2)


def posterior(
    inputs: Tensor, outputs: Tensor, pseudo: Tensor, lengths: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Weights w of the mean K_*m w, and the negative log marginal likelihood less its constant."""
    identity = torch.eye(len(pseudo), dtype=inputs.dtype)
    root = cholesky(kernel(pseudo, pseudo, lengths) + _JITTER * identity)
    projected = solve_triangular(root, kernel(pseudo, inputs, lengths), upper=False)
    variances = (1 - (projected**2).sum(0)).clamp(min=0) + noise
    inner = cholesky(identity + (projected / variances) @ projected.T)
    explained = solve_triangular(inner, (projected / variances) @ outputs, upper=False)
    deviance = (outputs**2 / variances[:, None]).sum() - (explained**2).sum()
    log_determinant = variances.log().sum() + 2 * inner.diagonal().log().sum()
    weights = solve_triangular((root @ inner).T, explained, upper=True)
    return weights, (deviance + outputs.shape[1] * log_determinant) / 2


@dataclass(frozen=True)
class SPGP:
    pseudo: Tensor
    lengths: Tensor
    weights: Tensor
    mean: Array

    @classmethod
    def fit(cls, inputs: Array, outputs: Array, count: int, rng: np.random.Generator) -> "SPGP":
        """Moves the pseudo-inputs, length scales and noise up the marginal likelihood."""
        spread, mean, size = inputs.std(0) + 1e-9, outputs.mean(0), outputs.std(0) + 1e-9
        x, y = torch.tensor(inputs / spread), torch.tensor((outputs - mean) / size)
        distinct = rng.permutation(np.unique(inputs, axis=0))[:count]
        pseudo = torch.tensor(distinct / spread, requires_grad=True)
        logs = torch.tensor([0.7] * x.shape[1] + [-2.0], dtype=x.dtype, requires_grad=True)

        def fitted() -> tuple[Tensor, Tensor]:
            return posterior(x, y, pseudo, logs[:-1].exp(), logs[-1].exp() + _LEAST_NOISE)

        optimiser = torch.optim.Adam([pseudo, logs], 0.05)
        for _ in range(_UPDATES):
            optimiser.zero_grad()
            torch.autograd.backward(fitted()[1])
            optimiser.step()
        with torch.no_grad():
            units = torch.tensor(spread)
            return cls(
                pseudo * units, logs[:-1].exp() * units, fitted()[0] * torch.tensor(size), mean
            )

    def predict(self, inputs: Array) -> Array:
        similarity = kernel(torch.tensor(inputs), self.pseudo, self.lengths)
        return self.mean + (similarity @ self.weights).numpy()
