"""A run, a ranking or a calibration as one HTML page that opens offline, from its folder."""

import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup, escape
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from distrl.core.secrets import masked
from distrl.report import figures, wording
from distrl.report.sign_off import sign_off
from distrl.store.calibrations import CALIBRATION, read_calibration
from distrl.store.evaluations import evaluation_files
from distrl.store.files import write_whole, writing_to
from distrl.store.journal import read_request
from distrl.store.rankings import RANKING, read_ranking
from distrl.store.runs import REPORT, RUN, read_summary, read_table, remove_secrets


def _with_code(text: str) -> Markup:
    """The text escaped, with what stands between backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(masked(text)))))


def _shown(value: object) -> object:
    return masked(value) if type(value) is str and not value.startswith("data:") else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("distrl.report"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"number": wording.number, "count": "{:,}".format, "code": _with_code}
_TEMPLATES.globals |= {"wording": wording, "colours": figures.COLOURS, "labels": figures.LABELS}


def write_report(folder: Path) -> Path:
    # If an evaluation ended meanwhile, this page may have replaced a newer one.
    shown = None
    while shown != (shown := evaluation_files(folder)):
        page = _page(folder)
        remove_secrets(folder)
        with writing_to(folder):
            write_whole(folder / REPORT, page.encode())
    return folder / REPORT


def _page(folder: Path) -> str:
    if (folder / RANKING).exists():
        saved = read_ranking(folder)
        template, values = "ranking.html", saved.model_dump()
        if saved.target is None:
            template, values = "library.html", values | _heat_map(pd.DataFrame(saved.ranking))
        else:
            values["notes"] = read_request(folder).task.notes
    elif (folder / CALIBRATION).exists():
        template, values = (
            "calibration.html",
            {
                "result": read_calibration(folder),
                "notes": read_request(folder).task.notes,
                "trajectories": figures.trajectories(read_table(folder, "trajectories")),
            },
        )
    else:
        template, values = "run.html", _run(folder)
    return _TEMPLATES.get_template(template).render(values)


def _run(folder: Path) -> dict[str, Any]:
    summary, request = read_summary(folder), read_request(folder)
    names = ["episodes", "contestants", "ranking", "sensors", "actions", "transferred", "held_out"]
    episodes, candidates, ranking, sensors, actions, transferred, held_out = (
        read_table(folder, name) for name in names
    )
    episodes = episodes[~episodes["brought"]]
    kind_of = dict(zip(candidates["contestant"], candidates["kind"], strict=True))
    kinds = episodes["contestant"].map(kind_of).fillna("earlier")
    episodes = episodes.assign(use=kinds.where(episodes["purpose"] == "race", episodes["purpose"]))
    whole = episodes[episodes["ending"].isin(["terminated", "truncated"])]
    tried = candidates[(candidates["steps"] > 0) | candidates["chosen"] | (not summary["budget"])]
    # A policy may come from a source that earned no credit. Earlier formats did not record which.
    origins = [source["name"] for source in summary["sources"]]
    origins += filter(None, candidates[candidates["chosen"]].get("source", []))
    values = sign_off(folder) | {
        "run": summary,
        "origins": list(dict.fromkeys(origins)),
        "request": request,
        "unnamed": all(name == f"obs_{n}" for n, name in enumerate(request.task.sensor_names)),
        "ranking": ranking.to_dict("records"),
        "warnings": ranking.attrs["warnings"],
        "sensors": sensors.to_dict("records"),
        "sureness": _sureness(folder),
        "actions": actions.to_dict("records"),
        "tried": tried.to_dict("records"),
        "untried": len(candidates) - len(tried),
        "spending": episodes.groupby("use")["steps"].sum().to_dict(),
        "selection": figures.selection(whole, summary["chosen"]) if len(whole) else [],
        "samples": None,
        "curves": None,
    }
    if len(transferred):
        errors = held_out.groupby("source")["error"].first().to_dict()
        real = read_table(folder, "steps")
        values["samples"] = {
            "rows": [
                (name, n, errors[name]) for name, n in transferred["source"].value_counts().items()
            ],
            "coverage": figures.coverage(real, transferred, request.task.sensor_names),
            "predictions": figures.predictions(held_out),
        }
    if summary["comparison"]:
        seeds = _seeds(folder)
        curves = pd.concat(
            read_table(path, "curves").assign(seed=seed) for seed, path in seeds.items()
        )
        values["curves"] = {
            "seeds": len(seeds),
            "images": figures.learning_curves(curves, summary["budget"]),
        }
    return values


def _sureness(folder: Path) -> dict[str, dict[str, float]]:
    """By source, and then by its sensor or control. A format 1 run has none."""
    if not (folder / "sureness.parquet").exists():
        return {}
    by_source = read_table(folder, "sureness").groupby("source")
    return {
        str(name): dict(zip(rows["name"], rows["sureness"], strict=True))
        for name, rows in by_source
    }


def _seeds(folder: Path) -> dict[int, Path]:
    """This run, and those that `--seeds` put beside it and that differ in nothing else."""

    def identity(path: Path) -> object:
        request = read_request(path)
        task = request.task.model_dump(exclude={"code", "data", "routes", "folder"})
        main = list(request.task.code.values())[:1]
        return task, main, request.sources, request.options | {"seed": None}

    folder = folder.absolute()
    label, found, _ = folder.name.rpartition("-seed-")
    beside = [path.parent for path in folder.parent.glob(f"{label}-seed-*/{RUN}")] if found else []
    return {
        summary["seed"]: path
        for path in [*beside, folder]
        if (summary := read_summary(path))["comparison"] and identity(path) == identity(folder)
    }


def _heat_map(pairs: pd.DataFrame) -> dict[str, Any]:
    """Scores by target and source, in the order of an average-linkage clustering."""
    scores = pairs.pivot(index="target", columns="source", values="score").astype(float)
    scores = scores.reindex(columns=scores.index)
    highest = float(np.nan_to_num(scores.to_numpy()).max()) or 1.0
    apart = scores.fillna(highest).to_numpy()
    if len(apart) > 2:
        tree = linkage(squareform(apart + apart.T, checks=False), "average", optimal_ordering=True)
        scores = scores.iloc[(order := leaves_list(tree)), order]
    return {"names": list(scores.index), "scores": scores.to_numpy().tolist(), "highest": highest}
