"""Sample a family's members on the workers, and train its machine on a trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import qmc

from distrl.alignment.source import Source
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.ranges import Ranges
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.core.workers import Progress, Workers, silent
from distrl.envs.actuators import usual_ranges
from distrl.envs.task import Recipe
from distrl.family.calibration import Calibration
from distrl.family.evidence import Evidence
from distrl.family.family import Family
from distrl.family.fitting import USUAL_STEPS, Accuracy, best_member
from distrl.family.machine import FamilyMachine
from distrl.family.survey import RANDOM_SHARE, survey
from distrl.logs.log import Log

_MEMBERS_PER_JOB = 20
_STEPS_PER_MEMBER, _MOST_STEPS_PER_MEMBER = 600, 6000
_HELD_OUT_SHARE = 0.15
# A closer look takes this share of the members and updates, within intervals this much wider.
_CLOSER_SHARE, _CLOSER_WIDTH = 0.4, 3.0
# A small task's machine gets this share of the updates.
_LEAST_EFFORT = 0.5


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
        count = round(share * self.settings.family_members)
        codes = spread_codes(count, len(ranges), self._rng("codes"))
        members = self._surveyed(members_of(recipe, ranges, codes), _STEPS_PER_MEMBER)
        return self._trained(members, codes, round(_HELD_OUT_SHARE * count), share)

    def calibratable(self, recipe: Recipe) -> Source:
        """The source. If it has no parameters to fit, it is given those of its actuators."""
        if self.source.ranges:
            return self.source
        ranges = Ranges(usual_ranges(len(self.source.action_set.controls)))
        family = self.of_ranges(recipe, ranges, _CLOSER_SHARE)
        return replace(self.source, family=family, ranges=ranges)

    def of_tasks(self, tasks: Sequence[Recipe | Log]) -> Family:
        """Their parameters are unknown, so each has a code of its own."""
        recipes = [task for task in tasks if isinstance(task, Recipe)]
        steps = _STEPS_PER_MEMBER * self.settings.family_members // len(tasks)
        members = self._surveyed(recipes, min(steps, _MOST_STEPS_PER_MEMBER))
        members += [task.steps.thinned(steps) for task in tasks if isinstance(task, Log)]
        return self._trained(members, np.eye(len(members)), 0, 1.0)

    def closer(
        self, family: Family, recipe: Recipe, calibration: Calibration, actions: Array
    ) -> Family:
        """The family learned again near a calibration, under the target's own `actions`."""
        low, high = calibration.interval
        centre, count = calibration.fit.code, round(_CLOSER_SHARE * self.settings.family_members)
        low, high = ((centre + _CLOSER_WIDTH * (end - centre)).clip(-1, 1) for end in (low, high))
        codes = low + (high - low) * (1 + spread_codes(count, len(low), self._rng("closer"))) / 2
        steps = round(np.clip(len(actions), USUAL_STEPS, _STEPS_PER_MEMBER) / (1 - RANDOM_SHARE))
        members = self._surveyed(members_of(recipe, calibration.ranges, codes), steps, actions)
        held_out = round(2 * _HELD_OUT_SHARE * count)
        return self._trained(members, codes, held_out, _CLOSER_SHARE, family.machine)

    def _rng(self, *identity: str | int) -> np.random.Generator:
        return generator(self.seed, self.source.name, "family", *identity)

    def _surveyed(
        self, members: Sequence[Recipe], steps: int, replayed: Array | None = None
    ) -> list[Transitions]:
        """With `replayed` actions, every second job plays those."""
        usual, firsts = (
            self.workers.share(self.source.samples),
            range(0, len(members), _MEMBERS_PER_JOB),
        )
        jobs = [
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
        ]
        taken: list[Transitions] = []
        for job in jobs:
            taken += job.result()[0]
            self.spent += job.result()[1]
            self.progress(f"Sampling members of {self.source.name}", len(taken), len(members))
        return taken

    def _trained(
        self,
        members: list[Transitions],
        codes: Array,
        held_out: int,
        share: float,
        start: FamilyMachine | None = None,
    ) -> Family:
        workload = self.source.action_set.workload(self.source.samples.observations.shape[1])
        updates = max(2, round(share * max(workload, _LEAST_EFFORT) * self.settings.family_updates))
        rng = self._rng("train", start is None)
        return self.workers.submit(
            _family, self.source.samples, members, codes, held_out, self.source.action_set,
            updates, start, self.settings.source_samples, rng, trainer=True,
        ).result()  # fmt: skip


def _family(
    nominal: Transitions,
    members: list[Transitions],
    codes: Array,
    held_out: int,
    action_set: ActionSet,
    updates: int,
    start: FamilyMachine | None,
    samples: int,
    rng: np.random.Generator,
) -> Family:
    from distrl.family.training import train_machine

    unseen, seen = np.split(rng.permutation(len(members)), [held_out])
    machine = train_machine(
        [members[index] for index in seen], codes[seen], action_set, updates, rng, start
    )
    fits = [best_member(machine, _as_probed(members[index]), rng) for index in unseen]
    return Family(
        machine,
        Transitions.concatenate(members).sample(samples, rng),
        Evidence.of(machine, nominal, calibrating=False).hidden(),
        Accuracy.of(fits, codes[unseen]),
    )


def _as_probed(steps: Transitions) -> Transitions:
    """As many of a member's steps of each kind as a target's probe has."""
    random, later = round(RANDOM_SHARE * USUAL_STEPS), round(RANDOM_SHARE * len(steps))
    first, second = steps[:random], steps[later : later + USUAL_STEPS - random]
    return Transitions.concatenate([first.closed(), second.closed()])
