"""Stepping the members of a family."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.sampling import Behaviour, collect
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.envs.members import Members
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.policies.actors import Actor, ContinuousActor
from distrl.policies.exploration import Explorer, dithered, uniform

# The share of a member's or a target's steps that are random. The rest follow the policy, which
# reaches the states that matter.
RANDOM_SHARE = 1 / 3
_DITHER, _STRAYING = 0.4, 0.1
# A member has blown up if a sensor gets this many times further than on the nominal task.
BLOWN_UP = 1e4


def straying(policy: Actor, action_set: ActionSet, rng: np.random.Generator) -> Behaviour:
    """The policy, with enough noise to show what its actions do."""
    if isinstance(policy, ContinuousActor):
        return dithered(policy, _DITHER, rng)
    return Explorer(action_set, rng, policy.act, _STRAYING)


def survey(
    members: Sequence[Recipe],
    policy: Actor | None,
    replayed: Array | None,
    steps: int,
    usual: Transitions | None,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[list[Transitions], int]:
    """A worker's job. Returns `steps` steps of each member, and the total number spent.

    The first steps are random. The rest follow `policy`, or the `replayed` actions of a target. The
    nominal task's `usual` steps show whether a member has blown up.
    """

    def work() -> tuple[list[Transitions], int]:
        with Members(members) as copies:
            action_set, random = copies.first.spaces.action_set, round(RANDOM_SHARE * steps)
            later = straying(policy, action_set, rng) if policy else uniform(action_set, rng)
            if replayed is not None:
                actions = cycle(replayed)
                later = lambda seen: np.tile(next(actions), (len(seen), 1))  # noqa: E731
            parts = [
                (collect(copies.parallel(len(members), rng), behaviour, count), count)
                for behaviour, count in (
                    (Explorer(action_set, rng), random),
                    (later, steps - random),
                )
            ]
        return [
            Transitions.concatenate([part[n * count : (n + 1) * count] for part, count in parts])
            for n in range(len(members))
        ], copies.steps

    taken, spent = watched(work, settings.step_timeout)
    for member, own in zip(members, taken, strict=True) if usual else ():
        assert usual
        reached = np.abs(own.next_observations).max(0)
        if (blown := reached > BLOWN_UP * (1 + np.abs(usual.next_observations).max(0))).any():
            raise InputError(
                f"The simulation of '{member.name}' blew up: sensor {blown.argmax()} reached "
                f"{reached[blown.argmax()]:.3g}. Narrow the ranges, or shorten its step."
            )
    return taken, spent
