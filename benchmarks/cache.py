"""Work that is kept on disk, so that a benchmark resumes where it stopped."""

import ast
import json
import re
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from rich.progress import track

import distrl
from distrl.cluster.inline import InlineWorkers
from distrl.store.files import write_whole
from distrl.store.shelf import digest

CACHE = Path(__file__).parent / "cache"
_METHOD_PACKAGES = "agents alignment core dynamics envs policies ranking sources thesis transfer"


def _file(folder, key):
    return CACHE / folder / (re.sub(r"[^\w.-]+", "-", key) + ".json")


def cached(folder, key, compute):
    """The rows stored under `key`, computing them first if there are none."""
    if not (path := _file(folder, key)).exists():
        rows = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(rows).encode())
    return json.loads(path.read_text())


@cache
def code_version(files):
    """Names some code, so that the results of other code are not taken for its own."""
    return digest("".join(map(_without_docstrings, files)).encode())


def _without_docstrings(path):
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


def versioned(folder):
    """The folder for results of the methods' present code."""
    root = Path(distrl.__file__).parent
    files = (path for name in _METHOD_PACKAGES.split() for path in (root / name).rglob("*.py"))
    return CACHE / f"{folder}-{code_version(tuple(sorted(files)))}"


def _one(job):
    return InlineWorkers().submit(cached, *job, trainer=True).result()


def run_all(label, jobs, processes):
    """The rows of every (folder, key, compute) job."""
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        return [row for rows in track(pool.map(_one, jobs), label, len(jobs)) for row in rows]


def finished(jobs):
    """The rows of those jobs that are done, each with the job's place in the cache."""
    files = [file for folder, key, _ in jobs if (file := _file(folder, key)).exists()]
    return [
        row | {"job": str(file.relative_to(CACHE))}
        for file in files
        for row in json.loads(file.read_text())
    ]


def restore(results):
    """Put stored rows back into the cache, so that another machine goes on from them."""
    for job, rows in results.groupby("job"):
        if not (file := CACHE / job).exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            kept = rows.dropna(axis=1, how="all").to_json(orient="records", double_precision=15)
            write_whole(file, kept.encode())
