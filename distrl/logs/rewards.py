"""Rewards that a log lacks, from the user's formula or function."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from distrl.core.arrays import LARGEST_VALUE, Array
from distrl.core.errors import InputError, cause_of
from distrl.core.transitions import Transitions
from distrl.envs.user_code import Code, split_attribute
from distrl.logs.columns import Table
from distrl.logs.log import LogSpec
from distrl.logs.values import numbers, place

RewardFunction = Callable[[Transitions], Array]


def formula_rewards(table: Table) -> Array:
    assert table.formula
    columns = numbers(table, table.parts["reward"]).T
    rewards = table.formula(dict(zip(table.formula.columns, columns, strict=True)), len(table.rows))
    if (undefined := np.flatnonzero(~(np.abs(rewards) <= LARGEST_VALUE))).size:
        raise InputError(
            f"{place(table, undefined[0])}: the reward's formula gives {rewards[undefined[0]]}."
        )
    return rewards


def reward_function(spec: LogSpec, folder: Path, table: Table) -> RewardFunction | None:
    """The function that `file.py:Name` names, applied to each step. This runs the user's code.

    It takes (observation, action, next observation), the first two, or one dict of their columns.
    """
    if not (isinstance(spec.reward, str) and (halves := split_attribute(spec.reward))):
        return None
    code, names = (
        Code.read(folder / halves[0]),
        table.parts["observations"] + table.parts["actions"],
    )

    def rewards(steps: Transitions) -> Array:
        try:
            function = code.load(halves[1])
            parameters = inspect.signature(function).parameters.values()
            count = sum(parameter.default is parameter.empty for parameter in parameters)

            def reward(*step: Any) -> float:
                row = dict(zip(names, np.concatenate(step[:2]).tolist(), strict=True))
                return np.asarray(function(row) if count == 1 else function(*step[:count])).item()

            columns = (
                steps.observations.copy(),
                steps.actions.copy(),
                steps.next_observations.copy(),
            )
            values = np.array(list(map(reward, *columns)), float)
            if (undefined := values[~(np.abs(values) <= LARGEST_VALUE)]).size:
                raise ValueError(f"it gave {undefined[0]}")
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The reward {spec.reward} failed: {cause_of(error)}. It must take "
                "(observation, action) or (observation, action, next_observation), as arrays."
            ) from error
        return values

    return rewards
