"""Small charts as images that a page can hold. Users' names are never read as formulas."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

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
    "earlier": "rivals before a resume",
    "baseline": "baseline",
    "corrected": "corrected baseline",
}
_DOTS = 1500
_MOST_SENSORS, _MOST_TRACES = 24, 12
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
            scale = 1.2 if wide else 3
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


def traces(
    steps: dict[str, pd.DataFrame], sensors: dict[str, str], actions: dict[str, str]
) -> list[str]:
    """Columns against time, under their labels. `steps` are the "winner"'s and the "baseline"'s."""
    images: list[str] = []
    colours = {"baseline": COLOURS["probe"], "winner": COLOURS["seeded"]}
    columns = [*list(sensors.items())[:_MOST_TRACES], *list(actions.items())[:_MOST_TRACES]]
    for column, label in columns if any(map(len, steps.values())) else ():
        with _chart(images) as axes:
            for role, rows in steps.items():
                for place, (_, episode) in enumerate(rows.groupby("episode")):
                    values, name = episode[column].to_numpy(float), None if place else role
                    axes.plot(values, color=colours[role], lw=0.9, label=name)
            axes.set(xlabel="step", ylabel=_short(label))
    return images


def race(episodes: pd.DataFrame, chosen: str) -> list[str]:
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
