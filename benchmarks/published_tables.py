"""The tables of docs/published.md. The thesis's own figures are quoted from it."""

import pandas as pd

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


def cart_pole(rows):
    table = spread(rows, ["method"], "source", 0)
    return table.assign(**{"thesis: IP, MC": table.method.map(CONTROL_STEPS).fillna("")})


def _with_seeds(kind, make):
    def table(results):
        rows = results(kind)
        groups = rows.groupby(
            [key for key in ("source", "system", "steps") if key in rows] or "table"
        )
        seeds = groups.seed.nunique()
        return (
            make(rows)
            .fillna("-")
            .assign(seeds=" to ".join(map(str, sorted({seeds.min(), seeds.max()}))))
        )

    return table


def _lake(results):
    return pd.DataFrame([results("lake").set_index("method").value.map("{:.3g}".format)])


TABLES = {
    "phases": _with_seeds("phases", phases),
    "table-7-1": _with_seeds("distances", table_7_1),
    "own-family": _with_seeds("distances", own_family),
    "across": _with_seeds("across", lambda rows: spread(rows, ["source", "phase"], "method", 0)),
    "cart-pole": _with_seeds("cart-pole", cart_pole),
    "subspace": _with_seeds("subspace", subspace),
    "learners": _with_seeds(
        "learners", lambda rows: spread(rows.assign(table="steps balanced"), ["method"], "table", 0)
    ),
    "lake": _lake,
}
