"""The public face of distrl: a library of solved tasks, and what can be asked of it."""

import os
from collections.abc import Mapping as Table
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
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
from distrl.envs.documents import read_yaml, validated
from distrl.envs.resolve import TaskLike, standard_tasks
from distrl.learners import LEARNERS
from distrl.learners.protocol import Learner
from distrl.loop.entrants import Methods
from distrl.loop.transfer import MAX_BUDGET, MIN_BUDGET
from distrl.mappings import MAPPINGS
from distrl.mappings.protocol import Mapping
from distrl.operations import adding, evaluating, ranking, transferring
from distrl.operations.context import Context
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
            return nullcontext(InlineWorkers())
        workers = ray_workers(self._address, self._gpus)
        return nullcontext(self._held.enter_context(workers)) if self._held else workers

    def add(
        self,
        *tasks: TaskLike,
        standard: bool = False,
        name: str | None = None,
        set: dict[str, Any] | None = None,
        replace: bool = False,
        settings: SettingsLike = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Solve and store the tasks, and return their rows of `list`.

        If some fail, the others are stored before the error is raised.
        """
        require_whole("seed", seed, 0, _MAX_SEED)
        everything = [*tasks, *(standard_tasks() if standard else [])]
        added = adding.add(self._context, everything, name, set, replace, _settings(settings), seed)
        return pd.DataFrame([manifest.summary() for manifest in added])

    def show(self, name: str) -> dict[str, Any]:
        return self._context.shelf.read(name)[0].details()

    def remove(self, name: str) -> None:
        self._context.shelf.remove(name)

    def rank(
        self,
        task: TaskLike,
        *,
        measure: str | Measure = "drbdist",
        probe: int = 500,
        top: int | None = None,
        source: Patterns = (),
        exclude: Patterns = (),
        set: dict[str, Any] | None = None,
        settings: SettingsLike = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The sources, best first. `attrs["warnings"]` lists reasons to doubt the ranking."""
        require_whole("seed", seed, 0, _MAX_SEED)
        require_whole("probe", probe, MIN_BUDGET // 2, MAX_BUDGET // 10)
        if top is not None:
            require_whole("top", top, 1, 10**9)
        chosen = choose_method("measure", measure, MEASURES, Measure)
        target = ranking.ranking_target(self._context, task, set)
        entries = ranking.chosen_entries(self._context.shelf, _listed(source), _listed(exclude))
        table = ranking.rank(
            self._context, target, entries, chosen, probe, _settings(settings), seed
        )
        return table[:top]

    def transfer(self, task: TaskLike, **options: Any) -> Run:
        """Learn a policy for one target, with the options of `transfer_many`."""
        if "seeds" in options:
            raise InputError("transfer makes one run. For several seeds use transfer_many.")
        ranking.one_recipe(self._context, task, options.get("set"))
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
        learner: str | Learner = "nfq",
        no_transfer: bool = False,
        compare: bool = False,
        source: Patterns = (),
        exclude: Patterns = (),
        set: dict[str, Any] | None = None,
        settings: SettingsLike = None,
        out: PathLike | None = None,
        add_as: str | None = None,
    ) -> list[Run]:
        """One run for each target and each of the `seeds` seeds that count up from `seed`."""
        require_whole("budget", budget, MIN_BUDGET, MAX_BUDGET)
        require_whole("seeds", seeds, 1, _MAX_SEEDS)
        require_whole("seed", seed, 0, _MAX_SEED - _MAX_SEEDS)
        if no_transfer and (compare or source or exclude):
            raise InputError(
                "--no-transfer uses no source, so drop --compare, --source and --exclude."
            )
        methods = Methods(
            choose_method("measure", measure, MEASURES, Measure),
            choose_method("mapping", mapping, MAPPINGS, Mapping),
            choose_method("learner", learner, LEARNERS, Learner),
            _settings(settings),
        )
        context = self._context
        recipes = [recipe for task in _listed(targets) for recipe in context.recipes(task, set)]
        patterns = _listed(source), _listed(exclude)
        entries = [] if no_transfer else ranking.chosen_entries(context.shelf, *patterns)
        request = transferring.Request(entries, int(budget), methods, compare, add_as)
        folder = None if out is None else Path(out)
        return transferring.transfer_all(
            context, recipes, range(seed, seed + seeds), request, folder
        )

    def evaluate(
        self,
        run: Run | PathLike,
        *,
        episodes: int = 20,
        seed: int = 0,
        task: TaskLike | None = None,
    ) -> dict[str, Any]:
        """Play a run's policy on fresh episodes of its own task, or of `task`."""
        require_whole("episodes", episodes, 1, 10_000)
        require_whole("seed", seed, 0, _MAX_SEED)
        recipe = None if task is None else ranking.one_recipe(self._context, task, None)
        folder = run.path if isinstance(run, Run) else Path(run)
        return evaluating.evaluate(folder, recipe, episodes, seed, self._context.progress)

    # Last, so that `list` above still means the built-in.
    def list(self) -> pd.DataFrame:
        return pd.DataFrame(self._context.shelf.summaries(), columns=SUMMARY_KEYS)


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, str) else list(items)


def _settings(given: SettingsLike) -> Settings:
    if isinstance(given, Settings):
        return given
    if isinstance(given, str | os.PathLike):
        return validated(Settings, read_yaml(Path(given)) or {}, str(given))
    return validated(Settings, dict(given or {}), "settings")
