"""The actor-critic's maths, against torch's gradients and the optimal linear-quadratic gain."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.linalg import solve_discrete_are

from benchmarks.torch_twin import TorchTwin
from distrl.agents.soft_actor_critic import SoftActorCritic
from distrl.core.actions import ActionSet, Control
from distrl.core.affine import Affine, InvertibleAffine
from distrl.core.episodes import episode_steps
from distrl.core.transitions import Transitions
from distrl.envs.checked import CheckedEnv
from distrl.envs.parallel import Copies
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.exploration import uniform
from distrl.sources.fleet import Fleet
from distrl.sources.solvers import ActorCriticSolver, Trend

ACTION_SET = ActionSet((Control(-2, 2, False), Control(0, 1, False)))


@pytest.fixture
def learned(rng):
    return ActorCritic.untrained(rng.normal(size=(50, 3)), ACTION_SET, 0.5, rng)


def test_updates_match_those_of_torchs_gradients(learned, rng):
    ours, twin = SoftActorCritic(learned, 0.9), TorchTwin(learned, 1e-3)
    rows = rng.uniform(-1, 1, (12, 32, 10)).astype(np.float32)
    first, second = np.random.default_rng(1), np.random.default_rng(1)
    for batch in rows:
        ours.update(batch, 1e-3, 1e-3, first)
        twin.update(torch.tensor(batch), second)
    for name in ("actor", "critics"):
        layers = (getattr(each, name).layers for each in (learned, ours.learned))
        for before, after, expected in zip(*layers, getattr(twin, name), strict=True):
            moved = np.abs(after - before).mean()
            assert np.abs(after - expected.detach().numpy()).mean() < 0.01 * moved
    np.testing.assert_allclose(ours.learned.log_temperature, twin.log_temperature.item(), 1e-5)


def test_looking_ahead_stops_at_the_end_of_an_episode(learned):
    def episode(rewards, ending):
        seen = np.arange(len(rewards) + 1)[:, None] * np.ones(3)
        return episode_steps(seen, np.zeros((len(rewards), 2)), rewards, ending)

    steps = Transitions.concatenate(
        [episode([1, 2, 4, 8], "terminated"), episode([16], "truncated")]
    )
    rows = SoftActorCritic(learned, 0.5).rows(steps, 3)
    np.testing.assert_allclose(rows[:, -2] / learned.reward_scale, [3, 6, 8, 8, 16])
    np.testing.assert_allclose(rows[:, -1], [0.125, 0, 0, 0, 0.5])
    np.testing.assert_allclose(
        InvertibleAffine.of(learned.scaling).inverse(rows[:, 5:8])[:, 0], [3, 4, 4, 4, 1], 1e-5
    )


class Regulator(gym.Env):
    A, B, PRICE = np.array([[1.0, 0.3], [-0.2, 0.9]]), np.array([[0.0, 0.2], [0.4, 0.1]]), 0.5
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-3, 3, (2,), np.float64)

    @classmethod
    def optimal_gain(cls, discount):
        a, b, price = discount**0.5 * cls.A, discount**0.5 * cls.B, cls.PRICE * np.eye(2)
        cost = solve_discrete_are(a, b, np.eye(2), price)
        return -np.linalg.solve(price + b.T @ cost @ b, b.T @ cost @ a)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.uniform(-1.5, 1.5, 2), 0
        return self.state, {}

    def step(self, action):
        cost = self.state @ self.state + self.PRICE * action @ action
        self.state, self.age = self.A @ self.state + self.B @ action, self.age + 1
        return self.state, -cost, False, self.age >= 5, {}


def after_a_round(make, discount, steps, trend, rng):
    with Copies(lambda: CheckedEnv(make(), "task")) as copies:
        action_set = (fleet := Fleet(copies)).action_set
        probe = fleet.collect(uniform(action_set, rng), 100, rng)
        solver = ActorCriticSolver.begin(probe, action_set, discount, rng)
        return solver.round(fleet, probe, steps, trend, rng)[1].snapshot(action_set)


def test_it_finds_the_optimal_gain_of_a_linear_quadratic_task(rng):
    optimal = Regulator.optimal_gain(0.8)
    snapshot = after_a_round(Regulator, 0.8, 12_000, Trend(), rng)
    states = rng.uniform(-1, 1, (500, 2))
    gain = np.linalg.lstsq(states, snapshot.policy.act(states))[0].T
    assert np.linalg.norm(gain - optimal) < 0.2 * np.linalg.norm(optimal)


def test_a_carried_actor_critic_acts_and_judges_as_it_did(learned, rng):
    view = Affine(rng.normal(size=(3, 3)), rng.normal(size=3))
    actions = Affine(np.array([[0, -0.25], [4, 0]]), np.array([-2, 0.5]))
    carried, seen = learned.carried(view, actions, 10), rng.normal(size=(20, 3))
    acted = learned.policy(ACTION_SET).act(view(seen))
    np.testing.assert_allclose(carried.policy(ACTION_SET).act(seen), actions(acted), atol=1e-5)
    ours, theirs = (
        SoftActorCritic(each, 0.9).rows(episode_steps(x, a[1:], [reward] * 19, "truncated"))
        for each, x, a, reward in (
            (carried, seen, actions(acted), 10),
            (learned, view(seen), acted, 1),
        )
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(("env_id", "discount"), [("Hopper-v5", 0.996), ("Pendulum-v1", 0.99)])
def test_a_stalled_solver_looks_further_ahead_only_while_episodes_end(env_id, discount, rng):
    snapshot = after_a_round(lambda: gym.make(env_id), 0.99, 8, Trend(stalled=True), rng)
    assert snapshot.discount == pytest.approx(discount)
