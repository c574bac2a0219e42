"""Environments as users write them, good and bad."""

import asyncio
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from distrl.envs.families.mountain_car import MountainCar


class Counting(MountainCar):
    """Appends a byte to the file `tally` at each step, in whichever process it runs.

    While a file `hold` lies beside that, it stops for good in the step of that number.
    """

    def __init__(self, tally):
        super().__init__()
        self.tally, self.age = Path(tally), 0

    def reset(self, **options):
        self.age = 0
        return super().reset(**options)

    def step(self, action):
        with self.tally.open("a") as file:
            file.write(".")
        hold = self.tally.with_name("hold")
        while hold.exists() and self.tally.stat().st_size == int(hold.read_text()):
            time.sleep(0.01)
        self.age += 1
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, self.age >= 200, info


class Pointless(gym.Env):
    """No action changes the reward, so no policy beats random."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.normal(size=2), 0
        return self.state, {}

    def step(self, action):
        self.state, self.age = 0.9 * self.state + 0.1 * action, self.age + 1
        return self.state, 0.0, False, self.age >= 30, {}


class Chatty(Pointless):
    def step(self, action):
        print("debugging output")
        os.write(1, b"and more from C\n")
        return super().step(action)


class Wordy(Pointless):
    observation_space = gym.spaces.Text(5)


class Camera(Pointless):
    observation_space = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)


class Wide(Pointless):
    observation_space = gym.spaces.Box(-1, 1, (5000,))


class OldStyle(Pointless):
    def step(self, action):
        observation, reward, _, done, info = super().step(action)
        return observation, reward, done, info


class Faulty(Pointless):
    """Misbehaves at the `after`-th step of its life."""

    def __init__(self, fault, after=7):
        self.fault, self.left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        if self.left <= 0:
            if self.fault == "raise":
                raise RuntimeError("the belt snapped")
            if self.fault == "cancel":
                raise asyncio.CancelledError
            if self.fault == "escape":
                raise RuntimeError("\x1b[2J")
            while self.fault == "hang":
                time.sleep(0.01)
            wrong = {"nan": np.array([0, np.nan]), "shape": np.zeros(3), "huge": np.full(2, 1e300)}
            observation = wrong.get(self.fault, observation)
            reward = np.inf if self.fault == "reward" else reward
        return observation, reward, *rest


class Spaced(gym.Env):
    """Drifts under any action space, checks every action, and reuses its observation's buffer."""

    def __init__(self, action_space):
        self.action_space, self.buffer = action_space, np.zeros((2, 1))
        position = gym.spaces.Box(-1e30, 1e30, (2, 1), np.float64)
        self.observation_space = gym.spaces.Dict(at=position, side=gym.spaces.Discrete(2, start=5))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = self.np_random.normal(size=(2, 1))
        return {"at": self.buffer, "side": 5}, {}

    def step(self, action):
        assert action in self.action_space
        self.buffer += np.tanh(gym.spaces.flatten(self.action_space, action)[0] - 0.5) / 10
        self.buffer *= 0.95
        observation = {"at": self.buffer, "side": 5 + int(self.buffer[0, 0] > 0)}
        return observation, -abs(self.buffer).sum(), False, False, {}


class Thrusters(gym.Env):
    """Three sliders to bring to zero, each with a continuous control and a speed of its own."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gym.spaces.Box(-1, 2, (3,))

    def __init__(self, gains=1.0):
        self.gains = 0.3 * np.array(gains)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.uniform(-2, 2, 3), 0
        return self.state, {}

    def step(self, action):
        self.state, self.age = [0.95, 0.9, 0.85] * self.state + self.gains * action, self.age + 1
        return self.state, -np.abs(self.state) @ [1, 2, 1.5], False, self.age >= 20, {}


class Carriage(gym.Env):
    """Bring a carriage to 0. A good policy returns about -15, and a random one under -150."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-10, 10, (1,), np.float32)

    def __init__(self):
        self.state = np.zeros(2)

    def sense(self):
        return self.state.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:], self.age = (self.np_random.uniform(-3, 3), 0), 0
        return self.sense(), {}

    def step(self, action):
        self.state[1] += 0.04 * float(action[0]) - 0.01 * self.state[1]
        self.state[0] += 0.05 * self.state[1]
        self.age += 1
        return self.sense(), -abs(self.state[0]), False, self.age >= 100, {}


WORLD = np.zeros(2)


class Shared(Carriage):
    """Every copy drives one simulator."""

    def __init__(self):
        self.state = WORLD


class Clocked(Carriage):
    """The third sensor counts on from `now`, and only `restarts` takes it back."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    sensor_names = ("position", "speed", "stamp")

    def __init__(self, now=1.8e9, restarts=False):
        super().__init__()
        self.now, self.restarts = now, restarts

    def sense(self):
        self.now = self.now + 0.02 if self.age or not self.restarts else self.np_random.random()
        return np.r_[self.state, self.now]


def normalised():
    return gym.wrappers.NormalizeObservation(Carriage())


class Chain(gym.Env):
    """Unlike pendulums in a row, joined by springs. Each but the last has a motor. With
    `ties`, each is also joined to that many others.

    Its sensors are the angles and then their rates, and it pays for the last angle being 0.5.
    """

    def __init__(self, links=4, mass=1.0, ties=0):
        rng, self.links = np.random.default_rng(0), links
        self.gravity, self.springs, self.drag, self.gears = rng.uniform(0.3, 2, (4, links))
        self.others = [rng.permutation(links) for _ in range(ties)]
        self.mass, self.sensor_names = mass, [f"{k} {n}" for k in "qv" for n in range(links)]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 * links,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (links - 1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angles, self.rates = self.np_random.normal(0, 0.1, (2, self.links))
        self.age = 0
        return np.r_[self.angles, self.rates], {}

    def step(self, action):
        pulls = self.springs[:-1] * np.diff(self.angles)
        torques = np.r_[pulls + 2 * self.gears[:-1] * action, 0] - np.r_[0, pulls]
        torques -= self.drag * self.rates + 3 * np.maximum(self.angles - 0.3, 0)
        torques += sum(0.7 * (self.angles[other] - self.angles) for other in self.others)
        self.rates = self.rates + 0.2 * (torques / self.mass - self.gravity * np.sin(self.angles))
        self.angles, self.age = self.angles + 0.2 * self.rates, self.age + 1
        reward = -abs(self.angles[-1] - 0.5)
        return np.r_[self.angles, self.rates], reward, False, self.age == 50, {}
