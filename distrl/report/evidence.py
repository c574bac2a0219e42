"""What fresh episodes show, counted so that playing a start again adds no weight and hides nothing.

`distrl evaluate` prints these figures for its own episodes, and the report for all that were kept.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from distrl.core import tracking
from distrl.core.actions import ActionSet
from distrl.core.transitions import Transitions
from distrl.store.evaluations import Evaluation, Played, PlayedBaseline
from distrl.store.manifests import StoredTask

CONFIDENCE = 0.95

Track = Mapping[str, float | str]
# The steps of a whole episode, and whether it failed.
Trace = tuple[Transitions, bool]


@dataclass(frozen=True)
class Sample:
    """What counts as one episode: the different ways in which one start has played out.

    A rig may play a start differently each time. The return is then their mean, and a failure in
    any of them is a failure. `starts` has several members if they all played out the very same.
    """

    starts: list[tuple[int, int]]
    plays: list[Played]

    def mean(self, figure: str) -> float:
        return float(np.mean([getattr(each.outcome, figure) or 0 for each in self.plays]))

    @property
    def failed(self) -> bool:
        return any(each.outcome.failed for each in self.plays)


def distinct(played: Iterable[Played]) -> list[Played]:
    """Of identical episodes, the one that was judged worst."""
    kept = dict[bytes, Played]()
    for each in sorted(played, key=lambda each: (not each.outcome.failed, each.outcome.score)):
        kept.setdefault(each.digest, each)
    return list(kept.values())


def _by_start(played: Iterable[Played]) -> dict[tuple[int, int], list[Played]]:
    found = dict[tuple[int, int], list[Played]]()
    for each in played:
        found.setdefault(each.start, []).append(each)
    return found


def samples(played: Iterable[Played], finite: bool) -> list[Sample]:
    """Identical starts count as one, except that on a `finite` task some are alike by chance."""
    each = [Sample([start], distinct(plays)) for start, plays in _by_start(played).items()]
    merged = dict[frozenset[bytes], Sample]()
    for sample in each:
        key = frozenset(play.digest for play in sample.plays)
        earlier = merged.get(key, Sample([], []))
        merged[key] = Sample(earlier.starts + sample.starts, distinct(earlier.plays + sample.plays))
    return each if finite and len(merged) > 1 else list(merged.values())


def interval(values: Sequence[float]) -> dict[str, Any]:
    """The `mean`, and the ends of Student's interval for it. One value has none."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return {"mean": mean, "low": None, "high": None}
    half = float(stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * stats.sem(values))
    return {"mean": mean, "low": mean - half, "high": mean + half}


def outcomes(counted: Sequence[Sample]) -> dict[str, Any]:
    """`failure_limit` is the upper end of Clopper and Pearson's interval for a failure's chance."""
    returns = [sample.mean("episode_return") for sample in counted]
    failures, mean = sum(sample.failed for sample in counted), interval(returns)
    has_goal = any(each.outcome.reached is not None for s in counted for each in s.plays)
    return {
        "mean_return": mean["mean"],
        "low": mean["low"],
        "high": mean["high"],
        "returns": returns,
        "episodes": len(counted),
        "failures": failures,
        "failure_limit": stats.binomtest(failures, len(counted)).proportion_ci(CONFIDENCE).high,
        "success_rate": float(np.mean([s.mean("reached") for s in counted])) if has_goal else None,
    }


@dataclass(frozen=True)
class Comparison:
    """The policy's episodes and a baseline's, start by start."""

    baseline: PlayedBaseline
    ours: list[Sample]
    theirs: list[Sample]

    @cached_property
    def gains(self) -> list[float]:
        pairs = zip(self.ours, self.theirs, strict=True)
        return [ours.mean("score") - theirs.mean("score") for ours, theirs in pairs]

    @cached_property
    def gain(self) -> dict[str, Any]:
        return interval(self.gains) | {"episodes": len(self.gains)}

    @cached_property
    def sides(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return outcomes(self.ours), outcomes(self.theirs)


@dataclass(frozen=True)
class Evidence:
    """From evaluations of one policy on one version of a task."""

    evaluations: Sequence[Evaluation]
    finite: bool

    @cached_property
    def samples(self) -> list[Sample]:
        return samples((e for each in self.evaluations for e in each.by("policy")), self.finite)

    @cached_property
    def outcomes(self) -> dict[str, Any]:
        return outcomes(self.samples)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """One for each baseline that has played, in the order in which they first did."""
        baselines = dict[str, tuple[PlayedBaseline, list[Played]]]()
        for each in self.evaluations:
            if (baseline := each.manifest.baseline) and (played := list(each.by("baseline"))):
                baselines.setdefault(baseline.fingerprint, (baseline, []))[1].extend(played)
        return [self._compared(*each) for each in baselines.values()]

    def _compared(self, baseline: PlayedBaseline, played: list[Played]) -> Comparison:
        theirs = _by_start(played)
        ours = [sample for sample in self.samples if theirs.keys() & sample.starts]
        beside = [
            Sample(s.starts, distinct(e for start in s.starts for e in theirs.get(start, [])))
            for s in ours
        ]
        return Comparison(baseline, ours, beside)


def traces(counted: Iterable[Sample]) -> list[Trace]:
    return [(each.steps, each.outcome.failed) for sample in counted for each in sample.plays]


def responses(
    episodes: Iterable[Trace], task: StoredTask, sensor: str, set_point: float | str
) -> list[tracking.Response]:
    column, found = task.sensor_names.index, list[tracking.Response]()
    for steps, failed in episodes:
        values = np.vstack([steps.observations[:1], steps.next_observations])[:, column(sensor)]
        if isinstance(set_point, str):
            wanted = steps.observations[:, column(set_point)]
        else:
            wanted = np.full(len(steps), set_point)
        found += tracking.responses(values, wanted, failed)
    return found


def control_figures(
    controllers: Sequence[Sequence[Trace]], task: StoredTask, action_set: ActionSet, track: Track
) -> list[dict[str, Any]]:
    """For each controller, how it tracked and how it used the controls."""
    found: list[dict[str, Any]] = []
    for episodes in controllers:
        actions = [steps.actions for steps, _ in episodes]
        moved = tracking.movement(actions, action_set)
        found.append(
            {
                "tracking": [],
                "saturation": tracking.saturation(np.vstack(actions), action_set),
                "movement": moved,
                "action_movement": None if None in moved else float(np.mean(np.array(moved))),
            }
        )
    for sensor, set_point in track.items():
        played = [responses(episodes, task, sensor, set_point) for episodes in controllers]
        # All share the narrowest band, so that no controller gains by stirring up the noise.
        noise = min(map(tracking.noise, played), default=0.0)
        for own, each in zip(found, played, strict=True):
            row: dict[str, Any] = {"sensor": sensor, "set_point": set_point}
            row |= tracking.figures(each, noise)
            for key in ("settling_time", "worst_settling_time"):
                row[key] = row[key] and row[key] * (task.step_seconds or 1)
            units = {"unit": task.units.get(sensor), "time_unit": time_unit(task)}
            own["tracking"].append(row | {"noise": noise} | units)
    return found


def time_unit(task: StoredTask) -> str:
    return "s" if task.step_seconds else "steps"
