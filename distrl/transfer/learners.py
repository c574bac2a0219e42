"""Each kind of learner as a worker's job: from a simulator and real steps, to a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distrl.agents.dyna import fitted_q_policy
from distrl.agents.fitted_q import reward_scale
from distrl.agents.gradient import improve
from distrl.agents.linear_controller import LinearLearner
from distrl.agents.model_based import train_in_model
from distrl.agents.protocol import Learner
from distrl.agents.soft_actor_critic import SoftActorCritic
from distrl.agents.styles import Style
from distrl.agents.tuning import tune
from distrl.alignment.translation import Translation
from distrl.core import hyperparameters as hyper
from distrl.core.actions import ActionSet
from distrl.core.affine import standardising
from distrl.core.memory import Memory
from distrl.core.samples import Experience, Samples, together
from distrl.core.settings import Settings
from distrl.dynamics.rollouts import Dynamics, most_promising
from distrl.dynamics.simulator import Simulator
from distrl.envs.checked import CheckedEnv
from distrl.envs.privileged import CountedSimulator
from distrl.envs.watchdog import watched
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.actors import Actor, DiscreteActor
from distrl.policies.imitation import clone, imitate
from distrl.policies.network import Network

# The search for a linear controller takes this many times `tuning_generations`.
_LINEAR_GENERATIONS = 6


@dataclass(frozen=True)
class LearnerResult:
    """A learner's policy.

    Attributes:
        state: what it can go on from in the next round.
        origin: which of the policies that it was offered it began from, if any.
        simulator_calls: the steps that it asked of the target's own simulator.
    """

    policy: Actor
    state: ActorCritic | SoftActorCritic | None = None
    origin: int | None = None
    simulator_calls: int = 0


# A method of `Job`. A batch of learners has several results, and a vain search has none.
LearnerMethod = Callable[..., LearnerResult | list[LearnerResult] | None]


@dataclass(frozen=True)
class Job:
    """What every learner is given. `experience` holds the real steps."""

    simulator: Simulator
    experience: Experience
    settings: Settings
    rng: np.random.Generator

    @property
    def stacked(self) -> Experience:
        return replace(self.experience, steps=self.simulator.memory.stack(self.experience.steps))

    def by_gradient(
        self, starts: Sequence[ActorCritic], styles: Sequence[Style], updates: int
    ) -> list[LearnerResult]:
        simulator, discount = self.simulator, self.settings.discount
        widened = list(map(self._widened, starts))
        learned = improve(widened, styles, simulator, updates, discount, self.rng)
        return [LearnerResult(each.policy(simulator.action_set), each) for each in learned]

    def by_soft_actor_critic(
        self, start: ActorCritic | SoftActorCritic | None, updates: int, warm: bool, offline: bool
    ) -> LearnerResult:
        """Without a `start` it begins untrained."""
        steps, action_set = (stacked := self.stacked).steps, self.experience.action_set
        first = (
            networks_of(start)
            if start
            else ActorCritic.untrained(
                steps.observations, action_set, reward_scale(steps.rewards), self.rng
            )
        )
        if (widened := self._widened(first)) is not first or not isinstance(start, SoftActorCritic):
            start = SoftActorCritic(widened, self.settings.discount)
        given = self.simulator, stacked, updates, warm, offline, self.settings, self.rng
        return LearnerResult(*train_in_model(start, *given))

    def by_fitted_q(self, guide: Actor | None, offline: bool) -> LearnerResult:
        simulator = self.simulator if offline else self.simulator.exploring()
        guide = guide and guide.within(self.simulator.memory)
        steps = self.stacked.steps
        return LearnerResult(fitted_q_policy(simulator, steps, guide, self.settings, self.rng))

    def by_tuning(self, policies: Sequence[Actor]) -> LearnerResult | None:
        """The most promising of the policies, tuned; or None if tuning found nothing better."""
        options = [policy.within(self.simulator.memory) for policy in policies]
        best = most_promising(self.simulator, options, self.rng)
        tuned = tune(
            self.simulator, best, self.settings.tuning_generations, hyper.TUNING_SPREAD, self.rng
        )
        origin = [option is best for option in options].index(True)
        return None if tuned is best else LearnerResult(tuned, origin=origin)

    def by_linear_search(
        self, model: Dynamics, memory: Memory, rivals: Sequence[Actor]
    ) -> LearnerResult:
        """`model` is the simulator, with a copy of the baseline if `memory` has its action."""
        best_reward = float(np.quantile(self.experience.steps.rewards, 0.99))
        learner = LinearLearner(
            model, memory, [each.within(memory) for each in rivals], best_reward
        )
        generations = _LINEAR_GENERATIONS * self.settings.tuning_generations
        return LearnerResult(learner.learn(generations, self.rng))

    def by_imitation(self) -> LearnerResult:
        """A copy of whatever controller took the steps."""
        steps, action_set = self.stacked.steps, self.experience.action_set
        return LearnerResult(clone(steps.observations, steps.actions, action_set, self.rng))

    def by_protocol(
        self,
        learner: Learner,
        translation: Translation | None,
        build: Callable[[], CheckedEnv] | None,
    ) -> LearnerResult:
        """`build` makes the target's own simulator, for a learner that needs one."""
        samples = None
        if translation:
            steps = self.simulator.memory.stack(translation.steps)
            steps = steps.sample(self.settings.transferred_samples, self.rng)
            samples = Samples(steps, np.full(len(steps), max(translation.trust.mean(), 1e-3)))

        given = samples, self.settings, self.rng

        def with_simulator() -> LearnerResult:
            assert build
            with build() as env:
                counted = CountedSimulator(env)
                learned = policy_of(learner, replace(self.stacked, simulator=counted), *given)
                return LearnerResult(learned, simulator_calls=counted.calls)

        if build:
            return watched(with_simulator, self.settings.step_timeout)
        return LearnerResult(policy_of(learner, self.stacked, *given))

    def _widened(self, learner: ActorCritic) -> ActorCritic:
        """With inputs for any part of the stacked observations that it lacks."""
        unseen = self.stacked.steps.observations[:, len(learner.scaling.matrix) :]
        return learner.widened(standardising(unseen, 1.5)) if unseen.size else learner


def policy_of(
    learner: Learner,
    experience: Experience,
    samples: Samples | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Actor:
    """A function of action values is copied into a network, so that it can be stored."""
    values = learner.learn(experience, samples, settings, rng)
    if not isinstance(values, Network):
        known = values(observations := together(experience, samples)[0].observations)
        values = imitate(observations, known.max(1, keepdims=True) - known, rng)
    return DiscreteActor(values, experience.action_set.menu)


def combined(results: Sequence[LearnerResult], action_set: ActionSet) -> LearnerResult:
    """One result as it is, or the average of several gradient learners."""
    if len(results) == 1:
        return results[0]
    mean = ActorCritic.mean([networks_of(each.state) for each in results if each.state])
    return LearnerResult(mean.policy(action_set), mean)


def networks_of(learner: ActorCritic | SoftActorCritic) -> ActorCritic:
    return learner if isinstance(learner, ActorCritic) else learner.learned


def run_learner(
    learner: LearnerMethod,
    simulator: Simulator,
    experience: Experience,
    settings: Settings,
    rng: np.random.Generator,
    *arguments: object,
) -> list[LearnerResult]:
    """Workers share an argument only if it stands by itself."""
    learned = learner(Job(simulator, experience, settings, rng), *arguments)
    return [learned] if isinstance(learned, LearnerResult) else learned or []
