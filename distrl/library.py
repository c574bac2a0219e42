"""The public face of distrl: a library of solved tasks, and what can be asked of it."""

import os
from collections.abc import Callable, Iterator, Sequence
from collections.abc import Mapping as Table
from contextlib import ExitStack, contextmanager
from dataclasses import replace as changed
from pathlib import Path
from typing import Any, Self

import pandas as pd
from gymnasium import Space

from distrl.alignment.protocols import Measure
from distrl.cluster.actors import ray_workers
from distrl.cluster.inline import InlineWorkers
from distrl.core.endings import Ending
from distrl.core.errors import InputError
from distrl.core.methods import MEASURES, choose_method
from distrl.core.progress import under_way
from distrl.core.settings import require_whole
from distrl.core.workers import Progress, Workers, silent
from distrl.envs.baseline import Baseline
from distrl.envs.checked import Safety
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe, Task
from distrl.operations import evaluating, exporting
from distrl.operations.adding import Addition
from distrl.operations.arguments import (
    MAX_SEED,
    PathLike,
    Patterns,
    SettingsLike,
    labels_from,
    listed,
    local_paths,
    optional_path,
    settings_from,
)
from distrl.operations.calibrating import Calibrating, simulator_for
from distrl.operations.catalogue import Catalogue
from distrl.operations.context import Context
from distrl.operations.experiment import Experiment, Rig
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import probe_folder
from distrl.operations.listing import RUN_KEYS, list_runs
from distrl.operations.ranking import Query, stored_target
from distrl.operations.resolve import TaskLike, guarded, require_single, standard_tasks
from distrl.operations.teachers import load_teacher
from distrl.operations.transfer_options import TransferOptions
from distrl.operations.transferring import Transfer
from distrl.sources.fleet import PARALLEL_ENVS
from distrl.store.copying import copy_entries
from distrl.store.entries import read_entry
from distrl.store.files import local_path
from distrl.store.labels import Relabelling
from distrl.store.policies import StoredPolicy
from distrl.store.runs import Run
from distrl.store.shelf import ROW_KEYS, Shelf
from distrl.transfer.schedule import MAX_BUDGET, MIN_BUDGET


