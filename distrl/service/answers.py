"""The commands that the service offers. A name is only ever an entry's, and a file only a log."""

import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from distrl.alignment.protocols import Measure
from distrl.cluster.inline import InlineWorkers
from distrl.core.errors import DistrlError, InputError
from distrl.core.methods import MEASURES, choose_method
from distrl.core.settings import Settings
from distrl.core.workers import Result, silent
from distrl.logs.log import LogSpec
from distrl.logs.reading import read_log
from distrl.operations.calibrating import Calibrating, simulator_for
from distrl.operations.catalogue import Catalogue, loaded_entry
from distrl.operations.context import Context, announced
from distrl.operations.exporting import export
from distrl.operations.inspection import Inspected
from distrl.operations.ranking import Query
from distrl.service.limits import Limits
from distrl.service.loaded import Loaded
from distrl.service.notes import note
from distrl.service.parameters import LogOptions, RankOptions
from distrl.store.entries import Entry
from distrl.store.manifests import ENTRY
from distrl.store.policies import StoredPolicy
from distrl.store.shelf import Shelf


class NoEntryError(InputError):
    """The library has no entry of that name."""


@dataclass(frozen=True)
class Posted:
    """A log that has arrived. `unwanted` is set once nobody waits for its answer."""

    file: Path
    spec: LogSpec
    unwanted: threading.Event


class _Stoppable(InlineWorkers):
    def __init__(self, unwanted: threading.Event) -> None:
        super().__init__()
        self._unwanted = unwanted

    def submit(
        self, function: Callable[..., Result], *args: Any, trainer: bool = False
    ) -> Future[Result]:
        if self._unwanted.is_set():
            raise DistrlError("Nobody waits for this answer.")
        return super().submit(function, *args, trainer=trainer)


class Answers:
    def __init__(self, shelf: Shelf, limits: Limits) -> None:
        self._shelf, self._limits, self._loaded = shelf, limits, Loaded(limits.loaded_entries)

    def require(self, name: str) -> None:
        if name not in self._shelf:
            raise NoEntryError(str(self._shelf.missing(name)))

    def show(self, name: str) -> dict[str, Any]:
        self.require(name)
        return self._shelf.details(name)

    def export(self, name: str, file_name: str) -> bytes:
        self.require(name)
        stored = StoredPolicy.find(Path(ENTRY + name), lambda: self._shelf)
        with tempfile.TemporaryDirectory(prefix="distrl-export-") as folder:
            export(stored, file := Path(folder, file_name))
            return file.read_bytes()

    def rank(self, options: RankOptions, posted: Posted) -> list[Any]:
        measure = choose_method("measure", options.built_in_measure(), MEASURES, Measure)
        settings = Settings(shortlist=max(options.top or 0, Settings().shortlist))
        target = self._target(options, posted)
        patterns = options.source, options.exclude
        catalogue = Catalogue(self._shelf, measure, settings, *patterns, self._loaded)
        given = measure, settings, options.seed, None, options.same_sensors
        table = Query(self._context(posted), catalogue, *given).rank(target, 0)
        for warning in table.attrs["warnings"]:
            note(warning)
        return table[: options.top].to_dict("records")

    def calibrate(self, name: str, options: LogOptions, posted: Posted) -> dict[str, Any]:
        entry = self._entry(name)
        return Calibrating(
            context=self._context(posted),
            entry=entry,
            simulator=simulator_for(entry, False, self._shelf, {}),
            target=self._target(options, posted),
            probe=0,
            same_sensors=options.same_sensors,
            settings=Settings(),
            seed=options.seed,
            out=None,
        ).run(())

    def _entry(self, name: str) -> Entry:
        self.require(name)
        return loaded_entry(self._shelf, name, self._shelf.manifest(name), self._loaded)

    def _target(self, options: LogOptions, posted: Posted) -> Inspected:
        log = read_log(posted.file, posted.spec, most_values=self._limits.log_values)
        announced([log])
        return Inspected.of(replace(log, name=options.name, ending=options.ending), Settings())

    def _context(self, posted: Posted) -> Context:
        return Context(self._shelf, lambda: nullcontext(_Stoppable(posted.unwanted)), silent)
