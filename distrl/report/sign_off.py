"""What an engineer needs before putting a run's policy on the plant."""

from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distrl.core import tracking
from distrl.core.affine import Affine
from distrl.core.episodes import BASELINE
from distrl.core.transitions import Transitions
from distrl.policies.program import program_of
from distrl.policies.ranges import seen_range
from distrl.report import evidence, figures, wording
from distrl.report.evidence import Comparison, Evidence, Trace, Track
from distrl.report.robustness import robustness
from distrl.report.verdict import Case
from distrl.store.manifests import StoredTask
from distrl.store.policies import StoredPolicy
from distrl.store.runs import read_table
from distrl.store.steps import table_steps
from distrl.store.tasks import task_hash
from distrl.store.timing import read_timing

_EPISODES_SHOWN, _RESPONSES_SHOWN, _MOST_TRACES = 3, 20, 12
# An export writes a missing limit as a number far beyond this one.
_UNLIMITED = 1e299


def sign_off(folder: Path) -> dict[str, Any]:
    case = Case.of(folder)
    stored, summary = case.policy, case.summary
    controllers = _fresh_episodes(case) or _own_episodes(folder, summary)
    program = program_of(stored.actor, stored.spaces, stored.max_change, **stored.learned())
    kept = case.kept_baseline
    return {
        "case": case,
        "verdict": case.verdict(),
        "paired": [figures.paired(each.gains, each.gain) for each in case.own.comparisons],
        "tracking": _tracking(stored, controllers, case.own),
        "robustness": robustness(folder, case.apart),
        "envelope": _envelope(stored, program, controllers.get("baseline" if kept else "policy")),
        "task_hash": task_hash(stored.task),
        "needs_baseline": program["with_baseline"],
        "gains": None if kept else _gains(stored, program),
        "timing": read_timing(folder),
    }


def _fresh_episodes(case: Case) -> dict[str, list[Trace]]:
    """By controller, the chosen one first. Starts that all have played come first in each."""
    own = case.own
    if case.kept_baseline and own.samples:
        return {"baseline": evidence.traces(own.samples)}
    shared = {s.starts[0] for each in own.comparisons for s in each.ours}
    sides = {"policy": sorted(own.samples, key=lambda sample: sample.starts[0] not in shared)}
    for number, each in enumerate(own.comparisons, 1):
        name = f"baseline {number}: {each.baseline.name}" if own.comparisons[1:] else "baseline"
        sides[name] = each.theirs
    return {name: evidence.traces(counted) for name, counted in sides.items() if counted}


def _own_episodes(folder: Path, summary: dict[str, Any]) -> dict[str, list[Trace]]:
    """The whole episodes by which the run chose, the latest first."""
    steps, episodes = read_table(folder, "steps"), read_table(folder, "episodes")
    whole = episodes["ending"].isin(["terminated", "truncated"])
    tried = episodes[(episodes["purpose"] == "race") & ~episodes["brought"] & whole]
    names = {BASELINE: "baseline"}
    if summary["chosen_kind"] != "baseline":
        names = {summary["chosen"]: "policy"} | names
    found = dict[str, list[Trace]]()
    for candidate, name in names.items():
        for number in tried.loc[tried["contestant"] == candidate, "episode"][::-1]:
            rows = table_steps(steps[steps["episode"] == number])
            # A run does not record which terminations failed, so where any did, all are taken to.
            failed = bool(rows.terminated[-1] and summary.get("failures", True))
            found.setdefault(name, []).append((rows, failed))
    return found


def _tracking(
    stored: StoredPolicy, controllers: dict[str, list[Trace]], own: Evidence
) -> dict[str, Any] | None:
    if not controllers:
        return None
    task, action_set = stored.task, stored.spaces.action_set
    track = dict[str, float | str](task.set_points)
    controls = task.named_controls(len(action_set.controls))
    for each in own.evaluations:
        track |= each.manifest.track
    # An earlier format may have stored other names than its task now gives.
    known = set(task.sensor_names)
    track = {k: v for k, v in track.items() if k in known and (v in known or isinstance(v, float))}
    found = evidence.control_figures(list(controllers.values()), task, action_set, track)
    clock = task.step_seconds or 1, f"time ({evidence.time_unit(task)})"
    cells, sensors = wording.tracking_cells(found), []
    for row in found[0]["tracking"]:
        sensor, noise = row["sensor"], row["noise"]
        steps = {
            name: tracking.measurable(
                evidence.responses(episodes, task, sensor, row["set_point"]), noise
            )[:_RESPONSES_SHOWN]
            for name, episodes in controllers.items()
        }
        images = figures.step_responses(steps, _label(task, sensor), *clock)
        sensors.append(row | {"cells": cells[sensor], "images": images})
    shown = {
        name: [
            np.hstack([steps.observations, steps.actions]) for steps, _ in each[:_EPISODES_SHOWN]
        ]
        for name, each in controllers.items()
    }
    labels = [_label(task, name) for name in (*task.sensor_names, *controls)]
    count = len(task.sensor_names)
    columns = [*range(count)[:_MOST_TRACES], *range(count, len(labels))[:_MOST_TRACES]]
    return {
        "headers": [
            f"{name} ({wording.counted(len(e), 'episode')})" for name, e in controllers.items()
        ],
        "sensors": sensors,
        "controls": wording.control_cells(controls, found),
        "traces": figures.traces(shown, {column: labels[column] for column in columns}, *clock),
        "worse": [text for each in own.comparisons for text in _worse(each, stored, track)],
    }


