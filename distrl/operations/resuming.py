"""`--resume`: whether a folder holds the same run, and what to go on from."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distrl.core.errors import InputError
from distrl.core.methods import AUTO
from distrl.core.secrets import public, without_addresses
from distrl.core.settings import SIZES, Settings, require_whole
from distrl.store.files import write_whole, writing_to
from distrl.store.histories import read_history
from distrl.store.journal import JOURNAL, read_request
from distrl.store.learners import read_learners
from distrl.store.manifests import FORMAT_VERSION, TASK_LABELS, RequestManifest, is_finished
from distrl.store.runs import RUN, read_checkpoints, read_policy, read_summary, read_table
from distrl.transfer.loop import Loop
from distrl.transfer.schedule import MAX_BUDGET
from distrl.transfer.standings import Candidate

# These do not shape the result, and the mend for a fault may be to change them.
_FREE = {"step_timeout", "rest", "parallel_episodes", "max_failures"}
# An extension records these, and no command gives them.
_OF_AN_EXTENSION = ("extensions", "extended_at", "measured_before")
# These say where a task's files are and which it has used, and not what the task is.
_OF_FILES = {"code", "data", "folder", "notes", "routes", "secrets"}
_NEW_DEFAULTS = {"practices", "family_updates"}
# It holds the number of an extension until the command that asked for it has succeeded.
_EXTENDING = ".extending"
_SAME_ACTION = 1e-4
# A format 1 run had none of these.
_ADDED = {"memory": 0, "baseline": False, "max_action_change": None}


def never_began(folder: Path) -> bool:
    """Whether an earlier try died while it was setting the folder up."""
    return (folder / JOURNAL).exists() and not (folder / JOURNAL).stat().st_size


def same_request(
    folder: Path, request: RequestManifest, code: Mapping[str, str], extending: bool
) -> RequestManifest:
    """The folder's own request, if the present `code` is its own.

    Sources that were added since play no part in it, nor do unused ones that have gone.
    """
    stored = read_request(folder)
    now = RequestManifest.model_validate_json(request.model_dump_json())
    # In format 1 the default learner was recorded as nfq.
    if (stored.format_version, stored.options.get("learner"), now.options["learner"]) == (
        1,
        "nfq",
        AUTO,
    ):
        now.options["learner"] = "nfq"
    given, earlier = now.options["settings"], stored.options.get("settings", {})
    # A run keeps its sizes on a cluster that has grown or shrunk.
    given |= {key: given[key] or earlier.get(key) for key in SIZES}
    if stored.format_version < FORMAT_VERSION:
        # A default that has changed since is no change in the user's request.
        for key in _NEW_DEFAULTS & earlier.keys():
            given[key] = earlier[key] if given[key] == getattr(Settings, key) else given[key]
    if extending or "extended_at" in stored.options:
        now.options.update({key: stored.options.get(key) for key in ("budget", *_OF_AN_EXTENSION)})
    changes = [
        *_differences(
            stored.task.model_dump(exclude=_OF_FILES | TASK_LABELS),
            now.task.model_dump() | {"kwargs": public(now.task.kwargs)},
        ),
        *_differences(_ADDED | stored.options, now.options),
    ]
    if now.options["max_failures"] is None and stored.options.get("max_failures") is not None:
        changes.append(f"max_failures was {stored.options['max_failures']}, and is now left out")
    if any(code.get(name) != text for name, text in stored.task.code.items()):
        changes.append(f"the code of {stored.task.env} has changed")
    lost = [name for name, held in stored.sources.items() if now.sources.get(name) != held]
    for name in lost if not changes else ():
        if _draws_on(folder, name) or (name in now.sources and name in now.options["source"]):
            changes.append(
                f"the source '{name}' has {'changed' if name in now.sources else 'gone'}"
            )
    if changes:
        raise InputError(
            f"{folder} cannot be resumed: {'; '.join(changes[:5])}. Give the same command as "
            f"before, or start a new run that uses its steps, with --data {folder}."
        )
    sources = {name: held for name, held in stored.sources.items() if name not in lost}
    if (limit := now.options["max_failures"]) != stored.options.get("max_failures"):
        stored = stored.model_copy(update={"options": stored.options | {"max_failures": limit}})
    return stored.model_copy(update={"sources": sources})


def _draws_on(folder: Path, source: str) -> bool:
    """Whether the run's policy owes anything to the source, or may, if it has none yet."""
    if (folder / RUN).exists():
        return any(each["name"] == source for each in read_summary(folder)["sources"])
    return any(f" {source} " in f"{e.contestant} " for e in read_history(folder).episodes)


