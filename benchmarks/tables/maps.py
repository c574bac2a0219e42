"""The tables of docs/maps.md."""

import pandas as pd

from distrl.report.wording import number


def tables(results, quick):
    parts = dict(list(results.groupby("table")))
    return {"maps-found": found(parts["maps"])} | (
        {"maps-runs": runs(parts["runs"])} if "runs" in parts else {}
    )


def found(rows):
    def cells(task, case, own):
        exact, recognised = own.exact.astype(bool), own.recognised.astype(bool)
        errors = own.scale_error[exact]
        return {
            "body": task,
            "sensors and motors": case,
            "exact": f"{exact.sum()} of {len(own)}",
            "wrong": str((recognised & ~exact).sum()),
            "not recognised": str((~recognised).sum()),
            "error of the scales": f"{errors.mean():.0%} ({errors.max():.0%})"
            if exact.any()
            else "",
            "seconds": f"{own.seconds.mean():.1f}",
        }

    return pd.DataFrame(cells(*key, own) for key, own in rows.groupby(["task", "arm"], sort=False))


def runs(rows):
    return pd.DataFrame(
        {
            "target, rewired": task,
            "return": f"{number(own['return'].mean())} ({number(own['return'].min())})",
            "most minutes": f"{own.seconds.max() / 60:.1f}",
        }
        for task, own in rows.groupby("task", sort=False)
    )
