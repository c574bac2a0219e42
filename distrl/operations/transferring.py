"""`distrl transfer`: check everything, then make a run for each target and seed."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from distrl.alignment.unchanged import same_shape
from distrl.core.episodes import History
from distrl.core.errors import DistrlError, InputError
from distrl.core.methods import method_name
from distrl.core.workers import Workers
from distrl.distances import MEASURES
from distrl.envs.checked import CheckedEnv, Safety
from distrl.envs.privileged import transition_table
from distrl.envs.task import Recipe
from distrl.envs.watchdog import Turns
from distrl.learners import LEARNERS
from distrl.logs.log import Log
from distrl.loop.methods import Methods
from distrl.loop.recorded_steps import fingerprint
from distrl.mappings import MAPPINGS
from distrl.operations.adding import Addition
from distrl.operations.catalogue import Catalogue, chosen_names
from distrl.operations.context import Context, each_apart, raise_failures
from distrl.operations.data import brought_history
from distrl.operations.families import can_simulate
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import Resolved, TaskLike, guarded, stored_recipe
from distrl.operations.resuming import never_began, same_request
from distrl.operations.running import Plan
from distrl.store.claims import claimed
from distrl.store.entries import read_entry
from distrl.store.files import check_empty, check_writable, folder_name, fresh_folder
from distrl.store.journal import REQUEST
from distrl.store.manifests import RequestManifest
from distrl.store.runs import RUN, Run, read_policy
from distrl.store.shelf import digest
from distrl.store.tasks import outline
from distrl.store.tensors import encode_actor


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """What the runs of one command share."""

    context: Context
    budget: int
    methods: Methods
    no_transfer: bool
    simulate: bool
    source: list[str]
    exclude: list[str]
    data: Sequence[str | os.PathLike[str]]
    safety: Safety
    compare: bool
    resume: bool
    add_as: str | None
    out: Path | None

    def run(
        self, targets: Sequence[TaskLike], kwargs: dict[str, Any] | None, seeds: range
    ) -> list[Run]:
        from distrl.report.pages import write_report

        with ExitStack() as held:
            if self.out:
                held.enter_context(claimed(self.out))
            tasks, errors = list[Resolved](), list[DistrlError]()
            for target in targets:
                try:
                    found = self.context.tasks(target, kwargs)
                    tasks += [guarded(task, self.safety) for task in found]
                except InputError as error:
                    errors.append(error)
            plans = self._plans(tasks, seeds, errors, held) if tasks else []
            runs = self._run_all(plans, errors) if plans else []
            for run in runs:
                write_report(run.path)
        raise_failures(errors, runs, f"Finished: {', '.join(str(run.path) for run in runs)}.")
        return runs

    def _run_all(self, plans: list[Plan], errors: list[DistrlError]) -> list[Run]:
        """Faults of single runs are added to `errors`."""
        live, patience = any(p.target.live for p in plans), self.methods.settings.step_timeout
        turns = {plan.request.task.env: Turns() for plan in plans}
        with self.context.workers() as workers:
            works = [
                (p.target.name, p.target.hosted(partial(self._run, p, workers, turns)))
                for p in plans
            ]
            try:
                runs, failed = each_apart(works, live, workers.capacity, patience)
            except KeyboardInterrupt as stop:
                stop.__notes__ = [
                    f"{plan.folder} keeps its steps and best policy; --resume goes on."
                    for plan in plans
                    if (plan.folder / REQUEST).exists()
                ]
                raise
        errors += failed
        return runs

    def _plans(
        self, tasks: list[Resolved], seeds: range, errors: list[DistrlError], held: ExitStack
    ) -> list[Plan]:
        """Faults of single targets are added to `errors`. A lone target stays open in `held`."""
        labels, targets = [folder_name(task.name) for task in tasks], len(tasks) + len(errors)
        root = self.out or fresh_folder(labels[0])
        if not self.out:
            held.enter_context(claimed(root))
        self._check(labels, targets, len(seeds), root)
        catalogue, methods = None, self.methods
        if not self.no_transfer:
            names = chosen_names(self.context.shelf, self.source, self.exclude)
            catalogue = Catalogue(self.context.shelf, names, methods.measure, methods.settings)
        plans, simulators = [], self._simulators(catalogue) if catalogue and self.simulate else {}
        for task, label in zip(tasks, labels, strict=True):
            try:
                target = self._inspect(task, catalogue, held if len(tasks) == 1 else None)
                brought = brought_history(target, self.data)
            except InputError as error:
                errors.append(error)
                continue
            for seed in seeds:
                folder = root if targets * len(seeds) == 1 else root / f"{label}-seed-{seed}"
                request = self._request(target, seed, brought, catalogue)
                if self.resume and (folder / REQUEST).exists():
                    request = same_request(folder, request)
                elif not never_began(folder):
                    check_empty(folder)
                plans.append(Plan(target, request, brought, catalogue, methods, folder, simulators))
                target = replace(target, kept=None)
        return plans

    @staticmethod
    def _simulators(catalogue: Catalogue) -> dict[str, Recipe]:
        recipes, reasons = {}, []
        for manifest in filter(can_simulate, catalogue.manifests):
            try:
                recipes[manifest.name] = stored_recipe(manifest.name, manifest.task)
            except InputError as error:
                reasons.append(f" {error}")
        if not recipes:
            raise InputError(
                "--simulate needs a source whose simulator distrl can build, and which was added "
                f"with --vary or has continuous controls. There is none.{''.join(reasons[:1])}"
            )
        return recipes

    def _check(self, labels: list[str], targets: int, seeds: int, root: Path) -> None:
        if len(set(labels)) < len(labels):
            raise InputError("Two targets have the same name. Name each once, or use --seeds.")
        if self.data and targets > 1:
            raise InputError("--data holds the steps of one target. Give one at a time.")
        if self.resume and not self.out:
            raise InputError("--resume needs --out: the folder of the run to go on with.")
        if not self.resume:
            check_empty(root, "Choose another --out, or go on with a run there by --resume.")
        elif (root / REQUEST).exists() and targets * seeds > 1:
            raise InputError(f"{root} cannot be resumed: it holds one target and one seed.")
        if self.add_as is not None:
            if targets * seeds > 1:
                raise InputError("--add-as stores one run. Give one target and one seed.")
            if self.add_as in self.context.shelf and not self._already_added(root):
                raise InputError(
                    f"The library has an entry '{self.add_as}'. Give --add-as another."
                )
            self.context.shelf.check_free(self.add_as, replace=True)
            check_writable(self.context.shelf.path)

    def _inspect(
        self, task: Resolved, catalogue: Catalogue | None, keep: ExitStack | None
    ) -> Inspected:
        methods = self.methods
        if self.compare and isinstance(task, Log):
            raise InputError(f"--compare plays episodes, and '{task.name}' is a log. Drop it.")
        target = Inspected.of(task, methods.settings, keep)
        target.require_rewards()
        methods.check_learner(target.outline)
        if catalogue and not self._sources(target, catalogue):
            raise InputError(
                f"--same-sensors needs a source with the {target.spaces.sensors} sensors and the "
                f"actions of '{target.name}', and none has them. `distrl list` shows the sources."
            )
        used = [methods.learner, *([methods.measure, methods.mapping] if catalogue else [])]
        target.check(used, catalogue.manifests if catalogue else [], methods.settings)
        return target

    def _sources(self, target: Inspected, catalogue: Catalogue) -> dict[str, str]:
        """The content hash of each source that the target may use."""
        return {
            manifest.name: manifest.content_hash
            for manifest in catalogue.manifests
            if not self.methods.same_sensors
            or same_shape(outline(manifest.name, manifest.task), target.outline)
        }

    def _request(
        self, target: Inspected, seed: int, brought: History, catalogue: Catalogue | None
    ) -> RequestManifest:
        options = {
            "command": "transfer",
            "budget": self.budget,
            "seed": seed,
            "measure": method_name(self.methods.measure, MEASURES),
            "mapping": method_name(self.methods.mapping, MAPPINGS),
            "learner": method_name(self.methods.learner, LEARNERS),
            "no_transfer": self.no_transfer,
            "simulate": self.simulate,
            "same_sensors": self.methods.same_sensors,
            "source": self.source,
            "exclude": self.exclude,
            "data": digest(fingerprint(brought.steps)) if brought.episodes else None,
            **{name: given is not None for name, given in vars(self.safety).items()},
            "settings": asdict(self.methods.settings),
        }
        sources = self._sources(target, catalogue) if catalogue else {}
        return RequestManifest(
            target=target.name, task=target.stored, options=options, sources=sources
        )

    def _run(self, plan: Plan, workers: Workers, turns: dict[str, Turns]) -> Run:
        progress, settings = self.context.progress, self.methods.settings
        with plan.target.open() as opened:
            if isinstance(opened, CheckedEnv) and not settings.parallel_episodes:
                opened.turns = turns[plan.request.task.env]
            if not plan.finished:
                plan.run(opened, workers, progress)
            if self.compare and isinstance(opened, CheckedEnv):
                plan.compare(opened, workers, progress)
            if self.add_as is not None and not self._already_added(plan.folder):
                table = transition_table(opened) if isinstance(opened, CheckedEnv) else None
                addition = Addition(self.context, settings, plan.request.options["seed"])
                addition.store(plan.target.renamed(self.add_as), plan.solution(), table, workers)
        return Run(plan.folder)

    def _already_added(self, folder: Path) -> bool:
        """Whether an earlier try of this very run stored the entry."""
        name, shelf = self.add_as or "", self.context.shelf
        if not (name in shelf and (folder / RUN).exists()):
            return False
        stored = read_entry(shelf, name).source.policy
        return encode_actor(stored) == encode_actor(read_policy(folder)[0])
