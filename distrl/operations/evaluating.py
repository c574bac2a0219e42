"""`distrl evaluate`: play a stored policy on fresh episodes, beside a baseline if one is given."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from distrl.core.affine import Affine
from distrl.core.arrays import Array
from distrl.core.endings import Ending
from distrl.core.episodes import BASELINE, History
from distrl.core.errors import InputError, did_you_mean
from distrl.core.memory import Memory
from distrl.core.seeds import draw_seed, generator
from distrl.core.workers import Progress
from distrl.envs.checked import CheckedEnv, Safety
from distrl.envs.description import labels, sensor_names
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.logs.names import listed as in_words
from distrl.logs.names import order_by_name, require_controls_in_order
from distrl.logs.steps import same_step
from distrl.operations.arguments import listed
from distrl.operations.endings import ending_counts, success_rate
from distrl.operations.evaluation_records import POLICY, Circumstances, keep
from distrl.operations.resolve import (
    Resolved,
    guarded,
    looks_like_an_id,
    names_a_file,
    stored_recipe,
)
from distrl.report.evidence import Evidence, control_figures, traces
from distrl.store.evaluations import Evaluation
from distrl.store.journal import REQUEST
from distrl.store.manifests import ENTRY, StoredTask
from distrl.store.policies import StoredPolicy
from distrl.store.tasks import stored_task
from distrl.transfer.episodes import Controller, EpisodeRequest
from distrl.transfer.ledger import Ledger

TrackLike: TypeAlias = Mapping[str, float | str] | str | Sequence[str] | None


def evaluate(
    stored: StoredPolicy,
    task: Resolved | None,
    kwargs: dict[str, Any],
    ending: Ending | None,
    safety: Safety,
    track: TrackLike,
    episodes: int,
    seed: int,
    progress: Progress,
    as_target: bool = False,
    by_bare_name: bool = True,
) -> dict[str, Any]:
    """`by_bare_name` says that an entry was given by its name alone, and not by its folder."""
    folder, pairs = stored.path, _pairs(track)
    if as_target and stored.task.rebuildable:
        raise InputError(
            "--as-target is for a policy whose task cannot be rebuilt, such as one that was "
            f"learned from a log. That of '{stored.name}' can, so leave it out."
        )
    if (rebuilt := task is None) and by_bare_name and not (folder / REQUEST).exists():
        _require_unmistakable(stored)
    task = task or stored_recipe(stored.name, stored.task, folder, kwargs, stored.shelf)
    recipe = guarded(task, safety, ending or task.ending or stored.task.ending)
    if not isinstance(recipe, Recipe):
        raise InputError(f"'{recipe.name}' is a log, and a policy is evaluated on an environment.")
    if stored.options.get("action_filter") and not safety.action_filter:
        raise InputError(
            f"{folder} was made under an action_filter. Evaluate it from Python with the same one, "
            "or with action_filter=lambda action: action to go without."
        )
    circumstances = Circumstances(stored, recipe, rebuilt, as_target, int(seed))
    match = _Match(circumstances, pairs, episodes, progress)
    try:
        patience = stored.options["settings"]["step_timeout"]
        watched(match.play, patience) if recipe.live is None else match.play()
    except BaseException as error:
        # Otherwise, stopping an evaluation that goes badly would take its failures off the record.
        with suppress(InputError):
            if match.spent and keep(stored, match.judged(stopped=True)[1]):
                error.add_note(f"The whole episodes that were played are kept in {folder}.")
        raise
    return match.result()


@dataclass
class _Match:
    """Each controller has a ledger with the same seed, so that their nth episodes start alike."""

    circumstances: Circumstances
    pairs: dict[str, Any]
    episodes: int
    progress: Progress
    ledgers: dict[str, Ledger] = field(default_factory=dict)
    task: StoredTask = field(init=False)
    track: dict[str, float | str] = field(init=False)

    @property
    def spent(self) -> int:
        return sum(ledger.spent for ledger in set(self.ledgers.values()))

    def play(self) -> None:
        stored, recipe = self.circumstances.stored, self.circumstances.recipe
        with recipe.build() as env:
            _require_fit(env, stored)
            self.task = stored_task(recipe, env)
            if self.circumstances.as_target:
                _require_same_step(env.name, self.task, stored)
            self.track = self.task.set_points | _set_points(self.pairs, self.task.sensor_names)
            ours = self.ledgers[POLICY] = self._ledger(env)
            actor = stored.actor.within(ours.memory).behind(_by_name(env, stored, ours.memory))

            def act(seen: Array) -> Array:
                return env.spaces.action_vector(stored.spaces.action(actor.act(seen)))

            controllers: dict[str, Controller] = {POLICY: act}
            if env.safety.baseline:
                self.ledgers[BASELINE] = ours
                if not self.circumstances.kept_baseline:
                    self.ledgers[BASELINE] = self._ledger(env)
                    controllers[BASELINE] = lambda seen: seen[-ours.memory.controls :]
            self.progress("Evaluating", 0, self.episodes)
            with ours.resting():
                # In turns, so that a plant that drifts treats both alike.
                for done in range(self.episodes):
                    for name, controller in controllers.items():
                        self.ledgers[name].play(EpisodeRequest(controller, "measure", name))
                    self.progress("Evaluating", done + 1, self.episodes)

    def _ledger(self, env: CheckedEnv, history: History | None = None) -> Ledger:
        stored, seed = self.circumstances.stored, self.circumstances.seed
        budget = self.episodes * env.time_limit
        ledger = Ledger(env, budget, draw_seed(generator(seed, "evaluate")), history)
        ledger.remember(stored.actor.layout(ledger.memory).length)
        return ledger

    def judged(self, stopped: bool = False) -> tuple[Ledger, Evaluation]:
        """One ledger holds the whole episodes of both, so that one rule says which have failed."""
        history, env = History(), self.ledgers[POLICY].env
        assert env
        for name, ledger in self.ledgers.items():
            for episode, steps in ledger.history:
                if episode.complete:
                    history.add(steps, "measure", name, episode.ending, success=episode.success)
        judge = self._ledger(env, history)
        judge.earlier_steps = self.circumstances.stored.steps
        return judge, self.circumstances.evaluation(judge, self.task, self.track, stopped)

    def result(self) -> dict[str, Any]:
        stored, (judge, evaluation) = self.circumstances.stored, self.judged()
        report = keep(stored, evaluation)
        evidence = Evidence([evaluation], bool(stored.spaces.finite))
        counted = [judge.history.episodes[sample.starts[0][1]] for sample in evidence.samples]
        if len(counted) < self.episodes:
            logging.getLogger("distrl").warning(
                "Identical episodes count as one, so the %d that were played count as %d. The "
                "task's starts do not vary with the seed that reset is given.",
                *(self.episodes, len(counted)),
            )
        returns = [each.outcome.episode_return for each in evaluation.by(POLICY)]
        sides = [evidence.samples, *(comparison.theirs for comparison in evidence.comparisons)]
        ours, *theirs = control_figures(
            list(map(traces, sides)), self.task, judge.action_set, self.track
        )
        baseline = gain = None
        for comparison, figures in zip(evidence.comparisons, theirs, strict=True):
            baseline = {"name": comparison.baseline.name} | comparison.sides[1] | figures
            gain = comparison.gain
        return {
            "path": str(stored.path),
            "target": self.circumstances.recipe.name,
            "mean_return": float(np.mean(returns)),
            "std_return": float(np.std(returns)) if len(counted) > 1 else 0.0,
            "episodes": len(counted),
            "episodes_played": self.episodes,
            "returns": [episode.episode_return for episode in counted],
            "failures": sum(map(judge.failed, counted)),
            "endings": ending_counts(judge, counted),
            "success_rate": success_rate(judge, counted),
            "measuring_steps": self.spent,
            "control_names": self.task.named_controls(len(judge.action_set.controls)),
            **ours,
            "baseline": baseline,
            "gain": gain,
            "stored": report is not None,
            "report": report and str(report),
            "on_target": not evaluation.manifest.conditions,
            **self.circumstances.versions(),
        }


def _pairs(track: TrackLike) -> dict[str, Any]:
    if isinstance(track, Mapping):
        return dict(track)
    pairs = dict[str, Any]()
    for text in listed(track):
        sensor, equals, set_point = (part.strip() for part in str(text).partition("="))
        if not (sensor and equals and set_point):
            raise InputError(f"--track takes SENSOR=SET_POINT, not '{text}'.")
        if pairs.setdefault(sensor, set_point) != set_point:
            raise InputError(f"--track gives '{sensor}' two set points. Give it one.")
    return pairs


def _set_points(pairs: dict[str, Any], names: list[str]) -> dict[str, float | str]:
    found, known = dict[str, float | str](), f"The sensors are {in_words(names)}."
    for sensor, given in pairs.items():
        if sensor not in names:
            hint = did_you_mean(str(sensor), names)
            raise InputError(f"--track names '{sensor}', which is no sensor. {known}{hint}")
        if isinstance(given, str) and given in names:
            if given == sensor:
                raise InputError(f"'{sensor}' cannot be its own set point. {known}")
            found[sensor] = given
            continue
        value = math.nan
        with suppress(ValueError):
            value = float(given) if isinstance(given, str | Real) else value
        if not math.isfinite(value):
            raise InputError(
                f"The set point of '{sensor}' must be a finite number or a sensor, not '{given}'. "
                f"{known}{did_you_mean(str(given), names)}"
            )
        found[sensor] = value
    return found


def _require_fit(env: CheckedEnv, stored: StoredPolicy) -> None:
    learned_on = stored.spaces
    try:
        if env.spaces.sensors != learned_on.sensors:
            raise ValueError(f"it has {env.spaces.sensors} sensors, not {learned_on.sensors}")
        # The discretised actions reach the ends of every control.
        for action in learned_on.action_set.menu:
            env.spaces.action_vector(learned_on.action(action))
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"'{env.name}' does not fit the run's policy: {error}.") from error
    owners = f"'{env.name}'", f"the policy of '{stored.name}'"
    require_controls_in_order(labels(env)["control_names"], stored.task.control_names, owners)


def _require_same_step(name: str, task: StoredTask, stored: StoredPolicy) -> None:
    given, learned = task.step_seconds, stored.task.step_seconds
    if given and learned and not same_step(given, learned, to_learn=True):
        raise InputError(
            f"'{name}' is not the run's target: its step lasts {given:.4g} s, and that of "
            f"'{stored.name}' {learned:.4g} s."
        )


def _by_name(env: CheckedEnv, stored: StoredPolicy, memory: Memory) -> Affine:
    """Puts the task's sensors in the policy's order."""
    owners = f"'{env.name}'", f"the policy of '{stored.name}'"
    order = order_by_name(sensor_names(env), stored.task.sensor_names, owners)[0]
    columns = np.arange(memory.size)
    columns[list(memory.copies_of(tuple(sorted(order))))] = memory.copies_of(tuple(order))
    return Affine.linear(np.eye(memory.size)[:, columns])


def _require_unmistakable(entry: StoredPolicy) -> None:
    if entry.task.runs_code and (names_a_file(entry.name) or looks_like_an_id(entry.name)):
        raise InputError(
            f"'{entry.name}' reads as an id or a file, but the library's entry of that name would "
            f"run its own code, {entry.task.env}. To trust that code, write {ENTRY}{entry.name}. "
            f"To play the entry's policy on the id or the file, add --task {entry.name}."
        )
