"""The thesis's transfer phase: a source's best (s, a, s') go in, and a target's come out."""

from dataclasses import replace

import numpy as np

from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.dynamics.simulator import Simulator

MODEL_UPDATES = 400


def greedy_triples(source: Source, count: int, rng: np.random.Generator) -> Array:
    """Stored steps in which the source did what its final policy would."""
    samples, nearest = source.samples, source.action_set.nearest
    greedy = nearest(samples.actions) == nearest(source.policy.act(samples.observations))
    return (samples[greedy] if greedy.any() else samples).sample(count, rng).triples()


def as_steps(triples: Array, experience: Experience, rng: np.random.Generator) -> Transitions:
    """Triples as steps. A model of the real steps gives rewards; the thesis used a simulator."""
    sensors, discretised = experience.steps.observations.shape[1], experience.action_set.menu
    observations, actions, following = np.split(triples, [sensors, -sensors], axis=1)
    actions = discretised[np.abs(actions[:, None] - discretised).sum(2).argmin(1)]
    machine = Simulator.learned(experience, MODEL_UPDATES, rng).machine
    ended, real = machine.ends(following), experience.steps
    steps = Transitions(observations, actions, np.zeros(len(ended)), following, ended, ~ended)
    rewards = machine.predict(steps)[:, -1]
    if ended.any():
        rewards[ended] = real.rewards[real.terminated].mean()
    return replace(steps, rewards=rewards)
