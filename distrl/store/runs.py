"""A run's folder, and the objects that users get from it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from distrl.core.errors import InputError
from distrl.envs.spaces import Spaces
from distrl.policies.actors import Actor
from distrl.store.files import local_path, write_whole, writing_to
from distrl.store.journal import REQUEST, read_request
from distrl.store.manifests import Manifest, RunManifest, encode_manifest, read_manifest
from distrl.store.tensors import decode_actor, encode_actor

if TYPE_CHECKING:
    import pandas as pd

RUN, REPORT = "run.json", "report.html"
_POLICY, _CHECKPOINTS = "policy.safetensors", "checkpoints"


def write_tables(folder: Path, tables: Mapping[str, "pd.DataFrame"]) -> None:
    with writing_to(folder):
        for name, table in tables.items():
            write_whole(folder / f"{name}.parquet", table.to_parquet(index=False))


def write_policies(folder: Path, policy: Actor, checkpoints: Mapping[int, Actor]) -> None:
    with writing_to(folder):
        (folder / _CHECKPOINTS).mkdir(exist_ok=True)
        for steps, actor in checkpoints.items():
            write_whole(folder / _CHECKPOINTS / f"{steps}.safetensors", encode_actor(actor))
        write_whole(folder / _POLICY, encode_actor(policy))


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    """This comes last, so a folder that has one is whole."""
    place = Path(folder.name) if folder.is_absolute() else folder
    with writing_to(folder):
        write_whole(folder / RUN, encode_manifest(RunManifest(runs=[summary | _places(place)])))


def write_request(folder: Path, request: Manifest) -> None:
    with writing_to(folder):
        write_whole(folder / REQUEST, encode_manifest(request))


def remove_secrets(folder: Path) -> None:
    """Rewrite a run of format 1 or 2, and its control, as they are read: without secrets."""
    for each in (folder, *(path.parent for path in folder.glob(f"*/{REQUEST}"))):
        if (each / REQUEST).exists() and (request := read_request(each)).task.secrets:
            write_request(each, request)
            if (each / RUN).exists():
                write_summary(each, read_summary(each))


def _places(folder: Path) -> dict[str, str]:
    return {"path": str(folder), "report": str(folder / REPORT)}


def read_summary(folder: Path) -> dict[str, Any]:
    if not (folder / RUN).is_file():
        hint = ""
        if inside := sorted(path.parent.name for path in folder.glob(f"*/{RUN}")):
            hint = f" It holds runs, such as {folder / inside[0]}."
        if (folder / REQUEST).exists():
            hint = " It holds steps but no policy yet, which `distrl transfer --data` can use."
        raise InputError(f"{folder} is not a run: it has no {RUN}.{hint}")
    return read_manifest(RunManifest, folder / RUN).runs[0] | _places(folder)


def read_table(folder: Path, name: str) -> "pd.DataFrame":
    import pandas as pd

    with reading(path := folder / f"{name}.parquet"):
        return pd.read_parquet(path)


def read_policy(folder: Path) -> tuple[Actor, Spaces]:
    read_summary(folder)
    spaces = _spaces(folder)
    return _actor(folder / _POLICY, spaces), spaces


def read_checkpoints(folder: Path) -> dict[int, Actor]:
    files = sorted((folder / _CHECKPOINTS).glob("[0-9]*.safetensors"), key=lambda p: int(p.stem))
    return {int(path.stem): _actor(path, _spaces(folder)) for path in files}


def _spaces(folder: Path) -> Spaces:
    with reading(folder / REQUEST):
        return Spaces.from_description(read_request(folder).task.spaces)


def _actor(path: Path, spaces: Spaces) -> Actor:
    with reading(path):
        return decode_actor(path.read_bytes(), spaces.action_set)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error


class Run:
    """A stored transfer. `summary` is its part of what `distrl transfer --json` prints."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary = read_summary(path)

    @property
    def target_steps(self) -> int:
        return int(self.summary["target_steps"])

    @property
    def mean_return(self) -> float | None:
        value: float | None = self.summary["mean_return"]
        return value

    @cached_property
    def episodes(self) -> "pd.DataFrame":
        """Every episode that this run played on the target, the probe's included.

        Those that were `brought` to it cost it nothing, and are only in `episodes.parquet`.
        """
        table = read_table(self.path, "episodes")
        return table[~table["brought"]].reset_index(drop=True)

    @cached_property
    def ranking(self) -> "pd.DataFrame":
        return read_table(self.path, "ranking")

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """The five transfer metrics; empty unless the run was made with `compare`."""
        import pandas as pd

        rows = (self.summary["comparison"] or {}).get("metrics", [])
        table = pd.DataFrame(rows, columns=["metric", "transfer", "no_transfer", "difference"])
        return table.astype(dict.fromkeys(table.columns[1:], float))

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.summary['verdict']}>"


def load_run(path: str | os.PathLike[str]) -> Run:
    return Run(local_path(path))
