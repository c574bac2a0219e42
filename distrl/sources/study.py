"""Sample a family's members on the workers, and train its machine on a trainer."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np
from scipy.stats import qmc

from distrl.alignment.source import Source
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.progress import gathered, under_way
from distrl.core.ranges import Ranges
from distrl.core.seeds import generator
from distrl.core.settings import MEMBERS_PER_WORKER, Settings
from distrl.core.transitions import Transitions
from distrl.core.workers import Progress, Result, Workers, silent
from distrl.dynamics.calibration import Calibration
from distrl.dynamics.family import Family, short_runs
from distrl.dynamics.fitting import USUAL_STEPS, Accuracy, best_member
from distrl.dynamics.inference import Evidence
from distrl.dynamics.machine import Machine
from distrl.dynamics.training import train_family
from distrl.envs.actuators import usual_ranges
from distrl.envs.task import Recipe
from distrl.logs.log import Log
from distrl.policies.actors import Actor
from distrl.sources.discovery import Found
from distrl.sources.stand_in import member_steps, own_family, shifted
from distrl.sources.survey import RANDOM_SHARE, survey
from distrl.sources.switching import PARALLEL_ENVS, STEPS_PER_MEMBER, switching_survey

_MEMBERS_PER_JOB = 20
_FEWEST_STEPS_PER_MEMBER, _STEPS_PER_MEMBER, _MOST_STEPS_PER_MEMBER = 100, 600, 6000
_HELD_OUT_SHARE = 0.15
# A closer look takes this share of the members and updates, within intervals this much wider.
_CLOSER_SHARE, _CLOSER_WIDTH = 0.4, 3.0
# A small task's machine gets this share of the updates.
_LEAST_EFFORT = 0.5
# Members that switch within episodes are sampled in at least so many jobs, and so many others are
# held out.
_SWITCHING_JOBS, _HELD_OUT_BESIDE_THEM = 8, 20
# The samples that a family keeps are runs of this length.
_RUN = 16
# A machine is not trained past this many updates for each of its steps.
_MOST_UPDATES_PER_STEP = 0.25
# The share of the updates that goes to a machine that stands in for a simulator.
_STAND_IN_SHARE = 0.4


@dataclass(frozen=True)
class _Sampled:
    """Ordered steps to train on, each with its member's code; and whole members to test on."""

    steps: Transitions
    codes: Array
    held_out: Sequence[tuple[Transitions, Array]] = ()

    @classmethod
    def of(cls, members: Sequence[Transitions], codes: Array, held_out: int) -> "_Sampled":
        seen, unseen = members[held_out:], zip(members[:held_out], codes, strict=False)
        rows = codes[held_out:].astype(np.float32).repeat([len(m) for m in seen], axis=0)
        return cls(Transitions.concatenate(seen), rows, list(unseen))


def spread_codes(count: int, size: int, rng: np.random.Generator) -> Array:
    return 2 * qmc.LatinHypercube(size, seed=rng).random(count) - 1


def members_of(recipe: Recipe, ranges: Ranges, codes: Array) -> list[Recipe]:
    return [recipe.member(ranges.values(code)) for code in codes]


def check_ends(recipe: Recipe, ranges: Ranges, settings: Settings) -> None:
    """A worker's job: try the ends of the ranges, so that a bad one is refused before long work."""
    rng, axes = generator(0, "ends"), np.vstack([np.eye(len(ranges)), np.ones(len(ranges))])
    members = members_of(recipe, ranges, np.vstack([axes, -axes]))
    (usual,), _ = survey([recipe], None, None, USUAL_STEPS, None, settings, rng)
    survey(members, None, None, USUAL_STEPS, usual, settings, rng)


