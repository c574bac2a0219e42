"""Small charts as images that a page can hold. Users' names are never read as formulas."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from distrl.core.arrays import Array
from distrl.core.tracking import Response

COLOURS = {
    "probe": "#8a8f98",
    "mapped": "#0072b2",
    "seeded": "#d55e00",
    "plain": "#009e73",
    "explore": "#cc79a7",
    "earlier": "#e69f00",
    "baseline": "#222222",
    "corrected": "#56b4e9",
}
LABELS = {
    "probe": "probe",
    "mapped": "mapped policies",
    "seeded": "seeded learners",
    "plain": "plain learner",
    "explore": "exploring",
    "earlier": "candidates before a resume",
    "baseline": "baseline",
    "corrected": "corrected baseline",
}
_DOTS = 1500
_MOST_SENSORS = 24
_OF_BASELINES = "#555c66", COLOURS["mapped"], COLOURS["plain"]
_LONGEST_LABEL = 36


@contextmanager
def _chart(images: list[str], wide: bool = False) -> Iterator[Axes]:
    """Draw on the axes; the finished image is appended to `images`."""
    style = {
        "svg.fonttype": "none",
        "svg.hashsalt": "distrl",
        "text.parse_math": False,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    # The browser draws the text, so a glyph that matplotlib's own font lacks does no harm.
    with rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((4.8, 3.1) if wide else (3.2, 2.7), layout="constrained")
        yield (axes := figure.add_subplot())
        if axes.get_legend_handles_labels()[0]:
            scale = 1.2 if wide or axes.lines else 3
            figure.legend(loc="outside upper center", ncols=3, markerscale=scale, columnspacing=1)
        figure.savefig(svg := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    images.append("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode())


def _short(name: str) -> str:
    text = "".join(filter(str.isprintable, name))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _dots(axes: Axes, x: pd.Series, y: pd.Series, colour: str, label: str | None = None) -> None:
    every = 1 + len(x) // _DOTS
    axes.scatter(x[::every], y[::every], 5, colour, alpha=0.45, lw=0, label=label, rasterized=True)


def coverage(real: pd.DataFrame, transferred: pd.DataFrame, names: list[str]) -> list[str]:
    """Real and transferred states, two sensors at a time."""
    images: list[str] = []
    columns = [(f"obs_{index}", _short(name)) for index, name in enumerate(names)][:6]
    for first in range(0, len(columns), 2):
        (x, across), (y, up) = [*columns, ("reward", "reward")][first : first + 2]
        with _chart(images) as axes:
            _dots(axes, transferred[x], transferred[y], COLOURS["seeded"], "transferred")
            _dots(axes, real[x], real[y], "#222222", "real")
            axes.set(xlabel=across, ylabel=up)
    return images


def predictions(held_out: pd.DataFrame) -> list[str]:
    """Each source's predicted changes against the real ones, scaled sensor by sensor."""
    images: list[str] = []
    for source, rows in held_out.groupby("source", sort=False):
        spread = rows.groupby("sensor")["real_change"].transform("std").replace(0, 1)
        with _chart(images) as axes:
            axes.axline((0, 0), slope=1, color=COLOURS["probe"], lw=0.8)
            _dots(
                axes,
                rows["real_change"] / spread,
                rows["predicted_change"] / spread,
                COLOURS["seeded"],
            )
            axes.set(title=_short(str(source)), xlabel="real change", ylabel="predicted change")
    return images


def trajectories(table: pd.DataFrame) -> list[tuple[str, str]]:
    """Each sensor's name, and its real values with the predictions before and after calibrating."""
    images: list[str] = []
    sensors = [rows for _, rows in table.groupby("sensor")][:_MOST_SENSORS]
    for rows in sensors:
        with _chart(images) as axes:
            breaks = np.flatnonzero(rows["restarts"])
            lines = {"real": "#222222", "before": COLOURS["probe"], "after": COLOURS["seeded"]}
            for column, colour in lines.items():
                x, y = (
                    np.insert(rows[c].to_numpy(float), breaks, np.nan) for c in ("step", column)
                )
                axes.plot(x, y, color=colour, lw=1, label=column)
            # A prediction that runs away must not flatten the rest.
            low, high = rows["real"].min(), rows["real"].max()
            margin = (high - low) / 2 or 1
            axes.set(xlabel="step", ylabel=_short(rows["name"].iloc[0]))
            axes.set_ylim(low - margin, high + margin)
    return list(zip([rows["name"].iloc[0] for rows in sensors], images, strict=True))


def _lines(axes: Axes, curves: Mapping[str, Sequence[Array]], seconds: float) -> None:
    """Each controller's curves against time, with the first controller's on top."""
    others = cycle(_OF_BASELINES)
    for rank, (name, own) in enumerate(curves.items()):
        colour, dashes = (COLOURS["seeded"], "-") if name == "policy" else (next(others), "--")
        for place, values in enumerate(own):
            times, label = seconds * np.arange(len(values)), None if place else _short(name)
            axes.plot(times, values, dashes, c=colour, lw=0.9, label=label, zorder=3 - rank / 100)


def traces(
    episodes: Mapping[str, Sequence[Array]], columns: dict[int, str], seconds: float, clock: str
) -> list[str]:
    """The labelled `columns` of each controller's episodes, against time."""
    images: list[str] = []
    for column, label in columns.items():
        with _chart(images) as axes:
            _lines(axes, {n: [e[:, column] for e in own] for n, own in episodes.items()}, seconds)
            axes.set(xlabel=clock, ylabel=_short(label))
    return images


