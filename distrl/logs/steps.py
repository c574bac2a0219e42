"""From tables of numbers to steps and their spaces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gymnasium import spaces

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.formula import Formula
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces
from distrl.envs.user_code import split_attribute
from distrl.logs import values
from distrl.logs.clock import Clock, read_clock
from distrl.logs.columns import Table
from distrl.logs.endings import single_flags, terminations
from distrl.logs.log import Log, LogSpec
from distrl.logs.names import listed
from distrl.logs.resampling import Windows
from distrl.logs.rewards import RewardFunction, formula_rewards

# Steps count as the same within these shares: for fitting parameters, which would inherit the
# difference, and for learning. A log that is slower by the second can still be interpolated.
_TO_FIT, _TO_LEARN = 0.01, 0.05
# A discrete action stands for a longer step if it was held for this share of the time.
_HELD = 0.95


class ResamplingError(Exception):
    """Why a log's rows cannot make steps of another length."""


def same_step(first: float, second: float, to_learn: bool) -> bool:
    return abs(first / second - 1) <= (_TO_LEARN if to_learn else _TO_FIT)


@dataclass(frozen=True)
class _Recording:
    """A log's steps at the rate of its rows.

    Attributes:
        terms: the columns of the reward's formula, or the column of rewards, or none.
        durations: how long each row lasts, if the rate changes.
    """

    rows: Transitions
    terms: Array
    formula: Formula | None
    function: RewardFunction | None
    period: float | None
    durations: Array | None

    def thinned(self, every: int, discrete: bool) -> Transitions:
        if self.durations is not None and self.period:
            return self.resampled(self.period * every, discrete, True)[0]
        if every == 1:
            return self._rewarded(self.rows)
        return self._merged(np.full(len(self.rows), 1 / every), discrete)[0]

    def resampled(self, step: float, discrete: bool, rewarded: bool) -> tuple[Transitions, bool]:
        """The steps, and whether their rewards still hold."""
        assert self.period
        if step < self.period and not same_step(self.period, step, to_learn=True):
            raise ResamplingError(
                "A slower log lacks the steps in between. Log faster, or give the task the log's "
                "step. If the time column is not in seconds, add `time_unit: ms` or the like under "
                "`log:` in a task file, or `time: false` if it is not the plant's time."
            )
        column = bool(self.terms.size and not self.formula)
        if rewarded and column:
            raise ResamplingError(
                "A column of rewards may have to be summed or averaged over a longer step. Under "
                "`log:` in a task file, give `reward:` as a formula, or sum it with `every:` in a "
                "log of one rate. Add `time: false` if the time column is not the plant's time."
            )
        shares, count = self.period / step, round(step / self.period)
        shares = 1 / count if same_step(count * self.period, step, rewarded) else shares
        steps, held = self._merged(
            np.full(len(self.rows), shares) if self.durations is None else self.durations / step,
            discrete,
        )
        if held < _HELD:
            raise ResamplingError(
                "The log's discrete actions change within the longer step, so none stands for it. "
                "Record at one rate, which is the task's."
            )
        if not len(steps):
            raise ResamplingError("No episode of the log lasts as long as the longer step.")
        return steps, not column

    def _merged(self, shares: Array, discrete: bool) -> tuple[Transitions, float]:
        """Continuous actions are averaged, since all of them drove the change."""
        windows, actions = Windows(self.rows, shares), self.rows.actions
        actions, held = windows.longest_held(actions) if discrete else (windows.mean(actions), 1.0)
        if self.formula:
            # A penalty for an ending or an alarm counts on whichever row of the step it falls.
            terms = self.terms[np.where(windows.terminated, windows.last_rows, windows.first_rows)]
            alarms = np.isin(self.terms, (0, 1)).all(0)
            rare = self.terms[:, alarms].mean(0) <= 0.5
            raised = windows.total((self.terms[:, alarms] == rare) * 1.0) > 1e-6
            terms[:, alarms] = raised == rare
            rewards = self.formula(
                dict(zip(self.formula.columns, terms.T, strict=True)), len(terms)
            )
        else:
            rewards = windows.total(self.terms).sum(1)
        return self._rewarded(windows.steps(actions, rewards)), held

    def _rewarded(self, steps: Transitions) -> Transitions:
        return replace(steps, rewards=self.function(steps)) if self.function else steps


