"""A reward that is a cost of missing set points is found exactly, and no other is taken for one."""

import numpy as np
import pytest

from distrl.core.actions import ActionSet, Control
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.dynamics.machine import Machine
from distrl.dynamics.simulator import Simulator
from distrl.dynamics.tracking_cost import TrackingCost
from distrl.dynamics.training import fine_tune

COSTS = {
    "one absolute error": (1, lambda x, u: -3 * abs(x[:, 0] - x[:, 2]) - 0.2 * abs(u[:, 0])),
    "a fixed set point, squared": (1, lambda x, u: 5 - (x[:, 1] - 0.4) ** 2 - 0.1 * u[:, 0] ** 2),
    "two loops": (2, lambda x, u: -abs(x[:, 0] - x[:, 2]) - 0.5 * abs(x[:, 1] - 0.3)),
}


@pytest.mark.parametrize("name", COSTS)
def test_a_planted_cost_holds_beyond_the_steps(name, rng):
    controls, reward = COSTS[name]
    states, actions = rng.normal(size=(300, 3)), rng.uniform(-1, 1, (300, controls))
    cost = TrackingCost.fitted(states, actions, reward(states, actions))
    np.testing.assert_allclose(cost(3 * states, actions), reward(3 * states, actions), atol=0.02)


def simulator_of(reward, rng):
    """A level that leaks, and a set point that each of eight episodes holds."""
    action_set, rows = ActionSet((Control(-1.0, 1.0, False),)), []
    for goal in rng.uniform(-1, 1, 8):
        level = 0.0
        for action in rng.uniform(-1, 1, 10).repeat(4):
            rows.append((level, goal, action, level := 0.9 * level + 0.2 * action, goal))
    seen, actions, reached = np.split(np.array(rows), [2, 3], axis=1)
    last = np.arange(len(rows)) % 40 == 39
    rewards = reward(reached[:, 0] - reached[:, 1])
    steps = Transitions(seen, actions, rewards, reached, np.zeros_like(last), last)
    return Simulator.learned(Experience(steps, action_set, 40), 300, rng)


def test_rollouts_pay_most_at_a_set_point_that_no_episode_had(rng):
    simulator, actions = simulator_of(lambda error: -abs(error), rng), np.linspace(-1, 1, 201)
    states = np.tile(simulator.starts[0], (len(actions), 1))
    states[:, :2] = simulator.machine.states(np.array([0.5, 0.53]))
    rewards = simulator.step(states, actions[:, None], 0, rng)[1]
    np.testing.assert_allclose(rewards, -abs(0.45 + 0.2 * actions - 0.53), atol=0.01)


def test_a_reward_of_another_shape_is_left_to_the_machine(rng):
    assert simulator_of(lambda error: np.cos(4 * error), rng).tracking_cost is None


def test_a_set_point_that_samples_barely_move_leaves_known_states_known(rng):
    action_set, count = ActionSet((Control(-1.0, 1.0, False),)), 200
    changes = rng.normal(size=(count, 2)) * [0.1, 1e-10]
    reached = np.column_stack([changes[:, 0].cumsum(), rng.uniform(50, 70, 5).repeat(40)])
    seen = reached - changes
    never, last = np.zeros(count, bool), np.arange(count) % 40 == 39
    steps = Transitions(seen, action_set.random(count, rng), seen[:, 0], reached, never, last)
    machine = Machine.untrained(steps, action_set, 0, rng).remembering(2)
    machine = fine_tune(machine, steps, 20, rng)
    simulator = Simulator.of(machine, Experience(steps, action_set, 40), None, machine.memory, rng)
    assert not simulator.step(simulator.real, steps.actions, 0, rng)[3].any()
