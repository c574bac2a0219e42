from dataclasses import replace

import numpy as np
import pytest
import torch

from distrl.agents.fitted_q import fit_q
from distrl.agents.tuning import tune
from distrl.core.actions import ActionSet, Control
from distrl.core.affine import Affine
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.core.transitions import Transitions
from distrl.dynamics.simulator import Simulator
from distrl.policies.regressor import QRegressor
from distrl.store.entries import read_entry
from distrl.store.shelf import Shelf
from distrl.thesis.learners import sarsa
from distrl.thesis.learners.fqi import FQI
from distrl.thesis.learners.fvi import FVI
from distrl.thesis.learners.lspi import LSPI
from tests.conftest import random_experience

STATES, ACTIONS, DISCOUNT = 7, 3, 0.9
ONE_HOT, ACTION_SET = np.eye(STATES), ActionSet((Control(0, ACTIONS - 1, True),))


class Table:
    """A random deterministic task, with steps of it and its simulator."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.following = rng.integers(STATES, size=(STATES, ACTIONS))
        self.rewards, self.ends = rng.uniform(-1, 1, (STATES, ACTIONS)), self.following == 0
        # Episodes are cut at random, so a learner that stops at truncation gets other values.
        rows, state = [], 0
        for action, cut in zip(
            rng.integers(ACTIONS, size=2000), rng.random(2000) < 0.2, strict=True
        ):
            after, ended = self.following[state, action], self.ends[state, action]
            reward = self.rewards[state, action]
            rows.append((ONE_HOT[state], [action], reward, ONE_HOT[after], ended, cut))
            state = rng.integers(STATES) if ended or cut else after
        self.steps = Transitions(*map(np.array, zip(*rows, strict=True)))

    def value_iteration(self, epsilon=0.0):
        values = np.zeros((STATES, ACTIONS))
        for _ in range(300):
            best = (1 - epsilon) * values.max(1) + epsilon * values.mean(1)
            values = self.rewards + DISCOUNT * ~self.ends * best[self.following]
        return values

    def simulate(self, observations, actions):
        pairs = observations.argmax(1), actions[:, 0].astype(int)
        return ONE_HOT[self.following[pairs]], self.rewards[pairs], self.ends[pairs]

    def learn(self, learner, **settings):
        experience = Experience(self.steps, ACTION_SET, 100, simulator=self)
        return learner.learn(experience, None, Settings(discount=DISCOUNT, **settings), self.rng)


@pytest.mark.parametrize("seed", range(3))
def test_fitted_q_matches_value_iteration(seed):
    table = Table(seed)
    regressor = QRegressor(Affine(ONE_HOT, np.zeros(STATES)), ACTIONS, 32, table.rng)
    fit_q(regressor, table.steps, ACTION_SET, DISCOUNT, 0.2, 5000, table.rng)
    learned, exact = regressor.network()(ONE_HOT) / 0.2, table.value_iteration()
    np.testing.assert_allclose(learned.max(1), exact.max(1), atol=0.05)
    np.testing.assert_array_equal(learned.argmax(1), exact.argmax(1))


@pytest.mark.parametrize("learner", [LSPI(), FQI(), FVI()], ids=["lspi", "fqi", "fvi"])
@pytest.mark.parametrize("seed", range(3))
def test_linear_learners_match_value_iteration_with_tabular_features(learner, seed):
    table = Table(seed)
    np.testing.assert_allclose(table.learn(learner)(ONE_HOT), table.value_iteration(), atol=1e-3)


def test_sarsa_finds_the_values_of_the_best_epsilon_greedy_policy(monkeypatch):
    monkeypatch.setattr(sarsa, "EPSILON", 0.5)
    table = Table(0)
    exact = table.value_iteration(sarsa.EPSILON)
    np.testing.assert_allclose(table.learn(sarsa.Sarsa())(ONE_HOT), exact, atol=0.3)
    assert np.abs(exact - table.value_iteration()).max() > 3


def test_fqi_with_trees_finds_the_optimal_policy():
    table = Table(0)
    policy = table.learn(FQI(), fqi_regressor="trees")
    np.testing.assert_array_equal(policy(ONE_HOT).argmax(1), table.value_iteration().argmax(1))


def test_the_regressor_steps_as_torch_does(rng):
    regressor = QRegressor(Affine(np.eye(3), np.zeros(3)), 2, 8, rng)
    weights, biases = (
        [torch.tensor(array, requires_grad=True) for array in arrays]
        for arrays in regressor._layers(regressor.parameters)
    )
    inputs = rng.normal(size=(10, 32, 3)).astype(np.float32)
    choices, targets = (
        rng.integers(2, size=(10, 32)),
        2 * rng.normal(size=(10, 32)).astype(np.float32),
    )
    regressor.descend(inputs, choices, targets, 0.01)

    optimiser = torch.optim.Adam([*weights, *biases], 0.01, eps=1e-9)
    for x, choice, target in zip(*map(torch.tensor, (inputs, choices, targets)), strict=True):
        hidden = ((x @ weights[0] + biases[0]).relu() @ weights[1] + biases[1]).relu()
        values = (hidden @ weights[2] + biases[2]) @ torch.tensor(regressor._dueling)
        optimiser.zero_grad()
        torch.nn.functional.huber_loss(values[range(32), choice], target).backward()
        optimiser.step()
    expected = torch.cat([parameter.detach().ravel() for parameter in (*weights, *biases)])
    np.testing.assert_allclose(regressor.parameters, expected, atol=2e-4)


def test_a_policy_that_tuning_cannot_improve_is_returned_as_it_came(solved, rng):
    model = Simulator.learned(random_experience("MountainCar", rng), 100, rng)
    policy = read_entry(Shelf(solved.path), "car").source.policy
    assert tune(replace(model, noise=0 * model.noise), policy, 2, 0.0, rng) is policy
