"""A library: which entries it holds, and changing that atomically, on a disk or in a bucket."""

import os
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from distrl.core.errors import InputError, did_you_mean
from distrl.store import s3
from distrl.store.bucket import Bucket
from distrl.store.disk import Disk
from distrl.store.files import local_path
from distrl.store.index import Index, Listing, skip_or_refuse
from distrl.store.labels import Relabelling
from distrl.store.manifests import ENTRY, FMU, SUMMARY_KEYS, EntryManifest
from distrl.store.storage import MAX_NAME_BYTES, Change, Storage, UnreachableError, is_plain_name
from distrl.store.storage import digest as digest

_FURTHER_STEPS = ("evaluation_steps", "family_steps")
ROW_KEYS = list(dict.fromkeys([*SUMMARY_KEYS, *_FURTHER_STEPS]))

Item = TypeVar("Item")


def row_of(manifest: EntryManifest) -> dict[str, Any]:
    """What `list` gives of an entry."""
    return manifest.summary() | {key: getattr(manifest, key) for key in _FURTHER_STEPS}


def each_whole(read: Callable[[str], Item], names: Iterable[str]) -> list[Item]:
    """Read each entry. Damaged ones are skipped with a warning, or refused if no other is whole."""
    items, faults = [], []
    for name in names:
        try:
            items.append(read(name))
        except UnreachableError:
            raise
        except InputError as error:
            faults.append(str(error))
    skip_or_refuse(faults, bool(items))
    return items


