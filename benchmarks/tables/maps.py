"""The tables of docs/maps.md."""

import pandas as pd


def tables(results, quick):
    return {"maps-found": found(results)}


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
