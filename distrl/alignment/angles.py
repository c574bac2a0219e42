"""Find a task's angles: a sine beside its cosine, or a sensor that wraps round after a turn.

Two tasks that write an angle differently are compared *opened*: each angle is then one value in
radians, counted from its usual direction.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from distrl.core.affine import standardising, varying
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions

# The points of a circle lie within this share of its radius, and span at least so many radians.
_ROUND, _LEAST_ARC = 0.03, 1.0
# A wrap jumps over this share of the sensor's range, and other steps move by less than the second.
_JUMP, _STRIDE = 0.75, 0.25
_EARLY = 60


@dataclass(frozen=True)
class Circle:
    """Two sensors that are the cosine and the sine of an angle, each in units of its own."""

    columns: list[int]
    centre: Array
    radii: Array

    def phase(self, observations: Array) -> Array:
        cosine, sine = ((observations[:, self.columns] - self.centre) / self.radii).T
        return np.arctan2(sine, cosine)

    def readings(self, phase: Array) -> Array:
        return self.centre + self.radii * np.column_stack([np.cos(phase), np.sin(phase)])


@dataclass(frozen=True)
class Dial:
    """One sensor that runs from `low` over one `turn`, and then starts again."""

    columns: list[int]
    low: float
    turn: float

    def phase(self, observations: Array) -> Array:
        return (observations[:, self.columns[0]] - self.low) * 2 * np.pi / self.turn

    def readings(self, phase: Array) -> Array:
        return self.low + self.turn * (phase[:, None] / (2 * np.pi) % 1)


@dataclass(frozen=True)
class Angles:
    """An opened observation has the `plain` sensors, and then each angle less its middle."""

    plain: list[int]
    found: tuple[Circle | Dial, ...] = ()
    middles: tuple[float, ...] = ()

    @classmethod
    def none(cls, sensors: int) -> "Angles":
        return cls(list(range(sensors)))

    @classmethod
    def of(cls, steps: Transitions) -> "Angles":
        seen, found = steps.observations, list[Circle | Dial]()
        plain, moving = list(range(seen.shape[1])), np.flatnonzero(varying(steps.changes)).tolist()
        for columns in map(list, [*combinations(moving, 2), *combinations(moving, 1)]):
            if set(columns) <= set(plain):
                angle = _circle(seen, columns) if len(columns) == 2 else _dial(steps, columns)
                if angle:
                    found.append(angle)
                    plain = [column for column in plain if column not in columns]
        early = seen[steps.ages < _EARLY]
        middles = (float(np.angle(np.exp(1j * each.phase(early)).mean())) for each in found)
        return cls(plain, tuple(found), tuple(middles))

    @property
    def circles(self) -> int:
        return sum(isinstance(angle, Circle) for angle in self.found)

    @property
    def columns(self) -> list[list[int]]:
        """The sensors behind each opened value."""
        return [*([column] for column in self.plain), *(angle.columns for angle in self.found)]

    def opened(self, observations: Array) -> Array:
        turns = zip(self.found, self.middles, strict=True)
        phases = [_principal(angle.phase(observations) - middle) for angle, middle in turns]
        return np.column_stack([observations[:, self.plain], *phases]) if phases else observations

    def closed(self, opened: Array) -> Array:
        if not self.found:
            return opened
        observations = np.empty((len(opened), sum(map(len, self.columns))))
        observations[:, self.plain], phases = np.split(opened, [len(self.plain)], axis=1)
        for angle, middle, phase in zip(self.found, self.middles, phases.T, strict=True):
            observations[:, angle.columns] = angle.readings(phase + middle)
        return observations

    def changes(self, before: Array, after: Array) -> Array:
        """Between two observations, in opened values. An angle takes the shorter way round."""
        changes = self.opened(after) - self.opened(before)
        changes[:, len(self.plain) :] = _principal(changes[:, len(self.plain) :])
        return changes

    @property
    def dials(self) -> Array:
        """(2, sensors): each dial's lowest reading and its turn, and zeros for other sensors."""
        dials = np.zeros((2, sum(map(len, self.columns))))
        for dial in (angle for angle in self.found if isinstance(angle, Dial)):
            dials[:, dial.columns[0]] = dial.low, dial.turn
        return dials

    def unwound(self, steps: Transitions) -> Transitions:
        """The same steps, but a dial that wraps round within one goes on past its end."""
        turns = self.dials[1]
        wraps = np.round(steps.changes / np.where(turns, turns, np.inf))
        return replace(steps, next_observations=steps.next_observations - wraps * turns)

    def opened_steps(self, steps: Transitions) -> Transitions:
        if not self.found:
            return steps
        now = self.opened(steps.observations)
        following = now + self.changes(steps.observations, steps.next_observations)
        return replace(steps, observations=now, next_observations=following)


def _principal(phase: Array) -> Array:
    return (phase + np.pi) % (2 * np.pi) - np.pi


def _circle(observations: Array, columns: list[int]) -> Circle | None:
    """The ellipse  a x² + b y² + c x + d y + e = 0  that fits best, if the points lie on it."""
    scaling = standardising(observations[:, columns])
    points = scaling(observations[:, columns])
    terms = np.column_stack([points**2, points, np.ones(len(points))])
    squares, slopes, constant = np.split(np.linalg.eigh(terms.T @ terms)[1][:, 0], [2, 4])
    with np.errstate(all="ignore"):
        centre = -slopes / (2 * squares)
        radii = np.sqrt((squares @ centre**2 - constant) / squares)
        distances = np.abs(np.linalg.norm((points - centre) / radii, axis=1) - 1)
    if not np.quantile(distances, 0.9) < _ROUND:
        return None
    circle = Circle(columns, scaling.inverse(centre), radii * np.diag(scaling.inverse.matrix))
    # Any smooth curve lies near a short arc of some ellipse, and so do a switch's few values.
    sectors = np.unique(np.round(10 * circle.phase(observations)))
    return circle if len(sectors) >= 10 * _LEAST_ARC else None


def _dial(steps: Transitions, columns: list[int]) -> Dial | None:
    values, changes = steps.observations[:, columns[0]], steps.changes[:, columns[0]]
    sizes = np.abs(changes) / (np.ptp(values) or np.inf)
    jumps = sizes > _JUMP
    if not (jumps.any() and jumps.mean() < _STRIDE and sizes[~jumps].max() < _STRIDE):
        return None
    # Over a jump the sensor moves about as it did a step before, less one turn.
    before = np.where(steps.first_rows | np.roll(jumps, 1), 0, np.roll(changes, 1))
    turn = max(float(np.median(np.abs(changes - before)[jumps])), float(np.ptp(values)))
    return Dial(columns, float(values.min() + values.max() - turn) / 2, turn)
