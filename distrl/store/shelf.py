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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from distrl.core.errors import InputError, did_you_mean
from distrl.store.files import write_whole, writing_to
from distrl.store.manifests import EntryManifest, encode_manifest, read_manifest

MAX_NAME_BYTES = 200
TAG = "tag:"
_MANIFEST = "manifest.json"

Item = TypeVar("Item")


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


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
        return cls(Path(path or os.environ.get("DISTRL_LIBRARY") or "distrl-library"))

    def summaries(
        self, pattern: str | None = None, tags: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """Of the entries that match the pattern and have all of the tags."""
        manifests = each_whole(self.manifest, self.matching(pattern or "*"))
        return [each.summary() for each in manifests if set(tags) <= set(each.tags)]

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
        entry = self.read(name)[0]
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

    def read(self, name: str) -> tuple[EntryManifest, dict[str, bytes]]:
        """An entry's manifest and files, checked against their hashes."""
        while True:
            manifest = self.manifest(name)
            folder = self.path / name / manifest.content_hash
            try:
                files = {file: (folder / file).read_bytes() for file in manifest.files}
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

    def unfinished(self, name: str) -> Path:
        """Where an `add` keeps its checkpoints until the entry is written."""
        return self.path / ".unfinished" / name

    def check_free(self, name: str, replace: bool) -> None:
        """Refuse now what `write` would refuse after the work is done."""
        if not is_plain_name(name):
            raise InputError(
                f"{name!r} cannot name an entry. A name is printable, at most {MAX_NAME_BYTES} "
                "bytes long, holds no / or \\, and does not start with a dot or a space."
            )
        if name in self and not replace:
            raise InputError(
                f"The library already has an entry '{name}'. Use --replace, or another --name."
            )
        if strays := [p for p in (self.path / name).glob("*") if not _is_ours(p)]:
            raise InputError(f"{strays[0]} is in the way of an entry '{name}'. Use another --name.")

    def write(self, manifest: EntryManifest, files: dict[str, bytes], replace: bool) -> None:
        home = self.path / manifest.name
        with self._locked():
            self.check_free(manifest.name, replace)
            try:
                (home / manifest.content_hash).mkdir(parents=True, exist_ok=True)
                for file, content in files.items():
                    write_whole(home / manifest.content_hash / file, content)
                write_whole(home / _MANIFEST, encode_manifest(manifest))
            finally:
                self._sweep(manifest.name)

    def remove(self, name: str) -> None:
        self._require(name)
        try:
            self.manifest(name)
        except InputError as error:
            if not all(map(_is_ours, (self.path / name).iterdir())):
                raise InputError(f"{self.path / name} is not an entry of a library.") from error
        with self._locked():
            (self.path / name / _MANIFEST).unlink(missing_ok=True)
            self._sweep(name)

    def _sweep(self, name: str) -> None:
        """Delete what the manifest does not refer to: old versions, and writes that were cut."""
        home = self.path / name
        try:
            kept = {_MANIFEST, self.manifest(name).content_hash} if name in self else set()
        except InputError:
            return
        for path in home.glob("*"):
            if path.name not in kept and _is_ours(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for partial in home.glob("*/.*.partial"):
            partial.unlink(missing_ok=True)
        if home.is_dir() and not any(home.iterdir()):
            home.rmdir()

    def _require(self, name: str) -> None:
        if name not in self:
            hint = did_you_mean(name, self.names()) or " `distrl list` shows its entries."
            raise InputError(f"The library at {self.path} has no entry '{name}'.{hint}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / ".lock"):
                yield


def _is_ours(path: Path) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{16}|manifest\.json|\..*\.partial|\.DS_Store", path.name))
