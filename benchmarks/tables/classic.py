"""The classic suite's tables, in docs/benchmarks.md and docs/speed.md."""

import pandas as pd

from benchmarks.tables.statistics import estimate, geometric_mean


def tables(results, quick):
    parts = dict(list(results.groupby("table")))
    found = {"groups": groups(parts["runs"])}
    if "ladder" in parts:
        found["peer"] = ladder(parts["ladder"], "steps")
        found["peer-seconds"] = ladder(parts["ladder"], "seconds")
    return found


def groups(runs):
    def cell(scores):
        return f"{scores.mean():.2f} ({scores.min():.2f})"

    return pd.DataFrame(
        {"targets": group, "runs": str(len(part) // 2)}
        | {f"{arm}: mean (worst)": cell(own.score) for arm, own in part.groupby("arm", sort=False)}
        for group, part in runs.groupby("group")
    )


def ladder(rows, column):
    """Geometric means over seeds. The last row is how many times more the peer needed."""
    sides, found = ("transfer", "no transfer", "peer"), []
    for task, part in rows.groupby("task", sort=False):
        cells = {}
        for side in sides:
            own = part[part.side == side]
            failed = len(own) - int(own.passed.sum())
            cells[side] = f"{geometric_mean(own[column]):,.0f}" + (
                f" ({failed} never)" if failed else ""
            )
        found.append({"task": task} | cells)
    wide = rows.pivot(index=["task", "seed"], columns="side", values=column)
    ratios = wide.rdiv(wide.peer, axis=0).reset_index()
    times = {side: estimate(ratios, side, geometric_mean, 1, "task") for side in sides[:2]}
    return pd.DataFrame([*found, {"task": "times fewer than the peer", "peer": ""} | times])
