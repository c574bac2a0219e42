"""What an engineer needs before putting a run's policy on the plant."""

from pathlib import Path
from typing import Any

import pandas as pd

from distrl.core.episodes import BASELINE
from distrl.report import figures
from distrl.store.runs import read_table
from distrl.store.timing import read_timing

_EPISODES_SHOWN = 3


def sign_off(folder: Path, summary: dict[str, Any], sensor_names: list[str]) -> dict[str, Any]:
    steps, episodes = read_table(folder, "steps"), read_table(folder, "episodes")
    raced = episodes[(episodes["purpose"] == "race") & ~episodes["brought"]]

    def steps_of(contestant: str, latest: int | None = None) -> pd.DataFrame:
        numbers = raced.loc[raced["contestant"] == contestant, "episode"]
        return steps[steps["episode"].isin(numbers.tail(latest or len(numbers)))]

    shown = {"baseline": BASELINE} if summary.get("baseline") else {}
    if summary["chosen_kind"] != "baseline":
        shown["winner"] = summary["chosen"]
    actions = [column for column in steps.columns if column.startswith("action")]
    labels = {f"obs_{index}": name for index, name in enumerate(sensor_names)}
    won = steps_of(summary["chosen"])
    return {
        "timing": read_timing(folder),
        "traces": figures.traces(
            {role: steps_of(name, _EPISODES_SHOWN) for role, name in shown.items()},
            labels,
            {column: column.replace("_", " ") for column in actions},
        ),
        "ranges": [
            (name, *_range(won, column), *_range(steps, column)) for column, name in labels.items()
        ],
    }


def _range(steps: pd.DataFrame, sensor: str) -> tuple[float, float]:
    values = pd.concat([steps[sensor], steps[f"next_{sensor}"]])
    return values.min(), values.max()
