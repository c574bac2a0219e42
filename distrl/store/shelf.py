"""A library's folder: which entries it holds, and changing that atomically.

    LIBRARY/NAME/manifest.json     an entry exists exactly when this does
    LIBRARY/NAME/HASH/...          its files, which never change

Writers take a lock, write the files, and then swap the manifest in. Readers take no lock.
"""

import hashlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from distrl.core.errors import InputError, did_you_mean
from distrl.store.files import check_writable, local_path, share, write_whole, writing_to
from distrl.store.labels import Relabelling
from distrl.store.locks import is_held, locked
from distrl.store.manifests import (
    ENTRY,
    SUMMARY_KEYS,
    EntryManifest,
    encode_manifest,
    read_manifest,
)

MAX_NAME_BYTES = 200
TAG = "tag:"
_FURTHER_STEPS = ("evaluation_steps", "family_steps")
ROW_KEYS = list(dict.fromkeys([*SUMMARY_KEYS, *_FURTHER_STEPS]))
_MANIFEST, _LOCK = "manifest.json", ".lock"

Item = TypeVar("Item")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def row_of(manifest: EntryManifest) -> dict[str, Any]:
    """What `list` gives of an entry."""
    return manifest.summary() | {key: getattr(manifest, key) for key in _FURTHER_STEPS}


def is_plain_name(name: str) -> bool:
    return (
        name.isprintable()
        and 0 < len(name.encode()) <= MAX_NAME_BYTES
        and name == name.strip()
        and not name.startswith(".")
        and not {"/", "\\"} & set(name)
    )


def each_whole(read: Callable[[str], Item], names: Iterable[str]) -> list[Item]:
    """Read each entry. Damaged ones are skipped with a warning, or refused if no other is whole."""
    items, faults = [], []
    for name in names:
        try:
            items.append(read(name))
        except InputError as error:
            faults.append(str(error))
    if faults and not items:
        raise InputError("\n".join(faults))
    for fault in faults:
        logging.getLogger("distrl").warning("Skipped an entry: %s", fault)
    return items


