"""`add --vary` and `add --family`: which members a family has, and making a source into one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from distrl.alignment.source import Source
from distrl.alignment.unchanged import same_shape
from distrl.core.errors import InputError
from distrl.core.ranges import Ranges
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.core.workers import Progress, Workers
from distrl.envs.actuators import has_actuators, usual_ranges
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.logs.log import Log
from distrl.logs.names import certain_order, require_controls_in_order
from distrl.operations.data import conformed, named
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import Resolved
from distrl.sources.discovery import Found, actuator_ranges, find_parameters
from distrl.sources.retraining import train_in
from distrl.sources.study import Study, check_ends, members_of, spread_codes
from distrl.store.manifests import EntryManifest

ACTUATORS = "actuators"
MAX_MEMBERS = 2000
_PARALLEL_ENVS = 24
# The policy goes on learning across the members for this share of `source_steps`, on a large task.
_STURDINESS_SHARE = 0.3


def can_simulate(manifest: EntryManifest) -> bool:
    """Whether the entry's simulator can be built, and has parameters or actuators to fit."""
    space = Spaces.from_description(manifest.task.spaces).action_space
    return manifest.task.rebuildable and bool(
        manifest.vary or manifest.parameters or has_actuators(space)
    )


def can_be_varied(task: Inspected) -> bool:
    """Whether distrl may build other versions of it. A live or guarded task is someone's plant."""
    return isinstance(task.task, Recipe) and not (task.live or task.task.safety)


def was_simulated(manifest: EntryManifest) -> bool:
    """Whether the entry is known to come from a simulator. One that a run or a rig made may also
    hold a task that can be built, but stepping that would drive someone's plant."""
    solved_on_copies = manifest.format_version == 2 and manifest.evaluation_steps
    return bool(manifest.family_steps or solved_on_copies)


def with_machine(
    study: Study, task: Inspected | None, steps: Transitions, most_steps: int, fixed: Sequence[str]
) -> Source:
    """The source with the machine of the family that is found in its simulator.

    Where the task cannot be varied, a machine of its own `steps` stands in for the simulator.
    """
    source = study.source
    if source.table or not (task and can_be_varied(task)):
        actuators = actuator_ranges(source.action_set) if source.action_set.continuous else {}
        found = Found(Ranges(actuators))
        return replace(source, family=study.of_steps(steps, found), ranges=found.ranges)
    recipe = task.task
    assert isinstance(recipe, Recipe)
    found = study.workers.submit(find_parameters, recipe, fixed, study.settings).result()
    return replace(source, family=study.of_found(recipe, found, most_steps), ranges=found.ranges)


@dataclass(frozen=True)
class FamilyPlan:
    """Either `ranges` of the `nominal` task's arguments, or a list of `tasks`."""

    nominal: Resolved
    ranges: Ranges
    tasks: Sequence[Resolved] = ()

    @classmethod
    def of_ranges(cls, task: Inspected, vary: Mapping[str, Any]) -> "FamilyPlan | None":
        """`vary` overrides the task file's own."""
        recipe = task.task
        if not (given := dict((recipe.vary if isinstance(recipe, Recipe) else {}), **vary)):
            return None
        if not can_be_varied(task):
            raise InputError(
                f"--vary needs a simulator that distrl can build, and '{task.name}' is a log or a "
                "rig. Several logs make a family with --family."
            )
        if given.get(ACTUATORS) is True:
            del given[ACTUATORS]
            given = usual_ranges(task.outline.action_set) | given
        return cls(recipe, Ranges.checked(given))

    @staticmethod
    def check_count(tasks: int) -> None:
        if not 2 <= tasks <= MAX_MEMBERS:
            raise InputError(f"--family takes 2 to {MAX_MEMBERS:,} tasks, not {tasks:,}.")

    @classmethod
    def of_tasks(cls, tasks: Sequence[Inspected]) -> "FamilyPlan":
        nominal, members = tasks[0], list[Resolved]()
        for task in tasks:
            if task.live or (
                isinstance(task.task, Recipe) and (task.task.safety or task.task.vary)
            ):
                raise InputError(
                    f"--family takes simulators and logs, and '{task.name}' is a rig or has `vary`."
                )
            member, shape = task.task, task.outline
            nominal = named(nominal, shape.sensor_names)
            if isinstance(member, Log):
                member = conformed(member, nominal, rewarded=True)
                shape = replace(shape, action_set=member.spaces.action_set)
            if not same_shape(shape, nominal.outline):
                raise InputError(
                    f"The members of a family need the same sensors and actions, and those of "
                    f"'{task.name}' differ from those of '{nominal.name}'."
                )
            if isinstance(member, Recipe):
                names = shape.sensor_names, nominal.described.sensor_names
                controls = task.described.control_names, nominal.described.control_names
                owners = f"'{task.name}'", f"'{nominal.name}'"
                require_controls_in_order(*controls, owners)
                order = certain_order(*names, owners)
                if order != sorted(order):
                    raise InputError(
                        f"The simulator '{task.name}' has the sensors of '{nominal.name}' in "
                        "another order. Give them the same order."
                    )
            members.append(member)
        return cls(nominal.task, Ranges(), members)

    def check(self, settings: Settings, workers: Workers) -> None:
        if self.ranges:
            workers.submit(check_ends, self.nominal, self.ranges, settings).result()

    def apply(
        self, source: Source, settings: Settings, seed: int, workers: Workers, progress: Progress
    ) -> tuple[Source, dict[str, Any], int]:
        """The source with a sturdy policy and a machine, its figures, and the steps taken."""
        rng, nominal = generator(seed, source.name, "sturdy"), self.nominal
        chosen = [task for task in self.tasks if isinstance(task, Recipe)]
        chosen = [chosen[index] for index in rng.permutation(len(chosen))[:_PARALLEL_ENVS]]
        if isinstance(nominal, Recipe) and self.ranges:
            chosen = members_of(
                nominal, self.ranges, spread_codes(_PARALLEL_ENVS, len(self.ranges), rng)
            )
        figures: dict[str, Any] = {"members": len(self.tasks) or settings.members()}
        spent = 0
        if chosen:
            size = source.action_set.workload(len(source.sensor_names)) ** 0.5
            steps = round(_STURDINESS_SHARE * size * settings.source_steps)
            trained = workers.submit(
                train_in, chosen, source, steps, settings, *rng.spawn(1)
            ).result()
            critics = trained.best.valued_at(settings.discount, source.samples, rng)
            source = replace(source, policy=trained.best.policy, actor_critic=critics)
            figures["member_returns"], spent = trained.outcomes.returns.tolist(), trained.spent
            figures["mean_return"] = float(trained.outcomes.returns.mean())
            figures["success_rate"] = trained.outcomes.success_rate
        study = Study(source, settings, seed, workers, progress)
        if isinstance(nominal, Recipe) and self.ranges:
            family = study.of_ranges(nominal, self.ranges)
        else:
            family = study.of_tasks(self.tasks)
        return (
            replace(source, family=family, ranges=self.ranges, declared=True),
            figures,
            spent + study.spent,
        )
