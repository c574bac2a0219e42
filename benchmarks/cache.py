"""Each finished job's record, under a hash of the code that made it.

Records are kept in the cache as jobs finish, and gathered in one stored file, from which another
machine can go on.
"""

import ast
import json
import os
import re
from functools import cache
from pathlib import Path

import distrl
from distrl.store.files import write_whole
from distrl.store.shelf import digest

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("BENCHMARK_CACHE", HERE / "cache")).absolute()
STORED = HERE / "results.jsonl"
TASKS = tuple(HERE / f"{name}.py" for name in ("targets", "bodies", "loops"))
METHODS = "agents alignment core dynamics envs policies ranking sources transfer"


def code_version(files):
    """Names some code, so that the results of other code are not taken for its own."""
    return digest("".join(_without_docstrings(file.read_text()) for file in files).encode())


@cache
def _without_docstrings(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


@cache
def version_of(packages):
    """Of the benchmark's tasks, and of those packages of distrl."""
    root = Path(distrl.__file__).parent
    files = sorted(path for name in packages.split() for path in (root / name).rglob("*.py"))
    return code_version((*TASKS, *files))


def versioned(folder):
    """A folder for what the methods' present code makes."""
    return CACHE / f"{folder}-{version_of(METHODS)}"


def _file(key, code):
    return CACHE / "records" / code / (re.sub(r"[^\w./-]+", "-", key) + ".json")


def keep(record):
    (file := _file(record["job"], record["code"])).parent.mkdir(parents=True, exist_ok=True)
    # NumPy's numbers become plain ones, and those that JSON lacks become null.
    plain = json.loads(
        json.dumps(record, default=lambda v: v.item()), parse_constant=lambda _: None
    )
    write_whole(file, json.dumps(plain).encode())


def find(key, code):
    """The job's record, or None."""
    if (file := _file(key, code)).exists():
        return json.loads(file.read_text())
    return _by_job(STORED.read_text()).get((key, code)) if STORED.exists() else None


@cache
def _by_job(text):
    return {(each["job"], each["code"]): each for each in map(json.loads, text.splitlines())}


def store(records):
    """These take the place of all that were stored, one to a line."""
    lines = sorted(json.dumps(record) + "\n" for record in records)
    write_whole(STORED, "".join(lines).encode())
