"""Gymnasium's MuJoCo bodies with other physics or wiring, and impostors of their size."""

import gymnasium as gym
import numpy as np
from scipy.linalg import expm

import distrl.envs.families  # noqa: F401  (registers the shipped ids)


def changed(env_id, **physics):
    return gym.make(f"distrl/{env_id.removesuffix('-v5')}-v0", disable_env_checker=True, **physics)


class Rewired(gym.Wrapper):
    """The same body, with its sensors and motors in a random order and direction, and each sensor
    in units of its own: scaled by 0.1 to 10, and shifted.

    `noise` is a share of each sensor's spread under random actions. So many sensors are `missing`,
    and so many are `extra`, each a slow drift.
    """

    def __init__(self, env, wiring, noise=0.0, missing=0, extra=0):
        super().__init__(env)
        rng = np.random.default_rng(wiring)
        self.sensors, self.motors = (
            np.eye(size)[rng.permutation(size)] * rng.choice([-1, 1], size)
            for size in (env.observation_space.shape[0], env.action_space.shape[0])
        )
        self.sensors = self.sensors[:, missing:] * 10 ** rng.uniform(
            -1, 1, len(self.sensors) - missing
        )
        self._zeros, self._drift = rng.normal(size=self.sensors.shape[1]), np.zeros(extra)
        self._noise = noise and noise * _random_observations(env, wiring).std(0)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self._zeros) + extra,), float)

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        return self._seen(observation), info

    def step(self, action):
        observation, *rest = self.env.step(self.motors @ action)
        return self._seen(observation), *rest

    def _seen(self, observation):
        self._drift = self.np_random.normal(0.95 * self._drift)
        noisy = self.np_random.normal(observation, self._noise)
        return np.append(noisy @ self.sensors + self._zeros, self._drift)


def _random_observations(env, seed):
    env.action_space.seed(seed)
    seen = [env.reset(seed=seed)[0]]
    for step in range(1, 1000):
        observation, _, ended, *_ = env.step(env.action_space.sample())
        seen.append(env.reset()[0] if ended or step % 200 == 0 else observation)
    return np.array(seen)


class Slowed(gym.Wrapper):
    """One step is so many of the body's. An episode lasts as long in time as it did."""

    def __init__(self, env, repeat):
        super().__init__(env)
        self._repeat = repeat

    def step(self, action):
        total = 0.0
        for _ in range(self._repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


class Lagging(gym.ActionWrapper):
    """This share of the last command still acts."""

    def __init__(self, env, lag):
        super().__init__(env)
        self._lag = lag

    def reset(self, *, seed=None, options=None):
        self._last = 0.0
        return self.env.reset(seed=seed, options=options)

    def action(self, action):
        applied, self._last = (1 - self._lag) * action + self._lag * self._last, np.array(action)
        return applied


class Unwound(gym.ObservationWrapper):
    """Each (cosine, sine) pair of sensors becomes one angle, from -π to π."""

    def __init__(self, env, pairs):
        super().__init__(env)
        self._cosines, self._sines = np.array(pairs).T
        size = env.observation_space.shape[0] - len(pairs)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), float)

    def observation(self, seen):
        angles = np.arctan2(seen[self._sines], seen[self._cosines])
        return np.append(np.delete(seen, [*self._cosines, *self._sines]), angles)


class Costly(gym.RewardWrapper):
    """The same body with the opposite goal."""

    def reward(self, reward):
        return -reward


class Springs(gym.Env):
    """A random linear system with a body's numbers of sensors and motors, paid by one sensor."""

    def __init__(self, sensors, motors):
        rng = np.random.default_rng(sensors)
        swirl = rng.normal(size=(sensors, sensors))
        self._flow = expm(0.05 * (swirl - swirl.T - np.eye(sensors)))
        self._pushes = 0.1 * rng.normal(size=(sensors, motors))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (sensors,), float)
        self.action_space = gym.spaces.Box(-1, 1, (motors,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state, self._age = self.np_random.normal(0, 0.1, len(self._flow)), 0
        return self._state, {}

    def step(self, action):
        self._state, self._age = self._flow @ self._state + self._pushes @ action, self._age + 1
        return self._state, float(self._state[0]), False, self._age == 200, {}
