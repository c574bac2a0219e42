"""What an evaluation is evidence for, and how a run keeps it."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final

import numpy as np

from distrl.core.arrays import Array
from distrl.core.episodes import BASELINE
from distrl.core.errors import InputError
from distrl.core.memory import Memory
from distrl.core.secrets import redacted
from distrl.core.transitions import Transitions
from distrl.envs.baseline import Baseline
from distrl.envs.task import Recipe
from distrl.envs.user_code import changed_files
from distrl.store.evaluations import (
    Evaluation,
    EvaluationManifest,
    Outcome,
    PlayedBaseline,
    assignments,
    write_evaluation,
)
from distrl.store.manifests import StoredTask
from distrl.store.policies import StoredPolicy
from distrl.store.runs import REPORT, read_summary, read_table
from distrl.store.steps import table_steps
from distrl.store.storage import digest
from distrl.store.tasks import task_hash
from distrl.transfer.ledger import Ledger

POLICY: Final = "policy"

_FINGERPRINTED_STEPS = 500
# A baseline is the run's if it repeats this share of the recorded actions, to within this share of
# the range. A plant's own limiter may have changed the others.
_REPEATED, _SAME_ACTION = 0.9, 1e-4

_tell = logging.getLogger("distrl").warning


@dataclass(frozen=True)
class Circumstances:
    """The `stored` policy plays the `recipe`, which was `rebuilt` if no other task was given.

    With `as_target`, the user says that the recipe is the plant that the policy was learned on.
    """

    stored: StoredPolicy
    recipe: Recipe
    rebuilt: bool
    as_target: bool
    seed: int

    @cached_property
    def kept_baseline(self) -> bool:
        """Whether the policy is the baseline itself, which then need not play twice."""
        stored = self.stored
        return stored.actor.reads_baseline and read_summary(stored.path)["chosen_kind"] == BASELINE

    def evaluation(
        self, judge: Ledger, task: StoredTask, track: dict[str, float | str], stopped: bool
    ) -> Evaluation:
        """Of the episodes in `judge`, which were played on `task`."""
        outcomes, played, has_goal = [], Counter[str](), judge.has_goal
        for episode in judge.history.episodes:
            outcomes.append(
                Outcome(
                    controller=POLICY if episode.contestant == POLICY else "baseline",
                    start=played[episode.contestant],
                    episode_return=episode.episode_return,
                    score=judge.score(episode),
                    failed=judge.failed(episode),
                    reached=judge.reached(episode) if has_goal else None,
                )
            )
            played[episode.contestant] += 1
        given, own = self.recipe.safety.baseline, self.stored.task
        baseline = self._identified(given) if given else None
        manifest = EvaluationManifest(
            date=datetime.now().astimezone(),
            version=version("distrl"),
            policy=self.stored.hash,
            seed=self.seed,
            arguments=self._changed_arguments(task),
            differences=self._differences(task, baseline),
            by_name=not (self.as_target or (task.rebuildable and own.rebuildable)),
            as_target=", ".join([redacted(task.env), *assignments(task.kwargs)]) * self.as_target,
            stopped=stopped,
            baseline=baseline,
            track=track,
            outcomes=outcomes,
        )
        return Evaluation.of(manifest, [steps for _, steps in judge.history])

    def _changed_arguments(self, task: StoredTask) -> dict[str, Any]:
        given, own = task.kwargs, self.stored.task.kwargs
        if task.env != self.stored.task.env:
            return {} if self.as_target else given
        return {
            key: given.get(key, "its default")
            for key in given | own
            if given.get(key, ...) != own.get(key, ...)
        }

    def _differences(self, task: StoredTask, baseline: PlayedBaseline | None) -> list[str]:
        stored, own, (code, data) = self.stored, self.stored.task, self._changed_files
        alike = (task.env, task.sensor_names) == (own.env, own.sensor_names)
        # The hash keeps apart the episodes of versions that the same words describe.
        played = f"(version {task_hash(task.model_copy(update={'kwargs': {}}))[:8]})"
        files = data if self.rebuilt else code + data
        corrects_another = stored.actor.reads_baseline and baseline and baseline.as_in_run is False
        found = {
            f"the task {redacted(task.env)}": not (self.rebuilt or alike or self.as_target),
            f"another FMU or task file {played}": bool(task.fmu and not self.as_target)
            and (task.fmu, task.fmu_hash) != (own.fmu, own.fmu_hash),
            f"a changed {', '.join(files)} {played}": files,
            # Calling every termination a failure can only count against the policy.
            f"--ending {task.ending}": task.ending not in (own.ending, "failure"),
            "an action_filter": self.recipe.safety.action_filter and not stored.filtered,
            f"another baseline under the policy, {baseline and baseline.name}": corrects_another,
        }
        return [text for text, holds in found.items() if holds]

    def _identified(self, baseline: Baseline) -> PlayedBaseline:
        name = fingerprint = redacted(baseline.name)
        # A baseline for another task may refuse the run's steps.
        with suppress(InputError):
            baseline_actions = self._baseline_actions(
                baseline, self.stored.steps[-_FINGERPRINTED_STEPS:]
            )
            fingerprint = digest(baseline_actions.astype(np.float32).tobytes())
            return PlayedBaseline(
                name=name, fingerprint=fingerprint, as_in_run=self._acts_as_in_run(baseline)
            )
        return PlayedBaseline(name=name, fingerprint=fingerprint, as_in_run=False)

    def _acts_as_in_run(self, baseline: Baseline) -> bool | None:
        stored, action_set = self.stored, self.stored.spaces.action_set
        if not stored.options.get("baseline") or stored.filtered:
            return None
        episodes, table = (read_table(stored.path, name) for name in ("episodes", "steps"))
        own = episodes[(episodes["contestant"] == BASELINE) & ~episodes["brought"]]["episode"]
        if own.empty:
            return None
        steps = table_steps(table[table["episode"] == own.iloc[-1]])
        memory = Memory(stored.spaces.sensors, action_set, 1, max_change=stored.max_change)
        actions = memory.limited(
            memory.stack(steps).observations, self._baseline_actions(baseline, steps)
        )
        repeated = action_set.gaps(actions, steps.actions).max(1) <= _SAME_ACTION
        return bool(repeated.mean() >= _REPEATED)

    def _baseline_actions(self, baseline: Baseline, steps: Transitions) -> Array:
        spaces, actions = self.stored.spaces, []
        for first, seen in zip(steps.first_rows, steps.observations, strict=True):
            if first:
                baseline.reset()
            actions.append(baseline.action_for(spaces.observation(seen), spaces))
        return np.array(actions)

    @cached_property
    def _changed_files(self) -> tuple[list[str], list[str]]:
        """The task's code and its data files that have changed since the policy was learned."""
        recipe, code, learned_on = self.recipe, self.recipe.code, self.stored.task
        if recipe.env != learned_on.env:
            return [], []
        now, named = recipe.data_files(), code.strings() if code else set()
        data = [
            name
            for name, held in learned_on.data.items()
            if now.get(name) != held and (name in now or name in named)
        ]
        if code and code.folder:
            return changed_files(learned_on.code, Path(code.folder)), data
        return [recipe.env] * recipe.fmu_has_changed(learned_on.fmu_hash), data

    def versions(self) -> dict[str, Any]:
        """Say which version of the task was played, and which of its files have changed since."""
        code, data = self._changed_files
        if code:
            _tell(
                "The present %s differs from the version that the policy was learned on. The %s",
                ", ".join(code),
                "stored version was played; --task plays the present one."
                if self.rebuilt
                else "present version was played.",
            )
        if data:
            _tell(
                "The present %s differs from the version that the policy was learned on. Data "
                "files are not stored, so the present version was played.",
                ", ".join(data),
            )
        return {
            "code_played": (self.recipe.code or self.recipe.fmu)
            and ("stored" if self.rebuilt else "present"),
            "changed_code": code,
            "changed_data": data,
        }


def keep(stored: StoredPolicy, evaluation: Evaluation) -> Path | None:
    """Add it to the run and to the report, and return the report, or None if nothing was stored."""
    if stored.entry_steps is not None:
        _tell("A library entry keeps no evaluations, so nothing was stored.")
        return None
    try:
        write_evaluation(stored.path, evaluation, stored.spaces.action_set)
    except InputError as error:
        _tell("%s Nothing was stored, so the report lacks these episodes.", error)
        return None
    from distrl.report.pages import write_report

    try:
        write_report(stored.path)
    except InputError as error:
        _tell("%s The episodes were stored, but the report is out of date.", error)
    return stored.path / REPORT
