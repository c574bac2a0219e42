"""Learners as the loop sees them: each round they are given experience, and return a policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from distrl.core.samples import Experience, Samples, together
from distrl.core.settings import Settings
from distrl.envs.checked import CheckedEnv
from distrl.envs.privileged import CountedSimulator
from distrl.envs.watchdog import watched
from distrl.learners.protocol import Learner
from distrl.policies.actors import Actor, MenuActor
from distrl.policies.imitation import imitate
from distrl.policies.network import Network


@dataclass(frozen=True)
class Learned:
    """A policy, and the steps that its learner asked of the target's own simulator."""

    policy: Actor
    simulator_calls: int = 0


@dataclass(frozen=True)
class MenuAgent:
    """A `distrl.Learner`, which starts afresh each round from the steps and any `samples`.

    `simulator` builds the target, for a learner that needs one.
    """

    learner: Learner
    samples: Samples | None
    simulator: Callable[[], CheckedEnv] | None

    def learn(
        self, experience: Experience, settings: Settings, rng: np.random.Generator
    ) -> Learned:
        if (build := self.simulator) is None:
            return Learned(self._policy(experience, settings, rng))

        def with_simulator() -> Learned:
            with build() as env:
                counted = CountedSimulator(env)
                policy = self._policy(replace(experience, simulator=counted), settings, rng)
                return Learned(policy, counted.calls)

        return watched(with_simulator, settings.step_timeout)

    def _policy(
        self, experience: Experience, settings: Settings, rng: np.random.Generator
    ) -> Actor:
        values = self.learner.learn(experience, self.samples, settings, rng)
        if not isinstance(values, Network):
            observations = together(experience, self.samples)[0].observations
            known = values(observations)
            values = imitate(observations, known.max(1, keepdims=True) - known, rng)
        return MenuActor(values, experience.action_set.menu)
