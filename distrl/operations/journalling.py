"""A ledger whose steps outlive any fault."""

import json
import shutil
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
from distrl.loop.ledger import Ledger
from distrl.store.files import write_whole, writing_to
from distrl.store.histories import read_history, write_history
from distrl.store.journal import JOURNAL, REQUEST, open_journal, read_request
from distrl.store.manifests import RequestManifest, encode_manifest
from distrl.store.runs import RUN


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
    if read_request(folder).options != json.loads(request.model_dump_json())["options"]:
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
                error.add_note(
                    f"The {history.spent:,} steps taken are kept in {folder}, for --data."
                )
            elif not history.spent:
                _clear(folder)
            raise
        write_history(folder, history, action_set)


def _clear(folder: Path) -> None:
    """Nothing was spent, so the same command may be given again once its fault is mended."""
    if not (folder / RUN).exists():
        for name in (JOURNAL, REQUEST, "steps.parquet", "episodes.parquet"):
            (folder / name).unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For the journal of work that has no `--out`. It stays only if the work fails with steps."""
    folder = Path(tempfile.mkdtemp(prefix="distrl-steps-"))
    try:
        yield folder
    except BaseException:
        with suppress(OSError):
            folder.rmdir()
        raise
    shutil.rmtree(folder)
