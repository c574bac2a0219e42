"""A carriage on a rail, and logs of it."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import yaml

COLUMNS = {"observations": ["position", "speed"], "actions": "force", "reward": "-abs(position)"}


class Carriage(gym.Env):
    """It is integrated exactly, so that its logs at all rates agree."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-10, 10, (1,), np.float64)

    def __init__(self, drag=1.0, dt=0.05, names=("position", "speed"), stop=1e3):
        self.drag, self.dt, self.sensor_names, self.stop = drag, dt, names, stop
        self.order = slice(None, None, -1 if names[0] == "speed" else 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = np.array([self.np_random.uniform(-1, 1), 0]), 0
        return self.state[self.order], {}

    def step(self, action):
        (position, speed), final = self.state, action[0] / self.drag
        closed = (speed - final) * (1 - np.exp(-self.drag * self.dt))
        self.state = np.array([position + final * self.dt + closed / self.drag, speed - closed])
        self.age += 1
        tripped = bool(abs(self.state[0]) > self.stop)
        return self.state[self.order], -abs(position), tripped, self.age >= 100, {}


def hold(observation):
    return np.clip([-20 * observation[0] - 6 * observation[1]], -10, 10)


def recorded(dt=0.05, seconds=10, drag=1.0):
    """Under a force that changes every 0.2 s."""
    plant, rng, rows = Carriage(drag, dt), np.random.default_rng(0), []
    seen = plant.reset(seed=0)[0]
    for row in range(round(seconds / dt)):
        if row % round(0.2 / dt) == 0:
            force = np.clip(rng.uniform(-8, 8) - 2 * seen[0], -10, 10)
        rows.append([row * dt, *seen, force])
        seen = plant.step([force])[0]
    return pd.DataFrame(rows, columns=["time", "position", "speed", "force"]).round(6)


def saved(table, name="log", **block):
    """The task file of a table, which is written as CSV unless `path` names its file."""
    if table is not None:
        table.to_csv(f"{name}.csv", index=False)
    block = {"path": f"{name}.csv"} | COLUMNS | block
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"log": block}, sort_keys=False))
    return f"{name}.yaml"
