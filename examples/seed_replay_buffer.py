"""Go on in Stable-Baselines3 from a run on MountainCar-v0: python seed_replay_buffer.py RUN"""

import sys

import gymnasium as gym
import numpy as np
import pandas as pd
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import distrl

run, env = sys.argv[1], Monitor(gym.make("MountainCar-v0"))
print("distrl's policy:", evaluate_policy(distrl.load_policy(run), env, 5)[0])

distrl.Library().export(run, "samples.parquet")
samples = pd.read_parquet("samples.parquet")
model = DQN("MlpPolicy", env, learning_starts=0, seed=0)
for observation, following, row in zip(
    samples.filter(regex="^obs_").to_numpy(),
    samples.filter(regex="^next_obs_").to_numpy(),
    samples.itertuples(),
    strict=True,
):
    action = np.array([row.action])
    model.replay_buffer.add(observation, following, action, row.reward, row.terminated, [{}])
print(f"{model.replay_buffer.size()} samples, of which {samples.transferred.sum()} transferred")
model.learn(200)
