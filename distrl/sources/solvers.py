"""Learners that take their own steps, for a task whose steps are cheap."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distrl.agents.fitted_q import fit_q, reward_scale
from distrl.agents.soft_actor_critic import BATCH, SoftActorCritic, draw, lookahead_for
from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, whitening
from distrl.core.arrays import Array
from distrl.core.seeds import draw_seed, generator
from distrl.core.transitions import Transitions
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor, DiscreteActor
from distrl.policies.exploration import Explorer, leaning
from distrl.policies.regressor import QRegressor
from distrl.sources.fleet import Fleet

_STEPS_PER_ROUND = 11_200
_STEPS_PER_FIT, _UPDATES_PER_FIT = 5600, 1200
_REMEMBERED_STEPS = 150_000
_WIDTH = 64
_STEPS_AT_ONCE = 256
_STEPS_PER_UPDATE = 3
# Where nothing ends them, episodes are cut at the longer of some steps and a share of all so far.
# A poor policy soon strays, and would otherwise mostly learn to make the best of being astray.
_FIRST_EPISODES, _EPISODE_SHARE = 100, 0.005
_RATE, _WARM_RATE = 1e-3, 5e-4
_LONGER_HORIZON = 2.5
_MOST_CRITIC_UPDATES = 12_000


@dataclass(frozen=True)
class Trend:
    """Whether any round has beaten random actions, and whether the latest brought no gain."""

    beats_random: bool = False
    stalled: bool = False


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


@dataclass(frozen=True)
class DiscreteSolver:
    """Neural fitted Q-iteration on a growing batch. It is data, and each round makes a new one.

    Attributes:
        scaling, parameters: those of its regressor.
        scale: of the rewards.
    """

    scaling: Affine
    parameters: Array
    scale: float
    discount: float

    @classmethod
    def begin(
        cls, probe: Transitions, action_set: ActionSet, discount: float, rng: np.random.Generator
    ) -> "DiscreteSolver":
        regressor = QRegressor(whitening(probe.observations, 0.05), len(action_set), _WIDTH, rng)
        scale = reward_scale(probe.rewards)
        fit_q(regressor, probe, action_set, discount, scale, _UPDATES_PER_FIT, rng)
        return cls(regressor.scaling, regressor.parameters, scale, discount)

    def round_steps(self, action_set: ActionSet) -> int:
        return _STEPS_PER_ROUND

    def snapshot(self, action_set: ActionSet) -> Snapshot:
        return Snapshot(DiscreteActor(self._regressor(action_set).network(), action_set.menu))

    def round(
        self,
        fleet: Fleet,
        history: Transitions,
        steps: int,
        trend: Trend,
        rng: np.random.Generator,
    ) -> tuple[Transitions, "DiscreteSolver"]:
        """Take about that many steps, never more, and learn from them and the `history`."""
        action_set, taken = fleet.action_set, []
        regressor = self._regressor(action_set)
        # Until something beats random, only long random actions can find the goal.
        rates = np.geomspace(0.003, 0.03 if trend.beats_random else 0.5, fleet.count)
        for length in _pieces(steps // fleet.count, _STEPS_PER_FIT // fleet.count):
            policy = DiscreteActor(regressor.network(), action_set.menu)
            guide = leaning(policy, history.observations[-5000:], fleet.count, rng)
            explorer = Explorer(action_set, generator(draw_seed(rng)), guide, rates)
            taken.append(fleet.collect(explorer, length, rng))
            history = Transitions.concatenate([history[-_REMEMBERED_STEPS:], taken[-1]])
            fit_q(regressor, history, action_set, self.discount, self.scale, _UPDATES_PER_FIT, rng)
        return Transitions.concatenate(taken), replace(self, parameters=regressor.parameters)

    def _regressor(self, action_set: ActionSet) -> QRegressor:
        regressor = QRegressor(self.scaling, len(action_set), _WIDTH, generator(0))
        regressor.parameters[:] = self.parameters
        return regressor


@dataclass(frozen=True)
class ActorCriticSolver:
    """Soft actor-critic, which replays every step. It is data, and each round makes a new one.

    A short horizon makes an ending cheap, so a learner can settle on a rush that ends the episode.
    If it stalls while episodes still end, it goes on with the `long_discount`.
    """

    learned: ActorCritic
    rate: float
    lookahead: int
    discount: float
    long_discount: float

    @classmethod
    def begin(
        cls,
        probe: Transitions,
        action_set: ActionSet,
        discount: float,
        rng: np.random.Generator,
        start: ActorCritic | None = None,
    ) -> "ActorCriticSolver":
        scale, rate = reward_scale(probe.rewards), _WARM_RATE if start else _RATE
        start = start or ActorCritic.untrained(probe.observations, action_set, scale, rng)
        long_discount = 1 - (1 - discount) / _LONGER_HORIZON
        return cls(start, rate, lookahead_for(probe), discount, long_discount)

    def round_steps(self, action_set: ActionSet) -> int:
        sensors = len(self.learned.scaling.matrix)
        return round(_STEPS_PER_ROUND * np.sqrt(action_set.workload(sensors)))

    def snapshot(self, action_set: ActionSet) -> Snapshot:
        return Snapshot(self.learned.policy(action_set), self.learned, self.discount)

    def round(
        self,
        fleet: Fleet,
        history: Transitions,
        steps: int,
        trend: Trend,
        rng: np.random.Generator,
    ) -> tuple[Transitions, "ActorCriticSolver"]:
        """Take about that many steps, never more, and learn from them and the `history`."""
        rushes = trend.stalled and history.terminated[-self.round_steps(fleet.action_set) :].any()
        trainer = SoftActorCritic(self.learned, self.long_discount if rushes else self.discount)
        rows, held, taken = trainer.rows(history, self.lookahead), len(history), []
        rows = np.resize(rows, (held + steps, rows.shape[1]))
        at_once, endless = max(1, _STEPS_AT_ONCE // fleet.count), not history.terminated.any()
        longest = max(_FIRST_EPISODES, round(_EPISODE_SHARE * len(history)))
        for piece, length in enumerate(_pieces(steps // fleet.count, at_once)):
            if piece == 0 or (endless and piece % math.ceil(longest / at_once) == 0):
                fleet.restart(rng)
            own = generator(draw_seed(rng))
            explore = partial(trainer.learned.explore, action_set=fleet.action_set, rng=own)
            sampled = fleet.take(explore, length)
            for _ in range(length * fleet.count // _STEPS_PER_UPDATE):
                trainer.update(draw(rows[:held], BATCH, rng), self.rate, self.rate, rng)
            taken.append(new := sampled())
            rows[held : (held := held + len(new))] = trainer.rows(new, self.lookahead)
        following = replace(self, learned=trainer.learned, discount=trainer.discount)
        return Transitions.concatenate(taken), following


Solver = DiscreteSolver | ActorCriticSolver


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
