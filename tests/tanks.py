"""A run on a plant whose step responses are known, for tests of evaluations and of their report."""

import shutil
from pathlib import Path

import numpy as np

import distrl
from distrl.core.affine import Affine
from distrl.policies.actors import LinearActor
from distrl.store.runs import read_policy, write_policies
from tests.rigs import ALONE

TANK = '''
import gymnasium as gym
import numpy as np

class Tank(gym.Env):
    """The level integrates the valve. It spills above 20."""

    sensor_names, control_names = ("level", "goal"), ("valve",)
    units, set_points, dt = {"level": "m", "goal": "m", "valve": "l/s"}, {"level": "goal"}, 0.5
    observation_space = gym.spaces.Box(-99, 99, (2,), np.float64)
    action_space = gym.spaces.Box(-9, 9, (1,), np.float64)

    def __init__(self, area=1.0, password=None):
        self.area = area

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.age = self.np_random.uniform([1, 6], [2, 7]), 0
        return self.seen, {}

    def step(self, action):
        self.seen, self.age = self.seen + [action[0] / self.area, 0], self.age + 1
        error = abs(self.seen[0] - self.seen[1])
        return self.seen, -error, bool(self.seen[0] > 20), self.age == 30, {}

def slow(seen):
    return [0.2 * (seen[1] - seen[0])]

def exact(seen):
    return [seen[1] - seen[0]]

def spilling(seen):
    return [9.0]
'''


def make_run(folder):
    (folder / "tank.py").write_text(TANK)
    library = distrl.Library(folder / "library", inline=True)
    options = ALONE | {"memory": 0, "ending": "failure", "out": folder / "run"}
    library.transfer(f"{folder / 'tank.py'}:Tank", **options)
    return folder


def with_gain(gain, offset=0.0):
    """Give the run here the policy `valve = gain * (goal - level) + offset`."""
    controller = Affine(np.array([[-gain], [gain]]), np.array([offset]))
    action_set = read_policy(Path("run"))[1].action_set
    write_policies(
        Path("run"), LinearActor.of(controller, Affine.linear(np.eye(1)), action_set), {}
    )


def copy_here(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    with_gain(0.5)
    return distrl.Library(inline=True)