class Shelf:
    """`location` names it to users, and `path` is its folder, or a bucket's on this machine."""

    def __init__(self, storage: Storage | Path) -> None:
        self._storage = storage = Disk(storage) if isinstance(storage, Path) else storage
        self._index, self.location, self.path = Index(storage), storage.location, storage.path

    @classmethod
    def at(cls, path: str | os.PathLike[str] | None) -> "Shelf":
        given = os.fspath(path or os.environ.get("DISTRL_LIBRARY") or "distrl-library")
        return cls(Bucket(given) if s3.URL.fullmatch(given) else local_path(given))

    @property
    def in_a_bucket(self) -> bool:
        return isinstance(self._storage, Bucket)

    def listing(self) -> Listing:
        return self._index.listing()

    def summaries(
        self, pattern: str | None = None, tags: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """Of the entries that match the pattern and have all of the tags."""
        manifests = (listing := self.listing()).whole(listing.matching(pattern or "*"))
        return [row_of(each) for each in manifests if set(tags) <= set(each.tags)]

    def details(self, name: str) -> dict[str, Any]:
        """With `ancestors`: its parents, then theirs, as far as the library still holds them."""
        entry = self.read(self._bare(name))[0]
        ancestors = list(entry.parents)
        for parent in ancestors:
            if (held := self.held(parent.name)) and held.content_hash == parent.content_hash:
                ancestors += [each for each in held.parents if each not in ancestors]
        return entry.details() | {"ancestors": list(dict.fromkeys(each.name for each in ancestors))}

    def names(self) -> list[str]:
        return sorted(self._storage.versions())

    def __contains__(self, name: str) -> bool:
        return is_plain_name(name) and self._storage.holds(name)

    def manifest(self, name: str) -> EntryManifest:
        if not (manifest := is_plain_name(name) and self._storage.manifest(name)):
            raise self.missing(name)
        return manifest

    def held(self, name: str) -> EntryManifest | None:
        """None if there is no such entry, or its manifest is damaged."""
        try:
            return self._storage.manifest(name) if is_plain_name(name) else None
        except UnreachableError:
            raise
        except InputError:
            return None

    def read(
        self, name: str, without: Collection[str] = (FMU,), listed: EntryManifest | None = None
    ) -> tuple[EntryManifest, dict[str, bytes]]:
        """An entry's manifest and files, checked against their hashes.

        An FMU may be large and is seldom needed, so by default it is left out.
        A `listed` manifest spares reading it again, unless the entry has changed since.
        """
        manifest = listed or self.manifest(name)
        while True:
            try:
                wanted = (file for file in manifest.files if file not in without)
                files = {file: self._storage.file(manifest, file) for file in wanted}
                changed = [file for file in files if digest(files[file]) != manifest.files[file]]
                if not changed:
                    return manifest, files
                fault = f"{changed[0]} has changed since it was written"
            except OSError as error:
                fault = f"{Path(error.filename).name}: {error.strerror}"
            # If the manifest has changed too, a writer replaced the entry while it was being read.
            earlier, manifest = manifest, self.manifest(name)
            if (earlier.content_hash, earlier.upload) == (manifest.content_hash, manifest.upload):
                raise InputError(
                    f"The entry '{name}' is damaged ({fault}). Add it again with --replace, "
                    "or remove it."
                )

    def cache_file(self, manifest: EntryManifest, key: str) -> Path:
        """Where something derived from an entry may be kept."""
        return self._storage.cache_file(manifest, key)

    def unfinished(self, name: str) -> AbstractContextManager[Path]:
        """The folder in which an `add` keeps its work until the entry is written."""
        return Disk(self.path).unfinished(name)

    def check_free(self, name: str, replace: bool) -> None:
        """Refuse now what `write` would refuse after the work is done."""
        self._check_name(name, replace)
        self._storage.check_room(name)

    def _check_name(self, name: str, replace: bool) -> None:
        if not is_plain_name(name):
            raise InputError(
                f"{name!r} cannot name an entry. A name is printable, at most {MAX_NAME_BYTES} "
                "bytes long, holds no / or \\, and does not start with a dot or a space."
            )
        if name.startswith(ENTRY) and name not in self:
            raise InputError(f"An entry's name does not start with '{ENTRY}'. Drop that.")
        if not replace and name in self:
            raise InputError(
                f"The library already has an entry '{name}'. Use --replace, or another --name."
            )

    def write(
        self,
        manifest: EntryManifest,
        files: dict[str, bytes],
        replace: bool,
        labels: Relabelling | None = None,
        same_will_do: bool = False,
    ) -> EntryManifest:
        """An entry that is replaced passes on its tags and its note, as they are by now.

        If the `same_will_do`, one that has this content only gains the labels that it lacks.
        """

        def decide() -> Change:
            old = (held := self.held(manifest.name)) or manifest
            if same_will_do and held and held.content_hash == manifest.content_hash:
                return Relabelling(manifest.tags, (), held.note or manifest.note).of(held), None
            self._check_name(manifest.name, replace)
            new = manifest.model_copy(update={"tags": old.tags, "note": old.note, "upload": ""})
            return labels.of(new) if labels else new, files

        return self._storage.change(manifest.name, decide) or manifest

    def write_or_keep(
        self, manifest: EntryManifest, files: dict[str, bytes], replace: bool, labels: Relabelling
    ) -> EntryManifest:
        """As `write`. A new entry that a bucket does not take is kept on this machine."""
        try:
            return self.write(manifest, files, replace, labels)
        except InputError as error:
            if not self.in_a_bucket:
                raise
            kept = Shelf(self.path / f"kept-{manifest.content_hash}")
            kept.write(manifest, files, True, labels)
            line = "distrl", "copy", "--library", kept.location, "--to", self.location
            taken = not (replace or isinstance(error, UnreachableError))
            flags = ["--name", f"{manifest.name}-2"] if taken else ["--replace"] * replace
            command = shlex.join([*line, *flags, "--", manifest.name])
            raise type(error)(
                f"{error} The solved source is kept. To upload it: {command}"
            ) from None

    def label(self, name: str, labels: Relabelling) -> dict[str, Any]:
        """Write the manifest anew, in its own format, and return the entry's row."""
        self._require(name := self._bare(name))
        manifest = self._storage.change(name, lambda: (labels.of(self.manifest(name)), None))
        assert manifest
        return row_of(manifest)

    def remove(self, name: str) -> None:
        self._require(name := self._bare(name))
        self._storage.change(name, lambda: (None, None))

    def _bare(self, name: str) -> str:
        return name if name in self else name.removeprefix(ENTRY)

    def _require(self, name: str) -> None:
        if name not in self:
            raise self.missing(name)

    def missing(self, name: str) -> InputError:
        hint = did_you_mean(name, self.names()) or " `distrl list` shows its entries."
        return InputError(f"The library at {self.location} has no entry '{name}'.{hint}")
