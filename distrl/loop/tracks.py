"""Where an actor-critic and its model start: from nothing, or from a source's."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.alignment.task_map import with_own_sensors
from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.frames import Frame, Whitening, standardising
from distrl.core.regression import usual_size
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.family.family import Family
from distrl.learners.fitted_q import reward_scale
from distrl.learners.soft_actor_critic import SoftActorCritic
from distrl.models.ensemble import Ensemble
from distrl.models.lagged import holding
from distrl.models.past import Past
from distrl.policies.actor_critic import ActorCritic


@dataclass(frozen=True)
class Passage:
    """Takes a source's models and samples to the target, which pays `gain` times as much."""

    view: Frame
    actions: Whitening
    gain: float

    def to_source(self, steps: Transitions) -> Transitions:
        return _through(steps, self.view, self.actions.inverse, 1 / self.gain)

    def samples(self, steps: Transitions) -> Transitions:
        return _through(steps, Whitening.of(self.view).inverse, self.actions, self.gain)

    def ensemble(self, ensemble: Ensemble) -> Ensemble:
        rewards = Frame.linear(np.array([[1 / self.gain]]))
        return ensemble.carried(self.view, self.actions.inverse, rewards)


@dataclass(frozen=True)
class FamilyModel:
    """A family's machine, and its latest `ensemble` and `samples` in the target's terms."""

    family: Family
    passage: Passage
    ensemble: Ensemble
    samples: Transitions

    @classmethod
    def of(cls, family: Family, passage: Passage, steps: Transitions) -> "FamilyModel":
        model = family.model(passage.to_source(steps))
        return cls(
            family, passage, passage.ensemble(model), passage.samples(family.translated(model))
        )


@dataclass(frozen=True)
class Track:
    """What one actor-critic carries from round to round.

    Attributes:
        source_steps: the source's samples in the target's terms, if `ensemble` came from it.
        machine: the rival of `ensemble`, if the source is a family.
    """

    trainer: SoftActorCritic
    ensemble: Ensemble
    source_steps: Transitions | None = None
    machine: FamilyModel | None = None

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
        with_machine: bool,
        rng: np.random.Generator,
    ) -> "Track":
        """From the source's actor and critics, and from its dynamics if φ pairs sensors or can be
        undone."""
        steps, actions, view = experience.steps, phi.actions.frame, phi.observations
        assert source.actor_critic and source.ensemble and actions
        seen = _through(steps, phi.bent.bend if phi.bent else view, actions.inverse, 1.0)
        one_to_one = view.invertible and actions.invertible and phi.rate == 1 and not phi.bent
        family = source.family if with_machine and one_to_one else None
        known = family.model(seen, corrected=False) if family else source.ensemble
        gain = usual_size(steps.rewards[~steps.terminated]) / usual_size(known.expected(seen)[1])
        if phi.bent:
            return cls._bent(source, phi, gain, experience, discount, rng)
        trainer = SoftActorCritic(source.actor_critic.carried(view, actions, gain), discount)
        if not one_to_one and isinstance(view, Whitening):
            back = view.inverse
            samples = _through(source.samples.stretched(phi.rate), back, actions, gain)
            samples = with_own_sensors(samples, back.matrix.T, steps, rng)
            outputs = Frame.linear(block_diag(phi.rate * back.matrix, gain))
            like = _untrained_for(samples, experience, rng)
            return cls(
                trainer, source.ensemble.folded(like, view, actions.inverse, outputs), samples
            )
        if not one_to_one:
            return cls(trainer, Ensemble.untrained(steps, experience.action_set, rng))
        passage = Passage(view, actions, gain)
        if family:
            machine = FamilyModel.of(family, passage, steps)
            return cls(trainer, machine.ensemble, machine.samples, machine)
        return cls(trainer, passage.ensemble(source.ensemble), passage.samples(source.samples))

    @classmethod
    def _bent(
        cls,
        source: Source,
        phi: Phi,
        gain: float,
        experience: Experience,
        discount: float,
        rng: np.random.Generator,
    ) -> "Track":
        """No layer can hold such a map, so a new ensemble learns the source's samples."""
        from distrl.models.ensemble_training import train

        assert phi.bent and phi.actions.frame
        bend, start = phi.bent.bend, phi.bent.actor_critic
        samples = _through(
            bend.samples(source.samples, phi.rate), np.asarray, phi.actions.frame, gain
        )
        samples = with_own_sensors(samples, bend.pairs, experience.steps, rng)
        ensemble = _untrained_for(samples, experience, rng)
        ensemble = train(ensemble, samples, samples, len(samples) // 4, 2e-3, rng)
        start = replace(start, reward_scale=start.reward_scale / gain)
        return cls(SoftActorCritic(start, discount), ensemble, samples)

    def remembering(self, past: Past) -> "Track":
        """With inputs for any slots that it lacks. A family's machine can take none."""
        if not past.memory.length:
            return self
        trainer, ensemble, memory = self.trainer, self.ensemble, past.memory
        unseen = past.slots[:, len(trainer.learned.frame.matrix) - memory.sensors :]
        if unseen.size:
            widened = trainer.learned.widened(standardising(unseen, 1.5))
            trainer = SoftActorCritic(widened, trainer.discount)
        if (unseen := past.slots[:, len(ensemble.actions.matrix) - memory.controls :]).size:
            ensemble = ensemble.widened(standardising(unseen))
        source_steps = self.source_steps and past.with_held_actions(self.source_steps)
        return replace(
            self, trainer=trainer, ensemble=ensemble, source_steps=source_steps, machine=None
        )

    def lagging(self, action_set: ActionSet, count: int) -> "Track":
        """With a model that takes `count` earlier actions. A family's machine can take none."""
        controls, source_steps = len(action_set.controls), self.source_steps
        if not count or len(self.ensemble.actions.matrix) > controls:
            return self
        if source_steps:
            held = holding(controls, count)(source_steps.actions)
            source_steps = replace(source_steps, actions=held)
        ensemble = self.ensemble.widened(standardising(np.tile(action_set.bounds, count)))
        return replace(self, ensemble=ensemble, source_steps=source_steps, machine=None)


def can_seed(source: Source, phi: Phi) -> bool:
    return bool(source.actor_critic and source.ensemble and phi.actions.frame)


def _untrained_for(
    samples: Transitions, experience: Experience, rng: np.random.Generator
) -> Ensemble:
    both = Transitions.concatenate([samples, experience.steps])
    return Ensemble.untrained(both, experience.action_set, rng)


def _through(
    steps: Transitions, observations: Callable[[Array], Array], actions: Frame, gain: float
) -> Transitions:
    return Transitions(
        observations(steps.observations),
        actions(steps.actions),
        gain * steps.rewards,
        observations(steps.next_observations),
        steps.terminated,
        steps.truncated,
    )
