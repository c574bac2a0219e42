"""One run: the loop, stored as it goes, and its comparison with no transfer."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distrl.core.arrays import Array
from distrl.core.episodes import Episode, History
from distrl.core.errors import InputError
from distrl.core.progress import under_way
from distrl.core.settings import OTHER_JOBS, SIZES
from distrl.core.workers import Progress, Workers
from distrl.envs.checked import CheckedEnv
from distrl.envs.task import Recipe
from distrl.envs.watchdog import pulse
from distrl.logs.log import Log
from distrl.operations import results
from distrl.operations.catalogue import Catalogue
from distrl.operations.endings import success_rate
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import journalled_ledger
from distrl.operations.listing import CONTROL
from distrl.operations.resuming import restore
from distrl.operations.robustness import remove_robustness, store_robustness
from distrl.operations.tracking import OnRound, round_figures
from distrl.policies.actors import Actor
from distrl.sources.solution import Solution, random_episodes
from distrl.store import runs
from distrl.store.histories import read_history
from distrl.store.journal import MEASURING_JOURNAL, REQUEST, open_journal, read_request, replay
from distrl.store.learners import read_learners, write_learners
from distrl.store.manifests import RequestManifest, is_finished
from distrl.store.shelf import digest
from distrl.store.tensors import encode_actor
from distrl.store.timing import Timing, read_timing, write_timing
from distrl.transfer.comparison import CURVE_EPISODES, Curve, effect, five_metrics, play_fresh
from distrl.transfer.ledger import Ledger
from distrl.transfer.loop import Loop
from distrl.transfer.methods import Methods
from distrl.transfer.population import load_learners
from distrl.transfer.simulators import Simulators


def solution_of(ledger: Ledger, policy: Actor, episodes: list[Episode]) -> Solution:
    """The ledger's steps with a policy, which played those `episodes`."""
    whole, history = [episode for episode in episodes if episode.complete], ledger.history
    solution = Solution.from_history(
        history, policy, [e.episode_return for e in whole], ledger.rule
    )
    scores = _scores(ledger, whole), _scores(ledger, random_episodes(history))
    return replace(solution, scores=scores, success_rate=success_rate(ledger, whole))


def _scores(ledger: Ledger, episodes: list[Episode]) -> Array:
    return np.array([ledger.score(episode) for episode in episodes])


