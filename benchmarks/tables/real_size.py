"""The tables of docs/real-size.md."""

import pandas as pd

from benchmarks.real_size import SOURCES, TARGETS
from distrl.report.wording import number


def tables(results, quick):
    parts = dict(list(results.groupby("table")))
    makers = {"sources": sources, "runs": runs, "threshold": threshold, "brought": brought}
    return {
        f"real-size-{name}": make(parts[name]) for name, make in makers.items() if name in parts
    }


def sources(rows):
    return pd.DataFrame(
        {
            "task": row["task"],
            "goal": number(SOURCES[row["task"]]),
            "return": number(row["return"]),
            "policy": row["kind"],
            "steps": f"{row['steps']:,.0f}",
            "minutes": f"{row['seconds'] / 60:.1f}",
            "GB": f"{row['gigabytes']:.1f}",
        }
        for row in rows.to_dict("records")
    )


def runs(rows):
    return pd.DataFrame(
        {
            "target": f"{target}, {TARGETS[target][2]:,} steps",
            "method": arm,
            "mean": f"{part['return'].mean():,.0f}",
            "worst": f"{part['return'].min():,.0f}",
            "each seed": "; ".join(f"{value:,.0f}" for value in part["return"]),
            "at the goal": f"{(part['return'] >= TARGETS[target][3]).sum()} of {len(part)}",
            "minutes": f"{part.seconds.min() / 60:.1f} to {part.seconds.max() / 60:.1f}",
        }
        for target, own in rows.groupby("task", sort=False)
        for arm, part in own.groupby("arm", sort=False)
    )


def threshold(rows):
    return pd.DataFrame(
        {
            "method": row["arm"],
            "steps": f"{row['steps']:,.0f}",
            "return": number(row["return"]),
            "seconds": f"{row['seconds']:,.0f}",
            "the peer's time over this": f"{rows.seconds.iloc[0] / row['seconds']:.1f}",
        }
        for row in rows.to_dict("records")
    )


def brought(rows):
    before, after = rows.iloc[0][["before", "return"]]
    cells = {"the agent": number(before), "distilled": number(after)}
    return pd.DataFrame([cells | {"lost": f"{1 - after / before:.1%}"}])
