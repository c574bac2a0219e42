"""What a source gives a target through a map: samples, a first machine and a first learner."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.alignment.translation import Translation
from distrl.core import hyperparameters as hyper
from distrl.core.affine import Affine, side_by_side, standardising
from distrl.core.arrays import Array
from distrl.core.goals import Goal
from distrl.core.memory import Memory
from distrl.core.regression import usual_size
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.inference import validated_ridge
from distrl.dynamics.machine import Machine, going_on
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.training import fine_tune
from distrl.policies.actor_critic import ActorCritic

_MOST_ROWS = 6000
# A machine that starts far from the target trains this many times longer at first.
_LONGER_AT_FIRST = 2


class FTrRBM:
    """The default mapping: the source's machine, at the hidden layer that the target's steps give.

    The thesis trains a machine on random pairs of steps, which leaves no mapping to learn.
    """

    def translate(self, pair: Pair, settings: Settings, rng: np.random.Generator) -> Transitions:
        samples = Inferred(pair.source, pair.phi, pair.experience).translation(rng).steps
        return samples.sample(settings.transferred_samples, rng)


def can_seed(source: Source, phi: Phi) -> bool:
    """Whether the source's actor-critic can act on the target."""
    return bool(source.actor_critic and phi.actions.transform)


@dataclass(frozen=True)
class Inferred:
    """What a source's machine makes of a target's experience, through the map `phi`.

    Unless it `infers`, the machine keeps the source's own hidden layer.
    """

    source: Source
    phi: Phi
    experience: Experience
    infers: bool = True

    @cached_property
    def real(self) -> Transitions:
        return self.experience.steps.thinned(_MOST_ROWS)

    @cached_property
    def seen(self) -> Transitions:
        """The real steps, in the source's terms."""
        return self.phi.to_source(self.real)

    @cached_property
    def machine(self) -> Machine:
        family = self.source.trained
        return family.inferred(self.seen, self.phi.rate) if self.infers else family.machine

    @cached_property
    def gain(self) -> float:
        """How many times the source's reward a step of the target pays.

        Where one task's steps pay nothing, the ratio would be one to the machine's own noise.
        """
        seen, running = self.seen, self.seen.going_on
        if not (seen.rewards[running].any() and going_on(self.source.samples).rewards.any()):
            return 1.0
        expected = self.machine.predict(seen, self.phi.rate)[running, -1]
        return usual_size(seen.rewards[running]) / usual_size(expected)

    @property
    def near(self) -> bool:
        """Whether `first_machine` already predicts the samples."""
        phi = self.phi
        return phi.trusted and phi.rate == 1 and not phi.bent

    def translation(self, rng: np.random.Generator) -> Translation:
        """The source's samples, with what the target would have done in their states.

        That is the machine's prediction, and a cross-validated linear fit of its errors on the real
        steps, which takes up changes that no member has, such as a slope.
        """
        phi, real, (samples, theirs) = self.phi, self.real, self._counterparts(rng)
        scale = standardising(np.vstack([real.observations, samples.observations]))

        def expected(ours: Transitions, seen: Transitions) -> tuple[Array, Array]:
            outputs, now = self.machine.predict(seen, phi.rate), seen.observations
            changes = phi.back(now + outputs[:, :-1]) - phi.back(now)
            layer = self.machine.source_layer(self.machine.inputs(seen))
            own = scale(ours.observations), self.experience.action_set.features(ours.actions)
            return np.column_stack([changes, self.gain * outputs[:, -1]]), np.hstack([layer, *own])

        (predicted, features), running = expected(real, self.seen), ~real.terminated
        errors = np.column_stack([real.changes, real.rewards]) - predicted
        errors[:, -1] *= running | ~running.any()
        largest = 2 * hyper.LARGEST_RESIDUAL * np.median(np.abs(errors), axis=0)
        correction, validated = validated_ridge(features, errors.clip(-largest, largest))
        outputs, features = expected(samples, theirs)
        outputs += features @ correction
        reached = samples.observations + outputs[:, :-1]
        samples = replace(samples, rewards=outputs[:, -1], next_observations=reached)
        return Translation(self._with_endings(samples, theirs), real, predicted + validated)

    def _counterparts(self, rng: np.random.Generator) -> tuple[Transitions, Transitions]:
        """The states and actions of the source's samples, in the target's terms and in its own."""
        phi, theirs, real = self.phi, self.source.trained.samples, self.real
        # Whatever the map does not see of the target is borrowed from a run of real steps.
        borrowed = real.observations[np.arange(len(theirs)) % len(real)]
        states = phi.back(theirs.observations) + (borrowed - phi.back(phi.there(borrowed)))
        actions = phi.actions.to_target(theirs.actions, rng)[0]
        ours = replace(theirs, observations=states, actions=actions, next_observations=states)
        seen = phi.to_source(ours)
        # A trusted map may lack a sensor, which the source's own states still have.
        return ours, replace(seen, observations=theirs.observations) if phi.trusted else seen

    def _with_endings(self, samples: Transitions, theirs: Transitions) -> Transitions:
        phi, real, machine = self.phi, self.real, self.machine
        changes = phi.there(samples.next_observations) - phi.there(samples.observations)
        ended = machine.ends(reached := theirs.observations + changes)
        # A fitted map may be mirrored, and so put the source's goal where the target has none.
        if not (phi.trusted or real.terminated.any()):
            ended &= not Goal.of(real, self.experience.action_set).ending_is_good
        known, rewards = self.source.trained.samples, samples.rewards.copy()
        if known.terminated.any() and ended.any():
            endings = known[known.terminated][:_MOST_ROWS]
            ours, others = machine.states(reached[ended]), machine.states(endings.next_observations)
            nearest = (2 * ours @ others.T - (others**2).sum(1)).argmax(1)
            paid, least = (
                self.gain * endings.rewards[nearest],
                self.experience.rule.least_goal_reward,
            )
            # A goal that costs as much as any step must not fail by the gain's own error.
            rewards[ended] = np.where(np.isclose(paid, least, 0.1), np.maximum(paid, least), paid)
        cut = (samples.terminated | samples.truncated) & ~ended
        steps = replace(samples, rewards=rewards, terminated=ended, truncated=cut)
        return self.experience.rule.for_learning(steps)

    def first_learner(self) -> ActorCritic | None:
        phi, learner = self.phi, self.source.actor_critic
        if phi.bent:
            start = phi.bent.actor_critic
            return replace(start, reward_scale=start.reward_scale / self.gain)
        if not (learner and phi.actions.transform):
            return None
        return learner.carried(phi.stacked or phi.observations, phi.actions.transform, self.gain)

    def first_machine(self, untrained: Machine) -> Machine:
        """In the target's terms, unless no layer can hold the map."""
        phi = self.phi
        if phi.bent:
            return untrained
        parts = phi.rate * phi.observations.inverse.matrix, np.array([[self.gain]])
        outputs = side_by_side(*map(Affine.linear, parts))
        like, view = untrained.remembering(phi.memory.length), phi.stacked or phi.observations
        return self.machine.carried(like, view, phi.actions.features, outputs)


