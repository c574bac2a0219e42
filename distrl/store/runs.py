"""A run's folder, and the objects that users get from it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError

from distrl.core.errors import InputError
from distrl.envs.spaces import Spaces
from distrl.policies.network import QNetwork
from distrl.policies.policy import Policy
from distrl.store.files import check_writable, write_whole, writing_to
from distrl.store.manifests import RunManifest, encode_manifest, read_manifest
from distrl.store.tensors import decode_model, encode_model

if TYPE_CHECKING:
    import pandas as pd

_MANIFEST, _POLICY = "run.json", "policy.safetensors"


def fresh_folder(label: str) -> Path:
    return Path("distrl-runs") / f"{label}-{datetime.now():%Y%m%d-%H%M%S-%f}"


def check_empty(folder: Path) -> None:
    """Refuse a folder that holds anything, or cannot be made, before any step is spent."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists and is not an empty folder. Choose another --out."
        )
    check_writable(folder)


def write_run(
    folder: Path, manifest: RunManifest, policy: QNetwork, tables: dict[str, "pd.DataFrame"]
) -> None:
    """The manifest comes last, so a folder that has one is whole."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / _POLICY, encode_model(policy))
        for name, table in tables.items():
            write_whole(folder / f"{name}.parquet", table.to_parquet())
        write_whole(folder / _MANIFEST, encode_manifest(manifest))


def run_manifest(folder: Path) -> RunManifest:
    if not (folder / _MANIFEST).is_file():
        inside = sorted(path.parent.name for path in folder.glob(f"*/{_MANIFEST}"))
        hint = f" It holds runs, such as {folder / inside[0]}." if inside else ""
        raise InputError(f"{folder} is not a run: it has no {_MANIFEST}.{hint}")
    with _reading(folder / _MANIFEST):
        return read_manifest(RunManifest, folder / _MANIFEST)


def run_network(folder: Path) -> QNetwork:
    with _reading(folder / _POLICY):
        return decode_model(QNetwork, (folder / _POLICY).read_bytes())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error


class Run:
    """A finished transfer. `summary` is its part of what `distrl transfer --json` prints."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary: dict[str, Any] = run_manifest(path).runs[0] | {"path": str(path)}

    @property
    def target_steps(self) -> int:
        return int(self.summary["target_steps"])

    @property
    def mean_return(self) -> float | None:
        value: float | None = self.summary["mean_return"]
        return value

    @cached_property
    def episodes(self) -> "pd.DataFrame":
        """Every episode on the target, the probe's included."""
        return self._table("episodes")

    @cached_property
    def ranking(self) -> "pd.DataFrame":
        return self._table("ranking")

    @cached_property
    def metrics(self) -> "pd.DataFrame":
        """The five transfer metrics; empty unless the run was made with `compare`."""
        return self._table("metrics")

    def _table(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        with _reading(path := self.path / f"{name}.parquet"):
            return pd.read_parquet(path)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.summary['verdict']}>"


def load_run(path: str | os.PathLike[str]) -> Run:
    return Run(Path(path))


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """A run's policy. It needs neither Ray nor the library, and runs no stored code."""
    spaces = Spaces.from_description(run_manifest(Path(path)).task.spaces)
    return Policy(run_network(Path(path)), spaces)
