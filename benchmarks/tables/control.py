"""The tables of docs/control.md."""

import pandas as pd


def tables(results, quick):
    parts = dict(list(results.groupby("table")))
    return {"control-runs": runs(parts["runs"]), "control-latency": latency(parts["latency"])}


def runs(rows):
    def cells(task, arm, own):
        costs, moves = own.cost / own.pi_cost, own.movement / own.pi_movement
        return {
            "plant": task,
            "run": arm,
            "the PI's cost": f"{own.pi_cost.mean():.2f}",
            "cost ÷ the PI's": f"{costs.mean():.2f} ({costs.max():.2f})",
            "movement ÷ the PI's": f"{moves.mean():.1f} ({moves.max():.1f})",
            "trips in learning": f"{own.failures.mean():.1f} ({own.failures.max():.0f})",
            "trips afterwards": f"{own.trips.sum():.0f}",
            "baseline kept": f"{(own.chosen_kind == 'baseline').sum()} of {len(own)}"
            if "baseline" in arm
            else "",
            "seconds": f"{own.seconds.mean():.0f}",
        }

    return pd.DataFrame(cells(*key, own) for key, own in rows.groupby(["task", "arm"], sort=False))


def latency(rows):
    columns = {"median": "median", "percentile_99": "99th percentile", "worst": "worst"}
    times = rows.set_index("arm")[list(columns)].rename(columns=columns) * 1000
    times.loc["ratio"] = times.iloc[0] / times.iloc[1]
    return times.map("{:.3f}".format).rename_axis("milliseconds").reset_index()