def log_from_tables(
    tables: Sequence[Table], spec: LogSpec, reward: RewardFunction | None, name: str, file: str
) -> Log:
    """Join tables with the same parts into one log. Each table's last row ends an episode."""
    tables, first = [_real_rows(table) for table in tables], tables[0]
    parts, notes = first.parts, [_statement(first, spec), *first.notes]
    if not (tables := [table for table in tables if len(table.rows)]):
        raise InputError(f"{file} has no rows of steps.")

    def numbers(part: str) -> Array:
        return np.concatenate([values.numbers(table, table.parts[part]) for table in tables])

    observations, actions, following, terms = map(
        numbers, ("observations", "actions", "next_observations", "reward")
    )
    rewards = np.concatenate([*map(formula_rewards, tables)]) if first.formula else terms.sum(1)
    flags = {
        part: np.concatenate([values.flags(table, table.parts[part][0]) for table in tables])
        for part in ("terminated", "truncated", "done")
        if parts[part]
    }
    ended = np.concatenate([_last_rows(table) for table in tables])
    joined = _joined(observations, following, first) if following.size else None
    flags, past = single_flags(flags, ended, bool(parts["episode"]), joined)
    ended = np.any([ended, past, *flags.values(), *([] if joined is None else [~joined])], axis=0)
    if clock := _clock(tables, ended, file):
        ended = ended | clock.gaps
        notes.append(
            f"By its clock a step lasts {clock.step * spec.every:.4g} s, and "
            f"{clock.gaps.sum():,} gaps each started a new episode."
        )
        notes += [f"The log {clock.change}, and was resampled."] * bool(clock.change)
    terminated = np.zeros_like(ended)
    real = {part: flag[~past] for part, flag in flags.items()}
    terminated[~past], reading = terminations(real, ended[~past], spec.done_means)
    rows = Transitions(observations, actions, rewards, following, terminated, ended & ~terminated)
    given = spec.discrete_actions
    discrete = values.are_discrete(actions) if given is None else given
    if discrete and given is None:
        notes.append(
            "The actions are all whole numbers, so they were read as discrete choices. If the "
            "controls are continuous, add `discrete_actions: false` under `log:` in a task file."
        )
    # Without next observations, a truncated episode's last row makes no step.
    kept = ~past & (True if following.size else ~rows.truncated)
    rows = (rows if following.size else _with_following_rows(rows))[kept]
    period, durations = (clock.step, clock.durations) if clock else (None, None)
    durations = None if durations is None else durations[kept]
    recording = _Recording(rows, terms[kept], first.formula, reward, period, durations)
    try:
        steps = recording.thinned(spec.every, discrete) if len(rows) else rows
    except ResamplingError as error:
        raise InputError(f"{file} {clock and clock.change}. {error}") from error
    if not len(steps):
        raise InputError(
            f"No step of {file} has a next observation: no episode has over {spec.every} rows."
        )
    if not discrete:
        ranges = zip(_labels(first, "actions"), steps.actions.T, strict=True)
        seen = [f"{name} from {own.min():.4g} to {own.max():.4g}" for name, own in ranges]
        notes.append(f"A policy from this log alone stays within its actions: {listed(seen)}.")
    return Log(
        name,
        file,
        steps,
        spaces_of(steps, discrete),
        _sensor_names(first, spec),
        notes + reading,
        rewarded=bool(reward or first.formula or parts["reward"]),
        step_length=period and period * spec.every,
        action_names=_labels(first, "actions"),
        resampled=recording.resampled if period else None,
    )


def _clock(tables: Sequence[Table], ended: Array, file: str) -> Clock | None:
    first = tables[0]
    if not first.parts["time"]:
        return Clock(np.zeros_like(ended), first.period) if first.period else None
    times = np.concatenate([values.times(table) for table in tables])
    return read_clock(times, ended, f"In {file}, the time column '{first.parts['time'][0]}'")


