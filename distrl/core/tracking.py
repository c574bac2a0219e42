"""How closely a sensor follows its set point. `docs/results.md` gives the definitions.

Overshoot and settling time are python-control's `step_info` of the sensor less its first value,
with the set point as the final value. Times are in steps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array

# A set point that is held for fewer steps is a ramp or a wave, and has no step response.
_SHORTEST_HOLD = 5
# The settling band, as a share of the step and in standard deviations of the noise.
_BAND, _NOISE_BAND = 0.02, 4.0
# A step is too small to measure below these: in deviations of the noise, as a share of the median
# step, and as a share of the set point, which is far above the rounding of 32 bits.
_LEAST_IN_NOISE, _LEAST_OF_USUAL, _LEAST_OF_SET_POINT = 10.0, 0.05, 1e-5
# The share of a response, at its end, that is its steady state.
_STEADY = 0.1
# Enough earlier values to predict an offset, a decay and an oscillation.
_LAGS = 4
# A control is saturated within this share of its range from a bound, which tanh never reaches.
_SATURATED = 0.01


@dataclass(frozen=True)
class Response:
    """A sensor's `values` from the moment at which the set point took its value.

    It has `failed` if its episode ended in a failure before the set point changed again.
    """

    values: Array
    set_point: float
    failed: bool = False

    @property
    def step(self) -> float:
        return float(self.set_point - self.values[0])

    @property
    def errors(self) -> Array:
        return self.values - self.set_point

    @property
    def held(self) -> bool:
        return len(self.values) > _SHORTEST_HOLD

    @property
    def overshoot(self) -> float:
        """How far it went past the set point, in percent of the step."""
        return max(0.0, 100 * float((self.errors / self.step).max()))

    def settling_time(self, noise: float = 0.0) -> float:
        """When it entered the band for good. It is infinite unless its steady state lies inside."""
        band = max(_BAND * abs(self.step), _NOISE_BAND * noise)
        settled = int(np.flatnonzero(np.abs(self.errors) >= band).max(initial=-1)) + 1
        return np.inf if self.failed or settled > len(self.values) - self._steady else settled

    @property
    def steady_error(self) -> float:
        return float(abs(self.errors[-self._steady :].mean()))

    @property
    def _steady(self) -> int:
        return max(2, round(_STEADY * len(self.values)))


def responses(values: Array, set_points: Array, failed: bool = False) -> Iterator[Response]:
    """One for each value of an episode's set point.

    `set_points` are those before each of its steps, and `values` also has the one after the last.
    """
    changes = np.flatnonzero(np.diff(set_points)) + 1
    for first, end in pairwise([0, *changes, len(set_points)]):
        yield Response(
            values[first : end + 1], float(set_points[first]), failed and end == len(set_points)
        )


def noise(found: Sequence[Response]) -> float:
    """The standard deviation of what the latest values do not predict, in the responses' second
    halves. A regression predicts a controller's ringing or chatter, so that is not noise."""
    halves = [each.values[len(each.values) // 2 :] for each in found]
    windows = [
        np.lib.stride_tricks.sliding_window_view(half - half.mean(), _LAGS + 1)
        for half in halves
        if len(half) > _LAGS
    ]
    if sum(map(len, windows)) < 3 * _LAGS:
        return 0.0
    rows = np.vstack(windows)
    earlier, latest = rows[:, :-1], rows[:, -1]
    residuals = latest - earlier @ np.linalg.lstsq(earlier, latest)[0]
    # The median absolute deviation, scaled to a normal distribution's standard deviation.
    return 1.4826 * float(np.median(np.abs(residuals)))


def measurable(found: Sequence[Response], noise: float) -> list[Response]:
    """Those whose step is held, and is large enough to divide by."""
    held = [each for each in found if each.held or (each.failed and len(each.values) > 1)]
    usual = float(np.median([abs(each.step) for each in held] or [0]))
    least = max(_LEAST_IN_NOISE * noise, _LEAST_OF_USUAL * usual)
    return [r for r in held if abs(r.step) > max(least, _LEAST_OF_SET_POINT * abs(r.set_point))]


def figures(found: Sequence[Response], noise: float) -> dict[str, float | None]:
    """The figures of one controller. Those that no response can give are None.

    The overshoot is weighted by the steps' sizes, or the smallest would decide it. The settling
    time is a median, so that responses that never settle count against it.
    """
    steps = measurable(found, noise)
    overshoots, times = [r.overshoot for r in steps], [r.settling_time(noise) for r in steps]
    sizes = [abs(each.step) for each in steps]
    steady = [each.steady_error for each in found if each.held and not each.failed]
    values = {
        "overshoot": np.average(overshoots, weights=sizes) if steps else np.nan,
        "worst_overshoot": max(overshoots, default=np.nan),
        "settling_time": np.median(times or [np.nan]),
        "worst_settling_time": max(times, default=np.nan),
        "steady_error": np.mean(steady or [np.nan]),
        "mean_error": np.abs(np.concatenate([each.errors[1:] for each in found])).mean(),
    }
    return {key: float(value) if np.isfinite(value) else None for key, value in values.items()} | {
        "responses": len(steps),
        "unsettled": int(np.isinf(times).sum()),
    }


def saturation(actions: Array, action_set: ActionSet) -> list[float | None]:
    """For each control, the share of the steps that it spent at a bound. None if it is discrete."""
    low, high = action_set.bounds
    shares = (np.minimum(actions - low, high - actions) <= _SATURATED * (high - low)).mean(0)
    pairs = zip(shares.tolist(), action_set.controls, strict=True)
    return [None if control.discrete else share for share, control in pairs]


def movement(episodes: Sequence[Array], action_set: ActionSet) -> list[float | None]:
    """For each control, the mean share of its range by which it moved in a step."""
    moves = np.vstack([action_set.gaps(actions[1:], actions[:-1]) for actions in episodes])
    return moves.mean(0).tolist() if len(moves) else [None] * len(action_set.controls)
