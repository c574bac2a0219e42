"""The policy of a run or of a library entry."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError, did_you_mean
from distrl.core.transitions import Transitions
from distrl.envs.baseline import Baseline
from distrl.envs.spaces import Spaces
from distrl.policies.actors import Actor
from distrl.policies.policy import Policy
from distrl.store.files import local_path
from distrl.store.journal import REQUEST, read_request
from distrl.store.manifests import ENTRY, StoredTask
from distrl.store.runs import read_policy, read_table
from distrl.store.shelf import Shelf
from distrl.store.steps import decode_steps, table_steps
from distrl.store.tensors import decode_actor

_POLICY = "policy.safetensors"


@dataclass(frozen=True)
class StoredPolicy:
    """It was learned on the `task` called `name`.

    Attributes:
        hash: the SHA-256 of its `policy.safetensors`, as `sha256sum` prints it.
        options: a run's. An entry has only `settings` and `action_filter`.
        entry_steps: an entry's probe and samples. A run's steps are read when they are needed.
        shelf: an entry's library.
    """

    path: Path
    actor: Actor
    hash: str
    spaces: Spaces
    name: str
    task: StoredTask
    options: dict[str, Any]
    entry_steps: Transitions | None = None
    shelf: Shelf | None = None

    @classmethod
    def find(cls, path: Path, library: Callable[[], Shelf]) -> "StoredPolicy":
        """`path` is the folder of a run or of an entry, or a name in the `library`."""
        if str(path).startswith(ENTRY):
            return cls._of_entry(library(), str(path).removeprefix(ENTRY))
        if not (path / REQUEST).exists():
            if str(path) in (shelf := library()):
                return cls._of_entry(shelf, str(path))
            if (whole := path.absolute()).is_dir() and whole.name in Shelf(whole.parent):
                return cls._of_entry(Shelf(whole.parent), whole.name)
            if not os.path.lexists(path):
                raise InputError(
                    f"{path} is not a run, and the library at {shelf.location} has no entry of "
                    f"that name.{did_you_mean(str(path), shelf.names())}"
                )
        (actor, spaces), request = read_policy(path), read_request(path)
        digest = hashlib.sha256((path / _POLICY).read_bytes()).hexdigest()
        return cls(path, actor, digest, spaces, request.target, request.task, request.options)

    @classmethod
    def _of_entry(cls, shelf: Shelf, name: str) -> "StoredPolicy":
        manifest, files = shelf.read(name)
        spaces = Spaces.from_description(manifest.task.spaces)
        actor = decode_actor(files[_POLICY], spaces.action_set)
        options = {"settings": manifest.settings, "action_filter": manifest.action_filter}
        parts = [decode_steps(files[f"{part}.parquet"]) for part in ("probe", "samples")]
        steps = Transitions.concatenate(parts)
        digest = hashlib.sha256(files[_POLICY]).hexdigest()
        return cls(
            shelf.path / name, actor, digest, spaces, name, manifest.task, options, steps, shelf
        )

    @property
    def filtered(self) -> bool:
        return bool(self.options.get("action_filter"))

    @property
    def steps(self) -> Transitions:
        """Those that it was learned from."""
        return self.entry_steps or table_steps(read_table(self.path, "steps"))

    def learned(self) -> dict[str, Any]:
        """How it was learned, as keywords of `program_of`."""
        zeroed = self.entry_steps is not None
        return {"steps": self.steps, "zeroed_clocks": zeroed, "filtered": self.filtered}

    @property
    def max_change(self) -> float | None:
        share: float | None = self.options.get("max_action_change")
        return share

    def baseline(self, given: Any) -> Baseline | None:
        """The user's controller, if the policy uses one."""
        if not self.actor.reads_baseline:
            return None
        if given is None:
            raise InputError(
                f"The policy of {self.path} uses the run's baseline, and a run does not store that "
                "code. Give it again, as --baseline or baseline=."
            )
        return Baseline(given)


def load_policy(
    path: str | os.PathLike[str],
    baseline: Any = None,
    *,
    action_filter: Callable[..., Any] | None = None,
    library: str | os.PathLike[str] | None = None,
) -> Policy:
    """The policy of a run, or of an entry of `library`. It needs no Ray, and runs no stored code.

    `baseline` is the controller that the run was given. It is ignored if it is not needed.
    `action_filter` is applied to every action. A policy that was learned behind one needs it.
    """
    stored = StoredPolicy.find(local_path(path), partial(Shelf.at, library))
    if stored.filtered and action_filter is None:
        raise InputError(
            f"The policy of {stored.path} was learned behind an action_filter, and distrl does not "
            "store that code. Give it again as action_filter=, or go without it by "
            "action_filter=lambda action: action."
        )
    if not (action_filter is None or callable(action_filter)):
        raise InputError(f"action_filter must be a function, not {action_filter!r}.")
    controller, learned = stored.baseline(baseline), stored.learned()
    return Policy(
        stored.actor, stored.spaces, stored.max_change, controller, action_filter, **learned
    )
