"""The base of models that append further values to another model's state."""

from dataclasses import dataclass

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Frame, Whitening, side_by_side
from distrl.models.dynamics import Dynamics


@dataclass(frozen=True)
class Extended:
    """A model whose state is that of `inner`, followed by further values that are not whitened."""

    inner: Dynamics
    action_set: ActionSet
    frame: Whitening
    starts: Array
    visited: Array

    @property
    def horizon(self) -> int:
        return self.inner.horizon

    def parts(self, states: Array) -> tuple[Array, Array]:
        return states[:, : self.inner.frame.size], states[:, self.inner.frame.size :]

    def sensed(self, states: Array, rng: np.random.Generator) -> Array:
        own, further = self.parts(states)
        return np.hstack([self.inner.sensed(own, rng), further])


def extended_frame(frame: Whitening, further: int) -> Whitening:
    there, back = (side_by_side(f, Frame.linear(np.eye(further))) for f in (frame, frame.inverse))
    return Whitening(there.matrix, there.offset, back)
