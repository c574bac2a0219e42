"""Stable-Baselines3's SAC and sb3-contrib's CrossQ, from scratch, on one core.

Both are treated generously: the episodes and the seconds that evaluate them are free.
"""

import time

from benchmarks.bodies import changed

THRESHOLD = 4000
_CHECK_EVERY = 2500
_MOST_SECONDS = 720


def _mean_return(model, env, episodes):
    from stable_baselines3.common.evaluation import evaluate_policy

    return float(evaluate_policy(model, env, episodes, warn=False)[0])


def sac_to_threshold(file):
    """With its defaults, until a checkpoint passes on HalfCheetah. That agent is saved."""
    import torch
    from stable_baselines3 import SAC

    torch.set_num_threads(1)
    model, seconds, reached = SAC("MlpPolicy", changed("HalfCheetah-v5"), seed=1), 0.0, 0.0
    while reached < THRESHOLD and seconds < _MOST_SECONDS:
        started = time.perf_counter()
        model.learn(_CHECK_EVERY, reset_num_timesteps=False)
        seconds += time.perf_counter() - started
        reached = _mean_return(model, changed("HalfCheetah-v5"), 3)
    model.save(file)
    row = {"table": "threshold", "arm": "Stable-Baselines3's SAC", "steps": model.num_timesteps}
    return [row | {"seconds": seconds, "return": reached}]


def crossq(target, env_id, physics, budget, seed):
    """With critics 256 wide, since its default of 1,024 is made for a GPU."""
    import torch
    from sb3_contrib import CrossQ

    torch.set_num_threads(1)
    widths, started = {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}, time.perf_counter()
    model = CrossQ(
        "MlpPolicy",
        changed(env_id, **physics),
        learning_starts=1000,
        policy_kwargs=widths,
        seed=seed,
    ).learn(budget)
    row = {"table": "runs", "task": target, "arm": "CrossQ", "seed": seed, "steps": budget}
    row["seconds"] = time.perf_counter() - started
    return [row | {"return": _mean_return(model, changed(env_id, **physics), 20)}]
