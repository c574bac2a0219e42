"""`distrl add`: solve tasks and store them as sources."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.endings import Ending
from distrl.core.errors import DistrlError, InputError
from distrl.core.privileges import FiniteModel
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Samplers, Workers
from distrl.distances.drbdist import DRBDist
from distrl.envs.checked import Safety
from distrl.operations.context import Context, announced, each_apart, raise_failures
from distrl.operations.families import FamilyPlan
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import Resolved, TaskLike, guarded, resolve
from distrl.operations.solving import Solving
from distrl.operations.teachers import Teacher
from distrl.policies.actors import ContinuousActor
from distrl.sources.preparing import fit_ensemble, fit_source
from distrl.sources.solution import Solution
from distrl.store.entries import encode_entry, read_entry
from distrl.store.files import check_writable
from distrl.store.manifests import EntryManifest, Labels, StoredTask

_FIGURES = {
    "mean_return", "random_return", "policy_return", "signature", "source_steps",
    "evaluation_steps", "max_episode_steps", "action_filter",
}  # fmt: skip


@dataclass(frozen=True)
class _Planned:
    """`solved_as` names the entry whose solution a family starts from."""

    task: Inspected
    family: FamilyPlan | None = None
    solved_as: str | None = None


@dataclass(frozen=True)
class _Prepared:
    source: Source
    belief_network: dict[str, Array]
    task: StoredTask
    figures: dict[str, Any]


@dataclass(frozen=True)
class Addition:
    """What the tasks of one command share. With `family`, all make one entry of that name.

    `samplers` is the number that the user asked for, if any.
    """

    context: Context
    settings: Settings
    seed: int
    overwrite: bool = False
    teacher: Teacher | None = None
    safety: Safety = field(default_factory=Safety)
    vary: dict[str, Any] = field(default_factory=dict)
    family: str | None = None
    labels: Labels = field(default_factory=Labels)
    samplers: int | None = None
    ending: Ending | None = None

    def add(
        self, tasks: Sequence[TaskLike], name: str | None, kwargs: dict[str, Any] | None
    ) -> list[dict[str, Any]]:
        with ExitStack() as held:
            return self._add(*self._plan(tasks, name, kwargs, held))

    def _add(self, planned: list[_Planned], errors: list[DistrlError]) -> list[dict[str, Any]]:
        added: list[EntryManifest] = []
        if planned:
            check_writable(self.context.shelf.path)
            with self.context.workers() as workers:
                samplers = workers.samplers(len(planned), self.samplers)

                def add_one(plan: _Planned) -> dict[str, Any]:
                    # A rig's journal must outlast the writing of its entry.
                    with ExitStack() as kept:
                        added.append(entry := self._make(plan, workers, samplers, kept))
                    self.context.progress("Solving sources", len(added), len(planned))
                    return entry.summary()

                self.context.progress("Solving sources", 0, len(planned))
                works = [(p.task.name, p.task.hosted(partial(add_one, p))) for p in planned]
                live, patience = any(p.task.live for p in planned), self.settings.step_timeout
                rows, failed = each_apart(works, live, workers.capacity, patience)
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
        found, errors = list[Resolved](), list[DistrlError]()
        for task in tasks:
            try:
                found += [
                    guarded(each, self.safety, self.ending) for each in self._resolve(task, kwargs)
                ]
            except InputError as error:
                errors.append(error)
        if self.family is not None:
            raise_failures(errors, [], "")
            return [self._plan_family(self.family, found)], []
        if name is not None and len(found) + len(errors) > 1:
            raise InputError("--name names one task, but several were given. Add them one by one.")
        planned: dict[str, _Planned] = {}
        for each in found:
            named = replace(each, name=each.name if name is None else name)
            try:
                self.context.shelf.check_free(named.name, self.overwrite)
                if named.name in planned:
                    raise InputError(f"Two tasks are named '{named.name}'. Give one another name.")
                stays = len(found) == 1 and bool(self.teacher or self.safety)
                inspected = self._inspect(named, held if stays else None)
                family = FamilyPlan.of_ranges(inspected, self.vary)
                solved = each.name in map(self.context.entry, tasks)
                reused = family and solved and not (kwargs or self.teacher)
                planned[named.name] = _Planned(inspected, family, each.name if reused else None)
            except InputError as error:
                errors.append(error)
        return list(planned.values()), errors

    def _inspect(self, task: Resolved, keep: ExitStack | None) -> Inspected:
        inspected = Inspected.of(task, self.settings, keep)
        inspected.require_rewards()
        if self.teacher:
            self.teacher.check(inspected.spaces, inspected.name)
        return inspected

    def _plan_family(self, name: str, tasks: list[Resolved]) -> _Planned:
        self.context.shelf.check_free(name, self.overwrite)
        FamilyPlan.check_count(len(tasks))
        members = [self._inspect(task, None) for task in tasks]
        return _Planned(members[0].renamed(name), FamilyPlan.of_tasks(members))

    def _make(
        self, plan: _Planned, workers: Workers, samplers: Samplers | None, kept: ExitStack
    ) -> EntryManifest:
        task, family, started = plan.task, plan.family, time.monotonic()
        solving = Solving(self.context, task, self.settings, self.seed)
        started -= sum(each.seconds for each in solving.checkpoints.kept)
        if family:
            family.check(self.settings, workers)
        if plan.solved_as:
            entry = read_entry(self.context.shelf, plan.solved_as)
            source, figures = entry.source, entry.manifest.model_dump(include=_FIGURES)
            source = replace(source, name=task.name)
            started -= entry.manifest.seconds or 0
            figures |= entry.manifest.model_dump(include=set(Labels.model_fields))
            prepared = _Prepared(source, entry.belief_network, entry.manifest.task, figures)
        else:
            solved = solving.solve(workers, samplers, self.teacher, bool(self.safety), kept)
            prepared = self._prepare(task, *solved, workers)
        if family:
            source, figures, spent = family.apply(
                prepared.source, self.settings, self.seed, workers, self.context.progress
            )
            figures["source_steps"] = prepared.figures["source_steps"] + spent
            prepared = replace(prepared, source=source, figures=prepared.figures | figures)
        written = self._write(prepared, started)
        solving.checkpoints.clear()
        return written

    def _resolve(self, task: TaskLike, kwargs: dict[str, Any] | None) -> list[Resolved]:
        try:
            return self.context.tasks(task, kwargs)
        except InputError:
            # `add ID --replace` must be able to mend the damaged entry of the same name.
            if isinstance(task, str) and task in self.context.shelf:
                return announced(resolve(task, kwargs))
            raise

    def store(
        self,
        task: Inspected,
        solution: Solution,
        table: FiniteModel | None,
        workers: Workers,
        seconds: float,
    ) -> EntryManifest:
        """Fit the models of a task that took so many seconds to solve, and write its entry."""
        started = time.monotonic() - seconds
        return self._write(self._prepare(task, solution, table, workers), started)

    def _prepare(
        self, task: Inspected, solution: Solution, table: FiniteModel | None, workers: Workers
    ) -> _Prepared:
        settings, seed = self.settings, self.seed
        fitting = workers.submit(fit_source, task.outline, solution, table, settings, seed)
        ensemble = None
        if isinstance(solution.policy, ContinuousActor) and not solution.ensemble:
            ensemble = workers.submit(
                fit_ensemble, task.outline, solution.steps, seed, trainer=True
            )
        source, signature = fitting.result()
        rng = generator(seed, task.name, "prepare")
        network = workers.submit(DRBDist().prepare, source, settings, rng, trainer=True).result()
        notes = solution.clocks.notes(task.outline.sensor_names)
        for note in notes:
            logging.getLogger("distrl").warning("%s: %s", task.name, note)
        figures = {
            "mean_return": _mean(solution.returns),
            "random_return": _mean(solution.random_returns),
            "policy_return": _mean(solution.policy_returns),
            "signature": signature,
            "max_episode_steps": task.time_limit,
            "source_steps": solution.spent,
            "evaluation_steps": solution.evaluation_steps,
            "action_filter": self.safety.action_filter is not None,
        }
        return _Prepared(
            replace(source, ensemble=ensemble.result() if ensemble else solution.ensemble),
            network,
            task.stored.model_copy(update={"notes": task.stored.notes + notes}),
            figures,
        )

    def _write(self, prepared: _Prepared, started: float) -> EntryManifest:
        manifest, files = encode_entry(
            prepared.source,
            prepared.belief_network,
            prepared.task,
            self.settings,
            seed=self.seed,
            added=datetime.now(UTC).isoformat(timespec="seconds"),
            seconds=round(time.monotonic() - started, 1),
            **prepared.figures | self.labels.model_dump(exclude_defaults=True),
        )
        self.context.shelf.write(manifest, files, self.overwrite)
        return manifest


def _mean(returns: Array) -> float | None:
    return float(returns.mean()) if len(returns) else None
