"""The tables and plots of docs/published.md. The thesis's own figures are quoted from it."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
TABLE_7_1 = {
    "MC": (1.15e-3, 5.71e-2, 6.13e-2),
    "IP": (4.28e-2, 1.59e-3, 6.42e-2),
    "CP": (4.62e-2, 5.83e-2, 2.66e-3),
}
CONTROL_STEPS = {
    "sparse-coding, lspi": "400, 410",
    "ftrrbm-published, lspi": "570, 600",
    "no samples, lspi": "400 at 2,000 steps",
}
TABLE_4_1 = {
    ("mass", 1000): "1.7, 3.9",
    ("mass", 5000): "8.7, 9.1",
    ("swing-up", 1000): "1.4, 3.1",
    ("swing-up", 5000): "6.1, 8.4",
}


def tables(results, quick):
    parts = dict(list(results.groupby("table")))
    if not quick:
        plot(parts).savefig(DOCS / "published.png", dpi=100)
    lake = parts["lake"].set_index("method").value
    return {
        "phases": phases(parts["phases"]),
        "table-7-1": table_7_1(parts["distances"]),
        "own-family": own_family(parts["distances"]),
        "across": spread(parts["across"], ["source", "phase"], "method", 0).astype({"phase": int}),
        "cart-pole": spread(parts["cart-pole"], ["method"], "source", 0).assign(
            **{"thesis: IP, MC": lambda table: table.method.map(CONTROL_STEPS).fillna("")}
        ),
        "subspace": subspace(parts["subspace"]),
        "learners": spread(
            parts["learners"].assign(table="steps balanced"), ["method"], "table", 0
        ),
        "lake": pd.DataFrame([lake.map("{:.3g}".format)]),
    }


def spread(rows, index, columns, digits):
    """The mean over seeds, and their range."""

    def cell(values):
        return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(
            values.mean(), values.min(), values.max(), d=digits
        )

    return rows.pivot_table("value", index, columns, cell, sort=False).reset_index()


def phases(rows):
    found = []
    for system, part in rows.groupby("system", sort=False):
        for measure, jumpstart in (("rbdist", "jumpstart"), ("drbdist", "mapped_jumpstart")):
            means, pairs = (
                part.groupby("phase")[[measure, jumpstart]].mean(),
                part.merge(part, on="seed"),
            )
            apart = pairs[pairs.phase_x < pairs.phase_y]
            ordered = apart[f"{measure}_x"] < apart[f"{measure}_y"]
            varies = part[jumpstart].nunique() > 1
            found.append(
                {
                    "system": system,
                    "measure": measure,
                    "distance by phase": ", ".join(f"{value:.2f}" for value in means[measure]),
                    "pairs in phase order": f"{ordered.mean():.0%}",
                    "jumpstart by phase": ", ".join(f"{value:.0f}" for value in means[jumpstart]),
                    "rank correlation": f"{part[measure].corr(part[jumpstart], 'spearman'):.2f}"
                    if varies
                    else "-",
                }
            )
    return pd.DataFrame(found)


def table_7_1(rows):
    means = rows.groupby(["method", "source", "system"]).value.mean()
    return pd.DataFrame(
        {"trained on": source, "thesis": ", ".join(f"{value:.3f}" for value in published)}
        | {
            m: ", ".join(f"{means[m, source, t]:.2f}" for t in TABLE_7_1)
            for m in ("drbdist-published", "drbdist")
        }
        for source, published in TABLE_7_1.items()
    )


def own_family(rows):
    nearest = rows.loc[rows.groupby(["method", "seed", "number"]).value.idxmin()]
    return pd.DataFrame(
        {
            "measure": method,
            "own family nearest": f"{(part.source == part.system).sum()} of {len(part)}",
        }
        for method, part in nearest.groupby("method")
    )


def subspace(rows):
    table = spread(rows, ["source", "steps"], "method", 1).astype({"steps": int})
    table.insert(
        2,
        "thesis: without, with",
        [TABLE_4_1[key] for key in zip(table.source, table.steps, strict=True)],
    )
    return table


def plot(parts):
    figure = Figure((11, 6.4), layout="constrained")
    top, bottom = figure.subplots(2, 3)
    for axes, (system, part) in zip(
        top, parts["phases"].groupby("system", sort=False), strict=True
    ):
        for phase, rows in part.groupby("phase"):
            axes.scatter(rows.rbdist, rows.jumpstart, 18, label=f"phase {phase:.0f}")
        axes.set(title=f"{system}: figures 7.3 to 7.8", xlabel="RBDist", ylabel="jumpstart")
    top[0].legend()
    across = parts["across"].pivot_table("value", ["source", "phase"], "method")
    across.index = [f"{source} {phase:.0f}" for source, phase in across.index]
    across.plot.bar(
        ax=bottom[0],
        rot=0,
        title="To cart-pole: figures 7.9, 7.10",
        xlabel="source, target's phase",
    )
    cart_pole = parts["cart-pole"].pivot_table("value", "method", "source")
    cart_pole.plot.barh(ax=bottom[1], title="Chapters 5 and 6", xlabel="steps balanced", ylabel="")
    rewards = parts["subspace"].pivot_table("value", ["source", "steps"], "method")
    rewards.index = [f"{source}\n{steps:.0f}" for source, steps in rewards.index]
    rewards.plot.bar(ax=bottom[2], rot=0, title="Table 4.1", ylabel="reward a step")
    bottom[2].set_ylim(-10, 17)
    bottom[2].legend(fontsize=7)
    for axes in bottom:
        axes.tick_params(labelsize=8)
    return figure
