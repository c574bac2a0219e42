"""`add --replace` of a task that the entry already holds: new models for the old solution."""

import inspect
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.core.workers import Progress, Workers
from distrl.envs.task import Recipe
from distrl.envs.usage import data_digest
from distrl.logs.log import Log
from distrl.operations.families import FamilyPlan, was_simulated, with_machine
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import Resolved
from distrl.sources.preparing import refit_source
from distrl.sources.study import Study
from distrl.store.entries import Entry, Solved
from distrl.store.manifests import FORMAT_VERSION, TASK_LABELS, EntryManifest
from distrl.store.shelf import digest
from distrl.transfer.recorded_steps import fingerprint

# The settings that play no part in an entry's solution.
_OF_FITTING = {
    "dbn_updates", "family_members", "family_updates", "step_timeout", "parallel_episodes"
}  # fmt: skip
_LAST_FORMAT_WITHOUT_STEP = 2


def makers_code(task: Resolved) -> str:
    """The text of the class or the function that builds the task, where that can be read."""
    maker: Any = getattr(task, "maker", None)
    return source_text(getattr(maker, "entry_point", maker))


def source_text(code: Any) -> str:
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):
        return ""


def origin_of(task: Inspected, members: list[Inspected]) -> str:
    """A digest of what defines a task and is not in its manifest: a log's steps, the code behind
    an id, or a family's members. It is empty for Python objects, which cannot be compared."""
    parts = []
    for each in members or [task]:
        if isinstance(each.task, Log):
            steps = each.task.steps
            parts.append(
                fingerprint(steps) + steps.terminated.tobytes() + steps.truncated.tobytes()
            )
        elif each.stored.rebuildable:
            parts.append(f"{each.identity if members else ''} {makers_code(each.task)}".encode())
        else:
            return ""
    return digest("".join(map(digest, parts)).encode())


def own_settings(manifest: EntryManifest) -> Settings:
    known = asdict(Settings())
    return Settings(**{key: value for key, value in manifest.settings.items() if key in known})


def same_arguments(manifest: EntryManifest, task: Inspected) -> bool:
    old, new = manifest.task, task.stored
    return (old.env, old.kwargs) == (new.env, new.kwargs) and new.ending in (None, old.ending)


def same_task(held: Solved, task: Inspected, origin: str, listed: bool) -> bool:
    """`listed` says that the task stands for a family of listed members."""
    old, now = held.manifest.task, task.stored
    code = task.task.code if isinstance(task.task, Recipe) else None
    files, folder = (code.files, code.folder) if code else ({}, "")
    # An entry without an origin is known only by its manifest, which holds no list of members.
    was_listed = held.manifest.members and not held.manifest.vary
    comparable = old.rebuildable and not (listed or was_listed)
    return (
        bool(origin)
        and (held.origin == origin if held.origin else comparable)
        and same_arguments(held.manifest, task)
        and (old.spaces, old.fmu, old.fmu_hash) == (now.spaces, now.fmu, now.fmu_hash)
        and all(files.get(file) == text for file, text in old.code.items())
        and all(
            (now.data.get(file) or data_digest(str(Path(folder, file)))) == content
            for file, content in old.data.items()
        )
    )


def same_settings(manifest: EntryManifest, settings: Settings | None, seed: int | None) -> bool:
    """What the user did not give cannot differ."""
    old = asdict(own_settings(manifest))
    new = asdict(settings) if settings else old
    return seed in (None, manifest.seed) and all(old[k] == new[k] for k in old.keys() - _OF_FITTING)


@dataclass(frozen=True)
class Refitting:
    """`task` is the entry's own, if it could be built, and `family` its members."""

    held: Solved
    task: Inspected | None
    family: FamilyPlan | None
    settings: Settings
    seed: int
    fixed: Sequence[str] = ()

    def solved(self, workers: Workers) -> Entry:
        """The entry with its model for affine maps and its signature fitted again."""
        manifest = self._manifest()
        parts = self.held.parts | {"sensor_names": tuple(manifest.task.sensor_names)}
        source, signature = workers.submit(refit_source, parts, self.seed).result()
        return Entry(manifest.model_copy(update={"signature": signature}), source)

    def entry(self, workers: Workers, progress: Progress) -> Entry:
        """A machine whose members cannot be sampled again is kept, since it learned from more
        steps than an entry stores."""
        manifest, source = (solved := self.solved(workers)).manifest, solved.source
        study, update = Study(source, self.settings, self.seed, workers, progress), dict[str, Any]()
        if (plan := self.family) and isinstance(plan.nominal, Recipe) and plan.ranges:
            source = replace(source, family=study.of_ranges(plan.nominal, plan.ranges))
            update["members"] = self.settings.members()
        elif plan:
            source = replace(source, family=study.of_tasks(plan.tasks))
        elif not source.family:
            steps = Transitions.concatenate([source.probe, source.samples])
            task = self.task if was_simulated(self.held.manifest) else None
            fixed = sorted({*self.fixed, *manifest.fixed})
            source = with_machine(study, task, steps, manifest.source_steps, fixed)
            update |= {"family_steps": study.spent, "fixed": fixed}
        return Entry(manifest.model_copy(update=update), source)

    def _manifest(self) -> EntryManifest:
        old = self.held.manifest
        update: dict[str, Any] = {
            "settings": old.settings | {key: getattr(self.settings, key) for key in _OF_FITTING},
            "format_version": max(old.format_version, _LAST_FORMAT_WITHOUT_STEP),
        }
        if self.task:
            # Its stored code stays: a task that is built and not stepped may not import all of it.
            now = self.task.stored
            known: dict[str, Any] = {"step_seconds": now.step_seconds or old.task.step_seconds}
            if len(now.sensor_names) == len(old.task.sensor_names):
                known |= now.model_dump(include={"sensor_names", *TASK_LABELS})
            update |= {"task": old.task.model_copy(update=known), "format_version": FORMAT_VERSION}
        return old.model_copy(update=update)
