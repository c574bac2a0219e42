"""A target's steps on disk as they happen, one JSON object a line.

An action is written before it is sent, and its result after. So whenever the process dies, the
journal counts every step that the environment may have taken.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

from distrl.core.arrays import Array
from distrl.core.episodes import History, episode_steps
from distrl.core.errors import InputError
from distrl.store.files import write_whole, writing_to
from distrl.store.manifests import RequestManifest, encode_manifest, read_manifest

JOURNAL, REQUEST = "journal.jsonl", "request.json"


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def reset(self, observation: Array, purpose: str, contestant: str) -> None:
        self._write(reset=observation.tolist(), purpose=purpose, contestant=contestant)

    def action(self, action: Array) -> None:
        self._write(action=action.tolist())

    def result(self, observation: Array, reward: float, ending: str) -> None:
        self._write(observation=observation.tolist(), reward=reward, ending=ending)
        if ending:
            os.fsync(self._file.fileno())

    def _write(self, **record: object) -> None:
        with writing_to(Path(self._file.name)):
            line = json.dumps(record).encode() + b"\n"
            while line:
                line = line[self._file.write(line) :]


@contextmanager
def open_journal(folder: Path, request: RequestManifest) -> Iterator[Journal]:
    """Begin a journal, or go on with the folder's own. Only one process at a time may."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / JOURNAL).open("ab", buffering=0)
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"Another process is still working in {folder}.") from error
        with writing_to(folder):
            file.truncate((folder / JOURNAL).read_bytes().rfind(b"\n") + 1)
            if not (folder / REQUEST).exists():
                write_whole(folder / REQUEST, encode_manifest(request))
        yield Journal(file)


def read_request(folder: Path) -> RequestManifest:
    return read_manifest(RequestManifest, folder / REQUEST)


def replay(folder: Path, history: History) -> None:
    """Add the journal's episodes to `history`. A last line that was cut short is passed over."""
    try:
        lines = (folder / JOURNAL).read_bytes().split(b"\n")[:-1]
        records = [json.loads(line) for line in lines]
        resets = [index for index, record in enumerate(records) if "reset" in record]
        for first, end in pairwise([*resets, len(records)]):
            _replay_episode(records[first], records[first + 1 : end], history)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / JOURNAL} is missing or damaged: {error}") from error


def _replay_episode(reset: dict[str, Any], records: list[dict[str, Any]], history: History) -> None:
    actions, results = [record["action"] for record in records[::2]], records[1::2]
    history.spent += len(actions)
    if results:
        ending = results[-1]["ending"] or "cut"
        observations = [reset["reset"], *(result["observation"] for result in results)]
        rewards = [result["reward"] for result in results]
        steps = episode_steps(observations, actions[: len(results)], rewards, ending)
        history.add(steps, reset["purpose"], reset["contestant"], ending)
