"""A ledger whose steps outlive any fault."""

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.core.workers import Progress
from distrl.envs.checked import CheckedEnv
from distrl.envs.watchdog import pulse
from distrl.logs.log import Log
from distrl.store.claims import claimed
from distrl.store.files import check_empty, fresh_folder, write_whole, writing_to
from distrl.store.histories import read_history, write_history
from distrl.store.journal import JOURNAL, REQUEST, open_journal, read_request
from distrl.store.manifests import RequestManifest, encode_manifest
from distrl.store.runs import RUN
from distrl.transfer.episodes import Episodes, Result
from distrl.transfer.ledger import Ledger


@contextmanager
def journalled_ledger(
    folder: Path,
    request: RequestManifest,
    target: CheckedEnv | Log,
    brought: History,
    progress: Progress,
    label: str,
) -> Iterator[Ledger]:
    """It goes on from the steps that `folder` holds, and otherwise from those `brought`."""
    action_set, options = target.spaces.action_set, request.options
    if not (folder / REQUEST).exists():
        # The request comes last, so a folder that has one has the rest.
        with open_journal(folder / JOURNAL), writing_to(folder):
            write_history(folder, brought, action_set)
            write_whole(folder / REQUEST, encode_manifest(request))
    history = read_history(folder, exact=True)
    held, options_now = read_request(folder), json.loads(request.model_dump_json())["options"]
    if (held.options, held.invocations) != (options_now, request.invocations):
        with writing_to(folder):
            write_whole(folder / REQUEST, encode_manifest(request))
    with open_journal(folder / JOURNAL) as journal:
        try:
            yield Ledger(
                target, options["budget"], options["seed"], history, journal, progress, label
            )
        except BaseException as error:
            if pulse().abandoned:
                raise
            with suppress(InputError):
                write_history(folder, history, action_set)
            if any(not episode.brought for episode in history.episodes):
                error.add_note(kept_note(history.spent, folder))
            elif not history.spent:
                _clear(folder)
            raise
        write_history(folder, history, action_set)


def kept_note(steps: int, folder: Path) -> str:
    return f"The {steps:,} steps taken are kept in {folder}, for --data."


def replayed(ledger: Ledger, episodes: Episodes[Result]) -> Episodes[Result]:
    """Answer the first requests of `episodes` with those that the ledger already holds.

    They must come of an earlier try of the same generator, which has not yet begun.
    """
    history = ledger.history
    held, whole = list(history), dict(vars(history))
    # In place, since the journal's owner holds this history too.
    vars(history).update(vars(History()))
    try:
        try:
            request = next(episodes)
            for episode, steps in held:
                history.spent = whole["spent"] if episode is held[-1][0] else episode.target_steps
                kind = episode.purpose, episode.contestant, episode.ending
                request = episodes.send(history.add(steps, *kind, success=episode.success))
        finally:
            vars(history).update(whole)
        while True:
            request = episodes.send((yield request))
    except StopIteration as end:
        result: Result = end.value
        return result


def _clear(folder: Path) -> None:
    """Nothing was spent, so the same command may be given again once its fault is mended."""
    if not (folder / RUN).exists():
        for name in (JOURNAL, REQUEST, "steps.parquet", "episodes.parquet"):
            (folder / name).unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For the journal of a log, which spends no steps."""
    with tempfile.TemporaryDirectory(prefix="distrl-steps-") as folder:
        yield Path(folder)


@contextmanager
def probe_folder(out: Path | None, stepped: str | None) -> Iterator[Path | None]:
    """Claim `out`, or without it a new folder for the steps of the task named `stepped`."""
    if not (folder := out or (stepped and fresh_folder(stepped))):
        yield None
        return
    with claimed(folder):
        check_empty(folder)
        yield folder
        if out:
            return
        if spent := read_history(folder).spent:
            logging.getLogger("distrl").warning("%s", kept_note(spent, folder))
        else:
            for file in folder.glob("[!.]*"):
                file.unlink()
