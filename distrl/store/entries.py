"""Between a source in memory and the files of its entry."""

from dataclasses import asdict, dataclass
from typing import Any

from distrl.alignment.source import Source
from distrl.alignment.source_model import SourceModel
from distrl.core.privileges import FiniteModel
from distrl.core.ranges import Ranges
from distrl.core.settings import Settings
from distrl.envs.spaces import Spaces
from distrl.policies.actor_critic import ActorCritic
from distrl.store.machines import MACHINE, OLD_ENSEMBLE, OLD_FAMILY, decode_family
from distrl.store.manifests import FMU, EntryManifest, StoredTask
from distrl.store.shelf import Shelf, digest
from distrl.store.steps import decode_steps, encode_steps
from distrl.store.tensors import (
    decode_actor,
    decode_model,
    encode_actor,
    encode_model,
)

_OPTIONAL_PARTS = {
    "table": FiniteModel,
    "actor_critic": ActorCritic,
}
_MODEL, _ORIGIN = "model.safetensors", "origin.txt"
# Formats 1 and 2 hold a belief network, which no default method reads.
_BELIEF_NETWORK = "drbdist.safetensors"


@dataclass(frozen=True)
class Solved:
    """An entry without the models that can be fitted again.

    Attributes:
        parts: the other fields of its source.
        origin: a digest of the task that it was made from, or nothing if that is unknown.
        fmu: the file of its task's FMU, if it has one.
    """

    manifest: EntryManifest
    parts: dict[str, Any]
    origin: str
    fmu: bytes = b""


@dataclass(frozen=True)
class Entry:
    manifest: EntryManifest
    source: Source


def encode_entry(
    source: Source,
    task: StoredTask,
    settings: Settings,
    origin: str = "",
    fmu: bytes = b"",
    /,
    **figures: object,
) -> tuple[EntryManifest, dict[str, bytes]]:
    files = {
        "probe.parquet": encode_steps(source.probe, source.action_set),
        "samples.parquet": encode_steps(source.samples, source.action_set),
        "policy.safetensors": encode_actor(source.policy),
        _MODEL: encode_model(source.model),
    }
    for part in _OPTIONAL_PARTS:
        if model := getattr(source, part):
            files[f"{part}.safetensors"] = encode_model(model)
    if source.family:
        files[MACHINE] = encode_model(source.family)
    if origin:
        files[_ORIGIN] = origin.encode()
    if fmu:
        files[FMU] = fmu
    hashes = {file: digest(content) for file, content in files.items()}
    known = {
        "name": source.name,
        "content_hash": digest("".join(hashes.values()).encode()),
        "files": hashes,
        "task": task,
        "observation_dim": source.probe.observations.shape[1],
        "actions": len(source.action_set),
        "policy_kind": source.policy.kind,
        "solved": source.solved,
        "vary" if source.declared else "parameters": source.ranges.bounds,
        "settings": asdict(settings),
    }
    return EntryManifest.model_validate(known | figures), files


def encode_again(
    entry: Entry, origin: str, fmu: bytes = b""
) -> tuple[EntryManifest, dict[str, bytes]]:
    """With all that its manifest says, except for the files' hashes."""
    figures = entry.manifest.model_dump(
        exclude={"content_hash", "files", "task", "settings", "parameters", "upload"}
    )
    given = entry.source, entry.manifest.task, Settings(), origin, fmu
    return encode_entry(*given, **figures, settings=entry.manifest.settings)


def read_entry(shelf: Shelf, name: str, listed: EntryManifest | None = None) -> Entry:
    manifest, files = shelf.read(name, listed=listed)
    source = Source(model=decode_model(SourceModel, files[_MODEL]), **_parts(manifest, files))
    return Entry(manifest, source)


def read_solved(shelf: Shelf, name: str, with_family: bool) -> Solved:
    """Damage to the files that it leaves out does not matter."""
    manifest, files = shelf.read(
        name, [_MODEL, _BELIEF_NETWORK, *[MACHINE, OLD_FAMILY, OLD_ENSEMBLE] * (not with_family)]
    )
    origin = files.get(_ORIGIN, b"").decode()
    return Solved(manifest, _parts(manifest, files), origin, files.get(FMU, b""))


def _parts(manifest: EntryManifest, files: dict[str, bytes]) -> dict[str, Any]:
    action_set = Spaces.from_description(manifest.task.spaces).action_set
    optional: dict[str, Any] = {
        part: decode_model(kind, content) if (content := files.get(f"{part}.safetensors")) else None
        for part, kind in _OPTIONAL_PARTS.items()
    }
    samples = decode_steps(files["samples.parquet"])
    return dict(
        name=manifest.name,
        sensor_names=tuple(manifest.task.sensor_names),
        action_set=action_set,
        probe=decode_steps(files["probe.parquet"]),
        samples=samples,
        family=decode_family(files, action_set, samples),
        policy=decode_actor(files["policy.safetensors"], action_set),
        solved=manifest.solved,
        ranges=Ranges(manifest.vary or manifest.parameters),
        declared=bool(manifest.members),
        **optional,
    )
