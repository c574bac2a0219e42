"""The public face of distrl: a library of solved tasks, and what can be asked of it."""

import os
from collections.abc import Callable, Iterable, Sequence
from collections.abc import Mapping as Table
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace as changed
from pathlib import Path
from typing import Any, Self, TypeAlias

import pandas as pd

from distrl.cluster.actors import ray_workers
from distrl.cluster.inline import InlineWorkers
from distrl.core.errors import InputError
from distrl.core.methods import choose_method
from distrl.core.settings import Settings, require_whole
from distrl.core.workers import Progress, Workers, silent
from distrl.distances import MEASURES
from distrl.distances.protocol import Measure
from distrl.envs.checked import Safety
from distrl.envs.documents import read_yaml, validated
from distrl.envs.task import Task
from distrl.learners import ACTOR_CRITIC, AUTO, LEARNERS
from distrl.learners.protocol import Learner
from distrl.loop.methods import Methods
from distrl.loop.schedule import MAX_BUDGET, MIN_BUDGET
from distrl.mappings import MAPPINGS
from distrl.mappings.protocol import Mapping
from distrl.operations import evaluating, exporting
from distrl.operations.adding import Addition
from distrl.operations.calibrating import Calibrating, simulator_for
from distrl.operations.catalogue import Catalogue, chosen_names
from distrl.operations.context import Context
from distrl.operations.inspection import Inspected
from distrl.operations.ranking import Query, stored_target
from distrl.operations.resolve import TaskLike, guarded, require_single, standard_tasks
from distrl.operations.teachers import load_teacher
from distrl.operations.transferring import Transfer
from distrl.store.claims import claimed
from distrl.store.entries import read_entry
from distrl.store.files import check_empty
from distrl.store.manifests import SUMMARY_KEYS
from distrl.store.runs import Run
from distrl.store.shelf import Shelf

PathLike: TypeAlias = str | os.PathLike[str]
SettingsLike: TypeAlias = Settings | Table[str, Any] | PathLike | None
Patterns: TypeAlias = str | Sequence[str]

_MAX_SEED = 2**63 - 1
_MAX_SEEDS = 1000


