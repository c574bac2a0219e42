"""The JSON files that head an entry, a run and a ranking. Light to import, so listing is quick."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic

from distrl.core.errors import InputError
from distrl.core.key_names import key_names
from distrl.core.places import find_folder, routes
from distrl.core.secrets import masked, public, secret_keys

FORMAT_VERSION = 3
# Before a name, this says that the library's entry is meant, and no id or file.
ENTRY = "entry:"
# An entry or a run keeps its task's FMU under this name.
FMU = "task.fmu"
# These fields of a task only label it. One that gains them is still the same task.
TASK_LABELS = {"control_names", "units", "set_points"}
SUMMARY_KEYS = [
    "name", "env", "kwargs", "observation_dim", "actions", "mean_return", "random_return", "solved",
    "evaluated", "policy_return", "return_lost", "content_hash", "policy_kind", "members", "vary",
    "tags", "note", "added", "source_steps", "seconds", "parents", "stored_files", "success_rate",
]  # fmt: skip


class Manifest(pydantic.BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION


class StoredTask(pydantic.BaseModel, frozen=True):
    """What rebuilds a task.

    Attributes:
        secrets: the keys of `kwargs` whose values are withheld, wholly or in part.
        code: the text of the user's files that were imported, the main one first.
        data: a digest of each data file that the task used.
        routes: relative paths to the folder of those files.
        folder: its absolute path, which formats 1 and 2 hold. It is never written.
        notes: how a log was read, or what was noticed about an environment.
        step_seconds: how long a step lasts, if the environment or the log's time column says so.
        ending: what the user said that a termination means.
        control_names: one for each control, or none if the task does not name them.
        units: those that are known, by the name of a sensor or a control.
        set_points: for each sensor that is tracked, the sensor that holds its set point.
        fmu, fmu_hash: the `fmu` block of its task file, and the SHA-256 of the FMU.
    """

    env: str
    kwargs: dict[str, Any]
    code: dict[str, str]
    rebuildable: bool
    spaces: dict[str, Any]
    sensor_names: list[str]
    notes: list[str] = []
    secrets: list[str] = []
    data: dict[str, str] = {}
    routes: list[str] = []
    folder: str = pydantic.Field(default="", exclude=True)
    step_seconds: float | None = None
    ending: Literal["goal", "failure"] | None = None
    control_names: list[str] = []
    units: dict[str, str] = {}
    set_points: dict[str, str] = {}
    fmu: dict[str, Any] = pydantic.Field(default={}, exclude_if=lambda block: not block)
    fmu_hash: str = pydantic.Field(default="", exclude_if=lambda digest: not digest)

    @property
    def runs_code(self) -> bool:
        """Whether rebuilding it runs stored text or an FMU, or imports a module that it names."""
        return bool(self.code or self.fmu) or ":" in self.env

    @property
    def files(self) -> list[str]:
        """The names of the user's files that are stored, the main one first."""
        return [self.env] if self.fmu else list(self.code)

    def named_controls(self, count: int) -> list[str]:
        return self.control_names or [f"action_{index}" for index in range(count)]

    def find_folder(self, home: Path) -> Path | None:
        """The folder of the user's files, if it can be found from the run or entry in `home`."""
        known, origins = (
            [*filter(None, [self.folder]), *self.routes],
            [home, home.absolute().parent, Path()],
        )
        file = next(iter(self.files or self.data), None)
        return find_folder(file, known, origins) if file else None


def _with_masked_target(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"target": masked(row["target"])} if isinstance(row.get("target"), str) else row


# In formats 1 and 2, the name of a grid's task spells out its arguments.
_Name = Annotated[str, pydantic.AfterValidator(masked)]
_Result = Annotated[dict[str, Any], pydantic.AfterValidator(_with_masked_target)]


class Parent(pydantic.BaseModel, frozen=True):
    """A source that an entry was learned from, and its share in that."""

    name: str
    content_hash: str
    weight: float


class Labels(pydantic.BaseModel, frozen=True):
    """What helps a team to find an entry, and to tell where it came from."""

    tags: list[str] = []
    note: str = ""
    parents: list[Parent] = []


