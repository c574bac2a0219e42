"""The least-squares problem whose solution is φ, for a batch of starting points at once."""

from dataclasses import dataclass

import numpy as np

from distrl.alignment.probe import Probe
from distrl.alignment.source_model import SourceModel
from distrl.core.arrays import Array
from distrl.core.regression import with_constant

_PULL = 0.12
_REWARD_WEIGHT = 0.5


@dataclass(frozen=True)
class Unknowns:
    """Each has a leading axis of starts.

    Attributes:
        affine: (starts, target size + 1, source size); W with b as its last row.
        rotation: (starts, target rank, source rank); K, less its overall gain.
        scalars: (starts, 4); log τ, log gain, and the log scale and offset of the reward.
    """

    affine: Array
    rotation: Array
    scalars: Array

    def moved(self, steps: Array) -> "Unknowns":
        parts = self.affine, self.rotation, self.scalars
        cuts = np.cumsum([part[0].size for part in parts])[:-1]
        moves = np.split(steps, cuts, axis=1)
        return Unknowns(*(p + m.reshape(p.shape) for p, m in zip(parts, moves, strict=True)))

    def __getitem__(self, starts: Array) -> "Unknowns":
        return Unknowns(self.affine[starts], self.rotation[starts], self.scalars[starts])

    @property
    def gain(self) -> Array:
        return self.rotation * np.exp(self.scalars[:, 1, None, None])


class Objective:
    """Residuals of  W Δx / τ = F(W x + b, u K),  of the reward, and of a pull on W, b and K.

    Without the pull toward an orthogonal W, a map onto a point of rest would fit perfectly. The
    reward fixes the scale and offset that linear dynamics leave open.
    """

    def __init__(self, source: SourceModel, probe: Probe, pull: float = _PULL) -> None:
        self._source, self._pull_weight, rows = source, np.sqrt(pull), len(probe)
        self._states, self._codes = with_constant(probe.states), probe.codes
        self._changes = np.column_stack([probe.changes, np.zeros(rows)])
        self._scale = source.change_scale / np.sqrt(rows * source.change_scale.shape[1])
        self._rewards = probe.rewards
        rewarded = probe.goal.reward_varies and source.goal.reward_varies
        self._reward_weights = rewarded * _REWARD_WEIGHT * ~probe.terminated / np.sqrt(rows)

    def _terms(self, unknowns: Unknowns) -> tuple[Array, Array, Array]:
        changes = self._changes @ unknowns.affine * np.exp(-unknowns.scalars[:, 0, None, None])
        return self._states @ unknowns.affine, self._codes @ unknowns.gain, changes

    def residuals(self, unknowns: Unknowns) -> tuple[Array, Array, Array]:
        """(starts, ...) each: the dynamics, the reward and the pull."""
        states, codes, changes = self._terms(unknowns)
        predicted = self._source.predict(states, codes)
        dynamics = (changes - predicted[..., :-1]) @ self._scale
        scale, offset = np.exp(unknowns.scalars[:, 2:3]), unknowns.scalars[:, 3:]
        reward = (scale * predicted[..., -1] + offset - self._rewards) * self._reward_weights
        return dynamics.mT.reshape(len(states), -1), reward, self._pull(unknowns)

    def _pull(self, unknowns: Unknowns) -> Array:
        offsets = unknowns.affine[:, -1] / np.sqrt(self._source.size)
        gently = [_skew(unknowns.affine[:, :-1]), offsets, unknowns.scalars[:, 1:3] * [1, 0.3]]
        return np.hstack([self._pull_weight * np.hstack(gently), _skew(unknowns.rotation)])

    def normal_equations(self, unknowns: Unknowns) -> tuple[Array, Array]:
        """JᵀJ and Jᵀe, where J holds the derivatives of the residuals e."""
        blocks = [*self._data_jacobians(unknowns), self._pull_jacobian(unknowns)]
        pairs = zip(blocks, self.residuals(unknowns), strict=True)
        curvature = np.sum([block @ block.mT for block in blocks], axis=0, dtype=float)
        return curvature, np.sum(
            [np.vecdot(block, error[:, None]) for block, error in pairs], axis=0
        )

    def _data_jacobians(self, unknowns: Unknowns) -> tuple[Array, Array]:
        """(starts, unknowns, residuals) for the dynamics and for the reward."""
        states, codes, changes = self._terms(unknowns)
        starts, _, size = states.shape
        reward_scale = np.exp(unknowns.scalars[:, 2:3]) * self._reward_weights
        raw = self._source.slopes(states, codes)
        # (starts, input, residual, row): how each residual moves with z and with u.
        slopes = np.concatenate(
            [-raw[..., :-1] @ self._scale, raw[..., -1:] * reward_scale[..., None, None]], axis=-1
        ).transpose(0, 2, 3, 1)
        slopes = np.ascontiguousarray(slopes, np.float32)
        by_state, by_code = slopes[:, :size], slopes[:, size:]
        inverse_time, gain = np.exp([-unknowns.scalars[:, 0], unknowns.scalars[:, 1]])
        affine = self._states.T[:, None, None].astype(np.float32) * by_state[:, None]
        direct = (self._changes.T[:, None, None] * self._scale[..., None]).astype(np.float32)
        affine[..., :-1, :] += inverse_time.astype(np.float32).reshape(-1, 1, 1, 1, 1) * direct
        rotation = self._codes.T[:, None, None] * by_code[:, None] * gain.reshape(-1, 1, 1, 1, 1)
        scalars = np.zeros((starts, 4, *slopes.shape[2:]))
        scalars[:, 0, :-1] = -(changes @ self._scale).mT
        scalars[:, 1] = np.einsum("snk,skrn->srn", codes, by_code)
        scalars[:, 2, -1] = reward_scale * self._source.predict(states, codes)[..., -1]
        scalars[:, 3, -1] = self._reward_weights
        parts = [
            part.reshape(starts, -1, *slopes.shape[2:]) for part in (affine, rotation, scalars)
        ]
        whole = np.concatenate(parts, axis=1, dtype=np.float32)
        return whole[:, :, :-1].reshape(starts, whole.shape[1], -1), whole[:, :, -1]

    def _pull_jacobian(self, unknowns: Unknowns) -> Array:
        """By central differences, which are exact because the pull is quadratic."""
        starts = len(unknowns.affine)
        count = unknowns.affine[0].size + unknowns.rotation[0].size + 4
        repeated = unknowns[np.repeat(np.arange(starts), count)]
        steps = np.tile(np.eye(count), (starts, 1))
        difference = self._pull(repeated.moved(steps)) - self._pull(repeated.moved(-steps))
        return difference.reshape(starts, count, -1) / 2


def _skew(matrices: Array) -> Array:
    """How far each matrix is from having orthonormal rows or columns, whichever are fewer."""
    tall = matrices if matrices.shape[1] >= matrices.shape[2] else matrices.mT
    size = tall.shape[2]
    return (tall.mT @ tall - np.eye(size)).reshape(len(tall), -1) / np.sqrt(size)
