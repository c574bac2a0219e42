"""Give an environment that follows Gym's old interface the one that Gymnasium has.

def make():
    return FromOldGym(MyOldEnvironment())
"""

import gymnasium as gym


def converted(space):
    """An old Box or Discrete space as Gymnasium's."""
    if hasattr(space, "low"):
        return gym.spaces.Box(space.low, space.high, dtype=space.dtype)
    return gym.spaces.Discrete(space.n)


class FromOldGym(gym.Env):
    def __init__(self, old):
        self.old = old
        self.observation_space = converted(old.observation_space)
        self.action_space = converted(old.action_space)

    def reset(self, *, seed=None, options=None):
        if seed is not None and hasattr(self.old, "seed"):
            self.old.seed(seed)
        return self.old.reset(), {}

    def step(self, action):
        observation, reward, done, info = self.old.step(action)
        truncated = bool(done and info.get("TimeLimit.truncated"))
        return observation, reward, done and not truncated, truncated, info
