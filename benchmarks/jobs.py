"""A unit of measurement, and running many of them."""

import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import chdir
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path

from benchmarks import cache, sources
from distrl.cluster.inline import InlineWorkers
from distrl.store.shelf import Shelf


@dataclass(frozen=True)
class Stock:
    """A library, and the function that adds one of its entries by name."""

    folder: Path
    add: Callable


_LIBRARY = Stock(sources.FOLDER, sources.add)


@dataclass(frozen=True)
class Job:
    """`work(*arguments)` returns rows. Arguments name the job, by their `name` if they have one.

    Attributes:
        needs: the entries of `stock` that it uses. Those that are missing are added first.
        turn: the place of its seed among its part's. Earlier turns of all parts come first.
        alone: whether it is timed by the clock, so that nothing else may run beside it.
        kept: whether it measures something other than distrl, and so outlasts distrl's changes.
        part, packages: these are set by `parts.all_jobs`.
    """

    work: Callable
    arguments: tuple = ()
    _: KW_ONLY
    needs: Sequence[str] = ()
    stock: Stock = _LIBRARY
    turn: int = 0
    alone: bool = False
    kept: bool = False
    part: str = ""
    packages: str = ""

    @property
    def key(self):
        words = [self.work.__name__, *(getattr(each, "name", each) for each in self.arguments)]
        return f"{self.part}/" + re.sub(r"[^\w.]+", "-", " ".join(map(str, words)).replace(",", ""))

    @property
    def code(self):
        return cache.version_of("" if self.kept else f"{cache.METHODS} {self.packages}")

    def record(self):
        """None until it has been run on the present code."""
        return cache.find(self.key, self.code)

    def missing(self):
        return [name for name in self.needs if name not in Shelf(self.stock.folder)]

    def run(self):
        """Measure it in this process, even if it has a record, and keep the new one."""
        record, shelf = {"job": self.key, "code": self.code}, Shelf(self.stock.folder)
        for name in self.missing():
            _apart(self.stock.add, name)
        used = self.needs if self.stock == _LIBRARY else ()
        record["sources"] = {name: shelf.manifest(name).content_hash for name in used}
        started, rows = time.monotonic(), _apart(self.work, *self.arguments)
        record |= {"processor": _processor(), "seconds": round(time.monotonic() - started)}
        cache.keep(record | {"rows": rows})
        return rows


def _apart(work, *arguments):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        return InlineWorkers().submit(work, *arguments, trainer=True).result()


def _processor():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named and named[1]


def run_all(jobs, processes):
    """In their order, each in a process of its own. It returns the names of those that failed."""
    failed = []
    for alone, group in groupby(jobs, lambda job: job.alone):
        group = list(group)
        missing = {name: job.stock.add for job in group for name in job.missing()}
        # A version starts from its body.
        for later in (False, True):
            wave = [name for name in missing if (name in sources.VERSIONS) == later]
            adds = {f"add {name}": partial(_apart, missing[name], name) for name in wave}
            failed += _run(adds, processes)
        failed += [job.key for job in group if job.missing()]
        ready = {job.key: job.run for job in group if not job.missing()}
        failed += _run(ready, 1 if alone else processes)
    return failed


def _run(works, processes):
    def fails(name):
        print(time.strftime("%H:%M"), name, file=sys.stderr)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            if isinstance(error := process.submit(works[name]).exception(), Exception):
                traceback.print_exception(error)
            elif error:
                raise error
            return bool(error)

    with ThreadPoolExecutor(processes) as pool:
        return [name for name, bad in zip(works, pool.map(fails, works), strict=True) if bad]
