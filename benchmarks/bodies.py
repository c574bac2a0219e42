"""Gymnasium's MuJoCo bodies with other physics, which their constructors do not take, or wiring."""

import gymnasium as gym
import mujoco
import numpy as np


def changed(env_id, mass=1.0, friction=1.0, damping=1.0, gravity=1.0, gears=1.0):
    """Each argument multiplies the body's own value."""
    # HalfCheetah's file draws a warning each time that it is read.
    mujoco.set_mju_user_warning(lambda text: None)
    env = gym.make(env_id, disable_env_checker=True)
    model = env.unwrapped.model
    for values, factor in (
        (model.body_mass, mass),
        (model.body_inertia, mass),
        (model.geom_friction[:, 0], friction),
        (model.dof_damping, damping),
        (model.opt.gravity, gravity),
        (model.actuator_gear[:, 0], gears),
    ):
        values *= factor
    return env


class Rewired(gym.Wrapper):
    """The same body, with its sensors and motors in a random order and direction, and each sensor
    in units of its own: scaled by 0.1 to 10, and shifted.

    `noise` is a share of each sensor's spread under random actions. So many sensors are `missing`,
    and so many are `extra`, each a slow drift. One step is `repeat` of the body's.
    """

    def __init__(self, env, wiring, noise=0.0, missing=0, extra=0, repeat=1):
        super().__init__(env)
        rng, self._repeat = np.random.default_rng(wiring), repeat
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
        total = 0.0
        for _ in range(self._repeat):
            observation, reward, terminated, truncated, info = self.env.step(self.motors @ action)
            total += reward
            if terminated or truncated:
                break
        return self._seen(observation), total, terminated, truncated, info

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


def rewired(env_id, wiring, quirks=None, **physics):
    return Rewired(changed(env_id, **physics), wiring, **quirks or {})
