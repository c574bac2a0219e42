"""The sources that a command may use: chosen by name, screened by signature, read when needed."""

import inspect
import logging
import pickle
import sys
import threading
from collections.abc import MutableMapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
from safetensors import SafetensorError

from distrl.alignment.probe import Probe
from distrl.alignment.protocols import Measure
from distrl.alignment.signature import unlikeness
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.errors import InputError, did_you_mean
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.ranking.drbdist import DRBDist
from distrl.ranking.scores import SharedSource
from distrl.sources.stand_in import own_family
from distrl.store.entries import Entry, read_entry
from distrl.store.files import write_whole
from distrl.store.index import Listing
from distrl.store.machines import MACHINE, decode_family
from distrl.store.manifests import EntryManifest
from distrl.store.shelf import Shelf, digest, each_whole
from distrl.store.tensors import decode_arrays, encode_arrays, encode_model

# A source that never learned its task is screened as if its signature were this much further off.
_UNSOLVED = 3.0
_STAND_IN_UPDATES = 1500


def _chosen_names(
    shelf: Shelf, listing: Listing, only: Sequence[str], exclude: Sequence[str]
) -> list[str]:
    if not (names := listing.names):
        raise InputError(
            f"The library at {shelf.location} is empty. Fill it with `distrl add --standard` or "
            "`distrl add TASK`, or name another with --library."
        )

    matching = cache(listing.matching)

    for pattern in only:
        if not matching(pattern):
            raise InputError(f"No source matches '{pattern}'.{did_you_mean(pattern, names)}")
        if pattern in names:
            shelf.read(pattern, listed=listing.manifests.get(pattern))
    for pattern in exclude:
        if not matching(pattern):
            hint = did_you_mean(pattern, names)
            logging.getLogger("distrl").warning(
                "--exclude '%s' matches no source.%s", pattern, hint
            )
    wanted = set[str]().union(*map(matching, only or ["*"])).difference(*map(matching, exclude))
    if not wanted:
        raise InputError("--source and --exclude leave no source to rank.")
    return sorted(wanted)


def loaded_entry(
    shelf: Shelf,
    name: str,
    listed: EntryManifest | None,
    loaded: MutableMapping[tuple[str, str], Entry],
) -> Entry:
    """The entry, which is read and added to `loaded` unless that holds its `listed` content."""
    if listed and (kept := loaded.get((name, listed.content_hash))):
        return Entry(listed, kept.source)
    entry = read_entry(shelf, name, listed)
    loaded[name, entry.manifest.content_hash] = entry
    return entry


