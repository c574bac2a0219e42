"""The example's heater, for tests of control."""

import runpy

import numpy as np

from tests.conftest import QUICK, ROOT

FILE = ROOT / "examples" / "heater" / "heater.py"
_defined = runpy.run_path(str(FILE))
Heater, PI, plant = (_defined[name] for name in ("Heater", "PI", "plant"))
PLANT = f"{FILE}:plant"
# Enough for a linear controller to be learned.
LINEAR = QUICK | {"tuning_generations": 5}


def episodes(policy, env=None, count=10):
    """Each one's observations, actions and return, played with Gymnasium alone."""
    env, played = env or plant(), []
    for seed in range(count):
        seen, actions, total, over = [env.reset(seed=500 + seed)[0]], [], 0.0, False
        policy.reset()
        while not over:
            actions.append(np.clip(policy(seen[-1]), 0, 1))
            observation, reward, terminated, truncated, _ = env.step(actions[-1])
            seen.append(observation)
            total, over = total + reward, terminated or truncated
        played.append((np.array(seen[:-1]), np.array(actions), total))
    return played


def cost(policy, env=None):
    return -np.mean([total for _, _, total in episodes(policy, env)])
