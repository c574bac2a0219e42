"""One run: the loop, stored as it goes, and its comparison with no transfer."""

import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.core.workers import Progress, Workers
from distrl.envs.checked import CheckedEnv
from distrl.envs.task import Recipe
from distrl.envs.watchdog import pulse
from distrl.logs.log import Log
from distrl.loop.comparison import CURVE_EPISODES, Curve, effect, five_metrics, play_fresh
from distrl.loop.ledger import Ledger
from distrl.loop.methods import Methods
from distrl.loop.simulators import Simulators
from distrl.loop.transfer import Loop
from distrl.operations import results
from distrl.operations.catalogue import Catalogue
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import journalled_ledger
from distrl.operations.resuming import restore
from distrl.sources.solution import Solution
from distrl.store import runs
from distrl.store.histories import read_history
from distrl.store.journal import MEASURING_JOURNAL, REQUEST, open_journal, replay
from distrl.store.manifests import RequestManifest

_CONTROL = "no-transfer"


@dataclass(frozen=True)
class Plan:
    target: Inspected
    request: RequestManifest
    brought: History
    catalogue: Catalogue | None
    methods: Methods
    folder: Path
    simulators: dict[str, Recipe] = field(default_factory=dict)

    @property
    def finished(self) -> bool:
        return (self.folder / runs.RUN).exists() and runs.read_summary(self.folder)["finished"]

    def run(self, opened: CheckedEnv | Log, workers: Workers, progress: Progress) -> None:
        """Whatever stops it, the folder holds the steps taken and the best policy so far."""
        label = f"{self.target.name}, seed {self.request.options['seed']}"
        label += ": target steps" if self.catalogue else ": target steps, no transfer"
        names, catalogue = list(self.request.sources), self.catalogue
        shortlist = partial(catalogue.shortlist, workers, names) if catalogue else None
        asking = [self.methods.learner, *([self.methods.measure] if shortlist else [])]
        with journalled_ledger(
            self.folder, self.request, opened, self.brought, progress, label
        ) as ledger:
            privileges = self.target.privileges(opened, asking)
            store = partial(self._store, finished=False)
            loop = Loop(ledger, shortlist, self.methods, workers, privileges, progress, store)
            loop.simulators = Simulators(self.simulators if catalogue else {})
            restore(loop, self.folder)
            try:
                loop.run()
            except BaseException:
                with suppress(InputError):
                    if loop.race.contestants and not pulse().abandoned:
                        store(loop)
                raise
            self._store(loop, finished=True)

    def _store(self, loop: Loop, finished: bool) -> None:
        identity = {
            "path": str(self.folder),
            "report": str(self.folder / runs.REPORT),
            "target": self.target.name,
            "seed": loop.ledger.seed,
            "finished": finished,
        }
        runs.write_tables(self.folder, results.tables(loop, len(self.request.sources)))
        runs.write_policies(self.folder, loop.race.leader().policy, loop.checkpoints)
        runs.write_summary(self.folder, identity | results.summary(loop))

    def solution(self) -> Solution:
        """From the run's own steps and episodes: making its target a source costs no more."""
        history, chosen = read_history(self.folder), runs.read_summary(self.folder)["chosen"]
        returns = [e.episode_return for e in history.raced_by(chosen) if e.complete]
        policy = runs.read_policy(self.folder)[0]
        return Solution.from_history(history, policy, returns)

    def compare(self, env: CheckedEnv, workers: Workers, progress: Progress) -> None:
        """Run the loop again without sources, in a folder of its own, and measure both."""
        summary, options = runs.read_summary(self.folder), self.request.options
        if summary["comparison"]:
            return
        without = {
            "sources": {},
            "options": options
            | {"no_transfer": True, "simulate": False, "source": [], "exclude": []},
        }
        request = self.request.model_copy(update=without)
        control = replace(self, request=request, catalogue=None, folder=self.folder / _CONTROL)
        history = History()
        if (self.folder / MEASURING_JOURNAL).exists():
            replay(self.folder / MEASURING_JOURNAL, history)
        try:
            if not control.finished:
                control.run(env, workers, progress)
            with open_journal(self.folder / MEASURING_JOURNAL) as journal:
                ledger = Ledger(env, sys.maxsize, options["seed"], history, journal)
                ours, theirs = (
                    Curve.of(runs.read_checkpoints(plan.folder), ledger) for plan in (self, control)
                )
                random_returns = play_fresh(ledger, None, CURVE_EPISODES)
        finally:
            if not pulse().abandoned:
                began = (control.folder / REQUEST).exists()
                spent = read_history(control.folder).spent if began else 0
                summary["measuring_steps"] = spent + history.spent
                runs.write_summary(self.folder, summary)
        threshold = env.env.spec.reward_threshold if env.env.spec else None
        measured: dict[str, Any] = {
            "mean_return": float(ours.final_returns.mean()),
            "episodes": len(ours.final_returns),
            "return_basis": "fresh episodes",
            "warnings": [note for note in summary["warnings"] if note != results.UNTRIED],
            "comparison": {
                "effect": effect(ours, theirs),
                "no_transfer_return": float(theirs.final_returns.mean()),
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
