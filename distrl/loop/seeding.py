"""Where a machine and a learner start: from a source's, or from nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.alignment.task_map import with_own_sensors
from distrl.core.arrays import Array
from distrl.core.frames import Frame, Whitening, standardising
from distrl.core.regression import usual_size
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.dynamics.machine import Machine, going_on
from distrl.learners.fitted_q import reward_scale
from distrl.policies.actor_critic import ActorCritic


def can_seed(source: Source, phi: Phi) -> bool:
    return bool(source.actor_critic and source.family and phi.actions.frame)


def untrained_learner(experience: Experience, rng: np.random.Generator) -> ActorCritic:
    steps = experience.steps
    scale = reward_scale(steps.rewards)
    return ActorCritic.untrained(steps.observations, experience.action_set, scale, rng)


def remembering(learner: ActorCritic, stacked: Array) -> ActorCritic:
    """With inputs for any part of the stacked observations that it lacks."""
    unseen = stacked[:, len(learner.frame.matrix) :]
    return learner.widened(standardising(unseen, 1.5)) if unseen.size else learner


@dataclass(frozen=True)
class Inferred:
    """What a source's machine makes of a target, through the map `phi`.

    Attributes:
        machine: in the source's terms, at the target's hidden layer.
        gain: how many times the source's reward a step of the target pays.
        samples: in the target's terms; or None if the map has no way back.
    """

    source: Source
    phi: Phi
    machine: Machine
    gain: float
    samples: Transitions | None

    @classmethod
    def of(
        cls,
        source: Source,
        phi: Phi,
        experience: Experience,
        infers: bool,
        rng: np.random.Generator,
    ) -> "Inferred":
        family, steps, actions = source.family, experience.steps, phi.actions.frame
        assert family and actions
        seen = _through(steps, phi.bent.bend if phi.bent else phi.observations, actions.inverse, 1)
        machine = family.inferred(seen, phi.rate) if infers else family.machine
        expected = machine.predict(seen, phi.rate)[~seen.terminated | seen.terminated.all(), -1]
        gain = usual_size(going_on(steps).rewards) / usual_size(expected)
        if not (phi.bent or (back := _way_back(phi))):
            return cls(source, phi, machine, gain, None)
        samples = family.transferred(machine, replace(seen, rewards=seen.rewards / gain), phi.rate)
        if phi.bent:
            samples = _through(phi.bent.bend.samples(samples, 1), np.asarray, actions, gain)
            pairs = phi.bent.bend.pairs
        else:
            assert back
            samples, pairs = _through(samples, back, actions, gain), back.matrix.T
        samples = with_own_sensors(samples, pairs, steps, rng)
        return cls(source, phi, machine, gain, experience.rule.for_learning(samples))

    @property
    def carries_exactly(self) -> bool:
        """Whether `first_machine` already predicts the samples."""
        phi = self.phi
        return phi.reversible and phi.rate == 1 and not phi.bent and self.samples is not None

    def first_learner(self) -> ActorCritic:
        phi, learner = self.phi, self.source.actor_critic
        assert learner and phi.actions.frame
        if phi.bent:
            start = phi.bent.actor_critic
            return replace(start, reward_scale=start.reward_scale / self.gain)
        return learner.carried(phi.observations, phi.actions.frame, self.gain)

    def first_machine(self, experience: Experience, rng: np.random.Generator) -> Machine:
        """In the target's terms. It is untrained if no layer can hold the map."""
        phi, known = (
            self.phi,
            Transitions.concatenate([experience.steps, *filter(None, [self.samples])]),
        )
        like = Machine.untrained(known, experience.action_set, 0, rng)
        if phi.bent or not (back := _way_back(phi)):
            return like
        assert phi.actions.frame
        outputs = Frame.linear(block_diag(phi.rate * back.matrix, self.gain))
        return self.machine.carried(like, phi.observations, phi.actions.frame.inverse, outputs)


def _way_back(phi: Phi) -> Frame | None:
    """From the source's observations to the target's, if the map pairs sensors or can be undone."""
    if isinstance(view := phi.observations, Whitening):
        return view.inverse
    assert phi.actions.frame
    return Whitening.of(view).inverse if view.invertible and phi.actions.frame.invertible else None


def _through(
    steps: Transitions, observations: Callable[[Array], Array], actions: Frame, gain: float
) -> Transitions:
    return replace(
        steps,
        observations=observations(steps.observations),
        actions=actions(steps.actions),
        rewards=gain * steps.rewards,
        next_observations=observations(steps.next_observations),
    )