def _worse(comparison: Comparison, stored: StoredPolicy, track: Track) -> list[str]:
    """Where the policy's tracking is behind the baseline's on the same starts, since the return may
    not show it."""
    sides, sentences = [evidence.traces(comparison.ours), evidence.traces(comparison.theirs)], []
    found = evidence.control_figures(sides, stored.task, stored.spaces.action_set, track)
    for ours, other in zip(*(each["tracking"] for each in found), strict=True):
        units = {"overshoot": "%", "settling_time": ours["time_unit"], "steady_error": ours["unit"]}
        behind = []
        for key, unit in units.items() if ours["responses"] else ():
            own, its = (
                wording.in_unit(row[key] and float(f"{row[key]:.3g}"), unit)
                for row in (ours, other)
            )
            if other[key] is not None and ours[key] is None:
                behind.append(f"{key.replace('_', ' ')} (it does not settle)")
            elif other[key] is not None and ours[key] > other[key] and own != its:
                behind.append(f"{key.replace('_', ' ')} ({own} against {its})")
        if names := " and ".join(behind):
            sentences.append(f"On {ours['sensor']}, it is behind the baseline in {names}.")
    return sentences


def _label(task: StoredTask, name: str) -> str:
    return f"{name} ({task.units[name]})" if name in task.units else name


def _envelope(
    stored: StoredPolicy, program: dict[str, Any], tried: list[Trace] | None
) -> pd.DataFrame:
    """The lowest and highest values that the run saw, the exports' limits, and the policy's own."""
    own = np.full((2, stored.spaces.sensors), np.nan)
    if tried:
        own = seen_range(Transitions.concatenate([steps for steps, _ in tried]))
    limits = np.array([program["trusted_low"], program["trusted_high"]])
    limits[np.abs(limits) > _UNLIMITED] = np.nan
    names = [_label(stored.task, name) for name in stored.task.sensor_names]
    return pd.DataFrame(np.vstack([seen_range(stored.steps), limits, own]).T, names)


def _gains(stored: StoredPolicy, program: dict[str, Any]) -> dict[str, Any] | None:
    """A linear controller, as the exports compute it: a gain on each input, and an offset."""
    if stored.actor.kind != "linear" or any(program["activations"]):
        return None
    task = stored.task
    controls = task.named_controls(len(stored.spaces.action_set.controls))
    controller = reduce(Affine.then, (Affine(*map(np.array, layer)) for layer in program["layers"]))
    inputs: list[tuple[str, str | None]] = [(name, name) for name in task.sensor_names]
    slot = [*task.sensor_names, *controls]
    for age in range(1, 1 + program["state_size"] // (len(slot) + 1)):
        ago = f"{wording.counted(age, 'step')} ago"
        inputs += [
            *((f"{name}, {ago}", name) for name in slot),
            (f"1 if the episode had begun {ago}", None),
        ]
    inputs += [(f"the baseline's {name}", name) for name in controls] * program["with_baseline"]

    def cell(value: float, control: str, source: str | None) -> str:
        above, below = task.units.get(control, ""), task.units.get(source or "", "")
        return f"{value:.7g} {above}{f' per {below}' if below else ''}".replace("  ", " ").strip()

    rows = zip(
        [*inputs, ("1, for the offset", None)], [*controller.matrix, controller.offset], strict=True
    )
    return {
        "controls": controls,
        "rows": [
            [text, *(cell(gain, name, source) for gain, name in zip(gains, controls, strict=True))]
            for (text, source), gains in rows
            if gains.any()
        ],
        "bounds": [
            f"{_label(task, name)} from {low:.7g} to {high:.7g}"
            for name, low, high in zip(controls, *stored.spaces.action_set.bounds, strict=True)
        ],
    }