def extended(folder: Path, request: RequestManifest, steps: int, resume: bool) -> RequestManifest:
    """The request with so many steps beyond those spent.

    An extension that was stopped, or whose command failed, is only finished.
    """
    summary, options = read_summary(folder), request.options
    if not summary["budget"]:
        raise InputError(f"{folder} was learned from a log, so it has no steps to extend.")
    finished, marker = is_finished(summary, options), folder / _EXTENDING
    if "extended_at" in options:
        repeated = options["budget"] == options["extended_at"] + steps
        failed = marker.exists() and marker.read_text() == str(options["extensions"])
        if (repeated and failed) or (not finished and (repeated or resume)):
            return request
    if not finished:
        raise InputError(f"{folder} is not finished. Go on with it by --resume, without --extend.")
    limit, spent = options.get("max_failures"), summary["target_steps"]
    if limit is not None and summary.get("failures", 0) >= max(limit, 1):
        raise InputError(
            f"{folder} has had {summary['failures']} failures, and they count toward "
            "--max-failures. Raise that to go on."
        )
    require_whole("The steps spent and --extend together", spent + steps, 1, MAX_BUDGET)
    raised = {
        "budget": spent + steps,
        "extensions": options.get("extensions", 0) + 1,
        "extended_at": spent,
        "measured_before": summary["measuring_steps"],
    }
    return request.model_copy(update={"options": options | raised})


def begin_extension(folder: Path, request: RequestManifest) -> None:
    with writing_to(folder):
        write_whole(folder / _EXTENDING, str(request.options["extensions"]).encode())


def end_extension(folder: Path) -> None:
    """From now on, the same `--extend` asks for further steps."""
    if (folder / _EXTENDING).exists():
        with writing_to(folder):
            (folder / _EXTENDING).unlink()


def _differences(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    """What an older release did not record cannot have changed."""
    for key, old in before.items():
        if key in ("settings", "fmu"):
            yield from _differences(old, now.get(key, {}))
        elif key not in _FREE and not _alike(old, now.get(key)):
            yield (
                "the spaces differ"
                if key == "spaces"
                else "the FMU has changed"
                if key == "fmu_hash"
                else f"{key} was {old}, and is now {now.get(key)}"
            )


def _alike(old: object, new: object) -> bool:
    """Format 1 recorded the memory address of an argument that JSON cannot hold."""
    return old == new or without_addresses(repr(old)) == repr(new)


def restore(loop: Loop, folder: Path) -> None:
    """Enter the earlier leader with its episodes, and give the actor-critics what they had."""
    _check_baseline(loop)
    if not (folder / RUN).exists():
        return
    summary = read_summary(folder)
    name, kind = summary["chosen"], summary["chosen_kind"]
    shares = {source["name"]: source["weight"] for source in summary["sources"]}
    ledger, policy = loop.ledger, read_policy(folder)[0]
    if kind != "baseline":
        sources = {} if kind == "plain" else shares or _uncredited_source(folder)
        loop.waiting.append(
            Candidate(name, kind, policy, sources, None, ledger.history.trials_of(name))
        )
    loop.selection.credited = shares
    loop.checkpoints = read_checkpoints(folder)
    loop.population.simulator_calls = summary["simulator_calls"]
    loop.simulators.spent = summary.get("source_steps", 0)
    ledger.remember(policy.layout(ledger.memory).length)
    loop.population.saved = read_learners(folder, ledger.action_set)
    for saved in loop.population.saved.values():
        inputs = len(saved.actor_critic.scaling.matrix)
        ledger.remember(
            max(ledger.memory.of_inputs(inputs, False).length, saved.machine.memory.length)
        )


def _uncredited_source(folder: Path) -> dict[str, float]:
    rows = read_table(folder, "contestants").to_dict("records")
    return {row["source"]: 1.0 for row in rows if row["chosen"] and row.get("source")}


def _check_baseline(loop: Loop) -> None:
    """A baseline that no longer opens its recorded episodes as it did is not credited with them."""
    ledger = loop.ledger
    for baseline in (each for each in loop.waiting if each.episodes):
        steps, own = ledger.history.steps, [episode.episode for episode in baseline.episodes]
        rows = np.flatnonzero(steps.first_rows)[own]
        if (
            ledger.action_set.gaps(ledger.baseline_actions[rows], steps.actions[rows]).max()
            > _SAME_ACTION
        ):
            baseline.episodes = []
            logging.getLogger("distrl").warning(
                "The baseline does not take the actions that were recorded for it, so it is taken "
                "for another controller and measured again."
            )
