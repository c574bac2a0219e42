"""A task's transition table and simulator, where it has them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from distrl.core.arrays import Array
from distrl.core.privileges import FiniteModel, Simulator
from distrl.envs.checked import CheckedEnv


def bare(env: gym.Env[Any, Any]) -> gym.Env[Any, Any]:
    """The environment under those wrappers that change no step."""
    while type(env) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
        assert isinstance(env, gym.Wrapper)
        env = env.env
    return env


def transition_table(env: CheckedEnv) -> FiniteModel | None:
    """From `P[state][action]`, a list of (probability, next state, reward, terminated)."""
    listed = getattr(bare(env.env), "P", None)
    if not (env.spaces.finite and isinstance(listed, dict)):
        return None
    states, discretised = env.spaces.sensors, env.spaces.action_set.menu
    (first,) = env.spaces.description["observation_space"]["starts"]

    def tabulate() -> FiniteModel:
        transitions = np.zeros((states + 1, len(discretised), states + 1))
        rewards = np.zeros((states + 1, len(discretised)))
        transitions[-1, :, -1] = 1
        for state, choice in np.ndindex(states, len(discretised)):
            for chance, following, reward, ended in listed[first + state][
                int(discretised[choice, 0])
            ]:
                transitions[state, choice, -1 if ended else following - first] += chance
                rewards[state, choice] += chance * reward
        return FiniteModel(transitions, rewards, exact=True)

    table: FiniteModel = env.call(tabulate)
    return table


def simulates(env: CheckedEnv) -> bool:
    return isinstance(bare(env.env), Simulator)


class CountedSimulator:
    def __init__(self, env: CheckedEnv) -> None:
        self._env, self.calls = env, 0

    def simulate(self, observations: Array, actions: Array) -> tuple[Array, Array, Array]:
        simulator = bare(self._env.env)
        assert isinstance(simulator, Simulator)
        self.calls += len(observations)
        following, rewards, ended = self._env.call(simulator.simulate, observations, actions)
        return np.asarray(following, float), np.asarray(rewards, float), np.asarray(ended, bool)
