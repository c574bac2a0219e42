"""A simulator's copies, in this process or shared out among samplers.

Every share calls a behaviour on all environments, with zeros for the other shares'. Each then
meets the same arithmetic and the same random numbers, however many shares there are.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import methodcaller

import numpy as np

from distrl.core.arrays import Array
from distrl.core.clocks import Clocks
from distrl.core.endings import EndingRule
from distrl.core.sampling import Behaviour, Sampler
from distrl.core.seeds import draw_seed, generator
from distrl.core.transitions import Transitions
from distrl.core.workers import Crew, Samplers
from distrl.envs.checked import CheckedEnv
from distrl.envs.parallel import Copies, LearningEnvs
from distrl.policies.exploration import uniform

PARALLEL_ENVS = 8


class Share:
    """The part at `place` among so many `shares` of whatever environments are asked for."""

    def __init__(self, copies: Copies, place: int = 0, shares: int = 1) -> None:
        self._copies, self._place, self._shares = copies, place, shares

    def restart(self, count: int, seed: int) -> None:
        self._count, self._own = count, self._of(count)
        self._sampler = Sampler(self._parallel(self._own, seed))

    def take(self, behaviour: Behaviour, steps_per_env: int) -> Transitions:
        return self._sampler.take(
            partial(_among_all, behaviour, self._count, self._own), steps_per_env
        )

    def play(self, behaviour: Behaviour | None, count: int, seed: int) -> tuple[Array, int]:
        """(environments, 4): the `Outcomes` of one whole episode in each; and the steps taken."""
        if not (own := self._of(count)).size:
            return np.zeros((0, 4)), 0
        world, env_ids, steps = self._parallel(own, seed), np.arange(len(own)), 0
        behaviour = behaviour or uniform(world.action_set, generator(seed, "random"))
        observations, returns = world.reset(env_ids), np.zeros((len(own), 4))
        left, rule = self._copies.first.time_limit, self._copies.rule
        missed = 0 if self._copies.first.ending == "goal" else np.nan
        while env_ids.size:
            actions = _among_all(behaviour, count, own[env_ids], observations)
            observations, rewards, terminated, truncated = world.step(env_ids, actions)
            left -= 1
            returns[env_ids, 0] += world.own_rewards
            returns[env_ids, 1] += rewards - world.failed * rule.step_cost * left
            running, steps = ~(terminated | truncated), steps + len(env_ids)
            if not running.all():
                returns[env_ids, 2] = world.successes()
                returns[env_ids, 3] = np.where(terminated & ~world.failed, 1, missed)
            env_ids, observations = env_ids[running], observations[running]
        return returns, steps

    def price(self, rule: EndingRule) -> None:
        self._copies.rule = rule

    def close(self) -> None:
        self._copies.close()

    def _of(self, count: int) -> Array:
        return np.array_split(np.arange(count), self._shares)[self._place]

    def _parallel(self, own: Array, seed: int) -> LearningEnvs:
        rng = generator(seed, "lanes")
        # Each environment draws one seed, so those of the earlier shares are passed over.
        for _ in range(own[0]):
            draw_seed(rng)
        return self._copies.parallel(len(own), rng)


def _among_all(behaviour: Behaviour, count: int, env_ids: Array, observations: Array) -> Array:
    if len(env_ids) == count:
        return behaviour(observations)
    everything = np.zeros((count, observations.shape[1]))
    everything[env_ids] = observations
    return behaviour(everything)[env_ids]


class Fleet:
    """It samples `count` environments: these `copies`, unless a `crew` of samplers holds them.

    A behaviour may be copied to the samplers. One that has a state or a generator must therefore
    serve one call alone.
    """

    def __init__(
        self, copies: Copies, count: int = PARALLEL_ENVS, crew: Crew | None = None
    ) -> None:
        self.count = count
        self._crew: Crew = crew or partial(_at_once, Share(copies))
        self.action_set, self.time_limit = copies.first.spaces.action_set, copies.first.time_limit
        self._ending = copies.first.ending

    def price_failures(self, steps: Transitions, discount: float) -> None:
        """From now on, price failures by what these steps of the task show."""
        rule = EndingRule.of(steps, self.action_set, self._ending, discount, self.time_limit)
        self._crew(methodcaller("price", rule))()

    def restart(self, rng: np.random.Generator) -> None:
        """Start a new episode in each environment."""
        self._crew(methodcaller("restart", self.count, draw_seed(rng)))()

    def take(self, behaviour: Behaviour, steps_per_env: int) -> Callable[[], Transitions]:
        """Go on with those episodes. The result waits for the steps, so the caller can learn while
        samplers take them."""
        parts = self._crew(methodcaller("take", behaviour, steps_per_env))
        return lambda: Transitions.concatenate(parts())

    def collect(
        self, behaviour: Behaviour, steps_per_env: int, rng: np.random.Generator
    ) -> Transitions:
        """Sample from new episodes."""
        self.restart(rng)
        return self.take(behaviour, steps_per_env)()

    def play(
        self, behaviour: Behaviour | None, episodes: int, rng: np.random.Generator
    ) -> tuple[Array, int]:
        """As `Share.play`. Without a behaviour the actions are random."""
        parts = self._crew(methodcaller("play", behaviour, episodes, draw_seed(rng)))()
        return np.concatenate([returns for returns, _ in parts]), sum(steps for _, steps in parts)


def _at_once(share: Share, function: Callable[[Share], object]) -> Callable[[], list[object]]:
    results = [function(share)]
    return lambda: results


@contextmanager
def open_fleet(
    copies: Copies, make: Callable[[], CheckedEnv], samplers: Samplers | None, patience: float
) -> Iterator[Fleet]:
    """On several samplers, with copies like these; or else on these copies themselves."""
    if not samplers or samplers.count == 1 or copies.in_batches:
        yield Fleet(copies)
        return
    count = min(samplers.count, PARALLEL_ENVS)
    makers = [partial(_share, make, copies.clocks, place, count) for place in range(count)]
    with samplers.start(makers, patience) as crew:
        yield Fleet(copies, PARALLEL_ENVS, crew)


def _share(make: Callable[[], CheckedEnv], clocks: Clocks, place: int, shares: int) -> Share:
    copies = Copies(make)
    copies.clocks = clocks
    return Share(copies, place, shares)
