"""`distrl runs`: a row for each run in some folders. Light to import, so listing is quick."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pydantic

from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.core.secrets import masked
from distrl.store.files import local_path
from distrl.store.journal import JOURNAL, REQUEST, read_request, replay
from distrl.store.manifests import RunManifest, is_finished, read_manifest
from distrl.store.timing import read_timing

# The folder, inside a run, of the run that it is compared with.
CONTROL = "no-transfer"
RUN_KEYS = [
    "path", "target", "seed", "finished", "target_steps", "budget", "mean_return", "success_rate",
    "failures", "sources", "date", "error",
]  # fmt: skip
_DEFAULT_FOLDER, _RUN = "distrl-runs", "run.json"
# Other programs also write files of these names, so one alone does not make a run.
_FILES = (REQUEST, JOURNAL, _RUN, "policy.safetensors")
_OTHER_RESULTS = ("ranking.json", "calibration.json")


class _Source(pydantic.BaseModel):
    name: str
    weight: float


class _Asked(pydantic.BaseModel):
    seed: int
    budget: int
    extensions: int = 0


class _Summary(_Asked):
    """Format 1 did not count failures, nor format 2 successes."""

    target: str
    finished: bool
    target_steps: int
    mean_return: float | None
    success_rate: float | None = None
    failures: int | None = None
    sources: list[_Source]


def list_runs(folders: Sequence[str | os.PathLike[str]]) -> list[dict[str, Any]]:
    """The oldest is first. A damaged run has an `error`, and whatever could still be read."""
    roots = [local_path(folder) for folder in folders or [_DEFAULT_FOLDER]]
    for root in roots:
        if not os.path.isdir(root):  # noqa: PTH112 (Path.is_dir raises where access is denied)
            raise InputError(f"There is no folder {root}. Name a folder that holds runs.")
    seen = set[Path]()
    rows = [row for root in roots for found in _folders(root, seen) if (row := _row(found))]
    return sorted(rows, key=lambda row: (row["date"] or "", row["path"]))


def _folders(root: Path, seen: set[Path]) -> Iterator[Path]:
    """Those that may be runs. Each comes once, however many links or arguments lead to it."""

    def unreadable(error: OSError) -> None:
        logging.getLogger("distrl").warning(
            "%s cannot be read: %s.", error.filename, error.strerror
        )

    for name, inside, files in os.walk(root, onerror=unreadable, followlinks=True):
        inside.sort()
        if (real := Path(name).resolve()) in seen:
            inside.clear()
            continue
        seen.add(real)
        if _like_a_run(files) and not _is_control(real):
            yield Path(name)


def _like_a_run(files: Sequence[str]) -> bool:
    return sum(name in files for name in _FILES) > 1 and not set(files) & set(_OTHER_RESULTS)


def _is_control(folder: Path) -> bool:
    return folder.name == CONTROL and _like_a_run(
        [name for name in _FILES if (folder.parent / name).exists()]
    )


def _row(folder: Path) -> dict[str, Any] | None:
    row: dict[str, Any] = dict.fromkeys(RUN_KEYS)
    row |= {"path": _text(str(folder)), "finished": False, "sources": []}
    try:
        row["date"] = _date(folder)
        request = read_request(folder)
        if request.options.get("command") != "transfer":
            return None
        asked = _Asked.model_validate(request.options)
        row |= {"target": request.target, "seed": asked.seed, "budget": asked.budget}
        if (folder / _RUN).exists():
            summary = _Summary.model_validate(read_manifest(RunManifest, folder / _RUN).runs[0])
            figures = {"target_steps", "mean_return", "success_rate", "failures"}
            row |= summary.model_dump(include=figures)
            row["sources"] = [{"name": masked(s.name), "weight": s.weight} for s in summary.sources]
            row["finished"] = is_finished(summary.model_dump(), asked.model_dump())
            if row["finished"] or not summary.budget:
                return row | {"budget": summary.budget}
        replay(folder / JOURNAL, history := History())
        row["target_steps"] = max(history.spent, row["target_steps"] or 0)
    except InputError as error:
        row["error"] = _text(str(error))
    except (OSError, ValueError, TypeError, LookupError) as error:
        row["error"] = _text(f"{folder} is damaged: {str(error).splitlines()[0]}")
    return row


def _date(folder: Path) -> str:
    """That of its latest work. A run that has recorded none goes by its files."""
    timing = None
    with suppress(InputError):
        timing = read_timing(folder)
    files = (folder / name for name in _FILES if (folder / name).exists())
    at = timing.date.timestamp() if timing else max((f.stat().st_mtime for f in files), default=0)
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")


def _text(text: str) -> str:
    """A folder's name need not be UTF-8, and an old one may spell out a task's secrets."""
    return masked(text.encode(errors="replace").decode())
