"""Target steps that Stable-Baselines3 needs, with RL Zoo's settings.

The peer is treated generously: as in the Zoo, it returns its best checkpoint so far, and the
episodes that choose that checkpoint are not counted. Its seconds stop at the first checkpoint that
passes, and leave out all evaluation.
"""

import copy
import time

THRESHOLDS = {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -130, "Pendulum-v1": -200}
LADDER = [500 * 2**rung for rung in range(9)]
CHECKPOINT_EVERY = 1000

_WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
# Algorithm, the length of run that its exploration schedule is tuned for, and its settings.
ZOO = {
    "CartPole-v1": ("DQN", 50_000, dict(
        learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
        target_update_interval=10, train_freq=256, gradient_steps=128,
        exploration_fraction=0.16, exploration_final_eps=0.04, **_WIDE)),
    "Acrobot-v1": ("DQN", 100_000, dict(
        learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0,
        target_update_interval=250, train_freq=4, gradient_steps=-1,
        exploration_fraction=0.12, exploration_final_eps=0.1, **_WIDE)),
    "MountainCar-v0": ("DQN", 120_000, dict(
        learning_rate=4e-3, batch_size=128, buffer_size=10_000, learning_starts=1000, gamma=0.98,
        target_update_interval=600, train_freq=16, gradient_steps=8,
        exploration_fraction=0.2, exploration_final_eps=0.07, **_WIDE)),
    "Pendulum-v1": ("SAC", 20_000, dict(learning_rate=1e-3)),
}  # fmt: skip


def steps_to_threshold(env_id, seed):
    """The first budget on the ladder whose returned policy passes on 20 fresh episodes."""
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    algorithm, schedule, settings = ZOO[env_id]
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env_id, seed=seed, **settings)
    best = {"return": -float("inf"), "policy": None}
    passed, evaluating, first_pass = [], [], []

    def mean_return(policy, episodes, offset):
        before = time.process_time()
        env = make_vec_env(env_id, episodes, seed=offset + 1000 * seed + model.num_timesteps)
        result = evaluate_policy(policy, env, episodes)[0]
        if result >= THRESHOLDS[env_id]:
            first_pass.append(before - started - sum(evaluating))
        evaluating.append(time.process_time() - before)
        return result

    def on_step(_locals, _globals):
        steps = model.num_timesteps
        if steps % CHECKPOINT_EVERY == 0 or steps in LADDER:
            checkpoint = mean_return(model.policy, 10, 10**6)
            if checkpoint >= best["return"]:
                best.update(
                    {"return": checkpoint, "policy": copy.deepcopy(model.policy.state_dict())}
                )
        if steps in LADDER:
            current = copy.deepcopy(model.policy.state_dict())
            model.policy.load_state_dict(best["policy"])
            if mean_return(model.policy, 20, 10**7) >= THRESHOLDS[env_id]:
                passed.append(steps)
            model.policy.load_state_dict(current)
        return not passed

    started = time.process_time()
    model.learn(schedule, on_step)
    # A run that ends between two rungs returns its best policy at the next one.
    if not passed:
        model.policy.load_state_dict(best["policy"])
        if mean_return(model.policy, 20, 10**7) >= THRESHOLDS[env_id]:
            passed.append(next(rung for rung in LADDER if rung >= schedule))
    return {
        "task": env_id,
        "seed": seed,
        "side": "peer",
        "passed": bool(passed),
        "steps": passed[0] if passed else next(rung for rung in LADDER if rung >= schedule),
        "seconds": min(first_pass, default=time.process_time() - started - sum(evaluating)),
    }
