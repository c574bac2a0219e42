"""The policy of a run or of a library entry."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError, did_you_mean
from distrl.envs.baseline import Baseline
from distrl.envs.spaces import Spaces
from distrl.policies.actors import Actor
from distrl.policies.policy import Policy
from distrl.store.journal import REQUEST, read_request
from distrl.store.manifests import StoredTask
from distrl.store.runs import read_policy
from distrl.store.shelf import Shelf
from distrl.store.tensors import decode_actor


@dataclass(frozen=True)
class StoredPolicy:
    """It was learned on the `task` called `name`. `options` are a run's, or an entry's settings."""

    path: Path
    actor: Actor
    spaces: Spaces
    name: str
    task: StoredTask
    options: dict[str, Any]

    @classmethod
    def find(cls, path: Path, library: str | os.PathLike[str] | None) -> "StoredPolicy":
        """`path` is a run's folder, an entry's name in `library`, or an entry's folder."""
        if not (path / REQUEST).exists():
            if str(path) in (shelf := Shelf.at(library)):
                return cls._of_entry(shelf, str(path))
            if (whole := path.absolute()).is_dir() and whole.name in Shelf(whole.parent):
                return cls._of_entry(Shelf(whole.parent), whole.name)
            if not os.path.lexists(path):
                raise InputError(
                    f"{path} is not a run, and the library at {shelf.path} has no entry of that "
                    f"name.{did_you_mean(str(path), shelf.names())}"
                )
        (actor, spaces), request = read_policy(path), read_request(path)
        return cls(path, actor, spaces, request.target, request.task, request.options)

    @classmethod
    def _of_entry(cls, shelf: Shelf, name: str) -> "StoredPolicy":
        manifest, files = shelf.read(name)
        spaces = Spaces.from_description(manifest.task.spaces)
        actor = decode_actor(files["policy.safetensors"], spaces.action_set)
        options = {"settings": manifest.settings}
        return cls(shelf.path / name, actor, spaces, name, manifest.task, options)

    @property
    def max_change(self) -> float | None:
        share: float | None = self.options.get("max_action_change")
        return share

    def baseline(self, given: Any) -> Baseline | None:
        """The user's controller, if the policy uses one."""
        if not self.actor.reads_advice:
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
    library: str | os.PathLike[str] | None = None,
) -> Policy:
    """The policy of a run, or of an entry of `library`. It needs no Ray, and runs no stored code.

    `baseline` is the controller that the run was given. It is ignored if it is not needed.
    """
    stored = StoredPolicy.find(Path(path), library)
    return Policy(stored.actor, stored.spaces, stored.max_change, stored.baseline(baseline))
