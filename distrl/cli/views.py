"""Results as text for people. Users' names are never read as markup."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

Row = dict[Any, Any]

_UNSOLVED = "did not beat random"
_SCORE_COLUMNS = {
    "score": "score",
    "distance": "distance",
    "misfit": "misfit",
    "goal_gap": "goal",
    "size_gap": "size",
    "rehearsal_gap": "rehearsal",
}
_METRICS = {
    "jumpstart": "Jumpstart: return of the first policy",
    "asymptotic_performance": "Asymptotic performance: final return",
    "total_reward": "Total reward: mean gain over random",
    "transfer_ratio": "Transfer ratio of total rewards",
    "time_to_threshold": "Time to threshold, in target steps",
}
_BASES = {
    "race episodes": "race episodes, which flatter a winner; `distrl evaluate` plays fresh ones",
    "fresh episodes": "fresh episodes",
}


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def say(*lines: str) -> None:
    for line in lines:
        _console().print(line, soft_wrap=True)


def _number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (
        Column(header, justify="right" if index and header else "left", overflow="fold")
        for index, header in enumerate(headers)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*row)
    _console().print(table)


def entries(rows: Sequence[Row]) -> None:
    cells = [
        (
            row["name"],
            str(row["observation_dim"]),
            str(row["actions"]),
            _number(row["mean_return"]),
            _number(row["random_return"]),
            "" if row["solved"] else _UNSOLVED,
        )
        for row in rows
    ]
    _table(["source", "sensors", "actions", "return", "random", ""], cells)


def details(row: Row) -> None:
    say(*(f"{key}: {value}" for key, value in row.items()))


def ranking(rows: Sequence[Row], warnings: Sequence[str]) -> None:
    cells = [
        (
            row["source"],
            *(f"{row[part]:.2f}" for part in _SCORE_COLUMNS),
            f"{row['chance_first']:.0%}",
            _UNSOLVED if not row["solved"] else "close" if row["close"] else "",
        )
        for row in rows
    ]
    _table(["source", *_SCORE_COLUMNS.values(), "first", ""], cells)
    say(
        "Lower is better. The score weighs unlike dynamics (distance, misfit), aims and size, and "
        "how far the source's policy trails in a model of the probe; 'first' is how often the "
        "source leads when the probe is resampled.",
        *(f"Note: {warning}" for warning in warnings),
    )


def run(summary: Row) -> None:
    say(
        "",
        f"{summary['target']}, seed {summary['seed']}: "
        f"{summary['target_steps']:,} of {summary['budget']:,} target steps",
        summary["verdict"],
        f"Chosen: {summary['chosen']}",
    )
    if summary["mean_return"] is not None:
        basis = f"{summary['episodes']} {_BASES[summary['return_basis']]}"
        say(f"Mean return: {_number(summary['mean_return'])} over {basis}")
    say(*(f"Note: {warning}" for warning in summary["warnings"]))
    if comparison := summary["comparison"]:
        cells = [
            (_METRICS[row["metric"]], _number(row["transfer"]), _number(row["no_transfer"]))
            for row in comparison["metrics"]
        ]
        _table(["at an equal budget", "transfer", "no transfer"], cells)
        say(
            f"Effect of transfer on the final return, on this one seed: {comparison['effect']}. "
            f"Measuring it took {summary['measuring_steps']:,} more steps."
        )
    say(f"Saved in {summary['path']}")


def evaluation(result: Row) -> None:
    say(
        f"{result['target']}: mean return {_number(result['mean_return'])}, standard deviation "
        f"{_number(result['std_return'])}, over {result['episodes']} fresh episodes "
        f"({result['measuring_steps']:,} steps)."
    )
