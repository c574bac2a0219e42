"""Fit distrl's own network to another policy's actions or preferences."""

from dataclasses import replace

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, standardising, whitening
from distrl.core.arrays import Array
from distrl.core.regression import ridge, with_constant
from distrl.policies.actor_critic import WIDTH, ActorCritic, squashed
from distrl.policies.actors import Actor, ContinuousActor, DiscreteActor, LinearActor
from distrl.policies.adam import Adam
from distrl.policies.network import Network
from distrl.policies.perceptrons import Perceptrons
from distrl.policies.regressor import QRegressor

_RATES = (1e-2, 1e-2, 3e-3, 1e-3, 3e-4)
_BATCH = 256
# Sharp switches between actions are learned sooner on magnified observations.
_MAGNIFICATION = 2.0
_REGRESSION_UPDATES = 20_000
_REWEIGHINGS = 20
_RELEARNING_UPDATES = 3000
# Past this, an output's tanh no longer changes.
_SATURATED = 3.0


def clone(
    observations: Array, actions: Array, action_set: ActionSet, rng: np.random.Generator
) -> Actor:
    """The actor that takes those actions most exactly, among the kinds that suit them."""
    wanted, clones = action_set.features(actions), list[Actor]()
    if action_set.continuous:
        clones.append(continuous_clone(observations, actions, action_set, rng))
    if action_set.suits_discretising:
        distances = np.linalg.norm(wanted[:, None] - action_set.discretised_features, axis=2)
        values = imitate(observations, distances - distances.min(1, keepdims=True), rng)
        clones.append(DiscreteActor(values, action_set.menu))
    return min(
        clones, key=lambda c: np.abs(action_set.features(c.act(observations)) - wanted).sum()
    )


def linear_clone(observations: Array, actions: Array, action_set: ActionSet) -> LinearActor:
    """A linear fit by least absolute errors, which recovers gains that are sometimes overruled."""
    scaling, controls = standardising(observations), standardising(np.array(action_set.bounds))
    inputs, targets, weights = with_constant(scaling(observations)), controls(actions), 1.0
    for _ in range(_REWEIGHINGS):
        fit = ridge(inputs, targets, 1e-9, np.ones(len(inputs)) * weights)
        weights = 1e-6 / (1e-6 + np.abs(inputs @ fit - targets).sum(1))
    return LinearActor.of(scaling.then(Affine(fit[:-1], fit[-1])), controls.inverse, action_set)


def continuous_clone(
    observations: Array, actions: Array, action_set: ActionSet, rng: np.random.Generator
) -> ContinuousActor:
    scaling, controls = standardising(observations), standardising(np.array(action_set.bounds))
    inputs, targets = scaling(observations).astype(np.float32), controls(actions).astype(np.float32)
    network = Perceptrons.untrained(1, [scaling.size, WIDTH, WIDTH, controls.size], False, rng)
    adam = Adam(network.layers)
    updates = min(len(inputs), round(_REGRESSION_UPDATES * action_set.workload(scaling.size)))
    for rate in np.linspace(3e-3, 0, updates, endpoint=False).tolist():
        rows = rng.integers(len(inputs), size=_BATCH)
        outputs, trace = network.forward(inputs[rows])
        # The slope of the cross-entropy, which does not vanish where tanh saturates.
        slopes = (np.tanh(outputs) - targets[rows]) / _BATCH
        adam.step(network.layers, network.gradients(trace, slopes), rate)
    return ContinuousActor(network.first(scaling), controls.inverse, *action_set.bounds)


def imitate(
    observations: Array, regrets: Array, rng: np.random.Generator, updates: int = 2500
) -> Network:
    """A network whose largest output is for the action of least regret.

    `regrets` is (observations, choices): how much worse than the best each action is.
    """
    scaling = whitening(observations, 0.01)
    magnified = Affine(_MAGNIFICATION * scaling.matrix, _MAGNIFICATION * scaling.offset)
    regressor = QRegressor(magnified, regrets.shape[1], 64, rng, advantage_scale=1.0)
    scaled = magnified(observations).astype(np.float32)
    targets = -np.tanh(regrets / (2 * regrets.mean() or 1.0)).astype(np.float32)
    for rate in _RATES:
        rows = rng.integers(len(scaled), size=(updates // len(_RATES), _BATCH))
        anything = rng.integers(regrets.shape[1], size=rows.shape)
        choices = np.where(rng.random(rows.shape) < 0.25, regrets.argmin(1)[rows], anything)
        regressor.descend(scaled[rows], choices, targets[rows, choices], rate)
    return regressor.network()


def relearned(
    teacher: ActorCritic, observations: Array, as_teacher_sees: Array, rng: np.random.Generator
) -> ActorCritic:
    """An actor-critic that does on `observations` what the teacher does on its view of them."""
    scaling = standardising(observations, 1.5)
    ours, theirs = (
        seen.astype(np.float32)
        for seen in (scaling(observations), teacher.scaling(as_teacher_sees))
    )
    outputs = teacher.actor(theirs)
    # The critics must also know the actions that the actor does not take.
    actions = np.where(
        rng.random((len(ours), 1)) < 0.5,
        squashed(outputs[0], rng)[0],
        rng.uniform(-1, 1, (len(ours), teacher.controls.size)),
    ).astype(np.float32)
    values = teacher.critics(np.hstack([theirs, actions]))
    return replace(
        teacher,
        scaling=Affine(scaling.matrix, scaling.offset),
        actor=_regressed(teacher.actor, ours, outputs.clip(-_SATURATED, _SATURATED), rng),
        critics=_regressed(teacher.critics, np.hstack([ours, actions]), values, rng),
    )


def _regressed(
    like: Perceptrons, inputs: Array, targets: Array, rng: np.random.Generator
) -> Perceptrons:
    """Networks of that shape, fitted to (members, rows, outputs) by least squares."""
    sizes = [inputs.shape[1], *(layer.shape[2] for layer in like.layers)]
    network = Perceptrons.untrained(len(targets), sizes, like.normalised, rng)
    centre, spread, adam = targets.mean(), targets.std() or 1.0, Adam(network.layers)
    for rate in np.linspace(3e-3, 0, _RELEARNING_UPDATES, endpoint=False).tolist():
        rows = rng.integers(len(inputs), size=_BATCH)
        outputs, trace = network.forward(inputs[rows])
        slopes = (outputs - (targets[:, rows] - centre) / spread) / _BATCH
        adam.step(network.layers, network.gradients(trace, slopes), rate)
    network.layers[-1][...] *= spread
    network.layers[-1][:, -1] += centre
    return network