class EntryManifest(Labels, Manifest, frozen=True):
    """`content_hash` covers the files in `files`, and names the folder that holds them.

    `policy_return` is that of the policy that the user brought, before it was distilled. A
    declared family has `members`, and `member_returns` are its policy's on some of them. Otherwise
    `parameters` has the ranges of those that were found. `added` is
    the time in UTC at which it was written, and `seconds` the wall time that making it took. The
    policy of an entry with `action_filter` was learned and measured behind the user's filter. The
    fields with defaults are absent from earlier formats. In a bucket, `upload` names the folder.
    """

    name: str
    content_hash: str = pydantic.Field(pattern=r"^[0-9a-f]{16}$")
    files: dict[Annotated[str, pydantic.Field(pattern=r"^\w[\w.-]*$")], str]
    task: StoredTask
    observation_dim: int
    actions: int
    mean_return: float | None
    random_return: float | None
    policy_return: float | None
    solved: bool | None
    signature: dict[str, float]
    source_steps: int
    success_rate: float | None = None
    evaluation_steps: int | None = None
    family_steps: int = 0
    fixed: list[str] = []
    max_episode_steps: int | None = None
    policy_kind: str = "menu"
    action_filter: bool = False
    members: int = 0
    vary: dict[str, tuple[float, float]] = {}
    parameters: dict[str, tuple[float, float]] = {}
    member_returns: list[float] = []
    added: str | None = None
    seconds: float | None = None
    seed: int
    settings: dict[str, Any]
    upload: str = pydantic.Field(default="", pattern=r"^[0-9a-f-]*$", exclude_if=lambda u: not u)

    def details(self) -> dict[str, Any]:
        shown = {
            "env",
            "kwargs",
            "secrets",
            "sensor_names",
            "notes",
            "fmu",
            "fmu_hash",
            *TASK_LABELS,
        }
        task = self.task.model_dump(include=shown)
        brought, kept = self.policy_return, self.mean_return
        derived = {
            "name": masked(self.name),
            "stored_files": self.task.files,
            "evaluated": kept is not None,
            "return_lost": None if brought is None or kept is None else brought - kept,
        }
        return self.model_dump(exclude={"files", "task", "signature", "upload"}) | task | derived

    def summary(self) -> dict[str, Any]:
        details = self.details()
        return {key: details[key] for key in SUMMARY_KEYS}


class Invocation(pydantic.BaseModel, frozen=True):
    """A command that worked on a run, distrl's version then, and the budget that it left."""

    command: str
    version: str
    budget: int


class RequestManifest(Manifest, frozen=True):
    """What a run or a ranking was asked to do, written before its first step.

    Attributes:
        options: the flags and settings that shape the result.
        sources: the content hash of each source that it could choose from.
        invocations: the commands that made a run, in order. Formats 1 and 2 have none.
    """

    target: _Name
    task: StoredTask
    options: dict[str, Any]
    sources: dict[str, str]
    invocations: list[Invocation] = []


class RunManifest(Manifest, frozen=True):
    """`runs` is what `distrl transfer --json` printed for this run."""

    runs: list[_Result] = pydantic.Field(min_length=1, max_length=1)


def is_finished(summary: dict[str, Any], options: dict[str, Any]) -> bool:
    """A finished run whose request has since been extended is unfinished again."""
    return summary["finished"] and summary.get("extensions", 0) == options.get("extensions", 0)


class RankingManifest(Manifest, frozen=True):
    """`ranking` is what `distrl rank --json` printed. A pairwise table has no `target`."""

    target: _Name | None
    measure: str
    ranking: list[dict[str, Any]]
    warnings: list[str]


class CalibrationManifest(Manifest, frozen=True):
    """`calibration` is what `distrl calibrate --json` printed."""

    calibration: _Result


Kind = TypeVar("Kind", bound=Manifest)


def read_manifest(kind: type[Kind], path: Path) -> Kind:
    try:
        return decode_manifest(kind, path.read_bytes(), str(path), path.parent)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def decode_manifest(kind: type[Kind], content: bytes, path: str, home: Path) -> Kind:
    """`path` names it in messages, and routes lead from `home`."""
    try:
        data = json.loads(content)
        if (version := data["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this distrl reads up to {FORMAT_VERSION}. "
                "Upgrade distrl."
            )
        manifest = kind.model_validate(data)
        if task := getattr(manifest, "task", None):
            return manifest.model_copy(update={"task": _upgraded(task, home)})
        return manifest
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {str(error).splitlines()[0]}") from error


def _upgraded(task: StoredTask, home: Path) -> StoredTask:
    """Formats 1 and 2 hold a task's secrets, its folder's absolute path, and a Dict's names in any
    order."""
    found = routes(Path(task.folder), [home, Path()]) if task.folder else task.routes
    secrets = list(dict.fromkeys(task.secrets + secret_keys(task.kwargs)))
    shown = public({"kwargs": task.kwargs, "notes": task.notes}) if secrets else {}
    names = key_names(task.spaces["observation_space"]) or task.sensor_names
    return task.model_copy(
        update={"routes": found, "secrets": secrets, "sensor_names": names, **shown}
    )


def encode_manifest(manifest: Manifest) -> bytes:
    return manifest.model_dump_json(indent=1).encode() + b"\n"
