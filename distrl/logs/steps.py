"""From tables of numbers to steps and their spaces."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces
from distrl.logs import values
from distrl.logs.columns import Table, listed
from distrl.logs.endings import terminations, time_gaps
from distrl.logs.log import Log, LogSpec
from distrl.logs.rewards import RewardFunction, formula_rewards

_MOST_GUESSED_VALUES = 32


def log_from_tables(
    tables: Sequence[Table], spec: LogSpec, reward: RewardFunction | None, name: str, file: str
) -> Log:
    """Join tables with the same parts into one log. Each table's last row ends an episode."""
    tables, first = [_real_rows(table) for table in tables], tables[0]
    parts, notes = first.parts, [_statement(first, spec)]
    if not (tables := [table for table in tables if len(table.rows)]):
        raise InputError(f"{file} has no rows of steps.")

    def numbers(part: str) -> Array:
        return np.concatenate([values.numbers(table, table.parts[part]) for table in tables])

    observations, actions, following = map(
        numbers, ("observations", "actions", "next_observations")
    )
    rewards = np.concatenate([_rewards(table) for table in tables])
    flags = {
        part: np.concatenate([values.flags(table, table.parts[part][0]) for table in tables])
        for part in ("terminated", "truncated", "done")
        if parts[part]
    }
    ended = np.any(
        [np.concatenate([_last_rows(table) for table in tables]), *flags.values()], axis=0
    )
    if following.size:
        ended[:-1] |= ~np.isclose(following[:-1], observations[1:], rtol=1e-5, atol=0).all(1)
    step_length = None
    if parts["time"]:
        times = np.concatenate([values.times(table, table.parts["time"][0]) for table in tables])
        gaps, pause = time_gaps(times, ended, parts["time"][0])
        ended, step_length = ended | gaps, pause * spec.every
        notes.append(
            f"By the time column a step lasts {step_length:.4g}, and {gaps.sum():,} gaps each "
            "started a new episode."
        )
    terminated, reading = terminations(flags, ended, spec.done_means)
    steps = Transitions(observations, actions, rewards, following, terminated, ended & ~terminated)
    discrete = _are_discrete(actions) if spec.discrete_actions is None else spec.discrete_actions
    if discrete and spec.discrete_actions is None:
        notes.append(
            "The actions are all whole numbers, so they were read as discrete choices. If the "
            "controls are continuous, add `discrete_actions: false` under `log:` in a task file."
        )
    steps = steps if following.size else _with_following_rows(steps)
    steps = _merged(steps, spec.every, discrete, first.formula is None)
    if not len(steps):
        raise InputError(
            f"No step of {file} has a next observation: no episode has over {spec.every} rows."
        )
    steps = replace(steps, rewards=reward(steps)) if reward else steps
    rewarded = bool(reward or first.formula or parts["reward"])
    found = _spaces(steps, discrete)
    sensors = parts["observations"]
    return Log(name, file, steps, found, sensors, notes + reading, rewarded, step_length)


def _statement(table: Table, spec: LogSpec) -> str:
    read = {part.replace("_", " "): listed(names) for part, names in table.parts.items() if names}
    if table.formula or not table.parts["reward"]:
        read["reward"] = str(spec.reward or "no column")
    used = "; ".join(f"{part} from {names}" for part, names in read.items())
    left = f"It left out {listed(table.unused)}." if table.unused else "It left out no column."
    thinned = f" One row in {spec.every} was kept." * (spec.every > 1)
    return f"distrl read the {used}. {left}{thinned}"


def _real_rows(table: Table) -> Table:
    """The table without the transferred samples that distrl's own exports hold."""
    if not table.parts["transferred"]:
        return table
    return replace(table, rows=table.rows[~values.flags(table, table.parts["transferred"][0])])


def _rewards(table: Table) -> Array:
    if table.formula:
        return formula_rewards(table)
    return values.numbers(table, table.parts["reward"]).sum(1)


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

    A truncated episode's last row has none and is dropped. A terminated one's is kept for its
    reward, and repeats its own observation, from which nothing is bootstrapped.
    """
    following = np.roll(steps.observations, -1, axis=0)
    following[steps.terminated] = steps.observations[steps.terminated]
    now_last = np.roll(steps.truncated, -1) & ~steps.terminated
    return replace(steps, next_observations=following, truncated=now_last)[~steps.truncated]


def _merged(steps: Transitions, every: int, discrete: bool, sum_rewards: bool) -> Transitions:
    """Merge each run of `every` steps into one step.

    Continuous actions are averaged, since all of them drove the change. A shorter run at an
    episode's end is dropped, unless the task terminated there.
    """
    if every == 1 or not len(steps):
        return steps
    firsts = np.flatnonzero(steps.ages % every == 0)
    sizes = np.diff(firsts, append=len(steps))
    start, end = steps[firsts], steps[firsts + sizes - 1]
    kept = (sizes == every) | end.terminated
    return Transitions(
        start.observations,
        start.actions if discrete else np.add.reduceat(steps.actions, firsts) / sizes[:, None],
        np.add.reduceat(steps.rewards, firsts) if sum_rewards else start.rewards,
        end.next_observations,
        end.terminated,
        (end.truncated | np.append(~kept[1:], False)) & ~end.terminated,
    )[kept]


def _are_discrete(actions: Array) -> bool:
    whole = bool((actions == actions.round()).all())
    return whole and max(len(np.unique(column)) for column in actions.T) <= _MOST_GUESSED_VALUES


def _spaces(steps: Transitions, discrete: bool) -> Spaces:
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
