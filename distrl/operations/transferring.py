"""`distrl transfer`: check everything, then make a run for each target and seed."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from distrl.core.episodes import History
from distrl.core.errors import DistrlError, InputError
from distrl.core.memory import Memory
from distrl.core.methods import LEARNERS, MAPPINGS, MEASURES, method_name
from distrl.core.progress import under_way
from distrl.core.workers import Workers, silent
from distrl.envs.checked import CheckedEnv
from distrl.envs.privileged import transition_table
from distrl.envs.spaces import MAX_SENSORS
from distrl.envs.task import Recipe
from distrl.envs.watchdog import Turns, pulse
from distrl.logs.log import Log
from distrl.operations.adding import Addition
from distrl.operations.arguments import listed
from distrl.operations.catalogue import Catalogue
from distrl.operations.context import Context, each_apart, raise_failures
from distrl.operations.data import brought_history
from distrl.operations.families import can_simulate
from distrl.operations.inspection import Inspected
from distrl.operations.invocations import with_invocation
from distrl.operations.resolve import Resolved, TaskLike, guarded, require_secrets, stored_recipe
from distrl.operations.resuming import (
    begin_extension,
    end_extension,
    extended,
    never_began,
    same_request,
)
from distrl.operations.running import Plan
from distrl.operations.tensorboard import TensorBoard
from distrl.operations.tracking import Listeners, OnRound
from distrl.operations.transfer_options import TransferOptions
from distrl.store.claims import claimed
from distrl.store.entries import read_entry
from distrl.store.files import check_empty, check_writable, folder_name, fresh_folder, write_whole
from distrl.store.journal import REQUEST, read_request
from distrl.store.manifests import FMU, Parent, RequestManifest
from distrl.store.runs import RUN, Run, read_policy, read_summary, write_request
from distrl.store.shelf import digest
from distrl.store.tasks import files_used
from distrl.store.tensors import encode_actor
from distrl.store.timing import read_timing
from distrl.transfer.methods import Methods
from distrl.transfer.recorded_steps import fingerprint


@dataclass(frozen=True)
class Transfer:
    """What the runs of one command share."""

    context: Context
    options: TransferOptions

    @property
    def methods(self) -> Methods:
        return self.options.methods

    def plan(self, target: TaskLike, held: ExitStack) -> Plan:
        """For one run that the caller drives. Its folder stays claimed in `held`."""
        errors = list[DistrlError]()
        plans = self._checked_plans([target], errors, held, experiment=True)
        raise_failures(errors, [], "")
        return plans[0]

    def run(self, targets: Sequence[TaskLike]) -> list[Run]:
        from distrl.report.pages import write_report

        errors = list[DistrlError]()
        with ExitStack() as held:
            with under_way(self.context.progress, "Checking the targets"):
                plans = self._checked_plans(targets, errors, held)
            runs = self._run_all(plans, errors) if plans else []
            with under_way(self.context.progress, "Writing the report"):
                for run in runs:
                    write_report(run.path)
        raise_failures(errors, runs, f"Finished: {', '.join(str(run.path) for run in runs)}.")
        for run in runs:
            end_extension(run.path)
        return runs

    def _checked_plans(
        self,
        targets: Sequence[TaskLike],
        errors: list[DistrlError],
        held: ExitStack,
        experiment: bool = False,
    ) -> list[Plan]:
        options, tasks, given = self.options, list[Resolved](), dict[str, TaskLike]()
        safety, _ = options.safety, options.methods
        on_round = self._listeners(held)
        if options.folder:
            held.enter_context(claimed(options.folder))
        for target in targets:
            try:
                found = self.context.tasks(target, options.set)
                tasks += [guarded(task, safety, options.ending) for task in found]
                given |= {task.name: target for task in found}
            except InputError as error:
                errors.append(error)
        seeds = range(options.seed, options.seed + options.seeds)
        plans = self._plans(tasks, seeds, errors, held) if tasks else []
        return [
            replace(
                plan,
                request=with_invocation(plan.request, given[plan.target.name], options, experiment),
                on_round=on_round,
            )
            for plan in plans
        ]

    def _listeners(self, held: ExitStack) -> Listeners | None:
        options, named = self.options, dict[str, OnRound]()
        if options.tensorboard is not None:
            named["--tensorboard"] = TensorBoard(Path(options.tensorboard), held)
        if options.on_round is not None:
            named["on_round"] = options.on_round
        return Listeners(named) if named else None

    def _run_all(self, plans: list[Plan], errors: list[DistrlError]) -> list[Run]:
        """Faults of single runs are added to `errors`."""
        live, patience = any(p.target.live for p in plans), self.methods.settings.step_timeout
        turns = {plan.request.task.env: Turns() for plan in plans}
        # Runs would disturb the state of a baseline that they share.
        in_turn = live or bool(self.options.safety.baseline)
        beside = 0 if in_turn else len(plans) - 1
        progress, ended = self.context.progress if len(plans) > 1 else silent, list[Path]()

        def counted(plan: Plan, workers: Workers) -> Run:
            try:
                return self._run(replace(plan, beside=beside), workers, turns)
            finally:
                ended.append(plan.folder)
                progress("Runs", len(ended), len(plans))

        with self.context.workers() as workers:
            works = [(p.target.name, p.target.hosted(partial(counted, p, workers))) for p in plans]
            progress("Runs", 0, len(plans))
            try:
                runs, failed = each_apart(
                    works, live, lambda: 1 if in_turn else workers.capacity, patience
                )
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
        options = self.options
        labels, targets = [folder_name(task.name) for task in tasks], len(tasks) + len(errors)
        root = options.folder or fresh_folder(labels[0])
        if not options.folder:
            held.enter_context(claimed(root))
        self._check(labels, targets, len(seeds), root)
        catalogue, methods = self._catalogue(root), self.methods
        plans, simulators = (
            [],
            self._simulators(catalogue) if catalogue and options.simulate else {},
        )
        for task, label in zip(tasks, labels, strict=True):
            folders = [
                root if targets * len(seeds) == 1 else root / f"{label}-seed-{seed}"
                for seed in seeds
            ]
            try:
                if options.goes_on and (folders[0] / REQUEST).exists() and isinstance(task, Recipe):
                    require_secrets(task.name, read_request(folders[0]).task, task.kwargs)
                target = self._inspect(task, catalogue, held if len(tasks) == 1 else None)
                brought = brought_history(target, listed(options.data))
            except InputError as error:
                errors.append(error)
                continue
            code = task.code.files if isinstance(task, Recipe) and task.code else {}
            for seed, folder in zip(seeds, folders, strict=True):
                request = self._request(target, seed, brought, catalogue)
                if options.goes_on and (folder / REQUEST).exists():
                    request = same_request(folder, request, code, options.extend is not None)
                elif not never_began(folder):
                    check_empty(folder)
                if options.extend is not None:
                    request = extended(folder, request, int(options.extend), options.resume)
                sources = catalogue if request.sources else None
                plans.append(Plan(target, request, brought, sources, methods, folder, simulators))
                target = replace(target, kept=None)
        return plans

    def _catalogue(self, root: Path) -> Catalogue | None:
        options, shelf = self.options, self.context.shelf
        if options.no_transfer:
            return None
        only, exclude = listed(options.source), listed(options.exclude)
        if options.goes_on and any(root.glob(f"**/{REQUEST}")):
            # Entries may have gone since. Each run's own request says whether it needs them.
            matching = shelf.listing().matching
            only = [pattern for pattern in only or ["*"] if matching(pattern)]
            if set[str]().union(*map(matching, only)) <= set[str]().union(*map(matching, exclude)):
                return None
        return Catalogue(shelf, self.methods.measure, self.methods.settings, only, exclude)

    def _simulators(self, catalogue: Catalogue) -> dict[str, Recipe]:
        """Each is given the secrets that it lacks from `--set`."""
        recipes, reasons, given = {}, [], self.options.set or {}
        for manifest in filter(can_simulate, catalogue.manifests):
            name, task = manifest.name, self.context.shelf.manifest(manifest.name).task
            require_secrets(name, task, given)
            secrets = {key: given[key] for key in task.secrets}
            try:
                shelf = self.context.shelf
                recipes[name] = stored_recipe(name, task, shelf.path / name, secrets, shelf)
            except InputError as error:
                reasons.append(f" {error}")
        if not recipes:
            raise InputError(
                "--simulate needs a source whose simulator distrl can build, and which has "
                f"parameters or continuous controls. There is none.{''.join(reasons[:1])}"
            )
        return recipes

    def _check(self, labels: list[str], targets: int, seeds: int, root: Path) -> None:
        options = self.options
        if len(set(labels)) < len(labels):
            raise InputError("Two targets have the same name. Name each once, or use --seeds.")
        if options.data and targets > 1:
            raise InputError("--data holds the steps of one target. Give one at a time.")
        if not options.goes_on:
            check_empty(root, "Choose another --out, or go on with a run there by --resume.")
        elif (root / REQUEST).exists() and targets * seeds > 1:
            raise InputError(f"{root} cannot be resumed: it holds one target and one seed.")
        if options.add_as is not None:
            if targets * seeds > 1:
                raise InputError("--add-as stores one run. Give one target and one seed.")
            if (root / RUN).exists() and read_summary(root).get("memory"):
                raise InputError(
                    f"The policies of {root} remember earlier steps, and a source's reads the "
                    f"observation alone. Start a new run with --add-as and --data {root}."
                )
            own_entry = options.extend is None and self._already_added(root)
            if options.add_as in self.context.shelf and not own_entry:
                raise InputError(
                    f"The library has an entry '{options.add_as}'. Give --add-as another."
                )
            self.context.shelf.check_free(options.add_as, replace=True)
            check_writable(self.context.shelf.path)

    def _inspect(
        self, task: Resolved, catalogue: Catalogue | None, keep: ExitStack | None
    ) -> Inspected:
        methods = self.methods
        if self.options.compare and isinstance(task, Log):
            raise InputError(f"--compare plays episodes, and '{task.name}' is a log. Drop it.")
        target = Inspected.of(task, methods.settings, keep)
        target.require_rewards()
        self._check_controls(target)
        methods.check_learner(target.outline)
        if catalogue:
            target.require_sources(catalogue.manifests, methods.same_sensors)
        used = [methods.learner, *([methods.measure, methods.mapping] if catalogue else [])]
        target.check(used, catalogue.manifests if catalogue else [], methods.settings)
        return target

    def _check_controls(self, target: Inspected) -> None:
        spaces, length = target.spaces, self.methods.memory
        if self.options.max_action_change and not spaces.action_set.continuous:
            raise InputError(
                f"--max-action-change needs continuous controls, and '{target.name}' has a "
                "discrete one."
            )
        if getattr(self.methods.learner, "needs_simulator", False) and (
            length or self.options.max_action_change
        ):
            raise InputError(
                "This --learner asks the target's simulator about single observations, so it "
                "cannot go with --memory or --max-action-change."
            )
        size = Memory(
            spaces.sensors, spaces.action_set, length if isinstance(length, int) else 0
        ).size
        if size > MAX_SENSORS:
            raise InputError(
                f"With --memory {length}, a policy for '{target.name}' would read {size:,} "
                f"values, and the limit is {MAX_SENSORS}. Give a shorter memory."
            )

    def _request(
        self, target: Inspected, seed: int, brought: History, catalogue: Catalogue | None
    ) -> RequestManifest:
        given = self.options
        options = {
            "command": "transfer",
            "budget": int(given.budget),
            "seed": seed,
            "measure": method_name(self.methods.measure, MEASURES),
            "mapping": method_name(self.methods.mapping, MAPPINGS),
            "learner": method_name(self.methods.learner, LEARNERS),
            "no_transfer": given.no_transfer,
            "simulate": bool(given.simulate),
            "same_sensors": self.methods.same_sensors,
            "source": listed(given.source),
            "exclude": listed(given.exclude),
            "data": digest(fingerprint(brought.steps)) if brought.episodes else None,
            "max_episode_steps": target.time_limit,
            "memory": self.methods.memory or 0,
            **given.safety.recorded,
            "settings": asdict(self.methods.settings),
        }
        sources = (
            target.sources(catalogue.manifests, self.methods.same_sensors) if catalogue else {}
        )
        return RequestManifest(
            target=target.name, task=target.stored, options=options, sources=sources
        )

    def _run(self, plan: Plan, workers: Workers, turns: dict[str, Turns]) -> Run:
        progress, settings = self.context.progress, self.methods.settings
        if self.options.extend is not None:
            begin_extension(plan.folder, plan.request)
        with plan.target.open() as opened, ExitStack() as afterwards:
            if isinstance(opened, CheckedEnv) and not settings.parallel_episodes:
                opened.turns = turns[plan.request.task.env]
            if not plan.finished:
                afterwards.callback(_record_files, plan)
                plan.run(opened, workers, progress)
            if self.options.compare and isinstance(opened, CheckedEnv):
                plan.compare(opened, workers, progress)
            self.add_as_source(plan, opened if isinstance(opened, CheckedEnv) else None, workers)
        return Run(plan.folder)

    def add_as_source(self, plan: Plan, env: CheckedEnv | None, workers: Workers) -> None:
        """Store a finished run in the library, if that was asked for."""
        if (name := self.options.add_as) is not None and not self._already_added(plan.folder):
            parents = [
                Parent(content_hash=plan.request.sources[source["name"]], **source)
                for source in Run(plan.folder).summary["sources"]
            ]
            labels = self.options.labels.model_copy(update={"parents": parents})
            seed, timing = plan.request.options["seed"], read_timing(plan.folder)
            addition = Addition(
                self.context, self.methods.settings, seed, safety=self.options.safety, labels=labels
            )
            table = transition_table(env) if env else None
            seconds = timing.compute_seconds + timing.plant_seconds if timing else 0.0
            with under_way(self.context.progress, f"Adding {name}"):
                addition.store(plan.target.renamed(name), plan.solution(), table, workers, seconds)

    def _already_added(self, folder: Path) -> bool:
        """Whether an earlier try of this very run stored the entry."""
        name, shelf = self.options.add_as or "", self.context.shelf
        if not (name in shelf and (folder / RUN).exists()):
            return False
        stored = read_entry(shelf, name).source.policy
        return encode_actor(stored) == encode_actor(read_policy(folder)[0])


def _record_files(plan: Plan) -> None:
    """The request was written before the first step, and the task may have imported more since."""
    if pulse().abandoned or not isinstance(recipe := plan.target.task, Recipe):
        return
    if recipe.fmu and (plan.folder / REQUEST).exists():
        with suppress(OSError):
            write_whole(plan.folder / FMU, recipe.fmu.archive.content)
    for file in plan.folder.glob(f"**/{REQUEST}"):
        with suppress(InputError):
            request, used = read_request(file.parent), files_used(recipe, [file.parent])
            known = {"code": request.task.code | used["code"]}
            if request.task != (task := request.task.model_copy(update=used | known)):
                write_request(file.parent, request.model_copy(update={"task": task}))
