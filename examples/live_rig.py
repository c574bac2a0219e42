"""Transfer to an environment that exists once, under your own safe controller and filter."""

import gymnasium as gym
import numpy as np

import distrl

rig = gym.make("MountainCar-v0")  # stands in for the hardware
rng = np.random.default_rng(0)


def rock_gently(observation):
    """Some variety is needed: distrl learns what an action does by seeing others in its place."""
    return rng.integers(3) if rng.random() < 0.7 else 2 * int(observation[1] > 0)


def spare_the_wall(observation, action):
    return 2 if observation[0] < -1.0 else action


safety = {"explore": rock_gently, "action_filter": spare_the_wall}
with distrl.Library() as library:
    print(library.rank(rig, probe=300, out="rig-ranking", **safety))
    run = library.transfer(rig, budget=400, data="rig-ranking", out="rig-run", **safety)
rig.close()
print(run.summary["verdict"])
