"""`--data`: the steps of a log, a ranking or a run, checked against the target."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.logs.log import Log
from distrl.logs.reading import is_log
from distrl.loop.brought import joined, log_history
from distrl.operations.context import announced
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import resolve
from distrl.store.histories import read_history
from distrl.store.journal import REQUEST, read_request


def brought_history(target: Inspected, data: Sequence[str | os.PathLike[str]]) -> History:
    own = [log_history(target.task)] if isinstance(target.task, Log) else []
    return joined([*own, *(_read(Path(path), target) for path in data)])


def _read(path: Path, target: Inspected) -> History:
    if (path / REQUEST).exists():
        before, history = read_request(path), read_history(path)
        if (before.task.env, before.task.kwargs) != (target.stored.env, target.stored.kwargs):
            logging.getLogger("distrl").warning(
                "The steps in %s were taken on %s %s. They are used as real steps of '%s'.",
                *(path, before.task.env, before.task.kwargs, target.name),
            )
    elif is_log(path) or path.suffix.lower() in (".yaml", ".yml"):
        log = announced(resolve(path))[0]
        if not isinstance(log, Log):
            raise InputError(f"--data {path} describes an environment, and holds no steps.")
        history = log_history(log)
    else:
        raise InputError(f"--data {path} is not a log, nor the folder of a run or a ranking.")
    if not history.episodes:
        raise InputError(f"--data {path} holds no steps.")
    steps, spaces = history.steps, target.spaces
    sizes = steps.observations.shape[1], steps.actions.shape[1]
    if sizes != (wanted := (spaces.sensors, len(spaces.action_set.controls))):
        raise InputError(
            f"--data {path} has {sizes[0]} sensors and {sizes[1]} action columns, but "
            f"'{target.name}' has {wanted[0]} and {wanted[1]}. It is another task's."
        )
    if not (inside := spaces.action_set.holds(steps.actions)).all():
        raise InputError(
            f"--data {path} holds the action {steps.actions[~inside][0].tolist()}, which is "
            f"outside the action space of '{target.name}', {spaces.action_space}."
        )
    return history
