"""Copying entries between libraries, with their labels, lineage and hashes."""

from collections.abc import Sequence
from typing import Any

from distrl.core.errors import InputError
from distrl.core.places import routes
from distrl.store.labels import Relabelling
from distrl.store.manifests import ENTRY, EntryManifest
from distrl.store.shelf import Shelf, row_of


def copy_entries(
    shelf: Shelf, names: Sequence[str], to: Shelf, new_name: str | None, replace: bool
) -> list[dict[str, Any]]:
    """Copy the entries that the names, globs or tags stand for, and return their new rows."""
    listing, chosen = shelf.listing(), dict[str, None]()
    for name in names:
        exact = [each for each in (name, name.removeprefix(ENTRY)) if each in listing.names]
        if not (found := exact[:1] or listing.matching(name)):
            raise shelf.missing(name)
        chosen |= dict.fromkeys(found)
    if new_name is not None and len(chosen) > 1:
        raise InputError(f"--name names one entry, but {len(chosen):,} were chosen.")
    if new_name is None and to.path.absolute() == shelf.path.absolute():
        raise InputError("A copy needs another library, as --to, or another name, as --name.")
    pairs = {name: name if new_name is None else new_name for name in chosen}
    for name, new in pairs.items():
        # A copy that was stopped goes on when it is asked for again.
        there = to.held(new)
        same = bool(there and there.content_hash == shelf.manifest(name).content_hash)
        to.check_free(new, replace or same)
    return [row_of(_copy(shelf, name, to, new, replace)) for name, new in pairs.items()]


def _copy(shelf: Shelf, name: str, to: Shelf, new: str, replace: bool) -> EntryManifest:
    manifest, files = shelf.read(name, without=())
    task, home = manifest.task, shelf.path.absolute() / name
    # Routes lead from the entry's folder, so the copy needs its own.
    if folder := task.find_folder(home):
        found = dict.fromkeys([*task.routes, *routes(folder, [to.path / new])])
        task = task.model_copy(update={"routes": list(found)})
    copy = manifest.model_copy(update={"name": new, "task": task})
    labels = Relabelling(manifest.tags, (), manifest.note or None)
    return to.write(copy, files, replace, labels, same_will_do=not replace)