class Library:
    """A folder of sources. Keywords mirror the command line's flags.

    Each call starts Ray and stops it again; inside a `with` block it is started once.

    Args:
        path: by default `DISTRL_LIBRARY`, or `./distrl-library`.
        address: a running Ray cluster. By default the caller's Ray if there is one, then
            `RAY_ADDRESS`, and otherwise a private one on this machine.
        inline: run in this process, without Ray. Results are the same.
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
    def path(self) -> Path:
        return self._context.shelf.path

    def __enter__(self) -> Self:
        self._held = ExitStack()
        return self

    def __exit__(self, *_: object) -> None:
        held, self._held = self._held, None
        if held:
            held.close()

    def _workers(self) -> AbstractContextManager[Workers]:
        if self._inline:
            return nullcontext(InlineWorkers(use_gpu=self._gpus != 0))
        workers = ray_workers(self._address, self._gpus)
        return nullcontext(self._held.enter_context(workers)) if self._held else workers

    def add(
        self,
        *tasks: TaskLike,
        standard: bool = False,
        name: str | None = None,
        set: dict[str, Any] | None = None,
        vary: Table[str, Any] | None = None,
        family: str | None = None,
        policy: object = None,
        vecnormalize: PathLike | None = None,
        explore: Callable[[Any], Any] | None = None,
        action_filter: Callable[..., Any] | None = None,
        rest: Callable[[], Any] | None = None,
        replace: bool = False,
        settings: SettingsLike = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Solve and store the tasks, and return their rows of `list`.

        `policy` is a function, a Stable-Baselines3 model, or the file of either. If some tasks
        fail, the others are stored before the error is raised.

        `vary={"mass": (0.5, 2.0)}` makes each task a family, and `vary={"actuators": True}` varies
        its actuators' gains and lag. `family` makes one family of all the tasks, under that name.
        """
        require_whole("seed", seed, 0, _MAX_SEED)
        if policy is None and vecnormalize is not None:
            raise InputError("--vecnormalize goes with --policy.")
        if not isinstance(vary or {}, Table):
            raise InputError(f"vary takes a dict of names and (low, high), not {vary!r}.")
        if family is not None and (vary or name is not None):
            raise InputError("--family names a family of the given tasks. Drop --vary and --name.")
        teacher = None if policy is None else load_teacher(policy, vecnormalize)
        safety = Safety(explore, action_filter, rest)
        addition = Addition(
            self._context,
            _settings(settings),
            int(seed),
            replace,
            teacher,
            safety,
            dict(vary or {}),
            family,
        )
        return pd.DataFrame(
            addition.add([*tasks, *(standard_tasks() if standard else [])], name, set)
        )

    def show(self, name: str) -> dict[str, Any]:
        return self._context.shelf.read(name)[0].details()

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
        set: dict[str, Any] | None = None,
        explore: Callable[[Any], Any] | None = None,
        action_filter: Callable[..., Any] | None = None,
        rest: Callable[[], Any] | None = None,
        settings: SettingsLike = None,
        out: PathLike | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The sources, best first. `attrs["warnings"]` lists reasons to doubt the ranking.

        With `all` in place of a task, each source is the `target` in turn.
        """
        require_whole("seed", seed, 0, _MAX_SEED)
        require_whole("probe", probe, MIN_BUDGET // 2, MAX_BUDGET // 10)
        if (task is None) != all:
            raise InputError("Name one target, or use --all for the library's pairwise table.")
        chosen, tuning = choose_method("measure", measure, MEASURES, Measure), _settings(settings)
        if top is not None:
            require_whole("top", top, 1, 10**6)
            tuning = changed(tuning, shortlist=max(int(top), tuning.shortlist))
        context, shelf, safety = (
            self._context,
            self._context.shelf,
            Safety(explore, action_filter, rest),
        )
        with ExitStack() as held:
            if out is not None:
                held.enter_context(claimed(Path(out)))
                check_empty(Path(out))
            target = None
            if isinstance(task, str) and task in shelf and not set:
                target = stored_target(read_entry(shelf, task))
            elif task is not None:
                target = Inspected.of(guarded(context.task(task, set), safety), tuning, held)
            names = chosen_names(shelf, _listed(source), _listed(exclude))
            catalogue = Catalogue(shelf, names, chosen, tuning)
            query = Query(context, catalogue, chosen, tuning, int(seed), _path(out))
            if target:
                return query.rank(target, int(probe))[:top]
            return query.rank_all().groupby("target").head(top or len(names))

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
        require_whole("seed", seed, 0, _MAX_SEED)
        require_whole("probe", probe, MIN_BUDGET // 2, MAX_BUDGET // 10)
        entry, tuning = read_entry(self._context.shelf, family), _settings(settings)
        simulator = simulator_for(entry, simulate)
        with ExitStack() as held:
            if out is not None:
                held.enter_context(claimed(Path(out)))
                check_empty(Path(out))
            task = guarded(self._context.task(target, set), Safety(explore, action_filter, rest))
            return Calibrating(
                context=self._context,
                entry=entry,
                target=Inspected.of(task, tuning, held),
                simulator=simulator,
                probe=int(probe),
                same_sensors=bool(same_sensors),
                settings=tuning,
                seed=int(seed),
                out=_path(out),
            ).run(_listed(data))

    def transfer(self, task: TaskLike, **options: Any) -> Run:
        """Learn a policy for one target, with the options of `transfer_many`."""
        if options.get("seeds", 1) != 1:
            raise InputError("transfer makes one run. For several seeds use transfer_many.")
        if isinstance(given := task.env if isinstance(task, Task) else task, str | os.PathLike):
            require_single(given)
        return self.transfer_many([task], **options)[0]

    def transfer_many(
        self,
        targets: Sequence[TaskLike],
        *,
        budget: int = 3000,
        seeds: int = 1,
        seed: int = 0,
        measure: str | Measure = "drbdist",
        mapping: str | Mapping = "ftrrbm",
        learner: str | Learner = AUTO,
        same_sensors: bool = False,
        simulate: bool = False,
        no_transfer: bool = False,
        compare: bool = False,
        source: Patterns = (),
        exclude: Patterns = (),
        set: dict[str, Any] | None = None,
        data: PathLike | Sequence[PathLike] | None = None,
        explore: Callable[[Any], Any] | None = None,
        action_filter: Callable[..., Any] | None = None,
        rest: Callable[[], Any] | None = None,
        settings: SettingsLike = None,
        out: PathLike | None = None,
        resume: bool = False,
        add_as: str | None = None,
    ) -> list[Run]:
        """One run for each target and each of the `seeds` seeds that count up from `seed`.

        `explore(observation)` acts wherever distrl would act at random, and
        `action_filter(observation, action)` returns the action that may really be applied.
        `rest()` leaves the plant safe before each pause and at the end. If some runs fail, the
        others finish before the error is raised.

        `same_sensors` says that the target has its source's sensors and actions, in the same order
        and units, so that no map is searched for. `simulate` lets the run build a source's own
        simulator, fit it to the target and practise in it.
        """
        require_whole("budget", budget, MIN_BUDGET, MAX_BUDGET)
        require_whole("seeds", seeds, 1, _MAX_SEEDS)
        require_whole("seed", seed, 0, _MAX_SEED - _MAX_SEEDS)
        if no_transfer and (compare or source or exclude or same_sensors or simulate):
            raise InputError(
                "--no-transfer uses no source, so drop --compare, --source, --exclude, "
                "--same-sensors and --simulate."
            )
        if not (listed := _listed(targets)):
            raise InputError("Name at least one target.")
        transfer = Transfer(
            context=self._context,
            budget=int(budget),
            methods=Methods(
                choose_method("measure", measure, MEASURES, Measure),
                choose_method("mapping", mapping, MAPPINGS, Mapping),
                choose_method("learner", learner, LEARNERS, Learner, (AUTO, ACTOR_CRITIC)),
                _settings(settings),
                bool(same_sensors),
            ),
            no_transfer=no_transfer,
            simulate=bool(simulate),
            source=_listed(source),
            exclude=_listed(exclude),
            data=_listed(data),
            safety=Safety(explore, action_filter, rest),
            compare=compare,
            resume=resume,
            add_as=add_as,
            out=_path(out),
        )
        return transfer.run(listed, set, range(seed, seed + seeds))

    def evaluate(
        self,
        run: PathLike,
        *,
        episodes: int = 20,
        seed: int = 0,
        task: TaskLike | None = None,
        action_filter: Callable[..., Any] | None = None,
        rest: Callable[[], Any] | None = None,
    ) -> dict[str, Any]:
        """Play a run's policy on fresh episodes of its own task, or of `task`."""
        require_whole("episodes", episodes, 1, 10_000)
        require_whole("seed", seed, 0, _MAX_SEED)
        other, safety = (
            None if task is None else self._context.task(task, None),
            Safety(None, action_filter, rest),
        )
        return evaluating.evaluate(Path(run), other, safety, episodes, seed, self._context.progress)

    def export(self, run: PathLike, file: PathLike) -> None:
        """Write the policy as `.py`, or the samples as `.parquet` or as a Minari folder."""
        exporting.export(Path(run), Path(file))

    def report(self, run: PathLike) -> Path:
        """Rebuild the page of a run, or of a saved ranking or calibration, and return its path."""
        from distrl.report.pages import write_report

        return write_report(Path(run))

    # Last, so that `list` above still means the built-in.
    def list(self) -> pd.DataFrame:
        return pd.DataFrame(self._context.shelf.summaries(), columns=SUMMARY_KEYS)


def _listed(items: Any) -> list[Any]:
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def _settings(given: SettingsLike) -> Settings:
    if isinstance(given, Settings):
        return given
    if isinstance(given, str | os.PathLike):
        return validated(Settings, read_yaml(Path(given)) or {}, str(given))
    return validated(Settings, dict(given or {}), "settings")
