import numpy as np
import pytest
import torch

from distrl.core.actions import ActionSet, Control
from distrl.core.frames import Frame
from distrl.core.transitions import Transitions
from distrl.learners.fitted_q import fit_q
from distrl.policies.regressor import QRegressor

STATES, ACTIONS, DISCOUNT = 7, 3, 0.9


@pytest.mark.parametrize("seed", range(3))
def test_fitted_q_matches_value_iteration(seed):
    rng = np.random.default_rng(seed)
    following = rng.integers(STATES, size=(STATES, ACTIONS))
    rewards, ends = rng.uniform(-1, 1, (STATES, ACTIONS)), following == 0
    exact = np.zeros((STATES, ACTIONS))
    for _ in range(300):
        exact = rewards + DISCOUNT * ~ends * exact.max(1)[following]

    # Episodes are cut at random, so a learner that stops at truncation gets other values.
    rows, state = [], 0
    for action, cut in zip(rng.integers(ACTIONS, size=3000), rng.random(3000) < 0.2, strict=True):
        after, ended = following[state, action], ends[state, action]
        one_hot = np.eye(STATES)
        rows.append((one_hot[state], [action], rewards[state, action], one_hot[after], ended, cut))
        state = rng.integers(STATES) if ended or cut else after
    steps = Transitions(*map(np.array, zip(*rows, strict=True)))
    regressor = QRegressor(Frame(np.eye(STATES), np.zeros(STATES)), ACTIONS, 32, rng)
    fit_q(regressor, steps, ActionSet((Control(0, ACTIONS - 1, True),)), DISCOUNT, 0.2, 5000, rng)

    learned = regressor.network().values(np.eye(STATES)) / 0.2
    np.testing.assert_allclose(learned.max(1), exact.max(1), atol=0.05)
    np.testing.assert_array_equal(learned.argmax(1), exact.argmax(1))


def test_the_regressor_steps_as_torch_does(rng):
    regressor = QRegressor(Frame(np.eye(3), np.zeros(3)), 2, 8, rng)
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
