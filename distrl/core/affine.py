"""Affine changes of coordinates, and whitening."""

from dataclasses import dataclass

import numpy as np

from distrl.core.arrays import Array

# A direction with less variance than this, among standardised sensors, is a copy of others.
_DUPLICATE_VARIANCE = 1e-7


@dataclass(frozen=True)
class Affine:
    """x -> x @ matrix + offset."""

    matrix: Array
    offset: Array

    def __call__(self, points: Array) -> Array:
        return points @ self.matrix + self.offset

    @classmethod
    def linear(cls, matrix: Array) -> "Affine":
        return Affine(matrix, np.zeros(matrix.shape[1]))

    @property
    def size(self) -> int:
        return len(self.offset)

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.matrix @ other.matrix, other(self.offset))


@dataclass(frozen=True)
class InvertibleAffine(Affine):
    """An affine transform with a way back.

    `inverse` rebuilds the columns that the transform dropped as well as the rest predict them.
    """

    inverse: Affine

    @classmethod
    def of(cls, transform: Affine) -> "InvertibleAffine":
        """`transform`, with its pseudo-inverse as the way back."""
        back = np.linalg.pinv(transform.matrix)
        return cls(transform.matrix, transform.offset, Affine(back, -transform.offset @ back))

    @classmethod
    def undoing(cls, transform: Affine) -> "InvertibleAffine":
        """The pseudo-inverse of `transform`, with `transform` as the way back."""
        back = cls.of(transform).inverse
        return cls(back.matrix, back.offset, Affine(transform.matrix, transform.offset))

    @classmethod
    def with_inverse(cls, transform: Affine, points: Array) -> "InvertibleAffine":
        centre, transformed = points.mean(0), transform(points)
        back = np.linalg.lstsq(transformed - transformed.mean(0), points - centre)[0]
        return cls(
            transform.matrix, transform.offset, Affine(back, centre - transformed.mean(0) @ back)
        )


def side_by_side(*transforms: Affine) -> Affine:
    """The transform that applies each of `transforms` to its own run of columns."""
    ends = np.cumsum([transform.size for transform in transforms])
    rows = [
        np.pad(transform.matrix, ((0, 0), (end - transform.size, ends[-1] - end)))
        for transform, end in zip(transforms, ends, strict=True)
    ]
    return Affine(np.vstack(rows), np.concatenate([transform.offset for transform in transforms]))


def varying(points: Array) -> Array:
    """A mask of the columns that are not constant, rounding aside."""
    return np.ptp(points, axis=0) > 1e-12 * np.abs(points).max(axis=0)


def standardising(points: Array, deviations: float = 1.0) -> InvertibleAffine:
    """A transform that centres each column, and divides it by that many of its deviations.

    A column that is seldom away from its usual value, such as a contact force, is not blown up.
    """
    spread = np.maximum(deviations * points.std(0), np.ptp(points, axis=0) / 20)
    centre, spread = points.mean(0), np.where(varying(points), spread, 1.0)
    return InvertibleAffine(np.diag(1 / spread), -centre / spread, Affine(np.diag(spread), centre))


def whitening(points: Array, floor: float) -> InvertibleAffine:
    """A transform in which `points` have zero mean and about unit covariance.

    Constant and duplicate columns add no dimension, unless there is no other. `floor` is added
    to each variance of the standardised columns, so that thin directions are not blown up.
    """
    centre = points.mean(0)
    scale = np.divide(1, points.std(0), out=np.zeros_like(centre), where=varying(points))
    standard = (points - centre) * scale
    variances, axes = np.linalg.eigh(standard.T @ standard / len(points))
    kept = variances > _DUPLICATE_VARIANCE
    kept[-1] = True
    matrix = scale[:, None] * axes[:, kept] / np.sqrt(variances[kept] + floor)
    return InvertibleAffine.with_inverse(Affine(matrix, -centre @ matrix), points)
