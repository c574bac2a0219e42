"""How `add` solves one task: on a worker that keeps checkpoints, or here through a ledger."""

import inspect
import logging
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from distrl.core.privileges import FiniteModel
from distrl.core.settings import Settings
from distrl.core.workers import DETAIL, Samplers, Workers
from distrl.distances.drbdist import DRBDist
from distrl.envs.checked import CheckedEnv
from distrl.envs.privileged import transition_table
from distrl.envs.task import Recipe
from distrl.learners import AUTO
from distrl.loop.distil import distil
from distrl.loop.ledger import Ledger
from distrl.loop.methods import Methods
from distrl.loop.transfer import Loop
from distrl.mappings.ftrrbm import FTrRBM
from distrl.operations.context import Context
from distrl.operations.data import brought_history
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import journalled_ledger, scratch_folder
from distrl.operations.results import departure_note
from distrl.operations.teachers import Teacher
from distrl.report.wording import number
from distrl.sources.checkpoints import Checkpoint, Checkpoints
from distrl.sources.solution import Solution
from distrl.sources.solving import solve
from distrl.store.manifests import RequestManifest
from distrl.store.shelf import digest

_DISTILLING_STEPS = 40_000


class Solving:
    """`checkpoints` begin as those that an earlier try of the same command left."""

    def __init__(self, context: Context, task: Inspected, settings: Settings, seed: int) -> None:
        self._progress, self._task, self._settings, self._seed = (
            context.progress,
            task,
            settings,
            seed,
        )
        request = digest(repr((task.stored, _makers_code(task), asdict(settings), seed)).encode())
        self.checkpoints = Checkpoints(context.shelf.unfinished(task.name), request)
        self._earlier_rounds = len(self.checkpoints.kept)

    def solve(
        self,
        workers: Workers,
        samplers: Samplers | None,
        teacher: Teacher | None,
        guarded: bool,
        kept: ExitStack,
    ) -> tuple[Solution, FiniteModel | None]:
        """A task is `guarded` if the user has a say over its actions. What must stay open until
        the entry is written goes into `kept`."""
        task, precious = self._task, self._task.live or guarded
        if isinstance(task.task, Recipe) and not (precious or teacher):
            arguments = task.task, self._settings, self._seed, self.checkpoints.kept, samplers
            solved, table = workers.follow(solve, self._keep, *arguments).result()
            self._show(finished=True)
            if solved:
                return solved, table
            precious = True
            logging.getLogger("distrl").warning(
                "The copies of '%s' all drive one simulator, so it is solved on one copy, within "
                "live_source_steps. Give each copy its own state to have it solved more fully.",
                task.name,
            )
        return self._through_ledger(workers, teacher, precious, kept)

    def _through_ledger(
        self, workers: Workers, teacher: Teacher | None, precious: bool, kept: ExitStack
    ) -> tuple[Solution, FiniteModel | None]:
        task, settings, seed = self._task, self._settings, self._seed
        opened, history = kept.enter_context(task.open()), brought_history(task, ())
        shown = self._progress, f"Steps on {task.name}"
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
        if teacher:
            controller = teacher.controller(task.spaces, task.name)
            solution = ledger.follow(distil(ledger, controller, workers))
            ledger.close()
            teacher.compare_with_training(solution.policy_returns, solution.random_returns)
            return solution, table
        methods = Methods(DRBDist(), FTrRBM(), AUTO, settings)
        leader = (loop := Loop(ledger, None, methods, workers).run()).race.leader()
        if not ledger.env:
            logging.getLogger("distrl").warning("%s: %s", task.name, departure_note(loop))
        return Solution.from_history(ledger.history, leader.policy, leader.returns), table

    def _keep(self, new: Checkpoint) -> None:
        if new.number and new.number == self._earlier_rounds == len(self.checkpoints.kept):
            logging.getLogger("distrl").warning(
                "'%s' goes on from the %d rounds of an earlier try.", self._task.name, new.number
            )
        self.checkpoints.keep(new)
        self._show(finished=False)

    def _show(self, finished: bool) -> None:
        if rounds := self.checkpoints.kept:
            best = number(max(each.mean_return for each in rounds))
            steps = sum(len(each.steps) for each in rounds)
            total = steps if finished else self._settings.source_steps
            self._progress(f"Solving {self._task.name}{DETAIL}best return {best}", steps, total)


def _makers_code(task: Inspected) -> str:
    """The text of the class or the function that builds the task, where that can be read."""
    maker: Any = getattr(task.task, "maker", None)
    try:
        return inspect.getsource(getattr(maker, "entry_point", maker))
    except (OSError, TypeError):
        return ""
