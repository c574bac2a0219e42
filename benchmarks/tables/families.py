"""The tables of docs/families.md."""

import pandas as pd

from distrl.report.wording import number


def tables(results, quick):
    parts = dict(list(results.groupby("table")))
    references = parts["reference"].set_index("task")

    def scored(rows):
        random, trained = (rows.task.map(references[key]) for key in ("random", "return"))
        return rows.assign(score=(rows["return"] - random) / (trained - random))

    return {
        "families-add": added(parts["add"]),
        "families-calibration": calibration(parts),
        "families-runs": runs(scored(parts["runs"]), scored(_untuned(parts["reference"]))),
    }


def _untuned(references):
    return references.assign(**{"return": references.untuned})


def added(rows):
    return pd.DataFrame(
        {
            "family": rows.task,
            "mean return over members": rows["return"].map(number),
            "minutes": (rows.seconds / 60).map("{:.1f}".format),
        }
    )


def calibration(parts):
    def cells(task, rows):
        found = rows[rows.identified.astype(bool)]
        errors = (found.value / found.truth - 1).abs()
        explained = rows.groupby("seed").explained.first().astype(bool)
        trusted = rows[rows.explained.astype(bool)]
        lagged, timed = (own[own.task == task] for own in (parts["lagged"], parts["calibrate"]))
        return {
            "family": task,
            "explained": f"{explained.sum()} of {len(explained)}",
            "intervals of those that hold the truth": (
                f"{trusted.truth.between(trusted.low, trusted.high).mean():.0%}"
            ),
            "parameters identified": f"{len(found) / len(rows):.0%}",
            "of those, within 10%": f"{(errors <= 0.1).mean():.0%}",
            "their median (worst) error": f"{errors.median():.1%} ({errors.max():.0%})",
            "lag noticed": f"{(~lagged.explained.astype(bool)).sum()} of {len(lagged)}",
            "seconds": f"{timed.seconds.max():.0f}",
        }

    return pd.DataFrame(cells(*each) for each in parts["parameters"].groupby("task", sort=False))


def runs(rows, untuned):
    first = {"run": "inside: the family's policy, with no steps"}
    first |= {task: f"{score:.2f}" for task, score in zip(untuned.task, untuned.score, strict=True)}
    others = [
        {"run": arm}
        | {
            task: f"{own.score.mean():.2f} ({own.score.min():.2f})"
            for task, own in part.groupby("task")
        }
        | {"most minutes": f"{part.seconds.max() / 60:.1f}"}
        for arm, part in rows.groupby("arm", sort=False)
    ]
    return pd.DataFrame([first, *others]).fillna("")
