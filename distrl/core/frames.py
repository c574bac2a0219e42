"""Affine changes of coordinates, and whitening."""

from dataclasses import dataclass

import numpy as np

from distrl.core.arrays import Array

# A direction with less variance than this, among standardised sensors, is a copy of others.
_DUPLICATE_VARIANCE = 1e-7


@dataclass(frozen=True)
class Frame:
    """x -> x @ matrix + offset."""

    matrix: Array
    offset: Array

    def __call__(self, points: Array) -> Array:
        return points @ self.matrix + self.offset

    @property
    def size(self) -> int:
        return len(self.offset)

    def then(self, other: "Frame") -> "Frame":
        return Frame(self.matrix @ other.matrix, other(self.offset))


@dataclass(frozen=True)
class Whitening(Frame):
    """A frame with a way back.

    `inverse` rebuilds the columns that the frame dropped as well as the rest predict them.
    """

    inverse: Frame

    @classmethod
    def with_inverse(cls, frame: Frame, points: Array) -> "Whitening":
        centre, framed = points.mean(0), frame(points)
        back = np.linalg.lstsq(framed - framed.mean(0), points - centre)[0]
        return cls(frame.matrix, frame.offset, Frame(back, centre - framed.mean(0) @ back))


def varying(points: Array) -> Array:
    """A mask of the columns that are not constant, rounding aside."""
    return np.ptp(points, axis=0) > 1e-12 * np.abs(points).max(axis=0)


def whitening(points: Array, floor: float) -> Whitening:
    """A frame in which `points` have zero mean and about unit covariance.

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
    return Whitening.with_inverse(Frame(matrix, -centre @ matrix), points)
