"""A goal task in the form of panda-gym's, which prints through C's buffer as PyBullet does."""

import ctypes

import gymnasium as gym
import numpy as np


class Reach(gym.Env):
    """Each step costs 1, or if `dense` the distance left, until the hand is at the goal."""

    def __init__(self, speed=0.1, dense=False, ends=True, tells=True, chatty=False):
        place = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = gym.spaces.Dict(
            observation=place, desired_goal=place, achieved_goal=place
        )
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.speed, self.dense, self.ends, self.tells = speed, dense, ends, tells
        if chatty:
            ctypes.CDLL(None).printf(b"argv[0]=\n")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.goal, self.age = np.zeros(2), self.np_random.uniform(-0.5, 0.5, 2), 0
        return self._observed(), {}

    def step(self, action):
        self.hand, self.age = (self.hand + self.speed * action).clip(-0.6, 0.6), self.age + 1
        distance = float(np.linalg.norm(self.hand - self.goal))
        there = distance < 0.15
        reward = -distance if self.dense else float(there) - 1
        info = {"is_success": np.array(there)} if self.tells else {}
        return self._observed(), reward, there and self.ends, self.age >= 20, info

    def _observed(self):
        hand, goal = self.hand.astype(np.float32), self.goal.astype(np.float32)
        return {"observation": hand, "achieved_goal": hand.copy(), "desired_goal": goal}
