"""A target's steps on disk as they happen, one JSON object a line.

An action is written before it is sent, and its result after. So whenever the process dies, the
journal counts every step that the environment may have taken.
"""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from distrl.core.arrays import Array
from distrl.core.episodes import History, episode_steps
from distrl.core.errors import InputError
from distrl.store.files import writing_to
from distrl.store.manifests import RequestManifest, read_manifest

JOURNAL, MEASURING_JOURNAL, REQUEST = "journal.jsonl", "measuring.jsonl", "request.json"
_KEYS = {
    "reset": {"reset", "purpose", "contestant"},
    "action": {"action"},
    "observation": {"observation", "reward", "ending"},
}


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def reset(self, observation: Array, purpose: str, candidate: str) -> None:
        self._write(reset=observation.tolist(), purpose=purpose, contestant=candidate)

    def action(self, action: Array, step: int) -> None:
        """`step` counts from 1, so that the count outlives damage to earlier lines."""
        self._write(action=action.tolist(), step=step)

    def result(
        self,
        observation: Array,
        reward: float,
        ending: str,
        applied: Array | None = None,
        success: bool | None = None,
    ) -> None:
        """`applied` is the action that the plant took, if the user says that it was another."""
        other: dict[str, object] = {} if applied is None else {"applied": applied.tolist()}
        if ending and success is not None:
            other["success"] = success
        self._write(observation=observation.tolist(), reward=reward, ending=ending, **other)

    def sync(self) -> None:
        """Wait for the disk, so that what was written outlives a power cut."""
        with writing_to(Path(self._file.name)):
            os.fsync(self._file.fileno())

    def _write(self, **record: object) -> None:
        with writing_to(Path(self._file.name)):
            line = json.dumps(record).encode() + b"\n"
            while line:
                line = line[self._file.write(line) :]


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """Begin a journal, or go on with one. The caller must have claimed its folder."""
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab", buffering=0)
    with file:
        with writing_to(path.parent):
            kept = _without_torn_line(path.read_bytes())
            file.truncate(len(kept))
            file.write(b"\n" * (kept[-1:] not in b"\n"))
        yield Journal(file)


def read_request(folder: Path) -> RequestManifest:
    return read_manifest(RequestManifest, folder / REQUEST)


def replay(path: Path, history: History) -> int:
    """Add the journal's episodes to `history`, and return the number of steps lost to damage.

    An episode is kept up to its first damaged line. The steps that are lost still count as spent.
    """
    try:
        content = _without_torn_line(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    # After a power cut, a disk may hold zeros where the last writes should be.
    pieces = [(piece, _record(piece)) for piece in re.findall(rb"\0+|[^\0\n]+", content)]
    whole = [(piece, record) for piece, record in pieces if record]
    actions = sum("action" in record for _, record in whole)
    step_bytes = sum(len(p) + 1 for p, record in whole if "reset" not in record) / max(actions, 1)
    episode, rows, damaged = list[dict[str, Any]](), history.rows, 0
    for piece, record in [*pieces, (b"", {"reset": None})]:
        if not record or "reset" in record:
            _add_episode(episode, history)
            episode = [record] if record else []
        elif episode:
            episode.append(record)
        if not record:
            damaged += len(piece)
            continue
        # This guess stands only if no later action says which step it is.
        history.spent += math.ceil(damaged / (step_bytes or damaged or 1))
        damaged = 0
        if "action" in record:
            history.spent = record.get("step") or history.spent + 1
    return history.spent - (history.rows - rows) if len(whole) < len(pieces) else 0


def _without_torn_line(content: bytes) -> bytes:
    """A line that was cut short was never acted on."""
    return content[: max(content.rfind(b"\n"), content.rfind(b"\0")) + 1]


def _record(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line.decode())
    except ValueError:
        return None
    known = isinstance(record, dict) and any(keys <= record.keys() for keys in _KEYS.values())
    return record if known else None


def _add_episode(records: list[dict[str, Any]], history: History) -> None:
    """`records` are a reset, and then actions and results in turn."""
    actions, results = list[Any](), list[dict[str, Any]]()
    for action, result in zip(records[1::2], records[2::2], strict=False):
        if not ("action" in action and "observation" in result):
            break
        actions.append(result.get("applied", action["action"]))
        results.append(result)
    if results:
        reset, ending = records[0], results[-1]["ending"] or "cut"
        observations = [reset["reset"], *(result["observation"] for result in results)]
        steps = episode_steps(observations, actions, [r["reward"] for r in results], ending)
        history.add(
            steps, reset["purpose"], reset["contestant"], ending, success=results[-1].get("success")
        )
