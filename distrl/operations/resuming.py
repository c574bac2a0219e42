"""`--resume`: whether a folder holds the same run, and what to go on from."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError
from distrl.learners import AUTO
from distrl.loop.standings import Contestant
from distrl.loop.transfer import Loop
from distrl.store.journal import JOURNAL, read_request
from distrl.store.manifests import RequestManifest
from distrl.store.runs import RUN, read_checkpoints, read_policy, read_summary
from distrl.store.tasks import without_addresses

# These do not shape the result, and the mend for a fault may be to change them.
_FREE = {"step_timeout", "rest", "parallel_episodes"}


def never_began(folder: Path) -> bool:
    """Whether an earlier try died while it was setting the folder up."""
    return (folder / JOURNAL).exists() and not (folder / JOURNAL).stat().st_size


def same_request(folder: Path, request: RequestManifest) -> RequestManifest:
    """The folder's own request. Sources that were added since play no part in it."""
    stored = read_request(folder)
    now = RequestManifest.model_validate_json(request.model_dump_json())
    # In format 1 the default learner was recorded as nfq.
    if (stored.format_version, stored.options.get("learner"), now.options["learner"]) == (
        1,
        "nfq",
        AUTO,
    ):
        now.options["learner"] = "nfq"
    changes = [
        *_differences(
            stored.task.model_dump(exclude={"code", "folder", "notes"}),
            now.task.model_dump(),
        ),
        *_differences(stored.options, now.options),
    ]
    if stored.task.code != now.task.code:
        changes.append(f"the code of {stored.task.env} has changed")
    for name, content_hash in stored.sources.items() if not changes else ():
        if now.sources.get(name) != content_hash:
            changes.append(
                f"the source '{name}' has {'changed' if name in now.sources else 'gone'}"
            )
    if changes:
        raise InputError(
            f"{folder} cannot be resumed: {'; '.join(changes[:5])}. Give the same command as "
            f"before, or start a new run that uses its steps, with --data {folder}."
        )
    return stored


def _differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    """What an older release did not record cannot have changed."""
    for key, old in before.items():
        if key == "settings":
            yield from _differences(old, now[key])
        elif key not in _FREE and not _alike(old, now.get(key)):
            yield (
                "the spaces differ"
                if key == "spaces"
                else f"{key} was {old}, and is now {now.get(key)}"
            )


def _alike(old: object, new: object) -> bool:
    """Format 1 recorded the memory address of an argument that JSON cannot hold."""
    return old == new or without_addresses(repr(old)) == repr(new)


def restore(loop: Loop, folder: Path) -> None:
    """Enter the earlier try's leader, with its episodes. Its rivals are learned again."""
    if not (folder / RUN).exists():
        return
    summary = read_summary(folder)
    name, kind = summary["chosen"], summary["chosen_kind"]
    shares = {source["name"]: source["weight"] for source in summary["sources"]}
    own = loop.ledger.history.raced_by(name)
    policy = read_policy(folder)[0]
    loop.waiting = [Contestant(name, kind, policy, {} if kind == "plain" else shares, None, own)]
    loop.race.credited = shares if kind == "plain" else {}
    loop.checkpoints, loop.simulator_calls = read_checkpoints(folder), summary["simulator_calls"]
    loop.simulators.spent = summary.get("source_steps", 0)
