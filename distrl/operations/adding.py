"""`distrl add`: solve tasks and store them as sources."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.endings import Ending
from distrl.core.errors import DistrlError, InputError
from distrl.core.privileges import FiniteModel
from distrl.core.settings import Settings
from distrl.core.workers import Samplers, Workers
from distrl.dynamics.family import Family
from distrl.dynamics.fitting import Accuracy
from distrl.envs.checked import Safety
from distrl.envs.task import Recipe
from distrl.operations.context import Context, Result, each_apart, raise_failures
from distrl.operations.families import FamilyPlan, can_be_varied, was_simulated, with_machine
from distrl.operations.inspection import Inspected
from distrl.operations.refitting import (
    Refitting,
    origin_of,
    own_settings,
    same_arguments,
    same_settings,
    same_task,
)
from distrl.operations.resolve import Resolved, TaskLike, guarded
from distrl.operations.solving import Solving
from distrl.operations.teachers import Teacher
from distrl.sources.discovery import check_fixed
from distrl.sources.preparing import fit_source
from distrl.sources.solution import Solution
from distrl.sources.study import Study
from distrl.store.entries import Solved, encode_again, encode_entry, read_solved
from distrl.store.labels import Relabelling
from distrl.store.manifests import EntryManifest, Labels
from distrl.store.shelf import row_of
from distrl.store.storage import UnreachableError

_FIGURES = {
    "mean_return", "random_return", "policy_return", "signature", "source_steps",
    "evaluation_steps", "max_episode_steps", "action_filter", "success_rate", *Labels.model_fields,
}  # fmt: skip


@dataclass(frozen=True)
class _Planned:
    """The entry to make.

    Attributes:
        task: None for an entry of the library whose task cannot be built here.
        entry: the library's entry that the user named as the task, if any.
        by_id: whether that name is also the task's own Gymnasium id, which then means itself.
        origin: a digest of the task, to know it by when it is added again.
    """

    name: str
    task: Inspected | None
    family: FamilyPlan | None = None
    entry: str | None = None
    by_id: bool = False
    origin: str = ""


@dataclass(frozen=True)
class _Prepared:
    source: Source
    figures: dict[str, Any]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Addition:
    """What the tasks of one command share. With `family`, all make one entry of that name.

    `given_settings`, `given_seed` and `samplers` are None where the user gave none. The note of an
    entry that is replaced stays if `labels` has none, unless it `clears_note`.
    """

    context: Context
    given_settings: Settings | None
    given_seed: int | None
    overwrite: bool = False
    teacher: Teacher | None = None
    safety: Safety = field(default_factory=Safety)
    vary: dict[str, Any] = field(default_factory=dict)
    family: str | None = None
    labels: Labels = field(default_factory=Labels)
    samplers: int | None = None
    ending: Ending | None = None
    clears_note: bool = False
    fix: Sequence[str] = ()
    # What the entry that is being solved again held fixed.
    held_fixed: Sequence[str] = ()
    # The workers that each of the command's tasks can count on.
    workers_each: int = 1

    @property
    def settings(self) -> Settings:
        return self.given_settings or Settings()

    @property
    def _family_settings(self) -> Settings:
        """A solution does not depend on the family's size, so its checkpoints do not hold that."""
        return replace(self.settings, family_members=self.settings.members(self.workers_each))

    @property
    def seed(self) -> int:
        return self.given_seed or 0

    @property
    def _relabelling(self) -> Relabelling:
        note = self.labels.note
        return Relabelling(self.labels.tags, (), note if note or self.clears_note else None)

    def add(
        self, tasks: Sequence[TaskLike], name: str | None, kwargs: dict[str, Any] | None
    ) -> list[dict[str, Any]]:
        with ExitStack() as held:
            return self._add(*self._plan(tasks, name, kwargs, held))

    def _add(self, planned: list[_Planned], errors: list[DistrlError]) -> list[dict[str, Any]]:
        added: list[EntryManifest] = []
        if planned:
            with self.context.workers() as cluster, ExitStack() as claims:
                at_once = min(len(planned), cluster.size)
                # A family takes about as many steps as the solving, so the samplers take both.
                workers = claims.enter_context(cluster.widened(at_once * (self.samplers or 0)))
                # A thread that hangs in its task would otherwise never give up its entry's folder.
                claim = {plan.name: claims.enter_context(ExitStack()) for plan in planned}
                samplers = workers.samplers(len(planned), self.samplers)

                def add_one(plan: _Planned) -> dict[str, Any]:
                    with claim[plan.name] as held:
                        folder = held.enter_context(self.context.shelf.unfinished(plan.name))
                        maker = replace(self, workers_each=workers.size // len(planned))
                        added.append(entry := maker._make(plan, folder, workers, samplers))
                    self.context.progress("Solving sources", len(added), len(planned))
                    return row_of(entry)

                self.context.progress("Solving sources", 0, len(planned))
                works = [(p.name, _hosted(p.task, partial(add_one, p))) for p in planned]
                live = any(p.task and p.task.live for p in planned)
                rows, failed = each_apart(
                    works, live, lambda: workers.capacity, self.settings.step_timeout
                )
        else:
            rows, failed = [], []
        raise_failures(errors + failed, rows, f"Added: {', '.join(row['name'] for row in rows)}.")
        return rows

    def _plan(
        self,
        tasks: Sequence[TaskLike],
        name: str | None,
        kwargs: dict[str, Any] | None,
        held: ExitStack,
    ) -> tuple[list[_Planned], list[DistrlError]]:
        """A lone task that will be stepped here, and not copied, stays open in `held`."""
        if not tasks:
            raise InputError("Name a task to add, or use --standard for the standard library.")
        found, errors = list[tuple[TaskLike, Resolved | None]](), list[DistrlError]()
        for task in tasks:
            try:
                resolved = self.context.tasks(task, kwargs)
                found += [(task, guarded(each, self.safety, self.ending)) for each in resolved]
            except InputError as error:
                if self._only_refits(task, name, kwargs):
                    found.append((task, None))
                else:
                    errors.append(error)
        if self.family is not None:
            raise_failures(errors, [], "")
            return [self._plan_family(self.family, [each for _, each in found if each])], []
        if name is not None and len(found) + len(errors) > 1:
            raise InputError("--name names one task, but several were given. Add them one by one.")
        planned: dict[str, _Planned] = {}
        keep = held if len(found) == 1 and (self.teacher or self.safety) else None
        for task, each in found:
            try:
                plan = self._plan_one(task, each, name, kwargs, keep)
                if plan.name in planned:
                    raise InputError(f"Two tasks are named '{plan.name}'. Give one another name.")
                planned[plan.name] = plan
            except InputError as error:
                errors.append(error)
        return list(planned.values()), errors

    def _only_refits(self, task: TaskLike, name: str | None, kwargs: dict[str, Any] | None) -> bool:
        """Whether the command names an entry to replace, and changes nothing about its task."""
        entry = self.context.entry(task)
        if not (entry and self.overwrite and name in (None, entry) and self.family is None):
            return False
        old = self.context.shelf.held(entry)
        changed = kwargs or self.teacher or self.safety or self.vary
        return bool(old and not changed and self.ending in (None, old.task.ending))

    def _plan_one(
        self,
        given: TaskLike,
        task: Resolved | None,
        name: str | None,
        kwargs: dict[str, Any] | None,
        keep: ExitStack | None,
    ) -> _Planned:
        entry = self.context.entry(given)
        stored_as = name if name is not None else task.name if task else str(entry)
        old = self._check_free(stored_as)
        if not task:
            return _Planned(stored_as, None, entry=entry)
        if old and old.task.env == given and old.task.kwargs and not (entry or kwargs or name):
            raise InputError(
                f"'{given}' is both a task and an entry that holds it with other arguments. Write "
                f"entry:{given} to keep that entry's solution, or add --name {given} to solve the "
                "task without those arguments."
            )
        try:
            inspected = self._inspect(replace(task, name=stored_as), keep)
        except InputError:
            if not self._only_refits(given, name, kwargs):
                raise
            return _Planned(stored_as, None, entry=entry)
        family = FamilyPlan.of_ranges(inspected, self.vary)
        if self.fix and (family or self.teacher or not can_be_varied(inspected)):
            raise InputError(
                "--fix holds a parameter that distrl finds itself, and it finds none for "
                f"'{stored_as}', which is a log, a rig or a declared family, or has --policy. "
                "Drop --fix."
            )
        by_id = given == inspected.stored.env
        return _Planned(stored_as, inspected, family, entry, by_id, origin_of(inspected, []))

    def _check_free(self, name: str) -> EntryManifest | None:
        """The entry that will be replaced, if any."""
        self.context.shelf.check_free(name, self.overwrite)
        if old := self.context.shelf.held(name):
            self._relabelling.of(old)
        return old

    def _inspect(self, task: Resolved, keep: ExitStack | None) -> Inspected:
        inspected = Inspected.of(task, self.settings, keep)
        inspected.require_rewards()
        if self.teacher:
            self.teacher.check(inspected.spaces, inspected.name)
        return inspected

    def _plan_family(self, name: str, tasks: list[Resolved]) -> _Planned:
        if self.fix:
            raise InputError("The members of --family are not varied. Drop --fix.")
        self._check_free(name)
        FamilyPlan.check_count(len(tasks))
        members = [self._inspect(task, None) for task in tasks]
        first, origin = members[0].renamed(name), origin_of(members[0], members)
        return _Planned(name, first, FamilyPlan.of_tasks(members), origin=origin)

    def _make(
        self, plan: _Planned, folder: Path, workers: Workers, samplers: Samplers | None
    ) -> EntryManifest:
        """Another command may have changed the entry since the plan was made."""
        old = self._check_free(plan.name)
        held = self._solution(plan)
        maker = self
        if old and (held or (plan.entry == plan.name and not plan.by_id)):
            # The entry's own settings, seed and ranges stand where the user gave none.
            seed = old.seed if self.given_seed is None else self.given_seed
            maker = replace(
                self, given_settings=self.given_settings or own_settings(old), given_seed=seed
            )
            if old.vary and plan.task and not (plan.family or self.safety):
                plan = replace(plan, family=FamilyPlan.of_ranges(plan.task, old.vary))
        ranges = plan.family.ranges.bounds if plan.family else None
        if held and held.manifest.name == plan.name and ranges in (None, held.manifest.vary):
            return maker._refit(plan, held, workers)
        if old and plan.task and old.task.env == plan.task.stored.env:
            maker = replace(maker, held_fixed=old.fixed)
        # A rig's journal must outlast the writing of its entry.
        with ExitStack() as kept:
            return maker._solve(plan, held, folder, workers, samplers, kept)

    def _solution(self, plan: _Planned) -> Solved | None:
        """The stored solution of this very task, if there is one to keep or to make a family of."""
        shelf, task = self.context.shelf, plan.task
        name = plan.entry if plan.entry and plan.family else plan.name
        if self.teacher or self.safety or not (old := shelf.held(name)):
            return None
        named = name == plan.entry and not plan.by_id
        sampled = old.vary or (was_simulated(old) and not old.members)
        try:
            held = read_solved(shelf, name, not (plan.family or (task and sampled)))
        except UnreachableError:
            raise
        except InputError as error:
            unknown_members = old.members and not old.vary
            if named and (not task or old.action_filter or unknown_members):
                raise InputError(
                    f"The solution of '{name}' is damaged, and the entry does not hold all that "
                    "it was learned from. Add its task again as you first did, with --replace."
                ) from error
            return None
        if not task or named:
            return held if not task or same_arguments(old, task) else None
        same = same_task(held, task, plan.origin, self.family is not None)
        return held if same and same_settings(old, self.given_settings, self.given_seed) else None

    def _refit(self, plan: _Planned, held: Solved, workers: Workers) -> EntryManifest:
        if self.fix and (plan.family or not (plan.task and was_simulated(held.manifest))):
            raise InputError(
                f"distrl does not look for the parameters of '{plan.name}'. Drop --fix."
            )
        if self.fix and plan.task and isinstance(plan.task.task, Recipe):
            workers.submit(check_fixed, plan.task.task, self.fix, self.settings).result()
        refitting = Refitting(
            held, plan.task, plan.family, self._family_settings, self.seed, self.fix
        )
        entry = refitting.entry(workers, self.context.progress)
        manifest, files = encode_again(entry, held.origin, held.fmu)
        written = self.context.shelf.write_or_keep(manifest, files, True, self._relabelling)
        logging.getLogger("distrl").warning(
            "'%s' keeps its solution, and its models were fitted again.", plan.name
        )
        return written

    def _solve(
        self,
        plan: _Planned,
        held: Solved | None,
        folder: Path,
        workers: Workers,
        samplers: Samplers | None,
        kept: ExitStack,
    ) -> EntryManifest:
        """A new family starts from the solution that is `held`, if there is one."""
        task, family, started = plan.task, plan.family, time.monotonic()
        if not task:
            raise InputError(f"The entry '{plan.name}' was removed before it could be replaced.")
        settings, seed, progress = self.settings, self.seed, self.context.progress
        solving = Solving(folder, task, settings, seed, progress)
        started -= sum(each.seconds for each in solving.checkpoints.kept)
        if family:
            family.check(settings, workers)
        elif self.fix:
            assert isinstance(task.task, Recipe)
            workers.submit(check_fixed, task.task, self.fix, settings).result()
        if held:
            entry = Refitting(held, task, None, settings, seed).solved(workers)
            source, figures = (
                replace(entry.source, name=plan.name),
                entry.manifest.model_dump(include=_FIGURES),
            )
            started -= entry.manifest.seconds or 0
            notes = [note for note in entry.manifest.task.notes if note not in task.stored.notes]
            prepared = _Prepared(source, figures, notes)
        else:
            solved = solving.solve(workers, samplers, self.teacher, bool(self.safety), kept)
            prepared = self._prepare(task, *solved, workers)
            if not family:
                # A task that comes with a policy has not been examined, and may be a rig.
                cheap = not (solving.on_one_copy or self.teacher)
                prepared = self._with_machine(prepared, task, solved[0], cheap, workers)
        if family:
            source, figures, spent = family.apply(
                prepared.source, self._family_settings, seed, workers, progress
            )
            figures["source_steps"] = prepared.figures["source_steps"] + spent
            prepared = replace(prepared, source=source, figures=prepared.figures | figures)
        written = self._write(task, prepared, started, plan.origin)
        solving.checkpoints.clear()
        return written

    def store(
        self,
        task: Inspected,
        solution: Solution,
        table: FiniteModel | None,
        workers: Workers,
        seconds: float,
        cheap: bool = False,
    ) -> EntryManifest:
        """Fit the models of a task that took so many seconds to solve, and write its entry.

        Its family is sampled only if its steps are `cheap`.
        """
        started = time.monotonic() - seconds
        prepared = self._prepare(task, solution, table, workers)
        return self._write(
            task, self._with_machine(prepared, task, solution, cheap, workers), started, ""
        )

    def _with_machine(
        self,
        prepared: _Prepared,
        task: Inspected,
        solution: Solution,
        cheap: bool,
        workers: Workers,
    ) -> _Prepared:
        """Only a task whose steps are `cheap` is sampled for it."""
        study = Study(
            prepared.source, self._family_settings, self.seed, workers, self.context.progress
        )
        if solution.machine:
            samples = solution.steps.thinned(self.settings.source_samples)
            family = Family(solution.machine, samples, Accuracy.unknown())
            return replace(prepared, source=replace(prepared.source, family=family))
        varied, fixed = task if cheap else None, sorted({*self.fix, *self.held_fixed})
        source = with_machine(study, varied, solution.steps, solution.spent, fixed)
        figures = prepared.figures | {"family_steps": study.spent, "fixed": fixed}
        return replace(prepared, source=source, figures=figures)

    def _prepare(
        self, task: Inspected, solution: Solution, table: FiniteModel | None, workers: Workers
    ) -> _Prepared:
        settings, seed = self.settings, self.seed
        fitting = workers.submit(fit_source, task.outline, solution, table, settings, seed)
        source, signature = fitting.result()
        notes = solution.clocks.notes(task.outline.sensor_names)
        for note in notes:
            logging.getLogger("distrl").warning("%s: %s", task.name, note)
        figures = {
            "mean_return": _mean(solution.returns),
            "success_rate": solution.success_rate,
            "random_return": _mean(solution.random_returns),
            "policy_return": _mean(solution.policy_returns),
            "signature": signature,
            "max_episode_steps": task.time_limit,
            "source_steps": solution.spent,
            "evaluation_steps": solution.evaluation_steps,
            "action_filter": self.safety.action_filter is not None,
        }
        return _Prepared(source, figures, notes)

    def _write(
        self, task: Inspected, prepared: _Prepared, started: float, origin: str
    ) -> EntryManifest:
        stored, fmu = task.stored, task.task.fmu if isinstance(task.task, Recipe) else None
        manifest, files = encode_entry(
            prepared.source,
            stored.model_copy(update={"notes": stored.notes + prepared.notes}),
            self._family_settings,
            origin,
            fmu.archive.content if fmu else b"",
            seed=self.seed,
            added=datetime.now(UTC).isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - started, 1),
            **{"parents": self.labels.parents} | prepared.figures,
        )
        return self.context.shelf.write_or_keep(manifest, files, self.overwrite, self._relabelling)


def _hosted(task: Inspected | None, work: Callable[[], Result]) -> Callable[[], Result]:
    return task.hosted(work) if task else work


def _mean(returns: Array) -> float | None:
    return float(returns.mean()) if len(returns) else None