class Library:
    """A folder or a bucket of sources. Keywords mirror the command line's flags.

    Each call starts Ray and stops it again; inside a `with` block it is started once.

    Args:
        path: a folder, or `s3://bucket/prefix`. By default `DISTRL_LIBRARY`, or `./distrl-library`.
        address: a running Ray cluster. By default the caller's Ray if there is one, then
            `RAY_ADDRESS`, and otherwise a private one on this machine.
        inline: run in this process, without Ray. Results are the same for the same population.
        gpus: GPUs for each trainer; by default one, where there are any.
        progress: called with a label, the work done and the work in all.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        address: str | None = None,
        inline: bool = False,
        gpus: float | None = None,
        progress: Progress | None = None,
    ) -> None:
        if inline and (address or gpus):
            raise InputError("--inline runs without Ray, so it takes neither --address nor --gpus.")
        if gpus is not None and not (0 <= gpus <= 1 or (float(gpus).is_integer() and gpus > 0)):
            raise InputError(f"--gpus must be a share from 0 to 1 or a whole number, not {gpus}.")
        self._address, self._inline, self._gpus = address, inline, gpus
        self._context = Context(Shelf.at(path), self._workers, progress or silent)
        self._held: ExitStack | None = None

    @property
    def path(self) -> Path | str:
        """Its folder, or its bucket's URL."""
        shelf = self._context.shelf
        return shelf.location if shelf.in_a_bucket else shelf.path

    def __enter__(self) -> Self:
        self._held = ExitStack()
        return self

    def __exit__(self, *_: object) -> None:
        held, self._held = self._held, None
        if held:
            held.close()

    @contextmanager
    def _workers(self) -> Iterator[Workers]:
        if self._inline:
            yield InlineWorkers(use_gpu=self._gpus != 0)
            return
        with ExitStack() as own:
            with under_way(self._context.progress, "Starting Ray"):
                workers = (self._held or own).enter_context(ray_workers(self._address, self._gpus))
            yield workers

    def add(
        self,
        *tasks: TaskLike,
        standard: bool = False,
        name: str | None = None,
        set: dict[str, Any] | None = None,
        vary: Table[str, Any] | None = None,
        fix: Patterns = (),
        family: str | None = None,
        policy: object = None,
        vecnormalize: PathLike | None = None,
        explore: Callable[[Any], Any] | None = None,
        action_filter: Callable[..., Any] | None = None,
        rest: Callable[[], Any] | None = None,
        ending: Ending | None = None,
        replace: bool = False,
        tag: Patterns = (),
        note: str | None = None,
        samplers: int | None = None,
        settings: SettingsLike = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Solve and store the tasks, and return their rows of `list`.

        `policy` is a function, a Stable-Baselines3 model, or the file of either. If some tasks
        fail, the others are stored before the error is raised.

        `vary={"mass": (0.5, 2.0)}` makes each task a family, and `vary={"actuators": True}` varies
        its actuators' gains and lag. `family` makes one family of all the tasks, under that name.

        With `replace`, an entry keeps its tags and its note. It also keeps its solution, and only
        has its models fitted again, if it is the task that is named or already holds that task.

        A call that was stopped goes on from its checkpoints or its steps when it is made again.
        """
        require_whole("seed", 0 if seed is None else seed, 0, MAX_SEED)
        if policy is None and vecnormalize is not None:
            raise InputError("--vecnormalize goes with --policy.")
        if not isinstance(vary or {}, Table):
            raise InputError(f"vary takes a dict of names and (low, high), not {vary!r}.")
        if family is not None and (vary or name is not None):
            raise InputError("--family names a family of the given tasks. Drop --vary and --name.")
        if samplers is not None:
            require_whole("samplers", samplers, 1, PARALLEL_ENVS)
            if self._inline:
                raise InputError("--inline runs without Ray, so it takes no --samplers.")
        labels = labels_from(tag, "" if note is None else note)
        if isinstance(policy, str | os.PathLike):
            policy = local_path(policy)
        teacher = None if policy is None else load_teacher(policy, optional_path(vecnormalize))
        safety = Safety(explore, action_filter, rest)
        addition = Addition(
            self._context,
            None if settings is None else settings_from(settings),
            None if seed is None else int(seed),
            replace,
            teacher,
            safety,
            dict(vary or {}),
            family,
            labels,
            samplers and int(samplers),
            ending,
            clears_note=note == "",
            fix=listed(fix),
        )
        return pd.DataFrame(
            addition.add([*tasks, *(standard_tasks() if standard else [])], name, set)
        )

    def label(
        self, name: str, *, tag: Patterns = (), untag: Patterns = (), note: str | None = None
    ) -> dict[str, Any]:
        """Add and drop tags of an entry, replace its note, and return its row of `list`."""
        return self._context.shelf.label(name, Relabelling(listed(tag), listed(untag), note))

    def copy(
        self,
        *names: str,
        to: "Library | PathLike | None" = None,
        name: str | None = None,
        replace: bool = False,
    ) -> pd.DataFrame:
        """Copy entries to another library, or one under another name, and return their new rows.

        Each of `names` may be a glob or `tag:TAG`.
        """
        if not names:
            raise InputError("Name an entry to copy.")
        other = to._context.shelf if isinstance(to, Library) else to and Shelf.at(to)
        rows = copy_entries(self._context.shelf, names, other or self._context.shelf, name, replace)
        return pd.DataFrame(rows, columns=ROW_KEYS)

    def show(self, name: str) -> dict[str, Any]:
        return self._context.shelf.details(name)

    def remove(self, name: str) -> None:
        self._context.shelf.remove(name)

    def rank(
        self,
        task: TaskLike | None = None,
        *,
        all: bool = False,
        measure: str | Measure = "drbdist",
        probe: int = 500,
        top: int | None = None,
        source: Patterns = (),
        exclude: Patterns = (),
        same_sensors: bool = False,
        set: dict[str, Any] | None = None,
        baseline: Any = None,
        max_failures: int | None = None,
        ending: Ending | None = None,
        explore: Callable[[Any], Any] | None = None,
        action_filter: Callable[..., Any] | None = None,
        rest: Callable[[], Any] | None = None,
        settings: SettingsLike = None,
        out: PathLike | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The sources, best first. `attrs["warnings"]` lists reasons to doubt the ranking, and
        `attrs["path"]` is the folder that holds it and its steps, if any does.

        With `all` in place of a task, each source is the `target` in turn.
        """
        require_whole("seed", seed, 0, MAX_SEED)
        require_whole("probe", probe, MIN_BUDGET // 2, MAX_BUDGET // 10)
        if (task is None) != all:
            raise InputError("Name one target, or use --all for the library's pairwise table.")
        chosen, tuning = (
            choose_method("measure", measure, MEASURES, Measure),
            settings_from(settings),
        )
        if top is not None:
            require_whole("top", top, 1, 10**6)
            tuning = changed(tuning, shortlist=max(int(top), tuning.shortlist))
        context, shelf = self._context, self._context.shelf
        safety = Safety(explore, action_filter, rest, Baseline.of(baseline), max_failures)
        if all and (safety or set):
            raise InputError("--all ranks from stored steps, so drop the options for a plant.")
        folder, target, found = optional_path(out), None, None
        if (entry := context.entry(task)) and not (set or safety):
            target = stored_target(read_entry(shelf, entry), ending)
        elif task is not None:
            found = guarded(context.task(task, set), safety, ending)
        with ExitStack() as held:
            held.enter_context(under_way(context.progress, "Ranking the library"))
            stepped = found.name if isinstance(found, Recipe) else None
            folder = held.enter_context(probe_folder(folder, stepped))
            target = Inspected.of(found, tuning, held) if found else target
            catalogue = Catalogue(shelf, chosen, tuning, listed(source), listed(exclude))
            query = Query(context, catalogue, chosen, tuning, int(seed), folder, bool(same_sensors))
            if target:
                return query.rank(target, int(probe))[:top]
            return query.rank_all().groupby("target").head(top or len(catalogue.manifests))

    def calibrate(
        self,
        family: str,
        target: TaskLike,
        *,
        probe: int = 500,
        data: PathLike | Sequence[PathLike] | None = None,
        same_sensors: bool = False,
        simulate: bool = False,
        set: dict[str, Any] | None = None,
        baseline: Any = None,
        max_failures: int | None = None,
        ending: Ending | None = None,
        explore: Callable[[Any], Any] | None = None,
        action_filter: Callable[..., Any] | None = None,
        rest: Callable[[], Any] | None = None,
        settings: SettingsLike = None,
        out: PathLike | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """Find the parameters of the family's member that behaves as the target does.

        The steps in `data` count towards the `probe`. With `simulate`, the family's own simulator
        is run near the first answer, to sharpen it.
        """
        require_whole("seed", seed, 0, MAX_SEED)
        require_whole("probe", probe, MIN_BUDGET // 2, MAX_BUDGET // 10)
        entry, tuning = read_entry(self._context.shelf, family), settings_from(settings)
        simulator = simulator_for(entry, simulate, self._context.shelf, set or {})
        folder, brought = optional_path(out), local_paths(data)
        safety = Safety(explore, action_filter, rest, Baseline.of(baseline), max_failures)
        task = guarded(self._context.task(target, set), safety, ending)
        with ExitStack() as held:
            held.enter_context(under_way(self._context.progress, f"Calibrating {family}"))
            stepped = task.name if isinstance(task, Recipe) else None
            folder = held.enter_context(probe_folder(folder, stepped))
            return Calibrating(
                context=self._context,
                entry=entry,
                target=Inspected.of(task, tuning, held),
                simulator=simulator,
                probe=int(probe),
                same_sensors=bool(same_sensors),
                settings=tuning,
                seed=int(seed),
                out=folder,
            ).run(brought)

    def _transfer(self, options: dict[str, Any]) -> Transfer:
        options["out"] = optional_path(options.get("out"))
        options["tensorboard"] = optional_path(options.get("tensorboard"))
        options["data"] = local_paths(options.get("data"))
        return Transfer(self._context, TransferOptions(**options))

    def transfer(self, task: TaskLike, **options: Any) -> Run:
        """Learn a policy for one target, with the options of `transfer_many`."""
        if options.get("seeds", 1) != 1:
            raise InputError("transfer makes one run. For several seeds use transfer_many.")
        if isinstance(given := task.env if isinstance(task, Task) else task, str | os.PathLike):
            require_single(given)
        return self.transfer_many([task], **options)[0]

    def transfer_many(self, targets: Sequence[TaskLike], **options: Any) -> list[Run]:
        """One run for each target and each of the `seeds` seeds that count up from `seed`.

        If some runs fail, the others finish before the error is raised. The options are `budget`,
        `seeds`, `seed`, `measure`, `mapping`, `learner`, `same_sensors`, `simulate`, `no_transfer`,
        `compare`, `source`, `exclude`, `set`, `data`, `memory`, `baseline`, `max_failures`,
        `max_action_change`, `ending`, `settings`, `out`, `resume`, `extend`, `tensorboard`,
        `add_as`, `tag` and `note`, which mirror the command line's flags, and four functions:

        `explore(observation)` acts wherever distrl would act at random.
        `action_filter(observation, action)` returns the action that may really be applied.
        `rest()` leaves the plant safe before each pause and at the end.
        `on_round(figures)` gets a dict after each round. If it raises, the run warns and goes on.
        """
        transfer = self._transfer(options)
        if not (named := listed(targets)):
            raise InputError("Name at least one target.")
        return transfer.run(named)

    def experiment(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        max_episode_steps: int | None = None,
        *,
        sensor_names: Sequence[str] | None = None,
        name: str = "experiment",
        **options: Any,
    ) -> Experiment:
        """A transfer in which your own loop drives the plant. It takes `transfer`'s options.

        with library.experiment(observation_space, action_space, 100, out="run") as experiment:
            for episode in experiment:
                observation = plant.start()
                while not episode.over:
                    observation, reward, terminated = plant.apply(episode.ask(observation))
                    episode.tell(observation, reward, terminated)
                plant.stop()
        """
        if options.get("seeds", 1) != 1 or options.get("compare"):
            raise InputError("An experiment is one run, so it takes neither seeds nor compare.")
        rig = Rig.task(
            Spaces(observation_space, action_space), max_episode_steps, sensor_names, name
        )
        # Without a `rest` of the user's, the plant is theirs to stop after each episode.
        options["rest"] = options.get("rest") or (lambda: None)
        return Experiment(self._transfer(options), rig)

    def evaluate(
        self,
        run: PathLike,
        *,
        episodes: int = 20,
        seed: int = 0,
        task: TaskLike | None = None,
        as_target: bool = False,
        set: dict[str, Any] | None = None,
        ending: Ending | None = None,
        baseline: Any = None,
        track: evaluating.TrackLike = None,
        action_filter: Callable[..., Any] | None = None,
        rest: Callable[[], Any] | None = None,
    ) -> dict[str, Any]:
        """Play a run's or an entry's policy on fresh episodes of its own task, or of `task`.

        A run keeps the episodes, and its report is written again. A `baseline` plays the same
        seeds, and is also the controller that the policy corrects, if it corrects one.
        `track={"speed": 20}` gives a sensor's set point, as a number or as another sensor's name.
        `as_target` says that `task` is the plant behind a log or an experiment, so that its
        episodes decide the report's verdict.
        """
        require_whole("episodes", episodes, 1, 10_000)
        require_whole("seed", seed, 0, MAX_SEED)
        stored = StoredPolicy.find(local_path(run), lambda: self._context.shelf)
        other = None if task is None else self._context.task(task, set)
        controller = stored.baseline(baseline) or Baseline.of(baseline)
        safety = Safety(None, action_filter, rest, controller, None, stored.max_change)
        return evaluating.evaluate(
            stored,
            other,
            set or {},
            ending,
            safety,
            track,
            episodes,
            seed,
            self._context.progress,
            as_target=as_target,
            by_bare_name=str(Path(run)) == stored.name,
        )

    def export(self, run: PathLike, file: PathLike) -> None:
        """Write the policy of a run or of an entry as `.py`, `.c` or `.onnx`; or a run's samples
        as `.parquet` or as a Minari folder."""
        exporting.export(
            StoredPolicy.find(local_path(run), lambda: self._context.shelf), local_path(file)
        )

    def report(self, run: PathLike) -> Path:
        """Rebuild the page of a run, or of a saved ranking or calibration, and return its path."""
        from distrl.report.pages import write_report

        return write_report(local_path(run))

    def runs(self, *folders: PathLike) -> pd.DataFrame:
        """A row for each run in or below the folders, by default `./distrl-runs`."""
        counts = dict.fromkeys(["seed", "target_steps", "budget", "failures"], "Int64")
        table = pd.DataFrame(list_runs(folders), columns=RUN_KEYS, dtype=object)
        figures = dict.fromkeys(["mean_return", "success_rate"], "float")
        return table.astype(counts | figures | {"finished": "bool"})

    # Last, so that `list` above still means the built-in.
    def list(self, glob: str | None = None, *, tag: Patterns = ()) -> pd.DataFrame:
        """The entries whose names match `glob`, and which have every given tag."""
        return pd.DataFrame(self._context.shelf.summaries(glob, listed(tag)), columns=ROW_KEYS)