@dataclass(frozen=True)
class Plan:
    """The run shares its workers with so many others `beside` it."""

    target: Inspected
    request: RequestManifest
    brought: History
    catalogue: Catalogue | None
    methods: Methods
    folder: Path
    simulators: dict[str, Recipe] = field(default_factory=dict)
    beside: int = 0
    on_round: OnRound | None = None

    @property
    def finished(self) -> bool:
        if not (self.folder / runs.RUN).exists():
            return False
        summary, options = runs.read_summary(self.folder), self.request.options
        return is_finished(summary, options)

    def run(self, opened: CheckedEnv | Log, workers: Workers, progress: Progress) -> None:
        with self.running(opened, workers, progress) as loop:
            loop.run()

    @contextmanager
    def running(
        self, opened: CheckedEnv | Log, workers: Workers, progress: Progress
    ) -> Iterator[Loop]:
        """However the block ends, the folder holds the steps taken and the best policy so far."""
        plan = self._sized(workers.size // (1 + self.beside))
        # Steps of a simulator are counted, so no job that takes any may run twice at once.
        repeatable = not (
            self.simulators or getattr(self.methods.learner, "needs_simulator", False)
        )
        count = plan.methods.settings.learners() + OTHER_JOBS
        with (
            workers.on_call(count, repeatable, load_learners) as ready,
            plan._stored_loop(opened, ready, progress) as loop,
        ):
            yield loop

    def _sized(self, workers: int) -> "Plan":
        """With the sizes that the request holds, or else those that suit so many workers."""
        options = self.request.options
        earlier = options.get("settings", {})
        # An earlier release had the smallest sizes on any cluster.
        workers = workers if "population" in earlier else 1
        sizes = {key: earlier[key] for key in SIZES if earlier.get(key)}
        settings = replace(self.methods.settings, **sizes).sized_for(workers)
        recorded = earlier | {key: getattr(settings, key) for key in SIZES}
        request = self.request.model_copy(update={"options": options | {"settings": recorded}})
        return replace(self, request=request, methods=replace(self.methods, settings=settings))

    @contextmanager
    def _stored_loop(
        self, opened: CheckedEnv | Log, workers: Workers, progress: Progress
    ) -> Iterator[Loop]:
        options = self.request.options
        label = f"{self.target.name}, seed {options['seed']}"
        label += ": target steps" if self.catalogue else ": target steps, no transfer"
        names, catalogue = list(self.request.sources), self.catalogue
        shortlist = partial(catalogue.shortlist, workers, names) if catalogue else None
        asking = [self.methods.learner, *([self.methods.measure] if shortlist else [])]
        with (
            under_way(progress, label),
            journalled_ledger(
                self.folder, self.request, opened, self.brought, progress, label
            ) as ledger,
        ):
            privileges = self.target.privileges(opened, asking, self.methods.settings)
            store = partial(self._store, read_timing(self.folder), time.monotonic())
            loop = Loop(ledger, shortlist, self.methods, workers, privileges, progress, store)
            loop.simulators = Simulators(self.simulators if catalogue else {})
            loop.on_round = self._report
            loop.extended_at = options.get("extended_at", 0)
            restore(loop, self.folder)
            try:
                yield loop
            except BaseException:
                with suppress(InputError):
                    if loop.selection.candidates and not pulse().abandoned:
                        store(loop)
                raise
            if loop.selection.candidates:
                store(loop)
        # The last round is told once the run is whole on disk, so that a listener may load it.
        if loop.finished and loop.selection.candidates:
            store_robustness(self.folder, loop, self.request.task)
            self._report(loop)

    def _report(self, loop: Loop) -> None:
        if self.on_round:
            self.on_round(round_figures(loop, self.folder, self.target.name))

    def _store(self, earlier: Timing | None, started: float, loop: Loop) -> None:
        identity = {
            "path": str(self.folder),
            "report": str(self.folder / runs.REPORT),
            "target": self.target.name,
            "seed": loop.ledger.seed,
            "finished": loop.finished,
        }
        # An extension must not keep the forecast of the policy that it replaces.
        remove_robustness(self.folder)
        controls = self.request.task.named_controls(len(loop.ledger.action_set.controls))
        tables = results.tables(loop, len(self.request.sources), controls)
        runs.write_tables(self.folder, tables)
        runs.write_policies(self.folder, loop.selection.leader().policy, loop.checkpoints)
        write_learners(self.folder, loop.population.saved_learners())
        on_plant = loop.ledger.plant_seconds
        write_timing(self.folder, earlier, time.monotonic() - started - on_plant, on_plant)
        measured = {
            "measuring_steps": self.request.options.get("measured_before", 0),
            "extensions": self.request.options.get("extensions", 0),
        }
        runs.write_summary(self.folder, identity | results.summary(loop) | measured)

    def solution(self) -> Solution:
        """From the run's own steps and episodes: making its target a source costs no more."""
        history, summary = read_history(self.folder), runs.read_summary(self.folder)
        target, policy = self.target, runs.read_policy(self.folder)[0]
        names, ending = target.stored.sensor_names, target.stored.ending
        log = Log(target.name, "", history.steps, target.spaces, names, [], ending=ending)
        ledger = Ledger(log, 0, self.request.options["seed"], history)
        ledger.discount = self.methods.settings.discount
        solution = solution_of(ledger, policy, history.trials_of(summary["chosen"]))
        # The policy was chosen for its returns in the selection, so only later episodes measure it.
        measured = History()
        if (self.folder / MEASURING_JOURNAL).exists():
            replay(self.folder / MEASURING_JOURNAL, measured)
        name = digest(encode_actor(policy))
        fresh = [e.episode_return for e in measured.episodes if e.contestant == name and e.complete]
        solution = replace(
            solution,
            returns=np.array(fresh),
            success_rate=summary.get("success_rate") if summary["comparison"] else None,
            evaluation_steps=summary["measuring_steps"],
        )
        # A seeded learner knows what its source knew, which the run's few steps could not teach.
        origin = next((source["name"] for source in summary["sources"]), None)
        if origin and (learned := read_learners(self.folder, ledger.action_set).get(origin)):
            return replace(solution, actor_critic=learned.actor_critic, machine=learned.machine)
        return solution

    def compare(self, env: CheckedEnv, workers: Workers, progress: Progress) -> None:
        """Run the loop again without sources, in a folder of its own, and measure both."""
        summary, options = runs.read_summary(self.folder), read_request(self.folder).options
        if summary["comparison"]:
            return
        if "extended_at" in options:
            raise InputError(f"{self.folder} was extended, so it cannot be compared.")
        without = {
            "sources": {},
            "options": options
            | {"no_transfer": True, "simulate": False, "source": [], "exclude": []},
        }
        request = self.request.model_copy(update=without)
        # Its rounds are told to nobody, since they could be taken for the run's.
        control = replace(
            self, request=request, catalogue=None, folder=self.folder / CONTROL, on_round=None
        )
        label = f"{self.target.name}, seed {options['seed']}: runs measured"
        history = History()
        if (self.folder / MEASURING_JOURNAL).exists():
            replay(self.folder / MEASURING_JOURNAL, history)
        try:
            if not control.finished:
                control.run(env, workers, progress)
            with open_journal(self.folder / MEASURING_JOURNAL) as journal:
                ledger = Ledger(env, sys.maxsize, options["seed"], history, journal)
                progress(label, 0, 2)
                ours = Curve.of(runs.read_checkpoints(self.folder), ledger)
                progress(label, 1, 2)
                theirs = Curve.of(runs.read_checkpoints(control.folder), ledger)
                random_returns = play_fresh(ledger, None, CURVE_EPISODES)
                progress(label, 2, 2)
        finally:
            if not pulse().abandoned:
                began = (control.folder / REQUEST).exists()
                spent = read_history(control.folder).spent if began else 0
                summary["measuring_steps"] = spent + history.spent
                runs.write_summary(self.folder, summary)
        threshold = env.env.spec.reward_threshold if env.env.spec else None

        def rate(folder: Path) -> float | None:
            checkpoints = runs.read_checkpoints(folder)
            name = digest(encode_actor(checkpoints[max(checkpoints)]))
            return success_rate(ledger, (e for e in history.episodes if e.contestant == name))

        measured: dict[str, Any] = {
            "mean_return": float(ours.final_returns.mean()),
            "success_rate": rate(self.folder),
            "episodes": len(ours.final_returns),
            "return_basis": "fresh episodes",
            "warnings": [note for note in summary["warnings"] if note != results.UNTRIED],
            "comparison": {
                "effect": effect(ours, theirs),
                "no_transfer_return": float(theirs.final_returns.mean()),
                "no_transfer_success_rate": rate(control.folder),
                "no_transfer_steps": spent,
                "metrics": five_metrics(
                    ours, theirs, random_returns.mean(), options["budget"], threshold
                ),
            },
        }
        curves = [
            pd.DataFrame({"run": name, "target_steps": curve.steps, "mean_return": curve.returns})
            for name, curve in (("transfer", ours), ("no_transfer", theirs))
        ]
        runs.write_tables(self.folder, {"curves": pd.concat(curves)})
        runs.write_summary(self.folder, summary | measured)
