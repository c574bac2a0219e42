"""The evaluations that a run keeps. Each has files of its own, which are never written again."""

import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pydantic

from distrl.core.actions import ActionSet
from distrl.core.errors import InputError
from distrl.core.transitions import Transitions
from distrl.store.files import share, write_whole, writing_to
from distrl.store.manifests import Manifest, encode_manifest, read_manifest
from distrl.store.runs import reading
from distrl.store.steps import decode_steps, encode_steps

_EVALUATIONS = "evaluations"


class Outcome(pydantic.BaseModel, frozen=True):
    """One whole episode.

    Attributes:
        start: with the evaluation's seed, this decides the seed that `reset` was given.
        score: its return, less what policy selection charges for a failure.
        reached: whether it reached the task's goal, if the task is known to have one.
    """

    controller: Literal["policy", "baseline"]
    start: int
    episode_return: float
    score: float
    failed: bool
    reached: bool | None


class PlayedBaseline(pydantic.BaseModel, frozen=True):
    """The baseline's code is not stored, so it is known by what it does.

    Attributes:
        fingerprint: a hash of its actions on some of the run's steps.
        as_in_run: whether it acts as the run's own baseline did, if that can be told.
    """

    name: str
    fingerprint: str
    as_in_run: bool | None


class EvaluationManifest(Manifest, frozen=True):
    """What was played, and how each episode ended.

    Attributes:
        policy: the hash of the policy that played.
        arguments: those of the task's arguments that differ from the run's, without secrets.
        differences: in words, whatever else differs from the run's target.
        by_name: whether the target was a Python object, of which only the name could be checked.
        as_target: the task that the user said is the run's target, if they said so.
        stopped: whether a signal or an error ended it before it had played all its episodes.
        track: the set point of each sensor that was tracked: a number, or another sensor.
    """

    date: datetime
    version: str
    policy: str
    seed: int
    arguments: dict[str, Any]
    differences: list[str]
    by_name: bool
    as_target: str = ""
    stopped: bool
    baseline: PlayedBaseline | None
    track: dict[str, float | str]
    outcomes: list[Outcome]

    @property
    def conditions(self) -> str:
        """What differed from the run's own target, if anything did."""
        return ", ".join([*self.differences, *assignments(self.arguments)])


def assignments(arguments: dict[str, Any]) -> list[str]:
    return [f"{key} = {value}" for key, value in sorted(arguments.items())]


@dataclass(frozen=True)
class Played:
    """An episode with its steps. `start` is the same wherever `reset` had the same seed."""

    start: tuple[int, int]
    outcome: Outcome
    steps: Transitions

    @cached_property
    def digest(self) -> bytes:
        seen = self.steps.observations, self.steps.next_observations, self.steps.rewards
        return hashlib.sha256(b"".join(part.tobytes() for part in seen)).digest()


@dataclass(frozen=True)
class Evaluation:
    manifest: EvaluationManifest
    episodes: list[Played]

    @classmethod
    def of(cls, manifest: EvaluationManifest, steps: list[Transitions]) -> "Evaluation":
        pairs = zip(manifest.outcomes, steps, strict=True)
        return cls(manifest, [Played((manifest.seed, o.start), o, rows) for o, rows in pairs])

    def by(self, controller: str) -> Iterator[Played]:
        return (each for each in self.episodes if each.outcome.controller == controller)


def write_evaluation(run: Path, evaluation: Evaluation, action_set: ActionSet) -> None:
    """The manifest comes last, so an evaluation that has one is whole."""
    folder, date = run / _EVALUATIONS, evaluation.manifest.date.astimezone(UTC)
    name = f"{date:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(4)}"
    with writing_to(run):
        folder.mkdir(exist_ok=True)
        share(folder, run)
        if evaluation.episodes:
            steps = Transitions.concatenate([each.steps for each in evaluation.episodes])
            write_whole(folder / f"{name}.parquet", encode_steps(steps, action_set), run)
        write_whole(folder / f"{name}.json", encode_manifest(evaluation.manifest), run)


def evaluation_files(run: Path) -> list[Path]:
    return sorted((run / _EVALUATIONS).glob("[!.]*.json"))


def read_evaluations(run: Path) -> tuple[list[Evaluation], list[str]]:
    """The oldest first, and the names of those that cannot be read."""
    found, unreadable = [], []
    for path in evaluation_files(run):
        try:
            manifest, steps = read_manifest(EvaluationManifest, path), list[Transitions]()
            with reading(table := path.with_suffix(".parquet")):
                if manifest.outcomes:
                    steps = [rows for _, rows in decode_steps(table.read_bytes()).episodes()]
                found.append(Evaluation.of(manifest, steps))
        except InputError:
            unreadable.append(f"{_EVALUATIONS}/{path.name}")
    return found, unreadable
