"""A deep belief network: a stack of RBMs, trained greedily (Hinton, Osindero and Teh, 2006).

Once trained it is plain arrays, so that ranking runs without torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from distrl.core.arrays import Array


@dataclass(frozen=True)
class BeliefNetwork:
    """The lowest layer's visible units are Gaussian with unit variance; all others are binary."""

    weights: tuple[Array, ...]
    visible_biases: tuple[Array, ...]
    hidden_biases: tuple[Array, ...]

    @classmethod
    def train(
        cls, data: Array, layers: Sequence[int], updates: int, rng: np.random.Generator
    ) -> "BeliefNetwork":
        from distrl.dynamics.devices import best_device
        from distrl.dynamics.tensors import as_tensor, torch_generator
        from distrl.thesis.rbm.restricted import train_rbm

        device = best_device()
        generator, activity = torch_generator(rng, device), as_tensor(data, device)[None]
        trained = []
        for depth, hidden in enumerate(layers):
            machine = train_rbm(activity, hidden, depth == 0, updates, generator)
            activity = machine.hidden_means(activity)
            trained.append([parameter[0].cpu().numpy() for parameter in machine.parameters])
        return cls(*map(tuple, zip(*trained, strict=True)))

    def encode(self, activity: Array, depth: int = 0) -> Array:
        """The top layer's mean activities, given those of the layer at `depth`."""
        for weights, bias in zip(self.weights[depth:], self.hidden_biases[depth:], strict=True):
            activity = _sigmoid(activity @ weights + bias)
        return activity

    def reconstruct(self, activity: Array, depth: int = 0) -> Array:
        """Mean activities up from the layer at `depth` to the top, and down to it again."""
        activity = self.encode(activity, depth)
        for layer in reversed(range(depth, len(self.weights))):
            field = activity @ self.weights[layer].T + self.visible_biases[layer]
            activity = _sigmoid(field) if layer else field
        return activity

    def arrays(self) -> dict[str, Array]:
        return {
            f"{name}.{layer}": array
            for name, arrays in vars(self).items()
            for layer, array in enumerate(arrays)
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "BeliefNetwork":
        layers = range(sum(key.startswith("weights.") for key in arrays))
        return cls(*(tuple(arrays[f"{f.name}.{layer}"] for layer in layers) for f in fields(cls)))


def _sigmoid(field: Array) -> Array:
    return (1 + np.tanh(field / 2)) / 2
