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
_METHOD_PACKAGES = (
    "alignment core distances envs family finite learners loop mappings models policies ranking "
    "rbm sources"
)


def cached(folder, key, compute):
    """The rows stored under `key`, computing them first if there are none."""
    path = CACHE / folder / (re.sub(r"[^\w.-]+", "-", key) + ".json")
    if not path.exists():
        rows = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(rows).encode())
    return json.loads(path.read_text())


@cache
def _code_version():
    """Names the methods' code, so that results of other code are not taken for its own."""
    root = Path(distrl.__file__).parent
    files = sorted(
        path for name in _METHOD_PACKAGES.split() for path in (root / name).rglob("*.py")
    )
    return digest("".join(ast.dump(ast.parse(path.read_text())) for path in files).encode())


def versioned(folder):
    return CACHE / f"{folder}-{_code_version()}"


def _one(job):
    return InlineWorkers().submit(cached, *job, trainer=True).result()


def run_all(label, jobs, processes):
    """The rows of every (folder, key, compute) job."""
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        return [row for rows in track(pool.map(_one, jobs), label, len(jobs)) for row in rows]