class Catalogue:
    """Each source is read, prepared and sent to the workers once, however many runs use it.

    It holds the entries that match `only`, if given, and not `exclude`. Damaged ones are skipped
    with a warning. Its `manifests` are a `Listing`'s. A process that ranks again and again may keep
    entries `loaded`, by name and content hash.
    """

    def __init__(
        self,
        shelf: Shelf,
        measure: Measure,
        settings: Settings,
        only: Sequence[str] = (),
        exclude: Sequence[str] = (),
        loaded: MutableMapping[tuple[str, str], Entry] | None = None,
    ) -> None:
        self._shelf, self._measure, self._settings = shelf, measure, settings
        self._entries: dict[str, Entry] = {}
        self._shared: dict[str, SharedSource] = {}
        self._lock = threading.Lock()
        self._loaded, self._listing = {} if loaded is None else loaded, shelf.listing()
        names = _chosen_names(shelf, self._listing, only, exclude)
        if len(names) <= settings.shortlist:
            self.manifests = [entry.manifest for entry in each_whole(self.entry, names)]
        else:
            self.manifests = self._listing.whole(names)

    @property
    def hashes(self) -> dict[str, str]:
        return {manifest.name: manifest.content_hash for manifest in self.manifests}

    def entry(self, name: str) -> Entry:
        if name not in self._entries:
            listed = self._listing.manifests.get(name)
            self._entries[name] = loaded_entry(self._shelf, name, listed, self._loaded)
        return self._entries[name]

    def shortlist(
        self, workers: Workers, names: Sequence[str], probe: Probe | None
    ) -> list[SharedSource]:
        """Those among `names` whose signatures are nearest to the probe's."""
        wanted = set(names)
        manifests = [manifest for manifest in self.manifests if manifest.name in wanted]
        signatures = [manifest.signature for manifest in manifests]
        distances = np.zeros(len(manifests)) if probe is None else unlikeness(probe, signatures)
        distances += [_UNSOLVED * (manifest.solved is False) for manifest in manifests]
        nearest = np.sort(np.argsort(distances, kind="stable")[: self._settings.shortlist])
        with self._lock:
            entries = each_whole(self.entry, [manifests[index].name for index in nearest])
            new = [entry for entry in entries if entry.source.name not in self._shared]
            new = self._with_machines(new, workers)
            shared = [workers.share(entry.source) for entry in new]
            jobs = [self._prepare(*pair, workers) for pair in zip(new, shared, strict=True)]
            for entry, source, job in zip(new, shared, jobs, strict=True):
                prepared = (
                    job if isinstance(job, dict) else self._keep(entry.manifest, job.result())
                )
                self._shared[entry.source.name] = SharedSource(
                    entry.source, entry.manifest.content_hash, source, workers.share(prepared)
                )
            return [self._shared[entry.source.name] for entry in entries]

    def _with_machines(self, entries: list[Entry], workers: Workers) -> list[Entry]:
        """An older entry may have none. It is given one of its own samples, which is cached."""
        families, jobs = {entry.source.name: entry.source.family for entry in entries}, {}
        for entry in (entry for entry in entries if not entry.source.family):
            source, file = entry.source, self._shelf.cache_file(entry.manifest, MACHINE)
            try:
                stored = {MACHINE: file.read_bytes()}
                families[source.name] = decode_family(stored, source.action_set, source.samples)
            except (OSError, SafetensorError):
                rng = generator(0, entry.manifest.content_hash)
                given = source.samples, source.action_set, _STAND_IN_UPDATES, rng
                jobs[source.name] = file, workers.submit(own_family, *given, trainer=True)
        for name, (file, job) in jobs.items():
            families[name] = job.result()
            with suppress(OSError):
                write_whole(file, encode_model(job.result()), self._shelf.path)
        return [
            Entry(entry.manifest, replace(entry.source, family=families[entry.source.name]))
            for entry in entries
        ]

    def _prepare(
        self, entry: Entry, source: Source, workers: Workers
    ) -> dict[str, Array] | Future[dict[str, Array]]:
        if type(self._measure) is DRBDist:
            return {}
        with suppress(OSError, SafetensorError):
            if file := self._cache_file(entry.manifest):
                return decode_arrays(file.read_bytes())
        rng = generator(0, entry.manifest.content_hash)
        return workers.submit(self._measure.prepare, source, self._settings, rng, trainer=True)

    def _keep(self, manifest: EntryManifest, prepared: dict[str, Array]) -> dict[str, Array]:
        """Cache it if it is arrays and the library can be written to."""
        arrays = isinstance(prepared, dict) and all(
            isinstance(array, np.ndarray) and array.dtype.kind in "biuf"
            for array in prepared.values()
        )
        with suppress(OSError):
            if arrays and prepared and (file := self._cache_file(manifest)):
                write_whole(file, encode_arrays(prepared), self._shelf.path)
        return prepared

    def _cache_file(self, manifest: EntryManifest) -> Path | None:
        """Named by the measure's modules, their constants and its constructor's arguments; None
        where those are unknown."""
        kind = type(self._measure)
        try:
            arguments = [
                getattr(self._measure, name) for name in inspect.signature(kind).parameters
            ]
            settings = replace(self._settings, step_timeout=1.0, shortlist=1)
            modules = [sys.modules[base.__module__] for base in kind.__mro__[:-1]]
            code = [(inspect.getsource(module), _constants(module)) for module in modules]
            identity = pickle.dumps((kind.__qualname__, code, arguments, repr(settings)))
        except (AttributeError, KeyError, OSError, TypeError, pickle.PicklingError):
            return None
        return self._shelf.cache_file(manifest, digest(identity))


def _constants(module: ModuleType) -> dict[str, object]:
    """They may have been imported, or read from the process's environment."""
    plain = int, float, str, tuple, np.ndarray
    return {k: v for k, v in vars(module).items() if isinstance(v, plain) and k[:2] != "__"}
