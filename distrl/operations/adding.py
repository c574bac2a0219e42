"""`distrl add`: solve tasks and store them as sources."""

import inspect
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.errors import DistrlError, InputError
from distrl.core.privileges import FiniteModel
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import DETAIL, Samplers, Workers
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
from distrl.operations.families import FamilyPlan
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import journalled_ledger, scratch_folder
from distrl.operations.resolve import Resolved, TaskLike, guarded, resolve
from distrl.operations.results import departure_note
from distrl.operations.teachers import Teacher
from distrl.policies.actors import ContinuousActor
from distrl.report.wording import number
from distrl.sources.checkpoints import Checkpoint, Checkpoints
from distrl.sources.preparing import fit_ensemble, fit_source
from distrl.sources.solution import Solution
from distrl.sources.solving import solve
from distrl.store.entries import encode_entry, read_entry
from distrl.store.files import check_writable
from distrl.store.manifests import EntryManifest, Labels, RequestManifest, StoredTask
from distrl.store.shelf import digest

_DISTILLING_STEPS = 40_000


_FIGURES = {
    "mean_return", "random_return", "policy_return", "signature", "source_steps",
    "evaluation_steps",    "max_episode_steps",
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
                found += [guarded(each, self.safety) for each in self._resolve(task, kwargs)]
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
                solved = each.name in tasks and each.name in self.context.shelf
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
        request = repr((task.stored, _makers_code(task), asdict(self.settings), self.seed))
        checkpoints = Checkpoints(
            self.context.shelf.unfinished(task.name), digest(request.encode())
        )
        started -= sum(each.seconds for each in checkpoints.kept)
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
            solved = self._solve(task, workers, samplers, checkpoints, kept)
            prepared = self._prepare(task, *solved, workers)
        if family:
            source, figures, spent = family.apply(
                prepared.source, self.settings, self.seed, workers, self.context.progress
            )
            figures["source_steps"] = prepared.figures["source_steps"] + spent
            prepared = replace(prepared, source=source, figures=prepared.figures | figures)
        written = self._write(prepared, started)
        checkpoints.clear()
        return written

    def _resolve(self, task: TaskLike, kwargs: dict[str, Any] | None) -> list[Resolved]:
        try:
            return self.context.tasks(task, kwargs)
        except InputError:
            # `add ID --replace` must be able to mend the damaged entry of the same name.
            if isinstance(task, str) and task in self.context.shelf:
                return announced(resolve(task, kwargs))
            raise

    def _solve(
        self,
        task: Inspected,
        workers: Workers,
        samplers: Samplers | None,
        checkpoints: Checkpoints,
        kept: ExitStack,
    ) -> tuple[Solution, FiniteModel | None]:
        """A task that can be copied is solved by a worker. The rest go through a ledger here."""
        settings, seed, precious = self.settings, self.seed, task.live or bool(self.safety)
        if isinstance(task.task, Recipe) and not (precious or self.teacher):
            listen = partial(self._heard, task.name, checkpoints, len(checkpoints.kept))
            job = workers.follow(
                solve, listen, task.task, settings, seed, checkpoints.kept, samplers
            )
            solved, table = job.result()
            self._show(task.name, checkpoints, finished=True)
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

    def _heard(self, name: str, checkpoints: Checkpoints, earlier: int, new: Checkpoint) -> None:
        """Keep a round, and show the best return so far. An earlier try left so many rounds."""
        if earlier and new.number == earlier == len(checkpoints.kept):
            logging.getLogger("distrl").warning(
                "'%s' goes on from the %d rounds of an earlier try.", name, earlier
            )
        checkpoints.keep(new)
        self._show(name, checkpoints, finished=False)

    def _show(self, name: str, checkpoints: Checkpoints, finished: bool) -> None:
        if rounds := checkpoints.kept:
            best = number(max(each.mean_return for each in rounds))
            steps = sum(len(each.steps) for each in rounds)
            total = steps if finished else self.settings.source_steps
            self.context.progress(f"Solving {name}{DETAIL}best return {best}", steps, total)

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


def _makers_code(task: Inspected) -> str:
    """The text of the class or the function that builds the task, where that can be read."""
    maker: Any = getattr(task.task, "maker", None)
    try:
        return inspect.getsource(getattr(maker, "entry_point", maker))
    except (OSError, TypeError):
        return ""


def _mean(returns: Array) -> float | None:
    return float(returns.mean()) if len(returns) else None
