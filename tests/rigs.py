"""Small task files, and the cheapest commands that store them."""

from pathlib import Path

from tests.conftest import QUICK

ALONE = {"budget": 100, "no_transfer": True, "settings": QUICK}
ALONE_FLAGS = ["--budget", 100, "--no-transfer", "--settings", "quick.yaml"]
TINY = QUICK | {"source_steps": 1000, "source_samples": 500, "dbn_updates": 5}

_RIG = """
import gymnasium as gym
import numpy as np
from pathlib import Path

class Base(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)
    cost = 1.0

    def __init__(self, **arguments):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age = self.np_random.uniform(-1, 1), 0
        return np.array([self.place]), {}

    def step(self, action):
        self.place, self.age = self.place + 0.2 * action - 0.1, self.age + 1
        return np.array([self.place]), -self.cost * abs(self.place), False, self.age >= 10, {}

"""


def write_rig(body="class Rig(Base): pass", folder=".", **neighbours):
    """Write `rig.py`, and return the name of its task."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, text in {"rig": _RIG + body, **neighbours}.items():
        Path(folder, f"{name}.py").write_text(text)
    return f"{Path(folder, 'rig.py')}:Rig"


def files_holding(text, *folders):
    """Those whose content or name holds the text."""
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return [path for path in files if text.encode() in path.read_bytes() or text in str(path)]