class Shelf:
    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, and a library is a folder. Choose another path.")
        self.path = path

    @classmethod
    def at(cls, path: str | os.PathLike[str] | None) -> "Shelf":
        return cls(local_path(path or os.environ.get("DISTRL_LIBRARY") or "distrl-library"))

    def summaries(
        self, pattern: str | None = None, tags: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """Of the entries that match the pattern and have all of the tags."""
        manifests = each_whole(self.manifest, self.matching(pattern or "*"))
        return [row_of(each) for each in manifests if set(tags) <= set(each.tags)]

    def matching(self, pattern: str) -> list[str]:
        """The names that a name, a glob or `tag:TAG` stands for."""
        names = self.names()
        if found := [name for name in names if name == pattern or fnmatchcase(name, pattern)]:
            return found
        if not pattern.startswith(TAG):
            return []
        tag = pattern.removeprefix(TAG)
        return [each.name for each in each_whole(self.manifest, names) if tag in each.tags]

    def details(self, name: str) -> dict[str, Any]:
        """With `ancestors`: its parents, then theirs, as far as the library still holds them."""
        entry = self.read(self._bare(name))[0]
        ancestors = list(entry.parents)
        for parent in ancestors:
            with suppress(InputError):
                if (held := self.manifest(parent.name)).content_hash == parent.content_hash:
                    ancestors += [each for each in held.parents if each not in ancestors]
        return entry.details() | {"ancestors": list(dict.fromkeys(each.name for each in ancestors))}

    def names(self) -> list[str]:
        return sorted(manifest.parent.name for manifest in self.path.glob(f"*/{_MANIFEST}"))

    def __contains__(self, name: str) -> bool:
        return is_plain_name(name) and (self.path / name / _MANIFEST).exists()

    def manifest(self, name: str) -> EntryManifest:
        self._require(name)
        manifest = read_manifest(EntryManifest, self.path / name / _MANIFEST)
        return manifest.model_copy(update={"name": name})

    def held(self, name: str) -> EntryManifest | None:
        """None if there is no such entry, or its manifest is damaged."""
        with suppress(InputError):
            return self.manifest(name)
        return None

    def read(
        self, name: str, without: Collection[str] = ()
    ) -> tuple[EntryManifest, dict[str, bytes]]:
        """An entry's manifest and files, checked against their hashes."""
        while True:
            manifest = self.manifest(name)
            folder = self.path / name / manifest.content_hash
            try:
                wanted = (file for file in manifest.files if file not in without)
                files = {file: (folder / file).read_bytes() for file in wanted}
                changed = [file for file in files if digest(files[file]) != manifest.files[file]]
                if not changed:
                    return manifest, files
                fault = f"{changed[0]} has changed since it was written"
            except OSError as error:
                fault = f"{Path(error.filename).name}: {error.strerror}"
            # If the manifest has changed too, a writer replaced the entry while it was being read.
            if self.manifest(name).content_hash == manifest.content_hash:
                raise InputError(
                    f"The entry '{name}' is damaged ({fault}). Add it again with --replace, "
                    "or remove it."
                )

    def cache_file(self, manifest: EntryManifest, key: str) -> Path:
        """Where something derived from an entry may be kept. It goes when the entry does."""
        return self.path / manifest.name / manifest.content_hash / f".cache-{key}"

    @contextmanager
    def unfinished(self, name: str) -> Iterator[Path]:
        """The folder in which an `add` keeps its work until the entry is written.

        One command has it at a time, and the others wait. It is removed if it is left empty.
        """
        folder, own = (self.path / f".unfinished{end}" / name for end in ("", f"-{os.getuid()}"))
        with ExitStack() as held:
            with self._locked():
                foreign = any(
                    p.exists() and not os.access(p, os.W_OK) for p in (folder.parent, folder)
                )
                folder = own if foreign or own.exists() else folder
            if is_held(folder / _LOCK):
                logging.getLogger("distrl").warning("Waiting for another add of '%s'.", name)
            with writing_to(folder):
                make = partial(self._make, folder.parent, folder)
                held.enter_context(locked(folder / _LOCK, prepare=make))
            try:
                yield folder
            finally:
                with suppress(InputError), self._locked():
                    (folder / _LOCK).unlink()
                    folder.rmdir()
                    folder.parent.rmdir()

    def check_free(self, name: str, replace: bool) -> None:
        """Refuse now what `write` would refuse after the work is done."""
        self._check_name(name, replace)
        check_writable(self.path)
        if (self.path / _LOCK).exists() or (self.path / name).exists():
            with self._locked():
                check_writable(self.path / name)

    def _check_name(self, name: str, replace: bool) -> None:
        if not is_plain_name(name):
            raise InputError(
                f"{name!r} cannot name an entry. A name is printable, at most {MAX_NAME_BYTES} "
                "bytes long, holds no / or \\, and does not start with a dot or a space."
            )
        if name.startswith(ENTRY) and name not in self:
            raise InputError(f"An entry's name does not start with '{ENTRY}'. Drop that.")
        if name in self and not replace:
            raise InputError(
                f"The library already has an entry '{name}'. Use --replace, or another --name."
            )
        if strays := [p for p in (self.path / name).glob("*") if not _is_ours(p)]:
            raise InputError(f"{strays[0]} is in the way of an entry '{name}'. Use another --name.")

    def write(
        self,
        manifest: EntryManifest,
        files: dict[str, bytes],
        replace: bool,
        labels: Relabelling | None = None,
    ) -> EntryManifest:
        """An entry that is replaced passes on its tags and its note, as they are by now."""
        folder = self.path / manifest.name / manifest.content_hash
        with self._locked():
            self._check_name(manifest.name, replace)
            old = self.held(manifest.name) or manifest
            manifest = manifest.model_copy(update={"tags": old.tags, "note": old.note})
            manifest = labels.of(manifest) if labels else manifest
            try:
                self._make(folder.parent, folder)
                for file, content in files.items():
                    write_whole(folder / file, content, self.path)
                write_whole(folder.parent / _MANIFEST, encode_manifest(manifest), self.path)
            finally:
                self._sweep(manifest.name)
        return manifest

    def label(self, name: str, labels: Relabelling) -> dict[str, Any]:
        """Write the manifest anew, in its own format, and return the entry's row."""
        self._require(name := self._bare(name))
        with self._locked():
            manifest = labels.of(self.manifest(name))
            write_whole(self.path / name / _MANIFEST, encode_manifest(manifest), self.path)
        return row_of(manifest)

    def remove(self, name: str) -> None:
        self._require(name := self._bare(name))
        try:
            self.manifest(name)
        except InputError as error:
            if not all(map(_is_ours, (self.path / name).iterdir())):
                raise InputError(f"{self.path / name} is not an entry of a library.") from error
        with self._locked():
            (self.path / name / _MANIFEST).unlink(missing_ok=True)
            self._sweep(name)

    def _make(self, *folders: Path) -> None:
        for folder in folders:
            with suppress(FileExistsError):
                folder.mkdir()
                share(folder, self.path)

    def _sweep(self, name: str) -> None:
        """Delete what the manifest does not refer to: old versions, and writes that were cut."""
        home = self.path / name
        try:
            kept = {_MANIFEST, self.manifest(name).content_hash} if name in self else set()
        except InputError:
            return
        for path in home.glob("*"):
            if path.name not in kept and _is_ours(path):
                # Another user's old version may be beyond reach, and does no harm.
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
        for cut in home.glob("*/.*.partial"):
            cut.unlink(missing_ok=True)
        if home.is_dir() and not any(home.iterdir()):
            home.rmdir()

    def _bare(self, name: str) -> str:
        return name if name in self else name.removeprefix(ENTRY)

    def _require(self, name: str) -> None:
        if name not in self:
            hint = did_you_mean(name, self.names()) or " `distrl list` shows its entries."
            raise InputError(f"The library at {self.path} has no entry '{name}'.{hint}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with locked(self.path / _LOCK):
                share(self.path / _LOCK, self.path)
                yield


def _is_ours(path: Path) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{16}|manifest\.json|\..*\.partial|\.DS_Store", path.name))
