"""The tables of docs/benchmarks.md."""

import numpy as np
import pandas as pd

from benchmarks.tables.statistics import estimate, geometric_mean
from distrl.ranking.ranker import UNSOLVED_PENALTY, WEIGHTS

_GOAL_AND_SIZE = {part: WEIGHTS[part] for part in ("goal_gap", "size_gap")}
PICKS = {
    "the score": WEIGHTS,
    "the score without DRBDist": WEIGHTS | {"distance": 0},
    # The best weights that the tuning targets gave for a score without it.
    "the same, tuned again": WEIGHTS | {"distance": 0, "misfit": 4},
    "goal and size alone": _GOAL_AND_SIZE,
    "goal, size and DRBDist": _GOAL_AND_SIZE | {"distance": WEIGHTS["distance"]},
    "DRBDist alone": {"distance": 1},
    "DRBDist as published": {"published": 1},
}


def tables(results, quick):
    parts = dict(list(results.groupby("table")))
    found = {
        "groups": groups(parts["runs"]),
        "targets": targets(parts["runs"]),
        "ranking": ranking(parts["rankings"]),
        "samples": samples(parts["samples"]),
        "samples-by-family": samples_by_family(parts["samples"]),
        "metrics": metrics(parts["metrics"]),
    }
    if "ladder" in parts:
        found |= {
            "peer": ladder(parts["ladder"], "steps"),
            "peer-seconds": ladder(parts["ladder"], "seconds"),
        }
    return found


def _arms(runs):
    return runs[runs.arm == "transfer"], runs[runs.arm == "no transfer"]


def groups(runs):
    rows = []
    kin = runs[runs.group == "kin"].groupby("family", sort=False)
    for name, part in [*runs.groupby("group"), *((f"kin: {family}", part) for family, part in kin)]:
        (ours, control), column = _arms(part), "return" if name == "harder" else "score"
        digits = 0 if name == "harder" else 2
        rows.append(
            {
                "targets": "LunarLander-v3, return" if name == "harder" else name,
                "runs": len(ours),
                "transfer": estimate(ours, column, digits=digits),
                "no transfer": estimate(control, column, digits=digits),
                "winner: mapped / seeded / plain": " / ".join(
                    str((ours.winner == kind).sum()) for kind in ("mapped", "seeded", "plain")
                ),
                "said no source helped": int(ours.said_no_source_helped.sum()),
            }
        )
    return pd.DataFrame(rows)


def targets(runs):
    rows = []
    for (group, target), part in runs.groupby(["group", "target"]):
        row = {"group": group, "target": target}
        for name, arm in zip(("transfer", "no transfer"), _arms(part), strict=True):
            row[f"{name}: mean (worst)"] = f"{arm.score.mean():.2f} ({arm.score.min():.2f})"
        rows.append(row)
    return pd.DataFrame(rows)


def ranking(rankings):
    """Where several sources tie for first, the pick is worth their mean."""

    def picks(case):
        worth = {"the best source": case.score.max()}
        for name, weights in PICKS.items():
            scores = sum(weight * case[part] for part, weight in weights.items())
            scores += UNSOLVED_PENALTY * ~case.solved.astype(bool)
            worth[name] = case.score[scores == scores.min()].mean()
        return pd.Series(worth | {"a random source": case.score.mean()})

    worth = rankings.groupby(["target", "seed"]).apply(picks)
    return pd.DataFrame(
        {
            "pick": name,
            "interquartile mean": estimate(worth.reset_index(), name),
            "mean": f"{worth[name].mean():.2f}",
            "share of the best": f"{worth[name].mean() / worth['the best source'].mean():.2f}",
            "the score's lead": _lead(worth, "the score", name),
        }
        for name in worth.columns
    )


def _lead(wide, first, second):
    if first == second:
        return ""
    gaps = (
        (wide[first] - wide[second]).groupby(["target", "seed"]).mean().rename("gap").reset_index()
    )
    return estimate(gaps, "gap", np.mean, 3, sign="+")


def _wide(rows):
    return rows.pivot(index=["target", "seed", "steps", "family"], columns="arm", values="score")


def samples(rows):
    return pd.DataFrame(
        {"arm": arm}
        | {f"{n:,.0f} real steps": estimate(part, "score") for n, part in own.groupby("steps")}
        | {"mean gain over no samples": _lead(_wide(rows), arm, "no samples")}
        for arm, own in rows.groupby("arm", sort=False)
    )


def samples_by_family(rows):
    return pd.DataFrame(
        {
            "family": family,
            "mean gain from FTrRBM samples": _lead(_wide(part), "FTrRBM samples", "no samples"),
        }
        for family, part in rows.groupby("family")
    )


def metrics(rows):
    """A threshold that was never reached counts as twice the budget."""
    found = []
    for metric, part in rows.groupby("metric", sort=False):
        steps = metric == "time_to_threshold"
        part = part.fillna({"transfer": 6000, "no_transfer": 6000}) if steps else part
        sides = {
            side.replace("_", " "): estimate(part, side, digits=0 if steps else 2)
            for side in ("transfer", "no_transfer")
        }
        found.append({"metric": metric.replace("_", " ")} | sides)
    return pd.DataFrame(found)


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