def step_responses(
    responses: Mapping[str, Sequence[Response]], label: str, seconds: float, clock: str
) -> list[str]:
    """The controllers' first responses together, and then all of each, scaled to their steps."""
    images: list[str] = []
    if not (responses := {name: own for name, own in responses.items() if own}):
        return images
    with _chart(images) as axes:
        _lines(axes, {name: [own[0].values] for name, own in responses.items()}, seconds)
        for set_point in {own[0].set_point for own in responses.values()}:
            axes.axhline(set_point, color="#222222", lw=0.6, ls=":")
        axes.set(xlabel=clock, ylabel=_short(label))
    scaled = {n: [100 + 100 * r.errors / r.step for r in own] for n, own in responses.items()}
    every = np.concatenate([values for own in scaled.values() for values in own])
    # One wild response must not flatten the rest. The table has the worst.
    low, high = max(every.min(), -50) - 5, min(max(every.max(), 100), 200) + 5
    for name in scaled:
        with _chart(images) as axes:
            _lines(axes, {each: scaled[each] if each == name else [] for each in scaled}, seconds)
            axes.axhspan(98, 102, color="#222222", alpha=0.15, lw=0)
            axes.set(xlabel=clock, ylabel="% of the step", ylim=(low, high))
    return images


def paired(gains: Sequence[float], gain: dict[str, Any]) -> list[str]:
    images: list[str] = []
    with _chart(images, wide=True) as axes:
        axes.axhline(0, color="#222222", lw=0.8)
        x, many = 1 + np.arange(len(gains)), len(gains) > _DOTS
        axes.scatter(x, sorted(gains), 16, COLOURS["seeded"], label="a pair", rasterized=many)
        axes.axhline(gain["mean"], color=COLOURS["mapped"], label="mean")
        if gain["low"] is not None:
            band = gain["low"], gain["high"]
            axes.axhspan(*band, color=COLOURS["mapped"], alpha=0.18, lw=0, label="95% interval")
        axes.set(xlabel="pairs of episodes, the worst first", ylabel="gain over the baseline")
        axes.locator_params("x", integer=True)
    return images


def forecasts(
    curves: Mapping[str, pd.DataFrame], checked: Mapping[str, Sequence[tuple[float, float]]]
) -> list[str]:
    """Each parameter's forecast, with the returns that were `checked` at some of its values."""
    images: list[str] = []
    returns = [value for rows in curves.values() for value in rows["return"]]
    for name, rows in curves.items():
        with _chart(images) as axes:
            # On one scale, so that a parameter that changes nothing looks flat.
            axes.update_datalim([(0, min(returns)), (0, max(returns))], updatex=False)
            axes.plot(
                rows["value"], rows["return"], ".-", color=COLOURS["mapped"], label="forecast"
            )
            for value in rows.loc[rows["inferred"], "value"]:
                axes.axvline(value, color=COLOURS["probe"], lw=0.8)
            if points := checked.get(name):
                axes.plot(*np.transpose(points), "x", color="#222222", ms=6, label="checked")
            unit = rows["unit"].iloc[0]
            axes.set(xlabel=_short(f"{name} ({unit})" if unit else name), ylabel="return")
            if rows["failure_chance"].any():
                right, chances = axes.twinx(), 100 * rows["failure_chance"]
                right.plot(rows["value"], chances, "--", color=COLOURS["seeded"], lw=1)
                right.set_ylim(-3, 103)
                right.set_ylabel("chance of failure (%), dashed", color=COLOURS["seeded"])
    return images


def selection(episodes: pd.DataFrame, chosen: str) -> list[str]:
    """`episodes` are whole ones, each with its `use`: a key of `COLOURS`."""
    images: list[str] = []
    with _chart(images, wide=True) as axes:
        for use, colour in COLOURS.items():
            if len(rows := episodes[episodes["use"] == use]):
                x, y = rows["target_steps"], rows["return"]
                axes.scatter(
                    x, y, 18, colour, lw=0, label=LABELS[use], rasterized=len(rows) > _DOTS
                )
        won = episodes[(episodes["contestant"] == chosen) & (episodes["purpose"] == "race")]
        x, y = won["target_steps"][-_DOTS:], won["return"][-_DOTS:]
        axes.scatter(x, y, 44, facecolors="none", edgecolors="#222222", lw=0.8, label="chosen")
        axes.set(xlabel="target steps", ylabel="return of an episode", xlim=(0, None))
    return images


def learning_curves(curves: pd.DataFrame, budget: int) -> list[str]:
    """The mean over the seeds in `curves`, and its 95% t interval if there are several."""
    images: list[str] = []
    with _chart(images, wide=True) as axes:
        for run, colour in (("transfer", COLOURS["mapped"]), ("no_transfer", COLOURS["plain"])):
            rows = curves[curves["run"] == run]
            held = rows.pivot(index="target_steps", columns="seed", values="mean_return")
            held = held.reindex(sorted({*held.index, budget})).ffill().dropna()
            mean, seeds = held.mean(axis=1), held.shape[1]
            axes.step(held.index, mean, where="post", color=colour, label=run.replace("_", " "))
            axes.scatter([budget], mean[-1:], 16, colour)
            if seeds > 1:
                half = stats.t.ppf(0.975, seeds - 1) * held.std(axis=1) / np.sqrt(seeds)
                band = held.index, mean - half, mean + half
                axes.fill_between(*band, step="post", color=colour, alpha=0.18, lw=0)
        axes.set(xlabel="target steps", ylabel="return on fresh episodes", xlim=(0, None))
    return images
