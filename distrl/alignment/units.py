"""Find paired sensors' scales and zeros: those under which the source's machine predicts best.

Spreads and means change with the physics, so they are only a first guess. What pins the units down
is what does not change, such as a speed being its position's rate, a joint's stop and the floor.
"""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.known import Known
from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine, standardising
from distrl.core.arrays import Array
from distrl.core.regression import ridge, with_constant
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions

_ROWS = 140
# The first steps of an episode lie near the same states in both tasks, wherever they drift later.
_EARLY = 60
# A error under this share of a typical change counts as none.
_FLOOR = 0.02
_PULL, _NUDGE = 0.1, 0.03
# Units may be the source's own if they come this near, as a share of scale and of spread.
_NEAR = 0.35
# A sensor's starts and endings are landmarks if they scatter by under this share of their distance.
_CLEAR, _FEWEST_ENDINGS = 0.15, 3
# A machine blurs the jump of a dial, and those few errors would outweigh all the others.
_LARGEST_DIAL_ERROR = 0.15
_SLOWER_WITH_ANGLES = 4
_STEP_SIZES = (0, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class Fitted:
    """A pairing of the task graphs, with its units.

    Attributes:
        unknowns: each source sensor's log scale, then each one's offset, both beyond the first
            guess; and last the log of each source control's strength.
        errors: (rows, source sensors + 1); of each change and of the reward, as shares of their
            usual sizes. A sensor that has no partner has an error of 1.
        own_units: a mask of the sensors that are taken to have the source's very units.
    """

    pairing: Array
    unknowns: Array
    errors: Array
    own_units: Array | bool = False

    @property
    def error(self) -> float:
        return error_of(self.errors)


def error_of(errors: Array) -> float:
    """A geometric mean, so that an exact relation counts for much. Two sensors that both stand
    still would agree in any two tasks, and are left out."""
    usual = errors.mean(0).clip(max=1)
    return float(np.exp(np.log(usual[usual > 0] + _FLOOR).mean())) if usual.any() else 1.0


class Units:
    """For one source, and the random `steps` of one target. Both have continuous controls.

    One of the target's steps is taken to last `rate` of the source's.
    """

    def __init__(
        self, known: Known, steps: Transitions, action_set: ActionSet, rate: float, seed: int
    ) -> None:
        source, rng, self._known, self.rate = known.source, generator(seed), known, rate
        self._ours, self._theirs = _Scales.of(steps), _Scales.of(known.probe)
        # The machine's reward leaves out the terminal reward for ending.
        running = steps[steps.going_on]
        self._rows = running[rng.permutation(len(running))[:_ROWS]]
        self._controls = action_set.features(self._rows.actions)
        self._to_actions = standardising(np.array(source.action_set.bounds)).inverse
        self._sensors = steps.observations.shape[1], known.probe.observations.shape[1]
        self._probed = known.probe.observations
        self._fills: dict[bytes, Affine] = {}

    def apparent_rate(self, pairing: Array) -> float:
        """How many times faster than the source's the paired sensors cross their spreads."""
        ours, theirs = np.nonzero(pairing[: self._sensors[0], : self._sensors[1]])
        with np.errstate(all="ignore"):
            ratios = self._ours.paces[ours] / self._ours.spreads[ours]
            ratios *= self._theirs.spreads[theirs] / self._theirs.paces[theirs]
        usable = ratios[np.isfinite(ratios) & (ratios > 0)]
        return float(np.median(usable)) if usable.size else 1.0

    def guess(self, pairing: Array, like: Fitted | None = None) -> Fitted:
        """Without fitting. Pairs that are also in `like` take their units from it."""
        unknowns = np.zeros(self._sensors[1] + pairing.shape[1] - 1)
        if like:
            same = (pairing == like.pairing).all(0)[:-1]
            unknowns = like.unknowns * np.concatenate([same[: self._sensors[1]], same])
        return Fitted(pairing, unknowns, np.abs(self._errors(pairing, unknowns[None])[0]))

    def refined(self, fitted: Fitted, iterations: int, held: Array | bool = False) -> Fitted:
        """By reweighted Gauss-Newton steps on the sum of the logs of the mean absolute errors.

        `held` is a mask of the sensors whose units stay as they are.
        """
        pairing, unknowns = fitted.pairing, fitted.unknowns
        settled = np.flatnonzero(np.tile(self._switches(pairing) | held, 2))
        # An angle's zero starts far off, since the middle of its readings says little about it.
        for _ in range(iterations * (_SLOWER_WITH_ANGLES if self._known.angles.found else 1)):
            nudged = np.vstack([unknowns, unknowns + _NUDGE * np.eye(len(unknowns))])
            errors, *others = self._errors(pairing, nudged)
            slopes = ((others - errors) / _NUDGE).reshape(len(unknowns), -1)
            slopes[settled] = 0
            usual = np.abs(errors).mean(0) + _FLOOR
            weighted = slopes / ((np.abs(errors) + usual / 3) * usual * len(errors)).ravel()
            curvature = weighted @ slopes.T + 2 * _PULL * np.eye(len(unknowns))
            step = np.linalg.solve(curvature, weighted @ errors.ravel() + 2 * _PULL * unknowns)
            step[settled] = 0
            tried = unknowns - np.outer(_STEP_SIZES, step)
            sizes = np.abs(self._errors(pairing, tried))
            costs = np.log(sizes.mean(1) + _FLOOR).sum(1) + _PULL * (tried**2).sum(1)
            unknowns, fitted = (
                tried[best := costs.argmin()],
                Fitted(pairing, tried[best], sizes[best]),
            )
        return fitted

    def unconverted(self, fitted: Fitted) -> Fitted:
        """With a scale of 1 and an offset of 0 for every sensor."""
        return replace(self._with_units(fitted, 1, 0), own_units=True)

    def anchored(self, fitted: Fitted) -> Fitted | None:
        """With units that put the target's starts and endings on the source's, for each sensor
        that has a clear place for both, such as a height. It is None if they are there already.

        The dynamics cannot tell other units from other physics, but the ground stays where it is.
        """
        pairs = fitted.pairing[: self._sensors[0], : self._sensors[1]]
        (first, last), (start, end) = self._ours.landmarks @ pairs, self._theirs.landmarks
        scales, offsets = self.conversions(fitted.pairing, fitted.unknowns)
        astray = np.abs(scales * last + offsets - end) > _CLEAR * np.abs(end - start)
        if not (held := astray & ((last - first) * (end - start) > 0)).any():
            return None
        scales = np.divide(end - start, last - first, out=scales, where=held)
        offsets = np.where(held, start - scales * first, offsets)
        return self.refined(self._with_units(fitted, scales, offsets), 3, held)

    def _with_units(self, fitted: Fitted, scales: Array | int, offsets: Array | int) -> Fitted:
        pairing, unknowns, count = fitted.pairing, fitted.unknowns.copy(), self._sensors[1]
        unknowns[:count] += np.log(scales / self.conversions(pairing, unknowns)[0])
        missing = offsets - self.conversions(pairing, unknowns)[1]
        unknowns[count : 2 * count] += missing / self._theirs.spreads.clip(1e-30)
        return Fitted(pairing, unknowns, np.abs(self._errors(pairing, unknowns[None])[0]))

    def near_own_units(self, fitted: Fitted) -> Array:
        (scales, offsets), seen = self.conversions(fitted.pairing, fitted.unknowns), self._probed
        shifts = np.abs(offsets + (scales - 1) * seen.mean(0))
        return (np.abs(np.log(scales)) < _NEAR) & (shifts <= _NEAR * seen.std(0))

    def conversions(self, pairing: Array, unknowns: Array) -> tuple[Array, Array]:
        """Source sensor = scale × (its partner, with the pairing's sign) + offset."""
        pairs, count = pairing[: self._sensors[0], : self._sensors[1]], self._sensors[1]
        ours, theirs = self._ours, self._theirs
        paces = ours.paces @ np.abs(pairs), ours.spreads @ np.abs(pairs)
        # A sensor that never moves within an episode can only be scaled by its spread.
        moving = (paces[0] > 0) & (theirs.paces > 0)
        first = np.where(moving, self.rate * theirs.paces, theirs.spreads) / np.where(
            moving, *paces
        ).clip(1e-30)
        scales = np.where(pairs.any(0) & (paces[1] > 0), first, 1).clip(1e-30)
        switches, throws = self._switches(pairing), ours.throws @ np.abs(pairs)
        scales = np.where(switches, theirs.throws / throws.clip(1e-30), scales)
        scales = scales * np.exp(unknowns[..., :count].clip(-20, 20))
        shifts = theirs.spreads * unknowns[..., count : 2 * count]
        here = np.where(switches, ours.midpoints @ pairs, ours.centres @ pairs)
        return scales, np.where(switches, theirs.midpoints, theirs.centres) + shifts - here * scales

    def _switches(self, pairing: Array) -> Array:
        """A mask of the source's two-valued sensors, such as contacts, whose partner is one too.

        Their values give their units exactly, while a fit would have only the few steps that trip.
        """
        pairs = pairing[: self._sensors[0], : self._sensors[1]]
        return (self._ours.throws @ np.abs(pairs) > 0) & (self._theirs.throws > 0)

    def transform(self, fitted: Fitted) -> InvertibleAffine:
        """From the target's observations to the source's, and back for those with a partner."""
        pairs = fitted.pairing[: self._sensors[0], : self._sensors[1]]
        scales, offsets = self.conversions(fitted.pairing, fitted.unknowns)
        scales, offsets = (
            np.where(fitted.own_units, 1, scales),
            np.where(fitted.own_units, 0, offsets),
        )
        # An exact inverse, so that it holds true zeros for what is not paired.
        paired, back = Affine(pairs * scales, offsets), (pairs / scales).T
        filled = paired.then(self._fill(pairs))
        return InvertibleAffine(filled.matrix, filled.offset, Affine(back, -offsets @ back))

    def _fill(self, pairs: Array) -> Affine:
        """Sensors without a partner are predicted from the others, as in the source's samples."""
        paired = np.abs(pairs).sum(0) > 0
        if (key := paired.tobytes()) not in self._fills:
            whole = np.eye(len(paired) + 1, len(paired))
            if not paired.all():
                seen = self._known.angles.opened(self._known.source.samples.observations)
                scores = standardising(seen).then(Affine.linear(np.diag(paired * 1.0)))
                fit = ridge(with_constant(scores(seen)), seen, 1e-3 * len(seen), np.ones(len(seen)))
                predicted = scores.then(Affine(fit[:-1], fit[-1]))
                whole = np.where(paired, whole, np.vstack([predicted.matrix, predicted.offset]))
            self._fills[key] = Affine(whole[:-1], whole[-1])
        return self._fills[key]

    def _errors(self, pairing: Array, unknowns: Array) -> Array:
        """(unknowns, rows, source sensors + 1). They are measured in the target's own units, so
        nothing is gained by shrinking a sensor."""
        rows, (ours, theirs) = self._rows, self._sensors
        pairs, shape = pairing[:ours, :theirs], (len(unknowns), len(rows), -1)
        scales, offsets = (each[:, None] for each in self.conversions(pairing, unknowns))
        seen = self._fill(pairs)(rows.observations @ pairs * scales + offsets)
        strengths = np.exp(unknowns[:, None, 2 * theirs :].clip(-20, 20))
        controls = self._controls @ pairing[ours:-1, theirs:-1] * strengths
        actions = self._to_actions(controls).reshape(len(unknowns) * len(rows), -1)
        expected = self._known.expected(seen.reshape(-1, theirs), actions, self.rate).reshape(shape)
        paces = self._ours.paces @ np.abs(pairs)
        changes = (expected[..., :-1] / scales - rows.changes @ pairs) / paces.clip(1e-30)
        # A sensor that stands still is right if its partner does, and wrong otherwise.
        changes = np.where(paces > 0, changes, ~pairs.any(0) | (self._theirs.paces > 0))
        rewards = _centred(expected[..., -1:]) - _centred(rows.rewards[:, None])
        if (angles := self._known.angles).circles < len(angles.found):
            turns = changes[..., len(angles.plain) :]
            turns.clip(-_LARGEST_DIAL_ERROR, _LARGEST_DIAL_ERROR, out=turns)
        return np.concatenate([changes, rewards], axis=-1).clip(-100, 100)


@dataclass(frozen=True)
class _Scales:
    """Each sensor's middle and spread early in an episode, and the usual size of its change.

    `throws` holds the distance between a switch's two values, and 0 for any other sensor.
    `midpoints` lie halfway between each sensor's extremes.
    """

    centres: Array
    spreads: Array
    paces: Array
    throws: Array
    midpoints: Array
    landmarks: Array

    @classmethod
    def of(cls, steps: Transitions) -> "_Scales":
        early = steps.observations[steps.ages < _EARLY]
        seen = np.vstack([steps.observations, steps.next_observations])
        low, high = seen.min(0), seen.max(0)
        throws = (high - low) * ((seen == low) | (seen == high)).all(0)
        centres = np.median(early, axis=0)
        return cls(
            centres,
            _deviation(early),
            _deviation(steps.changes),
            throws,
            (low + high) / 2,
            _landmarks(steps),
        )


def _landmarks(steps: Transitions) -> Array:
    """(2, sensors): where episodes start and where they end, or zeros where that is unclear."""
    places = steps.observations[steps.first_rows], steps.next_observations[steps.terminated]
    if len(places[1]) < _FEWEST_ENDINGS:
        return np.zeros((2, places[0].shape[1]))
    middles = np.array([np.median(each, axis=0) for each in places])
    scatter = sum(np.median(np.abs(p - m), axis=0) for p, m in zip(places, middles, strict=True))
    return middles * (scatter < _CLEAR * np.ptp(middles, axis=0))


def _deviation(values: Array) -> Array:
    return np.abs(values - np.median(values, axis=0)).mean(0)


def _centred(values: Array) -> Array:
    values = values - values.mean(-2, keepdims=True)
    return values / np.abs(values).mean(-2, keepdims=True).clip(1e-12)
