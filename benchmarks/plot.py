"""Score against target steps, for distrl, its controls and its peers."""

from contextlib import suppress

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks import arms
from benchmarks.results import Unmeasured, some

_KNOWN = "distrl, known sensors"
# The arms of each line, and its style. Okabe and Ito's colours suit colour-blind readers.
_LINES = {
    _KNOWN: ([arms.FEW, arms.KNOWN], dict(c="#0072B2", marker="o", lw=2.5, ms=4, zorder=4)),
    "distrl, a budget of 500": ([arms.FEW], dict(c="#0072B2", marker="o", lw=0, ms=10, mfc="none")),
    "distrl, nothing given": ([arms.UNKNOWN], dict(c="#009E73", marker="*", lw=0, ms=14, zorder=5)),
    "without inference": ([arms.NO_INFERENCE], dict(c="#56B4E9", marker="s", lw=0, ms=5)),
    "without transferred samples": ([arms.NO_SAMPLES], dict(c="#CC79A7", marker="v", lw=0, ms=8)),
    "without transfer": ([arms.NO_TRANSFER], dict(c="black", marker="X", lw=0, ms=8)),
    arms.SAC: ([], dict(c="#E69F00", marker=".")),
    arms.CROSSQ: ([], dict(c="#D55E00", marker=".")),
}


def scores(results):
    """A panel has only the methods that ran on all of its targets, so that they are comparable."""
    lines, ends = _lines(results), arms.references(results)
    targets = some(lines[_KNOWN]).dropna(axis=1).columns.tolist()
    panels = {f"Mean of {len(targets)} targets": targets} | {name: [name] for name in arms.PACED}
    figure, drawn = Figure((9, 4.2), layout="constrained"), {}
    every = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, (title, names) in zip(every, panels.items(), strict=True):
        shown = dict(lines)
        if title in arms.PACED:
            with suppress(Unmeasured):
                shown[_KNOWN] = _held(arms.scored(results, "curves", target=title))
        for label, table in shown.items():
            if len(means := table.reindex(columns=names).mean(axis=1, skipna=False).dropna()):
                (drawn[label],) = axes.plot(means[means.index > 0], **_LINES[label][1])
        unchanged = ends.score.reindex(names).mean()
        drawn["the source's policy"] = axes.axhline(unchanged, color="grey", linestyle=":")
        axes.set(title=title[0].upper() + title[1:], xscale="log", xlabel="Target steps")
        axes.set_xticks([200, 1000, 10_000], ["200", "1,000", "10,000"])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    every[0].set_ylabel("Score (1 is a long training)")
    labels = [label for label in (*_LINES, "the source's policy") if label in drawn]
    figure.legend(
        map(drawn.get, labels), labels, loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def _lines(results):
    """Each method's mean score by steps and target. A peer has its best checkpoint so far."""
    runs, lines = arms.scored(results), {}
    for label, (group, _) in _LINES.items():
        if group:
            budgets = runs.arm.map({arm.name: arm.budget for arm in group})
            lines[label] = runs.assign(steps=budgets).pivot_table("score", "steps", "target")
            continue
        with suppress(Unmeasured):
            checkpoints = arms.scored(results, "peers", arm=label)
            lines[label] = checkpoints.pivot_table("score", "steps", "target", "max").cummax()
    return lines


def _held(curves):
    """The mean over seeds, whose checkpoints fall on different steps. Each holds until the next."""
    held = curves.pivot_table("score", "steps", "seed").ffill().mean(axis=1)
    return pd.DataFrame({curves.target.iloc[0]: held})