def _joined(observations: Array, following: Array, table: Table) -> Array:
    """A mask of the rows whose next observation is that of the following row."""

    def alike(first: Array, second: Array) -> Array:
        return np.append(np.isclose(first[:-1], second[1:], rtol=1e-5, atol=0).all(1), False)

    joined = alike(following, observations)
    if joined.mean() < 0.1 and alike(np.sort(following), np.sort(observations)).mean() > 0.5:
        raise InputError(
            f"In {table.file}, {listed(table.parts['next_observations'])} hold the next values of "
            f"{listed(table.parts['observations'])} in another order. List them in the same order "
            "as `next_observations`, under `log:` in a task file."
        )
    return joined


def _sensor_names(table: Table, spec: LogSpec) -> list[str]:
    if not isinstance(spec.observations, dict):
        return _labels(table, "observations")
    if len(spec.observations) != len(table.parts["observations"]):
        raise InputError(
            "Each name under `observations` must stand for one column, and they stand for "
            f"{listed(table.parts['observations'])}."
        )
    return list(spec.observations)


def _labels(table: Table, part: str) -> list[str]:
    labels = [table.labels.get(name, name) for name in table.parts[part]]
    return labels if len(set(labels)) == len(labels) else table.parts[part]


def _statement(table: Table, spec: LogSpec) -> str:
    read = {part.replace("_", " "): listed(names) for part, names in table.parts.items() if names}
    if table.formula:
        read["reward"] = str(spec.reward)
    elif not table.parts["reward"]:
        # Notes are stored and shared, so they hold no folder.
        code = split_attribute(str(spec.reward))
        read["reward"] = f"{Path(code[0]).name}:{code[1]}" if code else "no column"
    used = "; ".join(f"{part} from {names}" for part, names in read.items())
    left = f"It left out {listed(table.unused)}." if table.unused else "It left out no column."
    thinned = f" One row in {spec.every} was kept." * (spec.every > 1)
    return f"distrl read the {used}. {left}{thinned}"


def _real_rows(table: Table) -> Table:
    """The table without the transferred samples that distrl's own exports hold."""
    if not table.parts["transferred"]:
        return table
    return replace(table, rows=table.rows[~values.flags(table, table.parts["transferred"][0])])


def _last_rows(table: Table) -> Array:
    """A mask of the rows that end an episode or the table. A blank id repeats the one above."""
    last = np.arange(len(table.rows)) == len(table.rows) - 1
    for name in table.parts["episode"]:
        column = table.rows[name]
        ids = column.mask(column == "").ffill().factorize()[0]
        last[:-1] |= ids[1:] != ids[:-1]
    return last


def _with_following_rows(steps: Transitions) -> Transitions:
    """Next observations from the following row, never across an episode's end.

    A terminated episode's last row is kept for its reward, and repeats its own observation, from
    which nothing is bootstrapped.
    """
    following = np.roll(steps.observations, -1, axis=0)
    following[steps.terminated] = steps.observations[steps.terminated]
    now_last = np.roll(steps.truncated, -1) & ~steps.terminated
    return replace(steps, next_observations=following, truncated=now_last)


def spaces_of(steps: Transitions, discrete: bool) -> Spaces:
    observation_space = spaces.Box(-np.inf, np.inf, steps.observations.shape[1:], np.float64)
    low, high = steps.actions.min(0), steps.actions.max(0)
    action_space: spaces.Space[Array] = spaces.Box(low, high, dtype=np.float64)
    if not discrete:
        return Spaces(observation_space, action_space)
    logged = tuple(tuple(np.unique(column).tolist()) for column in steps.actions.T)
    if not (steps.actions == steps.actions.round()).all():
        return Spaces(observation_space, action_space, logged)
    counts, starts = (high - low + 1).astype(int), low.astype(int)
    if len(logged) == 1:
        return Spaces(observation_space, spaces.Discrete(counts[0], start=starts[0]), logged)
    return Spaces(observation_space, spaces.MultiDiscrete(counts, start=starts), logged)
