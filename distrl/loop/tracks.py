"""Where an actor-critic and its model start: from nothing, or from a source's."""

from dataclasses import dataclass

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.frames import Frame, Whitening
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.learners.fitted_q import reward_scale
from distrl.learners.soft_actor_critic import SoftActorCritic
from distrl.models.ensemble import Ensemble
from distrl.policies.actor_critic import ActorCritic


@dataclass(frozen=True)
class Track:
    """What one actor-critic carries from round to round.

    Attributes:
        source_steps: the source's samples in the target's terms, if `ensemble` came from it.
    """

    trainer: SoftActorCritic
    ensemble: Ensemble
    source_steps: Transitions | None = None

    @classmethod
    def plain(cls, experience: Experience, discount: float, rng: np.random.Generator) -> "Track":
        steps, scale = experience.steps, reward_scale(experience.steps.rewards)
        start = ActorCritic.untrained(steps.observations, experience.action_set, scale, rng)
        return cls(
            SoftActorCritic(start, discount), Ensemble.untrained(steps, experience.action_set, rng)
        )

    @classmethod
    def seeded(
        cls,
        source: Source,
        phi: Phi,
        experience: Experience,
        discount: float,
        rng: np.random.Generator,
    ) -> "Track":
        """From the source's actor and critics, and from its ensemble if φ can be undone."""
        steps, actions, view = experience.steps, phi.actions.frame, phi.observations
        assert source.actor_critic and source.ensemble and actions
        seen = _through(steps, view, actions.inverse, 1.0)
        gain = _size(steps.rewards[~steps.terminated]) / _size(source.ensemble.expected(seen)[1])
        trainer = SoftActorCritic(source.actor_critic.carried(view, actions, gain), discount)
        if not (_invertible(view) and _invertible(actions)):
            return cls(trainer, Ensemble.untrained(steps, experience.action_set, rng))
        ensemble = source.ensemble.carried(
            view, actions.inverse, Frame.linear(np.array([[1 / gain]]))
        )
        samples = _through(source.samples, Whitening.of(view).inverse, actions, gain)
        return cls(trainer, ensemble, samples)


def can_seed(source: Source, phi: Phi) -> bool:
    return bool(source.actor_critic and source.ensemble and phi.actions.frame)


def _through(steps: Transitions, observations: Frame, actions: Frame, gain: float) -> Transitions:
    return Transitions(
        observations(steps.observations),
        actions(steps.actions),
        gain * steps.rewards,
        observations(steps.next_observations),
        steps.terminated,
        steps.truncated,
    )


def _size(rewards: Array) -> float:
    """Their root mean square, or 1 where there is nothing to go by."""
    return float(np.sqrt(np.mean(rewards**2))) if rewards.any() else 1.0


def _invertible(frame: Frame) -> bool:
    return bool(np.linalg.matrix_rank(frame.matrix) == max(frame.matrix.shape))
