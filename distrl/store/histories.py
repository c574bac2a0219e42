"""The steps of a run or a ranking: those brought to it, and those in its journal."""

import logging
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from distrl.core.actions import ActionSet
from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces
from distrl.logs.log import Log
from distrl.logs.steps import ResamplingError
from distrl.store.journal import JOURNAL, read_request, replay
from distrl.store.runs import read_table, write_tables
from distrl.store.steps import steps_table, table_steps


def history_tables(history: History, action_set: ActionSet) -> dict[str, pd.DataFrame]:
    if not history.episodes:
        return {}
    episodes = pd.DataFrame(map(asdict, history.episodes))
    numbers = np.repeat(episodes["episode"].to_numpy(), episodes["steps"])
    return {
        "steps": steps_table(history.steps, action_set).assign(episode=numbers),
        "episodes": episodes.rename(columns={"episode_return": "return"}),
    }


def write_history(folder: Path, history: History, action_set: ActionSet) -> None:
    write_tables(folder, history_tables(history, action_set))


def read_as_log(folder: Path) -> Log:
    """The real steps of a run, a ranking or a calibration, for use as a task."""
    request, history = read_request(folder), read_history(folder)
    if not history.episodes:
        raise InputError(f"{folder} holds no steps.")

    def resampled(*_: object) -> NoReturn:
        raise ResamplingError("Only a log's own file can be resampled. Give both the same step.")

    task = request.task
    return Log(
        folder.absolute().name,
        str(folder),
        history.steps,
        Spaces.from_description(task.spaces),
        task.sensor_names,
        [f"Its {history.rows:,} real steps of {request.target} are read as a log."],
        request.options.get("rewarded", True),
        task.step_seconds,
        task.ending,
        task.control_names,
        resampled,
    )


def read_history(folder: Path, exact: bool = False) -> History:
    """The tables may lag behind the journal, so only brought steps are taken from them.

    Where the journal has gone, they give what they hold, unless an `exact` count is needed.
    """
    history, own = History(), list[tuple[dict[Any, Any], Transitions]]()
    if (folder / "episodes.parquet").exists():
        episodes = read_table(folder, "episodes").to_dict("records")
        steps = table_steps(read_table(folder, "steps"))
        for row, (_, rows) in zip(episodes, steps.episodes(), strict=False):
            if row["brought"]:
                history.add(
                    rows, row["purpose"], row["contestant"], row["ending"], True, row.get("success")
                )
            else:
                own.append((row, rows))
    stored, found = own[-1][0]["target_steps"] if own else 0, deepcopy(history)
    lost = replay(folder / JOURNAL, found) if (folder / JOURNAL).exists() else None
    if lost is not None and (found.spent >= stored or lost):
        found.spent = max(found.spent, stored)
        if lost:
            logging.getLogger("distrl").warning(
                "%s is damaged. The episodes outside the damage were recovered. About %s steps "
                "were lost, and still count as spent.",
                *(folder / JOURNAL, f"{lost:,}"),
            )
        return found
    if exact:
        mend = f"Start a new run, with --data {folder} to use the {stored:,} steps in its tables."
        raise InputError(
            f"{folder} cannot be resumed: its {JOURNAL} is missing or cut short, so the steps that "
            f"it spent cannot be counted. {mend if own else 'Start a new run in another folder.'}"
        )
    for row, rows in own:
        history.spent = row["target_steps"]
        history.add(
            rows, row["purpose"], row["contestant"], row["ending"], False, row.get("success")
        )
    return history
