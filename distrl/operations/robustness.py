"""The forecast of the returned policy's return and failures as the target changes."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Box

from distrl.agents.baseline_copy import ModelWithBaseline
from distrl.alignment.phi import Phi
from distrl.alignment.seeding import Inferred
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.errors import cause_of
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.dynamics.calibration import Calibration
from distrl.dynamics.rollouts import Played
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.states import states_of
from distrl.envs.actuators import PREFIX, has_actuators
from distrl.envs.noise import SENSOR
from distrl.envs.spaces import Spaces
from distrl.sources.discovery import actuator_ranges
from distrl.store.files import writing_to
from distrl.store.manifests import StoredTask
from distrl.store.runs import write_tables
from distrl.transfer.loop import Loop
from distrl.transfer.perturbations import (
    LONGEST_ROLLOUT,
    ClosedLoop,
    Outcomes,
    Perturbation,
    Sensitivity,
)

TABLE = "robustness"
_COLUMNS = {
    "parameter": str, "value": float, "inferred": bool, "unit": str,
    "return": float, "failure_chance": float, "novel": float,
}  # fmt: skip
GAIN, LAG, DELAY, NOISE = f"{PREFIX}gain", f"{PREFIX}lag", f"{PREFIX}delay", f"{SENSOR}noise"
# A code runs from -1 to 1. In a range that `add` found, these divide or multiply by up to 2.
_CODE_MOVES = np.array([-3, -2, -1, 1, 2, 3]) / 6
_GAINS, _LAGS = (0.5, 0.65, 0.8, 1.25, 1.5, 2.0), (0.2, 0.5, 0.8)
# In steps, and as shares of a sensor's spread in the real steps.
_DELAYS, _NOISES = (0.5, 1.0, 2.0, 3.0), (0.01, 0.03, 0.1, 0.3, 1.0)
_MOST_PARAMETERS, _MOST_SEPARATE_SENSORS, _SCREENED_STEPS, _LONGEST_DELAY = 10, 4, 500, 8
# The rollouts take about so many steps for each of the setting `learner_updates`.
_STEPS_PER_UPDATE, _EPISODES, _ROLLOUTS_PER_JOB = 200, (4, 16), 400


class Point(NamedTuple):
    """A row of the table. Without a perturbation, it is the target as it is."""

    parameter: str
    value: float
    unit: str = ""
    perturbation: Perturbation | None = None


def store_robustness(folder: Path, loop: Loop, task: StoredTask) -> None:
    """The run is whole without this table, so no fault is fatal."""
    try:
        write_tables(folder, {TABLE: robustness_table(loop, task)})
    except Exception as error:
        logging.getLogger("distrl").warning(
            "%s is finished, but has no forecast of its robustness: %s.", folder, cause_of(error)
        )


def remove_robustness(folder: Path) -> None:
    with writing_to(folder):
        (folder / f"{TABLE}.parquet").unlink(missing_ok=True)


def robustness_table(loop: Loop, task: StoredTask) -> pd.DataFrame:
    ledger, judge, workers = loop.ledger, loop.judge, loop.workers
    if not (
        ledger.env and judge and isinstance(model := judge.model, Simulator | ModelWithBaseline)
    ):
        return _table([], ["Its policy was never tried, so nothing could anchor a forecast."])
    closed = ClosedLoop(
        model.inner if isinstance(model, ModelWithBaseline) else model,
        loop.selection.leader().policy.within(judge.memory),
        judge.memory,
        ledger.starts(judge.memory)[::-1],
        np.ravel(getattr(ledger.env.env.unwrapped, "initial_action", 0.0)),
        model.baseline_copy if isinstance(model, ModelWithBaseline) else None,
    )
    spaces, notes = Spaces.from_description(task.spaces), list[str]()
    points = [*_of_actuators(task, spaces), *_of_sensors(task, spaces, ledger.steps)]
    if found := _own_family(loop):
        job = workers.submit(_with_family, closed, *found, ledger.experience, ledger.seed)
        closed, parameters, notes = job.result()
        points = parameters + points
    if not points:
        return _table([], ["The task has no parameter, delay or noise that could be varied."])

    moves = [Perturbation(), *(point.perturbation for point in points if point.perturbation)]
    figures, anchor = _anchored(loop, _outcomes(loop, closed, moves))
    own, moved = figures[0], iter(figures[1:])
    rows: list[tuple[Any, ...]] = [
        (name, value, not move, unit, *(next(moved) if move else own))
        for name, value, unit, move in points
    ]
    if novel := dict.fromkeys(row[0] for row in rows if row[-1] >= 0.5):
        notes.append(
            "At some values of these, most rollouts went beyond what the model knows, so check "
            f"them first: {', '.join(novel)}."
        )
    if not closed.simulator.endings:
        notes.append("The dynamics model has seen no episode terminate, so it foresees no failure.")
    return _table(rows, [anchor, *notes])


def _outcomes(loop: Loop, closed: ClosedLoop, moves: list[Perturbation]) -> Outcomes:
    workers, seed, steps = loop.workers, loop.ledger.seed, min(loop.ledger.horizon, LONGEST_ROLLOUT)
    affordable = _STEPS_PER_UPDATE * loop.methods.settings.learner_updates
    episodes = int(np.clip(affordable / len(moves) / steps, *_EPISODES))
    starts = np.resize(closed.starts, (episodes, closed.memory.size))
    shared, each = workers.share(replace(closed, starts=starts)), _ROLLOUTS_PER_JOB // episodes
    jobs = [
        workers.submit(ClosedLoop.play, shared, moves[first : first + each], generator(seed, TABLE))
        for first in range(0, len(moves), each)
    ]
    return Outcomes(*map(np.concatenate, zip(*(job.result() for job in jobs), strict=True)))


def _table(rows: list[tuple[Any, ...]], notes: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    table.attrs["notes"] = notes
    return table


def _around(name: str, own: float, unit: str, moved: dict[float, Perturbation]) -> list[Point]:
    """From the value that the task was given. Whatever else the plant has is in its machine."""
    return [Point(name, value, unit, moved.get(value)) for value in sorted({own, *moved})]


def _of_actuators(task: StoredTask, spaces: Spaces) -> Iterator[Point]:
    if not has_actuators(spaces.action_space):
        return
    gain, lag, delay = (float(task.kwargs.get(name, name == GAIN)) for name in (GAIN, LAG, DELAY))
    if gain and GAIN in actuator_ranges(spaces.action_set):
        yield from _around(GAIN, gain, "", {gain * g: Perturbation(gain=g) for g in _GAINS})
    # Two lags in a row act much like one whose time constant is the sum of theirs.
    lags = {round(1 - 1 / (1 / (1 - lag) + x / (1 - x)), 6): Perturbation(lag=x) for x in _LAGS}
    yield from _around(LAG, lag, "", lags)
    yield from _around(DELAY, delay, "steps", {delay + d: Perturbation(delay=d) for d in _DELAYS})


def _of_sensors(task: StoredTask, spaces: Spaces, steps: Transitions) -> Iterator[Point]:
    """A few sensors get noise one at a time, and more get it all at once."""
    names, space = np.array(task.sensor_names), spaces.observation_space
    if not (isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)):
        return
    measured, usual = ~np.isin(names, list(task.set_points.values())), task.kwargs.get(NOISE, 0)
    spreads, moving = steps.observations.std(0), measured & steps.changes.any(0)
    groups = [(f"{NOISE}.{n}", task.units.get(n, ""), names == n) for n in names[moving]]
    if len(groups) > _MOST_SEPARATE_SENSORS:
        groups = [(NOISE, "", measured & [f"{NOISE}.{n}" not in task.kwargs for n in names])]
    for name, unit, sensors in (group for group in groups if (group[2] & moving).any()):
        own, spread = float(task.kwargs.get(name, usual)), np.median(spreads[sensors & moving])
        values = (own + float(f"{share * spread:.2g}") for share in _NOISES)
        moved = {v: Perturbation(noise=sensors * np.sqrt(v**2 - own**2)) for v in values if v > own}
        yield from _around(name, own, unit, moved)


def _own_family(loop: Loop) -> tuple[Source, Phi] | None:
    """The workers' copy of the leading source that is the target's own system, and the map."""
    leader, tried = loop.selection.leader(), loop.choice.tried
    for each in sorted(tried.values(), key=lambda each: each.name not in leader.sources):
        phi = leader.phi if leader.phi and each.name in leader.sources else each.phi
        named = each.source.ranges.bounds.keys() - {GAIN, LAG, DELAY}
        if named and phi.trusted and not phi.bent:
            return each.shared, phi
    return None


def _with_family(
    closed: ClosedLoop, source: Source, phi: Phi, experience: Experience, seed: int
) -> tuple[ClosedLoop, list[Point], list[str]]:
    """A worker's job: the loop with what the family knows, points around the member that fits the
    target, and what to say of them."""
    simulator, ranges, rng = closed.simulator, source.ranges, generator(seed, "member")
    # A map's rate may only stand in for faster or slower physics, which a member can have too.
    as_given = Inferred(source, replace(phi, rate=1.0), experience)
    late, inferred, calibration = _best_delay(closed, as_given, rng)
    if phi.rate != 1 and not calibration.explained:
        return closed, [], [f"The parameters of {source.name} do not fit the target's pace."]
    code, hidden_of = calibration.fit.code, source.trained.machine.hidden_of
    sensitivity, real = Sensitivity.of(inferred, simulator.machine, late), inferred.real
    if not simulator.endings and source.trained.samples.terminated.any():
        samples = inferred.translation(rng).steps
        machine = replace(simulator.machine, ending_layers=sensitivity.machine.ending_layers)
        simulator = replace(simulator, machine=machine, endings=samples[samples.terminated])
    inputs = np.hstack(
        [states_of(simulator.machine, real), phi.actions.target.features(real.actions)]
    )
    inputs = rng.permutation(inputs)[:_SCREENED_STEPS]
    points, effects = dict[str, list[Point]](), dict[str, float]()
    for place, name in enumerate(ranges.bounds):
        if name in (GAIN, LAG, DELAY):
            continue
        levels = np.unique((code[place] + np.append(_CODE_MOVES, 0)).clip(-1, 1))
        codes = np.where(np.arange(len(code)) == place, levels[:, None], code)
        moves = hidden_of(codes) - hidden_of(code)
        points[name] = [
            Point(name, ranges.values(each)[name], "", None if at else Perturbation(move))
            for each, move, at in zip(codes, moves, levels == code[place], strict=True)
        ]
        effects[name] = np.abs(sensitivity(inputs, moves[-1] - moves[0])).mean()
    order = sorted(effects, key=lambda name: -effects[name])
    notes = [f"The parameters are those of {source.name}, as inferred from the target's steps."]
    if phi.rate != 1:
        notes.append("Their values hold only if a step lasts as long in both.")
    identified = dict(zip(ranges.bounds, calibration.identified, strict=True))
    if vague := [name for name in order[:_MOST_PARAMETERS] if not identified[name]]:
        notes.append(
            f"Those steps do not identify {', '.join(vague)}, so read each of those curves "
            "relative to its inferred value."
        )
    if rest := order[_MOST_PARAMETERS:]:
        notes.append(f"Those that change a step least were left out: {', '.join(rest)}.")
    kept = [point for name in order[:_MOST_PARAMETERS] for point in points[name]]
    return replace(closed, simulator=simulator, sensitivity=sensitivity), kept, notes


def _best_delay(
    closed: ClosedLoop, inferred: Inferred, rng: np.random.Generator
) -> tuple[int, Inferred, Calibration]:
    """The delay of the target's actions at which a member fits best, and that fit.

    A longer delay than the family has would otherwise pass for other physics.
    """
    source, experience, real = inferred.source, inferred.experience, inferred.real
    longest = min(closed.memory.length, _LONGEST_DELAY) * experience.action_set.continuous
    fits = []
    for late in range(longest + 1):
        begun = (real.ages >= late)[:, None]
        actions = np.where(begun, np.roll(real.actions, late, axis=0), closed.initial_action)
        each = replace(
            inferred, experience=replace(experience, steps=replace(real, actions=actions))
        )
        fits.append((late, each, Calibration.of(source.trained, source.ranges, each.seen, rng)))
    return min(fits, key=lambda fit: fit[2].fit.error)


def _anchored(loop: Loop, outcomes: Outcomes) -> tuple[Array, str]:
    """The return, the chance of failure and the share of novel rollouts for each perturbation, and
    what they rest on.

    A machine flatters the policy that was trained in it. So the figures are stretched until the
    unperturbed ones are the selection's, which weighs real episodes and allows for their starts.
    """
    ledger, leader, last = loop.ledger, loop.selection.leader(), outcomes.terminal_rewards
    failed = Played(outcomes.returns, outcomes.novel, last, last).failed(ledger.experience)
    # The machine's failures pay what learners are charged, and the task's own may pay more.
    if paid := [ledger.history.last_reward(episode) for episode in ledger.failures]:
        last = np.where(failed, np.mean(paid), last)
    returns, chances = (outcomes.returns + np.nan_to_num(last)).mean(1), failed.mean(1)
    whole = [episode for episode in leader.episodes if episode.complete]
    failures, expected = sum(map(ledger.failed, whole)), leader.estimate
    # The machine counts as one episode beside the real ones: for the chance, and for the return if
    # the selection's estimate holds charges for failures.
    chance = (failures + chances[0]) / (len(whole) + 1)
    if ledger.rule.step_cost and (failures or leader.failing):
        expected = np.mean([*leader.returns, returns[0]])
    running = ledger.steps.rewards[ledger.steps.going_on]
    bounds = [0, expected, *returns, ledger.horizon * running.min(), ledger.horizon * running.max()]
    note = (
        f"At the inferred values, the dynamics model alone gives a return of {returns[0]:,.4g} and "
        f"{chances[0]:.0%} failures. All figures are adjusted to what the run expects "
    ) + (
        f"from the policy's real episodes, of which {len(whole)} ran to the end."
        if whole
        else "from forecasts and any cut episodes, since the policy played no whole one."
    )
    figures = (
        stretched(returns, expected, min(bounds), max(bounds)),
        stretched(chances, chance, 0, 1),
    )
    return np.column_stack([*figures, outcomes.novel.mean(1)]), note


def stretched(values: Array, first: float, low: float, high: float) -> Array:
    """The values through the broken line that takes the first to `first`, and keeps both bounds."""
    bounds = np.where(values < values[0], low, high)
    shares = (values - values[0]) / np.where(values == values[0], 1, bounds - values[0])
    return first + shares * (bounds - first)
