"""How `add` solves one task: on a worker that keeps checkpoints, or here through a ledger."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from distrl.alignment.seeding import FTrRBM
from distrl.core.episodes import Episode, History
from distrl.core.methods import AUTO
from distrl.core.privileges import FiniteModel
from distrl.core.settings import Settings
from distrl.core.workers import DETAIL, Progress, Samplers, Workers
from distrl.envs.checked import CheckedEnv
from distrl.envs.privileged import transition_table
from distrl.envs.task import Recipe
from distrl.logs.log import Log
from distrl.operations.data import brought_history
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import journalled_ledger, kept_note, replayed
from distrl.operations.refitting import source_text
from distrl.operations.results import departure_note
from distrl.operations.rigs import live_arguments, steps_folder, task_digest
from distrl.operations.running import Plan, solution_of
from distrl.operations.teachers import Teacher
from distrl.policies.actors import Actor
from distrl.ranking.drbdist import DRBDist
from distrl.report.wording import number
from distrl.sources.checkpoints import Checkpoint, Checkpoints
from distrl.sources.solution import Solution
from distrl.sources.solving import solve
from distrl.store.histories import read_history
from distrl.store.journal import REQUEST
from distrl.store.manifests import RequestManifest
from distrl.transfer.distil import distil
from distrl.transfer.episodes import EpisodeRequest, Episodes
from distrl.transfer.ledger import Ledger
from distrl.transfer.loop import Loop
from distrl.transfer.methods import Methods

_DISTILLING_STEPS = 40_000
# A rig's policy is measured on up to so many fresh episodes. The least and the most of its steps
# that are set aside for that are these shares.
_FRESH_EPISODES, _MEASURING_SHARES = 20, (0.1, 0.25)


class Solving:
    """It goes on from what an earlier try of the same command left in the `folder`."""

    def __init__(
        self, folder: Path, task: Inspected, settings: Settings, seed: int, progress: Progress
    ) -> None:
        # An entry's solution does not depend on the cluster, even if it is learned on a rig.
        settings = settings.sized_for(1)
        self._folder, self._task, self._settings, self._seed = folder, task, settings, seed
        self._progress, self._methods = progress, Methods(DRBDist(), FTrRBM(), AUTO, settings)
        self.checkpoints = Checkpoints(folder, task_digest(task, asdict(settings), seed))
        # Whether the task's copies turned out to drive one simulator.
        self.on_one_copy = False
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
            precious = self.on_one_copy = True
            logging.getLogger("distrl").warning(
                "The copies of '%s' all drive one simulator, so it is solved on one copy, within "
                "live_source_steps. Give each copy its own state to have it solved more fully.",
                task.name,
            )
        return self._through_ledger(workers, teacher, precious, kept)

    def _through_ledger(
        self, workers: Workers, teacher: Teacher | None, precious: bool, kept: ExitStack
    ) -> tuple[Solution, FiniteModel | None]:
        task, settings = self._task, self._settings
        opened = kept.enter_context(task.open())
        table = transition_table(opened) if isinstance(opened, CheckedEnv) else None
        if precious:
            folder, request = kept.enter_context(self._paid_steps(teacher))
            if not teacher:
                return self._learned(
                    Plan(task, request, History(), None, self._methods, folder), opened, workers
                ), table
            ledger = kept.enter_context(self._journalled(folder, request, opened))
        else:
            budget, history = (
                min(_DISTILLING_STEPS, settings.source_steps),
                brought_history(task, ()),
            )
            ledger = Ledger(opened, budget, self._seed, history, None, *self._shown)
        ledger.discount = settings.discount
        if teacher:
            episodes = distil(ledger, teacher.controller(task.spaces, task.name), workers)
            copy = ledger.follow(replayed(ledger, episodes) if precious else episodes)
            ledger.close()
            teacher.compare_with_training(copy.policy_returns, copy.random_returns)
            solution = solution_of(
                ledger, copy.policy, ledger.history.trials_of("distilled policy")
            )
            return replace(solution, policy_returns=copy.policy_returns), table
        loop = Loop(ledger, None, self._methods, workers).run()
        logging.getLogger("distrl").warning("%s: %s", task.name, departure_note(loop))
        return solution_of(ledger, loop.selection.leader().policy, []), table

    @property
    def _shown(self) -> tuple[Progress, str]:
        return self._progress, f"Steps on {self._task.name}"

    def _journalled(
        self, folder: Path, request: RequestManifest, opened: CheckedEnv | Log
    ) -> AbstractContextManager[Ledger]:
        return journalled_ledger(folder, request, opened, History(), *self._shown)

    @contextmanager
    def _paid_steps(self, teacher: Teacher | None) -> Iterator[tuple[Path, RequestManifest]]:
        """The folder of this task's steps, which stays until the entry has been written."""
        task, budget, arguments = (
            self._task,
            self._settings.live_source_steps,
            live_arguments(self._task),
        )
        assert isinstance(task.task, Recipe)
        safety = task.task.safety.recorded
        identity: list[object] = [os.getuid(), safety["explore"], safety["action_filter"]]
        if teacher:
            # Distilling goes on by replaying the earlier episodes, so it must ask for the same.
            model = teacher.model
            code = source_text(model) or source_text(type(model))
            identity += [code, teacher.trained_return, budget, self._seed]
        folder = steps_folder(self._folder, task_digest(task, *identity), arguments)
        if spent := read_history(folder).spent:
            logging.getLogger("distrl").warning(
                "'%s' goes on from the %s steps of an earlier try.", task.name, f"{spent:,}"
            )
        options = safety | {"command": "add", "seed": self._seed, "arguments": arguments}
        options |= {"budget": max(budget, spent), "settings": asdict(self._settings)}
        try:
            yield (
                folder,
                RequestManifest(target=task.name, task=task.stored, options=options, sources={}),
            )
        except BaseException as error:
            if not (folder / REQUEST).exists():
                shutil.rmtree(folder, ignore_errors=True)
                raise
            if (note := kept_note(read_history(folder).spent, folder)) not in getattr(
                error, "__notes__", ()
            ):
                error.add_note(note)
            error.add_note("The same command goes on from them.")
            raise
        shutil.rmtree(folder, ignore_errors=True)

    def _learned(self, plan: Plan, opened: CheckedEnv | Log, workers: Workers) -> Solution:
        """A run without sources, and then fresh episodes, since selection flatters the winner."""
        request, budget = plan.request, plan.request.options["budget"]
        if not plan.finished:
            least, most = (round(share * budget) for share in _MEASURING_SHARES)
            learning = budget - min(max(least, 2 * (self._task.time_limit or 0)), most)
            options = request.options | {"budget": max(learning, read_history(plan.folder).spent)}
            shorter = replace(plan, request=request.model_copy(update={"options": options}))
            shorter.run(opened, workers, self._progress)
        solution = plan.solution()
        with self._journalled(plan.folder, request, opened) as ledger:
            ledger.discount = self._settings.discount
            fresh = ledger.follow(_measured(ledger, solution.policy))
            ledger.close()
        measured, steps = solution_of(ledger, solution.policy, fresh), sum(e.steps for e in fresh)
        enough = len(measured.returns) > 1
        return replace(
            measured,
            spent=ledger.spent - steps,
            evaluation_steps=steps,
            scores=(measured if enough else solution).scores,
        )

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


def _measured(ledger: Ledger, policy: Actor) -> Episodes[list[Episode]]:
    played = [episode for episode in ledger.history.episodes if episode.purpose == "measure"]
    while ledger.remaining and sum(episode.complete for episode in played) < _FRESH_EPISODES:
        played.append((yield EpisodeRequest(policy.act, "measure", "chosen policy")))
    return played