@dataclass
class Study:
    """The source's policy drives the members, and `spent` counts their steps."""

    source: Source
    settings: Settings
    seed: int
    workers: Workers
    progress: Progress = silent
    spent: int = 0

    def of_ranges(self, recipe: Recipe, ranges: Ranges, share: float = 1.0) -> Family:
        count = round(share * self.settings.members())
        codes = spread_codes(count, len(ranges), self._rng("codes"))
        members = self._surveyed(members_of(recipe, ranges, codes), _STEPS_PER_MEMBER)
        return self._trained(_Sampled.of(members, codes, round(_HELD_OUT_SHARE * count)), share)

    def of_found(self, recipe: Recipe, found: Found, most_steps: int) -> Family:
        """A slow simulator was given few steps to be solved in, and is not asked for more now."""
        count, self.spent = self.settings.members(), self.spent + found.steps
        steps = int(np.clip(most_steps // count, _FEWEST_STEPS_PER_MEMBER, _STEPS_PER_MEMBER))
        held_out = _HELD_OUT_BESIDE_THEM if found.in_a_model else round(_HELD_OUT_SHARE * count)
        held_out *= bool(found.ranges)
        tested = self._found_members(recipe, found, held_out, USUAL_STEPS, "held out")
        if found.in_a_model:
            sampled = self._switched(recipe, found, count * steps)
        else:
            members = self._found_members(recipe, found, count, steps, "codes")
            sampled = _Sampled.of([m for m, _ in members], np.array([c for _, c in members]), 0)
        return self._trained(replace(sampled, held_out=tested), 1.0, nominal=found.nominal)

    def of_steps(self, steps: Transitions, found: Found) -> Family:
        """For a task that cannot be varied. `found` holds its actuators' ranges, if it has any."""
        rng, updates = self._rng("samples"), self._updates(_STAND_IN_SHARE)
        given = (
            steps,
            self.source.action_set,
            max(2, min(updates, len(steps))),
            self._rng("stand in"),
        )
        own = self._training(own_family, *given)
        if found.ranges:
            members = own.machine, steps, found, self.settings.members(), self._rng("members")
            with under_way(self.progress, f"Making members of {self.source.name}"):
                sampled = self.workers.submit(_stand_in_members, *members).result()
            own = self._trained(sampled, 1 - _STAND_IN_SHARE, nominal=found.nominal)
        return replace(own, samples=short_runs(steps, 2 * self.settings.source_samples, _RUN, rng))

    def calibratable(self, recipe: Recipe) -> Source:
        """The source. If it has no parameters to fit, it is given those of its actuators."""
        if self.source.ranges:
            return self.source
        ranges = Ranges(usual_ranges(self.source.action_set))
        family = self.of_ranges(recipe, ranges, _CLOSER_SHARE)
        return replace(self.source, family=family, ranges=ranges)

    def of_tasks(self, tasks: Sequence[Recipe | Log]) -> Family:
        """Their parameters are unknown, so each has a code of its own."""
        recipes = [task for task in tasks if isinstance(task, Recipe)]
        steps = _STEPS_PER_MEMBER * self.settings.members() // len(tasks)
        members = self._surveyed(recipes, min(steps, _MOST_STEPS_PER_MEMBER))
        members += [task.steps.thinned(steps) for task in tasks if isinstance(task, Log)]
        return self._trained(_Sampled.of(members, np.eye(len(members)), 0), 1.0)

    def closer(
        self, family: Family, recipe: Recipe, calibration: Calibration, actions: Array
    ) -> Family:
        """The family learned again near a calibration, under the target's own `actions`."""
        low, high = calibration.interval
        centre, count = calibration.fit.code, round(_CLOSER_SHARE * self.settings.members())
        low, high = ((centre + _CLOSER_WIDTH * (end - centre)).clip(-1, 1) for end in (low, high))
        codes = low + (high - low) * (1 + spread_codes(count, len(low), self._rng("closer"))) / 2
        steps = round(np.clip(len(actions), USUAL_STEPS, _STEPS_PER_MEMBER) / (1 - RANDOM_SHARE))
        members = self._surveyed(members_of(recipe, calibration.ranges, codes), steps, actions)
        held_out = round(2 * _HELD_OUT_SHARE * count)
        return self._trained(_Sampled.of(members, codes, held_out), _CLOSER_SHARE, family.machine)

    def _updates(self, share: float) -> int:
        workload = self.source.action_set.workload(len(self.source.sensor_names))
        return round(share * max(workload, _LEAST_EFFORT) * self.settings.family_updates)

    def _rng(self, *identity: str | int) -> np.random.Generator:
        return generator(self.seed, self.source.name, "family", *identity)

    def _found_members(
        self, recipe: Recipe, found: Found, count: int, steps: int, purpose: str
    ) -> list[tuple[Transitions, Array]]:
        """Nobody vouched for these members, so a job with one that fails samples milder ones."""
        codes = found.codes(count, self._rng(purpose))
        usual, batches = self.workers.share(self.source.samples), range(0, count, _MEMBERS_PER_JOB)
        jobs = (
            self.workers.submit(
                _sound_members, recipe, found, codes[first : first + _MEMBERS_PER_JOB],
                self.source.policy, steps, usual, self.settings, self._rng(purpose, first),
            )
            for first in batches
        )  # fmt: skip
        return self._members(jobs, count)

    def _switched(self, recipe: Recipe, found: Found, steps: int) -> _Sampled:
        count = max(_SWITCHING_JOBS, self.settings.members() // MEMBERS_PER_WORKER)
        given = recipe, found, self.source.policy, steps // (count * PARALLEL_ENVS), self.settings
        jobs = (
            self.workers.submit(switching_survey, *given, self._rng("switching", number))
            for number in range(count)
        )
        parts, codes, spent = zip(*gathered(jobs, self.progress, self._label, count), strict=True)
        self.spent += sum(spent)
        return _Sampled(Transitions.concatenate(parts), np.vstack(codes))

    def _surveyed(
        self, members: Sequence[Recipe], steps: int, replayed: Array | None = None
    ) -> list[Transitions]:
        """With `replayed` actions, every second job plays those."""
        usual, firsts = (
            self.workers.share(self.source.samples),
            range(0, len(members), _MEMBERS_PER_JOB),
        )
        jobs = (
            self.workers.submit(
                survey,
                members[first : first + _MEMBERS_PER_JOB],
                self.source.policy,
                None if number % 2 else replayed,
                steps,
                usual,
                self.settings,
                self._rng("survey", first, replayed is None),
            )
            for number, first in enumerate(firsts)
        )
        return self._members(jobs, len(members))

    @property
    def _label(self) -> str:
        return f"Sampling members of {self.source.name}"

    def _members(
        self, jobs: Iterable[Future[tuple[list[Result], int]]], count: int
    ) -> list[Result]:
        results = gathered(jobs, self.progress, self._label, count, _MEMBERS_PER_JOB)
        self.spent += sum(spent for _, spent in results)
        return [member for members, _ in results for member in members]

    def _training(self, train: Callable[..., Family], *args: Any) -> Family:
        with under_way(self.progress, f"Training the dynamics model of {self.source.name}"):
            return self.workers.submit(train, *args, trainer=True).result()

    def _trained(
        self,
        sampled: _Sampled,
        share: float,
        start: Machine | None = None,
        nominal: Array | None = None,
    ) -> Family:
        source, rng = self.source, self._rng("train", start is None)
        updates = min(self._updates(share), _MOST_UPDATES_PER_STEP * len(sampled.steps))
        return self._training(
            _family, sampled, source.probe if nominal is None else nominal, source.action_set,
            max(2, round(updates)), start, 2 * self.settings.source_samples, rng,
        )  # fmt: skip


def _stand_in_members(
    machine: Machine, steps: Transitions, found: Found, count: int, rng: np.random.Generator
) -> _Sampled:
    # Nothing else varies, so every member's actuators may differ.
    codes, tested = found.codes(2 * count, rng, 2.0), found.codes(_HELD_OUT_BESIDE_THEM, rng, 2.0)
    beyond = shifted(steps, rng)
    beyond = beyond[~machine.ends(beyond.observations)] or steps
    members = [
        member_steps(machine, states, found.ranges, code, STEPS_PER_MEMBER, rng)
        for code, states in zip(codes, cycle([steps, steps, beyond]))
    ]
    held_out = [
        member_steps(machine, steps, found.ranges, c, USUAL_STEPS, rng, True) for c in tested
    ]
    return replace(
        _Sampled.of(members, codes, 0), held_out=list(zip(held_out, tested, strict=True))
    )


def _sound_members(
    recipe: Recipe,
    found: Found,
    codes: Array,
    policy: Actor,
    steps: int,
    usual: Transitions,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[list[tuple[Transitions, Array]], int]:
    *milder, nominal = (
        found.nominal + share * (codes - found.nominal) for share in (1, 0.5, 0.2, 0)
    )
    for tried in milder:
        with suppress(InputError):
            members = members_of(recipe, found.ranges, tried)
            taken, spent = survey(members, policy, None, steps, usual, settings, rng)
            return list(zip(taken, tried, strict=True)), spent
    taken, spent = survey([recipe] * len(codes), policy, None, steps, None, settings, rng)
    return list(zip(taken, nominal, strict=True)), spent


def _family(
    sampled: _Sampled,
    nominal: Transitions | Array,
    action_set: ActionSet,
    updates: int,
    start: Machine | None,
    samples: int,
    rng: np.random.Generator,
) -> Family:
    """A trainer's job. The source itself is known by its code, or else by some of its steps."""
    steps, codes = sampled.steps, sampled.codes
    first = start or Machine.untrained(steps, action_set, codes.shape[1], rng)
    machine = train_family(first, steps, codes, updates, rng, gently=start is not None)
    if isinstance(nominal, Transitions):
        machine = replace(machine, hidden=Evidence.of(machine, nominal).hidden())
    elif nominal.size:
        machine = replace(machine, hidden=machine.hidden_of(nominal))
    fits = [best_member(machine, _as_probed(member), rng) for member, _ in sampled.held_out]
    accuracy = Accuracy.of(fits, np.array([code for _, code in sampled.held_out]))
    return Family(machine, short_runs(steps, samples, _RUN, rng), accuracy)


def _as_probed(steps: Transitions) -> Transitions:
    """As many of a member's steps of each kind as a target's probe has."""
    random, later = round(RANDOM_SHARE * USUAL_STEPS), round(RANDOM_SHARE * len(steps))
    first, second = steps[:random], steps[later : later + USUAL_STEPS - random]
    return Transitions.concatenate([first.closed(), second.closed()])
