"""The forecast of a policy's robustness, beside the points of it that were checked."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distrl.report import figures
from distrl.report.evidence import Evidence
from distrl.store.runs import read_table

_PARAMETERS_SHOWN = 8


def robustness(folder: Path, apart: dict[str, Evidence]) -> dict[str, Any]:
    """`apart` are the evaluations on other versions of the task, by what differed."""
    table = read_table(folder, "robustness") if (folder / "robustness.parquet").exists() else None
    curves = {} if table is None or table.empty else _by_sensitivity(table)
    checked, points = [], dict[str, list[tuple[float, float]]]()
    for conditions, evidence in apart.items():
        if not evidence.samples:
            continue
        forecast = None
        if point := _point(evidence, curves):
            name, value = point
            points.setdefault(name, []).append((value, evidence.outcomes["mean_return"]))
            forecast = [
                np.interp(value, curves[name]["value"], curves[name][column], np.nan, np.nan)
                for column in ("return", "failure_chance")
            ]
        checked.append(
            (conditions, evidence, None if np.isnan(forecast or np.nan).any() else forecast)
        )
    shown = {
        name: rows
        for place, (name, rows) in enumerate(curves.items())
        if place < _PARAMETERS_SHOWN or name in points
    }
    return {
        "notes": [] if table is None else table.attrs.get("notes", []),
        "rows": [_row(name, rows) for name, rows in shown.items()],
        "left_out": [name for name in curves if name not in shown],
        "images": figures.forecasts(shown, points),
        "checked": checked,
    }


def _by_sensitivity(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each parameter's rows, in the order of how far they move the return and the failures."""
    span = float(np.ptp(table["return"])) or 1.0
    curves = {str(name): rows.sort_values("value") for name, rows in table.groupby("parameter")}

    def sensitivity(name: str) -> float:
        return float(np.ptp(curves[name]["return"]) / span + np.ptp(curves[name]["failure_chance"]))

    return {name: curves[name] for name in sorted(curves, key=sensitivity, reverse=True)}


def _point(evidence: Evidence, curves: dict[str, pd.DataFrame]) -> tuple[str, float] | None:
    """The parameter and its value, if the task differed in one that has a forecast."""
    manifest = evidence.evaluations[0].manifest
    if manifest.differences or len(manifest.arguments) != 1:
        return None
    ((name, value),) = manifest.arguments.items()
    return (name, float(value)) if name in curves and isinstance(value, int | float) else None


def _row(name: str, rows: pd.DataFrame) -> dict[str, Any]:
    points = rows.to_dict("records")
    return {
        "parameter": name,
        "unit": points[0]["unit"],
        "ends": (points[0]["value"], points[-1]["value"]),
        "inferred": next((point for point in points if point["inferred"]), None),
        "worst": min(points, key=lambda point: point["return"]),
        "riskiest": max(points, key=lambda point: point["failure_chance"]),
    }
