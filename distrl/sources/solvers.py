"""Learners that take their own steps, for a task whose steps are cheap."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distrl.core.frames import whitening
from distrl.core.lanes import Lanes, Sampler, collect
from distrl.core.transitions import Transitions
from distrl.learners.fitted_q import fit_q, reward_scale
from distrl.learners.soft_actor_critic import BATCH, SoftActorCritic, draw, lookahead_for
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor, MenuActor
from distrl.policies.exploration import Explorer, leaning
from distrl.policies.regressor import QRegressor

_STEPS_PER_ROUND = 11_200
_STEPS_PER_FIT, _UPDATES_PER_FIT = 5600, 1200
_REMEMBERED_STEPS = 150_000
_STEPS_AT_ONCE = 256
_STEPS_PER_UPDATE = 3
_RATE, _WARM_RATE = 1e-3, 5e-4
_LONGER_HORIZON = 2.5
_MOST_CRITIC_UPDATES = 12_000


@dataclass(frozen=True)
class Snapshot:
    """A policy, and the actor-critic that it came from, if it did, with its discount."""

    policy: Actor
    actor_critic: ActorCritic | None = None
    discount: float | None = None

    def valued_at(
        self, discount: float, steps: Transitions, rng: np.random.Generator
    ) -> ActorCritic | None:
        """The actor-critic, with critics for the discount that a transfer will go on with."""
        if not (self.actor_critic and self.discount) or self.discount == discount:
            return self.actor_critic
        start = deepcopy(self.actor_critic)
        start.critics.layers[-1][...] *= (1 - self.discount) / (1 - discount)
        return with_fitted_critics(start, steps, discount, rng)


class Solver(Protocol):
    """It keeps what it has learned from round to round, each of which has `round_steps`."""

    round_steps: int

    def round(self, steps: int, beats_random: bool) -> tuple[Transitions, Snapshot]:
        """Take about that many steps, never more, and learn from them."""

    def stalled(self) -> None:
        """Told when the latest rounds brought no gain."""

    def move_to(self, world: Lanes | None) -> None:
        """Go on in other lanes. Without any, the solver can travel."""


class MenuSolver:
    """Neural fitted Q-iteration on a growing batch."""

    round_steps = _STEPS_PER_ROUND

    def __init__(
        self, world: Lanes, probe: Transitions, discount: float, rng: np.random.Generator
    ) -> None:
        self._world: Lanes | None = world
        self._action_set = world.action_set
        self._steps, self._discount, self._rng = probe, discount, rng
        frame = whitening(probe.observations, 0.05)
        self._regressor = QRegressor(frame, len(world.action_set), 64, rng)
        self._scale = reward_scale(probe.rewards)
        self._policy = self._fit()

    def round(self, steps: int, beats_random: bool) -> tuple[Transitions, Snapshot]:
        world, rng, taken = self._world, self._rng, []
        assert world
        # Until something beats random, only long random actions can find the goal.
        rates = np.geomspace(0.003, 0.03 if beats_random else 0.5, world.count)
        for length in _pieces(steps // world.count, _STEPS_PER_FIT // world.count):
            guide = leaning(self._policy, self._steps.observations[-5000:], world.count, rng)
            taken.append(collect(world, Explorer(world.action_set, rng, guide, rates), length))
            self._steps = Transitions.concatenate([self._steps, taken[-1]])[-_REMEMBERED_STEPS:]
            self._policy = self._fit()
        return Transitions.concatenate(taken), Snapshot(self._policy)

    def stalled(self) -> None:
        """Its exploration already grows for as long as nothing beats random actions."""

    def move_to(self, world: Lanes | None) -> None:
        self._world = world

    def _fit(self) -> MenuActor:
        action_set = self._action_set
        fit_q(
            self._regressor,
            self._steps,
            action_set,
            self._discount,
            self._scale,
            _UPDATES_PER_FIT,
            self._rng,
        )
        return MenuActor(self._regressor.network(), action_set.menu)


class ActorCriticSolver:
    """Soft actor-critic, which replays every step that it has taken. It may have a `start`."""

    def __init__(
        self,
        world: Lanes,
        probe: Transitions,
        discount: float,
        rng: np.random.Generator,
        start: ActorCritic | None = None,
    ) -> None:
        self.move_to(world)
        self._action_set, self._rng, self._rate = (
            world.action_set,
            rng,
            _WARM_RATE if start else _RATE,
        )
        workload = world.action_set.workload(probe.observations.shape[1])
        self.round_steps = round(_STEPS_PER_ROUND * np.sqrt(workload))
        scale = reward_scale(probe.rewards)
        start = start or ActorCritic.untrained(probe.observations, world.action_set, scale, rng)
        self._trainer = SoftActorCritic(start, discount)
        self._lookahead = lookahead_for(probe)
        self._rows = self._trainer.rows(probe, self._lookahead)
        self._history, self._long_discount = [probe], 1 - (1 - discount) / _LONGER_HORIZON

    def move_to(self, world: Lanes | None) -> None:
        self._sampler = Sampler(world) if world else None

    def stalled(self) -> None:
        """A short horizon makes an ending cheap, so a learner can settle on a rush that ends the
        episode. If episodes still end, it looks further ahead from now on."""
        trainer = self._trainer
        if self._history[-1].terminated.any() and trainer.discount != self._long_discount:
            trainer.discount = self._long_discount
            self._rows = trainer.rows(Transitions.concatenate(self._history), self._lookahead)

    def round(self, steps: int, beats_random: bool) -> tuple[Transitions, Snapshot]:
        trainer, action_set, rng = self._trainer, self._action_set, self._rng
        assert self._sampler
        held, taken, lanes = len(self._rows), [], self._sampler.count
        rows = np.resize(self._rows, (held + steps, self._rows.shape[1]))
        for length in _pieces(steps // lanes, max(1, _STEPS_AT_ONCE // lanes)):
            new = self._sampler.take(
                lambda seen: trainer.learned.explore(seen, action_set, rng), length
            )
            taken.append(new)
            rows[held : (held := held + len(new))] = trainer.rows(new, self._lookahead)
            for _ in range(len(new) // _STEPS_PER_UPDATE):
                trainer.update(draw(rows[:held], BATCH, rng), self._rate, self._rate, rng)
        self._rows = rows[:held]
        learned = deepcopy(trainer.learned)
        self._history.append(Transitions.concatenate(taken))
        return self._history[-1], Snapshot(learned.policy(action_set), learned, trainer.discount)


def with_fitted_critics(
    start: ActorCritic, steps: Transitions, discount: float, rng: np.random.Generator
) -> ActorCritic:
    """The same actor, with critics that have learned its value on those steps."""
    trainer = SoftActorCritic(start, discount)
    rows = trainer.rows(steps)
    for _ in range(min(len(rows) // (2 * _STEPS_PER_UPDATE), _MOST_CRITIC_UPDATES)):
        trainer.update_critics(draw(rows, BATCH, rng), _RATE, rng)
    return trainer.learned


def _pieces(total: int, longest: int) -> Iterator[int]:
    return (min(longest, total - done) for done in range(0, total, longest))
