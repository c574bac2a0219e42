"""`--data`: the steps of a log, a ranking or a run, checked against the target."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.envs.spaces import Spaces
from distrl.logs.log import Log
from distrl.logs.matching import at_step, in_order, with_sensors
from distrl.logs.names import (
    are_placeholders,
    certain_order,
    pairs_by_name,
    require_controls_in_order,
)
from distrl.logs.reading import is_log
from distrl.logs.steps import same_step
from distrl.operations.context import announced
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import resolve
from distrl.store.histories import read_history
from distrl.store.journal import REQUEST, read_request
from distrl.transfer.recorded_steps import joined, log_history, require_rewards

# The arguments that set a simulator's step, in folders that did not record the step itself.
_STEP_ARGUMENTS = "dt", "time_step", "frame_skip"


class _Brought(NamedTuple):
    history: History
    rewarded: bool
    sensor_names: list[str]


def brought_history(target: Inspected, data: Sequence[str | os.PathLike[str]]) -> History:
    return brought_steps(target, data, rewarded=True)[0]


def brought_steps(
    target: Inspected, data: Sequence[str | os.PathLike[str]], rewarded: bool
) -> tuple[History, bool]:
    """The steps, and whether all have rewards. `data` is refused if it must be `rewarded`."""
    logs, folders, real = list[History](), list[History](), True
    if isinstance(target.task, Log):
        logs, real = [log_history(target.task)], target.task.rewarded
    for path in {Path(path).resolve(): Path(path) for path in data}.values():
        is_folder = (path / REQUEST).exists()
        history, has_rewards, names = (_from_folder if is_folder else _from_log)(
            path, target, rewarded
        )
        _check(history, path, target)
        (folders if is_folder else logs).append(history)
        real, target = real and has_rewards, named(target, names)
    return joined(logs, folders), real


def named(task: Inspected, names: Sequence[str]) -> Inspected:
    """A task without names takes these, so that all that is matched to it shares one order."""
    own = task.described.sensor_names
    if not are_placeholders(own) or len(own) != len(names):
        return task
    return replace(task, described=task.described.model_copy(update={"sensor_names": list(names)}))


def resampled(log: Log, step: float | None, task: str, spaces: Spaces, rewarded: bool) -> Log:
    """The log at the `step` of the task with those `spaces`."""
    discrete = any(control.discrete for control in spaces.action_set.controls)
    found = at_step(log, step, task, discrete, rewarded)
    for note in found.notes[len(log.notes) :]:
        logging.getLogger("distrl").warning("%s: %s", log.file, note)
    return found


def conformed(log: Log, task: Inspected, rewarded: bool) -> Log:
    """The log at the task's step, with its sensors and actions in the task's order."""
    log = resampled(log, task.described.step_seconds, task.name, task.spaces, rewarded)
    controls = task.described.control_names
    # A task file cannot rename a log's actions, so with no name in common their order stands.
    by_name = isinstance(task.task, Log) or bool(pairs_by_name(log.action_names, controls))
    return in_order(log, task.described.sensor_names, controls * by_name, task.name)


def _from_folder(path: Path, target: Inspected, rewarded: bool) -> _Brought:
    request, now = read_request(path), target.described
    before, owners = request.task, (f"--data {path}", f"'{target.name}'")
    if not (real := request.options.get("rewarded", True)) and rewarded:
        raise InputError(
            f"--data {path} holds a log's steps without their rewards. Give the log itself, with "
            "a `reward:` under `log:` in a task file."
        )
    steps: list[object] = []
    if before.step_seconds and now.step_seconds:
        if not same_step(before.step_seconds, now.step_seconds, to_learn=rewarded):
            steps = [f"{task.step_seconds:.4g} s" for task in (before, now)]
    elif before.env == now.env:
        for key in (k for k in _STEP_ARGUMENTS if before.kwargs.get(k) != now.kwargs.get(k)):
            steps = [f"{key}={task.kwargs.get(key, 'its default')}" for task in (before, now)]
    if steps:
        raise InputError(
            f"The steps in {path} were taken at {steps[0]}, and '{target.name}' steps at "
            f"{steps[1]}. Use a folder of a task with the same step."
        )
    if (before.env, before.kwargs) != (now.env, now.kwargs):
        logging.getLogger("distrl").warning(
            "The steps in %s were taken on %s %s. They are used as real steps of '%s'.",
            *(path, before.env, before.kwargs, target.name),
        )
    require_controls_in_order(before.control_names, now.control_names, owners)
    history = read_history(path)
    names = before.sensor_names
    if len(names) != len(now.sensor_names):
        return _Brought(history, real, names)
    order, ordered = certain_order(names, now.sensor_names, owners), History()
    for episode, rows in history:
        kind = episode.purpose, episode.contestant, episode.ending
        ordered.add(with_sensors(rows, order), *kind, episode.brought, success=episode.success)
    return _Brought(ordered, real, [names[index] for index in order])


def _from_log(path: Path, target: Inspected, rewarded: bool) -> _Brought:
    if not (is_log(path) or path.is_dir() or path.suffix.lower() in (".yaml", ".yml")):
        raise InputError(f"--data {path} is not a log, nor the folder of a run or a ranking.")
    if not isinstance(log := announced(resolve(path))[0], Log):
        raise InputError(f"--data {path} describes an environment, and holds no steps.")
    if rewarded:
        require_rewards(log)
    log = conformed(log, target, rewarded)
    space, steps = target.spaces.observation_space, log.steps
    if isinstance(space, Discrete) and log.spaces.sensors == 1:
        values = np.arange(space.start, space.start + space.n)
        seen, following = (
            (x == values) * 1.0 for x in (steps.observations, steps.next_observations)
        )
        if not (seen.any(1) & following.any(1)).all():
            raise InputError(f"--data {path} holds states outside {space}.")
        log = replace(log, steps=replace(steps, observations=seen, next_observations=following))
    return _Brought(log_history(log), log.rewarded, log.sensor_names)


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
