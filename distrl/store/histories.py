"""The steps of a run or a ranking: those brought to it, and those in its journal."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from distrl.core.actions import ActionSet
from distrl.core.episodes import History
from distrl.store.journal import replay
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


def read_history(folder: Path) -> History:
    """The tables may lag behind the journal, so only brought steps are taken from them."""
    history = History()
    if (folder / "episodes.parquet").exists():
        brought = read_table(folder, "episodes").query("brought").to_dict("records")
        steps = table_steps(read_table(folder, "steps"))
        for row, (_, rows) in zip(brought, steps.episodes(), strict=False):
            history.add(rows, row["purpose"], row["contestant"], row["ending"], brought=True)
    replay(folder, history)
    return history
