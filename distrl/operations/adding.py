"""`distrl add`: solve tasks and store them as sources."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from distrl.core.arrays import Array
from distrl.core.errors import DistrlError, InputError
from distrl.core.privileges import FiniteModel
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.distances.drbdist import DRBDist
from distrl.envs.checked import CheckedEnv, Safety
from distrl.envs.privileged import transition_table
from distrl.envs.task import Recipe
from distrl.learners import AUTO
from distrl.loop.distil import distil
from distrl.loop.ledger import Ledger
from distrl.loop.methods import Methods
from distrl.loop.transfer import Loop
from distrl.mappings.ftrrbm import FTrRBM
from distrl.operations.context import Context, announced, each_apart, raise_failures
from distrl.operations.data import brought_history
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import journalled_ledger, scratch_folder
from distrl.operations.resolve import Resolved, TaskLike, guarded, resolve
from distrl.operations.results import departure_note
from distrl.operations.teachers import Teacher
from distrl.policies.actors import ContinuousActor
from distrl.sources.preparing import fit_ensemble, fit_source, solve_copies
from distrl.sources.solution import Solution
from distrl.store.entries import encode_entry
from distrl.store.files import check_writable
from distrl.store.manifests import EntryManifest, RequestManifest

_DISTILLING_STEPS = 40_000


@dataclass(frozen=True)
class Addition:
    """What the tasks of one command share."""

    context: Context
    settings: Settings
    seed: int
    overwrite: bool = False
    teacher: Teacher | None = None
    safety: Safety = field(default_factory=Safety)

    def add(
        self, tasks: Sequence[TaskLike], name: str | None, kwargs: dict[str, Any] | None
    ) -> list[dict[str, Any]]:
        with ExitStack() as held:
            return self._add(*self._plan(tasks, name, kwargs, held))

    def _add(self, planned: list[Inspected], errors: list[DistrlError]) -> list[dict[str, Any]]:
        added: list[EntryManifest] = []
        if planned:
            check_writable(self.context.shelf.path)
            with self.context.workers() as workers:

                def add_one(task: Inspected) -> dict[str, Any]:
                    # A rig's journal must outlast the writing of its entry.
                    with ExitStack() as kept:
                        solution, table = self._solve(task, workers, kept)
                        added.append(entry := self.store(task, solution, table, workers))
                    self.context.progress("Solving sources", len(added), len(planned))
                    return entry.summary()

                self.context.progress("Solving sources", 0, len(planned))
                works = [(task.name, task.hosted(partial(add_one, task))) for task in planned]
                live, patience = any(task.live for task in planned), self.settings.step_timeout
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
    ) -> tuple[list[Inspected], list[DistrlError]]:
        """A lone task that will be stepped here, and not copied, stays open in `held`."""
        if not tasks:
            raise InputError("Name a task to add, or use --standard for the standard library.")
        found, errors = list[Resolved](), list[DistrlError]()
        for task in tasks:
            try:
                found += [guarded(each, self.safety) for each in self._resolve(task, kwargs)]
            except InputError as error:
                errors.append(error)
        if name is not None and len(found) + len(errors) > 1:
            raise InputError("--name names one task, but several were given. Add them one by one.")
        planned: dict[str, Inspected] = {}
        for each in found:
            named = replace(each, name=each.name if name is None else name)
            try:
                self.context.shelf.check_free(named.name, self.overwrite)
                if named.name in planned:
                    raise InputError(f"Two tasks are named '{named.name}'. Give one another name.")
                stays = len(found) == 1 and bool(self.teacher or self.safety)
                inspected = Inspected.of(named, self.settings, held if stays else None)
                inspected.require_rewards()
                if self.teacher:
                    self.teacher.check(inspected.spaces, inspected.name)
                planned[named.name] = inspected
            except InputError as error:
                errors.append(error)
        return list(planned.values()), errors

    def _resolve(self, task: TaskLike, kwargs: dict[str, Any] | None) -> list[Resolved]:
        try:
            return self.context.tasks(task, kwargs)
        except InputError:
            # `add ID --replace` must be able to mend the damaged entry of the same name.
            if isinstance(task, str) and task in self.context.shelf:
                return announced(resolve(task, kwargs))
            raise

    def _solve(
        self, task: Inspected, workers: Workers, kept: ExitStack
    ) -> tuple[Solution, FiniteModel | None]:
        """A task that can be copied is solved by a worker. The rest go through a ledger here."""
        settings, seed, precious = self.settings, self.seed, task.live or bool(self.safety)
        if isinstance(task.task, Recipe) and not (precious or self.teacher):
            solved, table = workers.submit(solve_copies, task.task, settings, seed).result()
            if solved:
                return solved, table
            precious = True
            logging.getLogger("distrl").warning(
                "The copies of '%s' all drive one simulator, so it is solved on one copy, within "
                "live_source_steps. Give each copy its own state to have it solved more fully.",
                task.name,
            )
        opened, history = kept.enter_context(task.open()), brought_history(task, ())
        shown = self.context.progress, f"Steps on {task.name}"
        if precious:
            options = {"command": "add", "budget": settings.live_source_steps, "seed": seed}
            request = RequestManifest(
                target=task.name, task=task.stored, options=options, sources={}
            )
            folder = kept.enter_context(scratch_folder())
            ledger = kept.enter_context(journalled_ledger(folder, request, opened, history, *shown))
        else:
            budget = min(_DISTILLING_STEPS, settings.source_steps)
            ledger = Ledger(opened, budget, seed, history, None, *shown)
        table = transition_table(opened) if isinstance(opened, CheckedEnv) else None
        if self.teacher:
            teacher = self.teacher.controller(task.spaces, task.name)
            solution = ledger.follow(distil(ledger, teacher, workers))
            ledger.close()
            self.teacher.compare_with_training(solution.policy_returns, solution.random_returns)
            return solution, table
        methods = Methods(DRBDist(), FTrRBM(), AUTO, settings)
        leader = (loop := Loop(ledger, None, methods, workers).run()).race.leader()
        if not ledger.env:
            logging.getLogger("distrl").warning("%s: %s", task.name, departure_note(loop))
        return Solution.from_history(ledger.history, leader.policy, leader.returns), table

    def store(
        self, task: Inspected, solution: Solution, table: FiniteModel | None, workers: Workers
    ) -> EntryManifest:
        """Fit a solved task's models, and write its entry."""
        settings, seed = self.settings, self.seed
        fitting = workers.submit(fit_source, task.outline, solution, table, settings, seed)
        ensemble = None
        if isinstance(solution.policy, ContinuousActor):
            ensemble = workers.submit(
                fit_ensemble, task.outline, solution.steps, seed, trainer=True
            )
        source, signature = fitting.result()
        rng = generator(seed, task.name, "prepare")
        network = workers.submit(DRBDist().prepare, source, settings, rng, trainer=True).result()
        notes = solution.clocks.notes(task.outline.sensor_names)
        for note in notes:
            logging.getLogger("distrl").warning("%s: %s", task.name, note)
        manifest, files = encode_entry(
            replace(source, ensemble=ensemble.result() if ensemble else None),
            network,
            task.stored.model_copy(update={"notes": task.stored.notes + notes}),
            settings,
            mean_return=_mean(solution.returns),
            random_return=_mean(solution.random_returns),
            policy_return=_mean(solution.policy_returns),
            signature=signature,
            source_steps=solution.spent,
            evaluation_steps=solution.evaluation_steps,
            seed=seed,
        )
        self.context.shelf.write(manifest, files, self.overwrite)
        return manifest


def _mean(returns: Array) -> float | None:
    return float(returns.mean()) if len(returns) else None
