"""The JSON files that head an entry and a run. Light to import, so that listing is quick."""

import json
from pathlib import Path
from typing import Any, TypeVar

import pydantic

from distrl.core.errors import InputError

FORMAT_VERSION = 1
SUMMARY_KEYS = [
    "name", "env", "kwargs", "observation_dim", "actions", "mean_return", "random_return", "solved",
    "content_hash",
]  # fmt: skip


class Manifest(pydantic.BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION


class StoredTask(pydantic.BaseModel, frozen=True):
    """What rebuilds a task. `code` is the text of a user's file."""

    env: str
    kwargs: dict[str, Any]
    code: str | None
    rebuildable: bool
    spaces: dict[str, Any]
    sensor_names: list[str]


class EntryManifest(Manifest, frozen=True):
    """`content_hash` covers the files in `files`, and names the folder that holds them."""

    name: str
    content_hash: str = pydantic.Field(pattern=r"^[0-9a-f]{16}$")
    files: dict[str, str]
    task: StoredTask
    observation_dim: int
    actions: int
    mean_return: float | None
    random_return: float | None
    solved: bool
    source_steps: int
    seed: int
    settings: dict[str, Any]

    def details(self) -> dict[str, Any]:
        task = self.task.model_dump(include={"env", "kwargs", "sensor_names"})
        return self.model_dump(exclude={"files", "task"}) | task

    def summary(self) -> dict[str, Any]:
        details = self.details()
        return {key: details[key] for key in SUMMARY_KEYS}


class RunManifest(Manifest, frozen=True):
    """`runs` is what `distrl transfer --json` printed for this run."""

    runs: list[dict[str, Any]] = pydantic.Field(min_length=1, max_length=1)
    task: StoredTask
    methods: dict[str, str]
    settings: dict[str, Any]


Kind = TypeVar("Kind", bound=Manifest)


def read_manifest(kind: type[Kind], path: Path) -> Kind:
    try:
        data = json.loads(path.read_bytes())
        if (version := data["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this distrl reads up to {FORMAT_VERSION}. "
                "Upgrade distrl."
            )
        return kind.model_validate(data)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {str(error).splitlines()[0]}") from error


def encode_manifest(manifest: Manifest) -> bytes:
    return manifest.model_dump_json(indent=1).encode() + b"\n"
