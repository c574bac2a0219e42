"""`--data`: the steps of a log, a ranking or a run, checked against the target."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium.spaces import Discrete

from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.logs.log import Log
from distrl.logs.reading import is_log
from distrl.loop.recorded_steps import joined, log_history, require_rewards
from distrl.operations.context import announced
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import resolve
from distrl.store.histories import read_history
from distrl.store.journal import REQUEST, read_request


def brought_history(
    target: Inspected, data: Sequence[str | os.PathLike[str]], rewarded: bool = True
) -> History:
    """Logs without rewards are refused if the steps have to be `rewarded`."""
    logs = [log_history(target.task)] if isinstance(target.task, Log) else []
    folders: list[History] = []
    for path in {Path(path).resolve(): Path(path) for path in data}.values():
        is_folder = (path / REQUEST).exists()
        history = _from_folder(path, target) if is_folder else _from_log(path, target, rewarded)
        _check(history, path, target)
        (folders if is_folder else logs).append(history)
    return joined(logs, folders)


def _from_folder(path: Path, target: Inspected) -> History:
    before = read_request(path).task
    if (before.env, before.kwargs) != (target.stored.env, target.stored.kwargs):
        logging.getLogger("distrl").warning(
            "The steps in %s were taken on %s %s. They are used as real steps of '%s'.",
            *(path, before.env, before.kwargs, target.name),
        )
    return read_history(path)


def _from_log(path: Path, target: Inspected, rewarded: bool) -> History:
    if not (is_log(path) or path.is_dir() or path.suffix.lower() in (".yaml", ".yml")):
        raise InputError(f"--data {path} is not a log, nor the folder of a run or a ranking.")
    if not isinstance(log := announced(resolve(path))[0], Log):
        raise InputError(f"--data {path} describes an environment, and holds no steps.")
    if rewarded:
        require_rewards(log)
    logged, own = log.step_length, target.stored.step_seconds
    if logged and own and not 0.8 < logged / own < 1.25:
        logging.getLogger("distrl").warning(
            "A step of %s lasts %.4g by its time column, but one of '%s' lasts %.4g seconds. "
            "Unless that column has other units, thin the log with `every`.",
            *(path, logged, target.name, own),
        )
    space, steps = target.spaces.observation_space, log.steps
    if isinstance(space, Discrete) and log.spaces.sensors == 1:
        values = np.arange(space.start, space.start + space.n)
        seen, following = (
            (x == values) * 1.0 for x in (steps.observations, steps.next_observations)
        )
        if not (seen.any(1) & following.any(1)).all():
            raise InputError(f"--data {path} holds states outside {space}.")
        log = replace(log, steps=replace(steps, observations=seen, next_observations=following))
    return log_history(log)


def _check(history: History, path: Path, target: Inspected) -> None:
    if not history.episodes:
        raise InputError(f"--data {path} holds no steps.")
    steps, spaces = history.steps, target.spaces
    sizes = steps.observations.shape[1], steps.actions.shape[1]
    if sizes != (wanted := (spaces.sensors, len(spaces.action_set.controls))):
        raise InputError(
            f"--data {path} has {sizes[0]} sensors and {sizes[1]} action columns, but "
            f"'{target.name}' has {wanted[0]} and {wanted[1]}, with discrete sensors one-hot."
        )
    bounded = np.isclose(steps.actions, steps.actions.clip(*spaces.action_bounds), 1e-3)
    if not (inside := spaces.action_set.holds(steps.actions) & bounded.all(1)).all():
        raise InputError(
            f"--data {path} holds the action {steps.actions[~inside][0].tolist()}, which is "
            f"outside the action space of '{target.name}', {spaces.action_space}. Log the actions "
            "as they were applied, in the task's own units."
        )
