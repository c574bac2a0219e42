"""A change to an entry's tags and note."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from distrl.core.errors import InputError
from distrl.store.manifests import Labels

_MOST_TAGS, _LONGEST_TAG, _LONGEST_NOTE = 100, 100, 10_000

Labelled = TypeVar("Labelled", bound=Labels)


@dataclass(frozen=True)
class Relabelling:
    """Adds `tags`, drops `untags`, and replaces the note unless `note` is None."""

    tags: Sequence[str] = ()
    untags: Sequence[str] = ()
    note: str | None = None

    def __post_init__(self) -> None:
        for each in [*self.tags, *self.untags]:
            if not (isinstance(each, str) and each.isprintable() and each == each.strip()):
                raise InputError(f"A tag is printable text without spaces around it, not {each!r}.")
            if not 0 < len(each) <= _LONGEST_TAG:
                raise InputError(f"A tag has 1 to {_LONGEST_TAG} characters, not {len(each):,}.")
        for each in set(self.tags) & set(self.untags):
            raise InputError(f"'{each}' was given to both --tag and --untag. Drop one.")
        note = "" if self.note is None else self.note
        if not (isinstance(note, str) and len(note) <= _LONGEST_NOTE):
            raise InputError(f"A note is text of at most {_LONGEST_NOTE:,} characters.")
        if note != note.encode(errors="replace").decode():
            raise InputError("The note holds bytes that are not UTF-8 text.")

    def of(self, old: Labelled) -> Labelled:
        tags = [tag for tag in dict.fromkeys([*old.tags, *self.tags]) if tag not in self.untags]
        if len(tags) > _MOST_TAGS:
            raise InputError(f"An entry has at most {_MOST_TAGS} tags, not {len(tags):,}.")
        note = old.note if self.note is None else self.note
        return old.model_copy(update={"tags": tags, "note": note})