def fitted_simulator(
    earlier: Machine | None,
    inferred: Inferred | None,
    translation: Translation | None,
    experience: Experience,
    memory: Memory,
    updates: int,
    rng: np.random.Generator,
) -> Simulator:
    """The target's machine, fine-tuned on its real steps and on any useful transferred samples.

    It goes on from the `earlier` one, or else from the source's, or else it starts untrained.
    """
    useful = translation if translation and translation.error < hyper.USELESS_SAMPLES else None
    samples, trust = (useful.steps, useful.trust) if useful else (None, 0.0)
    # No network can learn a dial's jump, so the simulator makes it.
    if angles := inferred.phi.bent.bend.target if inferred and inferred.phi.bent else None:
        experience = replace(experience, steps=angles.unwound(experience.steps))
        samples = samples and angles.unwound(samples)
    steps, near = experience.steps, bool(inferred and (inferred.near or earlier))
    worth = hyper.SAMPLES_WORTH * experience.action_set.workload(memory.sensors) / len(steps)
    trust *= min(1, worth) ** 2
    near &= bool(useful and inferred and inferred.phi.trusted and worth >= 1)
    if not (machine := earlier):
        known = Transitions.concatenate([steps, *filter(None, [samples])])
        machine = Machine.untrained(known, experience.action_set, 0, rng)
        machine = inferred.first_machine(machine) if inferred and useful else machine
        updates *= 1 if near else _LONGER_AT_FIRST
    elif inferred and len(machine.hidden) == len(hidden := inferred.machine.hidden):
        machine = replace(machine, hidden=hidden)
    machine = fine_tune(
        machine.remembering(memory.length), steps, updates, rng, samples, trust, near
    )
    simulator = Simulator.of(machine, experience, samples, memory, rng)
    return replace(simulator, dials=angles.dials if angles else None)
