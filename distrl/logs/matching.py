"""A log in the terms of another task: at its step, and with its sensors in its order."""

from collections.abc import Sequence
from dataclasses import replace

from distrl.core.errors import InputError
from distrl.core.transitions import Transitions
from distrl.logs.log import Log
from distrl.logs.names import certain_order
from distrl.logs.steps import ResamplingError, same_step, spaces_of


def at_step(log: Log, step: float | None, task: str, discrete: bool, rewarded: bool) -> Log:
    """The log at the `step` of `task`, where both are known.

    `discrete` says whether the task's actions are, and `rewarded` whether rewards are needed.
    """
    if not (step and log.step_length and log.resampled):
        return log
    if same_step(log.step_length, step, to_learn=rewarded):
        return log
    discrete = discrete and bool(log.spaces.logged_values)
    try:
        steps, kept = log.resampled(step, discrete, rewarded)
    except ResamplingError as error:
        raise InputError(
            f"A step of {log.file} lasts {log.step_length:.4g} s, and one of '{task}' lasts "
            f"{step:.4g} s. {error}"
        ) from error
    note = f"Its steps of {log.step_length:.4g} s were resampled to the {step:.4g} s of '{task}'."
    return replace(
        log,
        steps=steps,
        spaces=spaces_of(steps, discrete),
        step_length=step,
        rewarded=log.rewarded and kept,
        notes=[*log.notes, note],
    )


def in_order(log: Log, sensors: Sequence[str], actions: Sequence[str], task: str) -> Log:
    """The log with the `sensors` and `actions` of `task`. Where the counts differ, none move."""

    def order(given: Sequence[str], wanted: Sequence[str]) -> list[int]:
        if len(given) != len(wanted):
            return list(range(len(given)))
        return certain_order(given, wanted, (log.file, f"'{task}'"))

    seen, acted = order(log.sensor_names, sensors), order(log.action_names, actions)
    steps, spaces = with_sensors(log.steps, seen), log.spaces
    if seen == sorted(seen) and acted == sorted(acted):
        return log
    if acted != sorted(acted):
        steps = replace(steps, actions=steps.actions.take(acted, axis=1))
        spaces = spaces_of(steps, bool(spaces.logged_values))
    return replace(
        log,
        steps=steps,
        spaces=spaces,
        sensor_names=[log.sensor_names[index] for index in seen],
        action_names=[log.action_names[index] for index in acted],
        resampled=None,
    )


def with_sensors(steps: Transitions, order: Sequence[int]) -> Transitions:
    return replace(
        steps,
        observations=steps.observations.take(order, axis=1),
        next_observations=steps.next_observations.take(order, axis=1),
    )
