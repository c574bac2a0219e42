"""What a task's rewards and returns are taken to say."""

from dataclasses import replace

import numpy as np

from distrl.core.actions import ActionSet, Control
from distrl.core.goals import Goal
from distrl.sources.preparing import beats_random
from tests.conftest import random_experience


def test_the_price_of_a_continuous_action_is_not_taken_for_a_goal(rng):
    steps = random_experience("MountainCar", rng).steps
    pushes = rng.uniform(-1, 1, (len(steps), 1))
    priced = replace(steps, actions=pushes, rewards=-0.1 * pushes[:, 0] ** 2)
    action_set = ActionSet((Control(-1, 1, False),))
    assert not Goal.of(priced, action_set).reward_varies
    assert Goal.of(
        replace(priced, rewards=priced.rewards + steps.observations[:, 0]), action_set
    ).reward_varies


def test_falling_is_not_taken_for_a_goal_where_random_steps_cost_and_good_ones_pay(rng):
    experience = random_experience("PendulumBalance", rng)
    steps = replace(experience.steps, rewards=rng.normal(-0.4, 0.8, len(experience.steps)))
    assert not Goal.of(steps, experience.action_set).ending_is_good


def test_few_episodes_must_differ_by_much_to_beat_random():
    assert beats_random(np.array([10.1]), np.array([10.0])) is None
    assert beats_random(np.array([13.0, 14.0]), np.array([10.0, 11.0])) is None
    assert beats_random(np.tile([13.0, 14.0], 5), np.tile([10.0, 11.0], 5)) is True
