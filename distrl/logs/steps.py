"""From a table of numbers to steps and their spaces."""

from dataclasses import replace

import numpy as np
import pandas as pd
from gymnasium import spaces

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces
from distrl.logs.columns import FLAG_WORDS, find_columns
from distrl.logs.log import MAX_ROWS, Log, LogSpec

_MOST_GUESSED_VALUES = 32


def log_from_table(table: pd.DataFrame, spec: LogSpec, name: str, file: str) -> Log:
    if not 0 < len(table) <= MAX_ROWS:
        raise InputError(f"{file} must have from 1 to {MAX_ROWS:,} rows of steps.")
    parts = find_columns(list(table.columns), spec, file)
    if parts["transferred"]:
        # distrl's own export holds samples that the task never produced.
        real = table[~_flags(table, parts["transferred"], file)]
        return log_from_table(real.drop(columns=parts["transferred"]), spec, name, file)
    observations, actions, rewards, following = (
        _numbers(table, parts[part], file)
        for part in ("observations", "actions", "reward", "next_observations")
    )
    flags = {
        part: _flags(table, parts[part], file)
        for part in ("terminated", "truncated", "done")
        if parts[part]
    }
    breaks = np.arange(len(table)) == len(table) - 1
    if parts["episode"]:
        episodes = table[parts["episode"][0]].to_numpy()
        breaks[:-1] |= episodes[1:] != episodes[:-1]
    if following.size:
        joined = np.isclose(following[:-1], observations[1:], rtol=1e-5, atol=0)
        breaks[:-1] |= ~joined.all(1)
    terminated, ended, notes = _endings(flags, breaks, spec)
    steps = Transitions(
        observations, actions, rewards[:, 0], following, terminated, ended & ~terminated
    )
    if not following.size:
        steps = _with_following_rows(steps)
    return Log(name, file, steps, _spaces(steps, spec), parts["observations"], notes)


def _numbers(table: pd.DataFrame, names: list[str], file: str) -> Array:
    values = table[names].apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    _require(np.isfinite(values), table, names, file, "a finite number")
    return np.ascontiguousarray(values)


def _flags(table: pd.DataFrame, names: list[str], file: str) -> Array:
    if pd.api.types.is_string_dtype(table[names[0]]):
        table = table.assign(
            **{names[0]: table[names[0]].str.strip().str.lower().replace(FLAG_WORDS)}
        )
    values = _numbers(table, names, file)
    _require(np.isin(values, (0, 1)), table, names, file, "true or false")
    return values[:, 0] == 1


def _require(valid: Array, table: pd.DataFrame, names: list[str], file: str, what: str) -> None:
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        raise InputError(
            f"{file}, {table.index.name} {table.index[row]}: '{names[column]}' is "
            f"{table[names[column]].iloc[row]}, and must be {what}. Mend or drop the row."
        )


def _endings(
    flags: dict[str, Array], breaks: Array, spec: LogSpec
) -> tuple[Array, Array, list[str]]:
    """Which rows terminate, which end an episode in any way, and how that was decided."""
    ended = np.any([breaks, *flags.values()], axis=0)
    if "terminated" in flags:
        return flags["terminated"], ended, []
    if "done" not in flags:
        note = "The log has no `terminated` column, so no step was read as ending the task."
        return np.zeros_like(ended), ended, [note]
    done = flags["done"]
    if "truncated" in flags:
        return done & ~flags["truncated"], ended, []
    if spec.done_means:
        return done & (spec.done_means == "terminated"), ended, []
    ages = np.zeros(len(ended), int)
    ages[ended] = np.diff(np.flatnonzero(ended), prepend=-1)
    timed_out = done & (ages == ages.max())
    # One longest episode says nothing of a time limit, nor do rows in no order.
    timed_out &= timed_out.sum() > 1 and ages.max() > 1
    reading = "terminated every time"
    if timed_out.any():
        reading = (
            f"truncated in the {timed_out.sum()} episodes of the greatest length, {ages.max()} "
            f"steps, and as terminated in the other {(done & ~timed_out).sum()}"
        )
    note = (
        f"The log's lone `done` column was read as {reading}. To say otherwise, add `terminated` "
        "and `truncated` columns, or `done_means` under `log:` in a task file."
    )
    return done & ~timed_out, ended, [note]


def _with_following_rows(steps: Transitions) -> Transitions:
    """Next observations from the following row, never across an episode's end.

    A truncated episode's last row has none and is dropped. A terminated one's is kept for its
    reward, and repeats its own observation, from which nothing is bootstrapped.
    """
    following = np.roll(steps.observations, -1, axis=0)
    following[steps.terminated] = steps.observations[steps.terminated]
    now_last = np.roll(steps.truncated, -1) & ~steps.terminated
    return replace(steps, next_observations=following, truncated=now_last)[~steps.truncated]


def _spaces(steps: Transitions, spec: LogSpec) -> Spaces:
    if not len(steps):
        raise InputError("No row of the log has a next observation: each is an episode of its own.")
    observation_space = spaces.Box(-np.inf, np.inf, steps.observations.shape[1:], np.float64)
    values = [np.unique(column) for column in steps.actions.T]
    low, high = steps.actions.min(0), steps.actions.max(0)
    whole = bool((steps.actions == steps.actions.round()).all())
    discrete = spec.discrete_actions
    if discrete is None:
        discrete = whole and max(map(len, values)) <= _MOST_GUESSED_VALUES
    action_space: spaces.Space[Array] = spaces.Box(low, high, dtype=np.float64)
    if not discrete:
        return Spaces(observation_space, action_space)
    logged = tuple(tuple(column.tolist()) for column in values)
    if not whole:
        return Spaces(observation_space, action_space, logged)
    counts, starts = (high - low + 1).astype(int), low.astype(int)
    if len(values) == 1:
        return Spaces(observation_space, spaces.Discrete(counts[0], start=starts[0]), logged)
    return Spaces(observation_space, spaces.MultiDiscrete(counts, start=starts), logged)
