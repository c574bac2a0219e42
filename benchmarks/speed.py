"""Hand-written inner loops against the libraries that could replace them, and start-up time."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from scipy.special import expit
from sklearn.neural_network import BernoulliRBM

from benchmarks.commands import timed
from benchmarks.jobs import Job
from benchmarks.torch_twin import TorchTwin
from distrl.agents.soft_actor_critic import SoftActorCritic
from distrl.core.actions import ActionSet, Control
from distrl.core.sampling import collect
from distrl.envs.parallel import open_envs
from distrl.operations.resolve import resolve
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.exploration import uniform
from distrl.thesis.rbm.restricted import train_rbm
from distrl.thesis.rbm.training import BATCH

PACKAGES = "cli thesis"
_TURNS = 5


def jobs():
    works = actor_critic_updates, family_sampling, rbm_training, start_up
    return [Job(work, alone=True) for work in works]


def fastest(*works):
    """Each work's least processor time, taking turns, and its last result."""
    seconds, results = np.full(len(works), np.inf), [None] * len(works)
    for _ in range(_TURNS):
        for index, work in enumerate(works):
            started = time.process_time()
            results[index] = work()
            seconds[index] = min(seconds[index], time.process_time() - started)
    return seconds.tolist(), results


def _row(work, measured, detail):
    return {"table": "speed", "work": work, "measured": measured, "detail": detail}


def rbm_training():
    rng, models, hidden, epochs, batches = np.random.default_rng(0), 64, 16, 30, 16
    prototypes = rng.random((6, 12)) < 0.5
    data = (
        prototypes[rng.integers(6, size=BATCH * batches)]
        ^ (rng.random((BATCH * batches, 12)) < 0.05)
    ) * 1.0
    stacked = torch.tensor(data, dtype=torch.float32).expand(models, -1, -1).contiguous()
    (ours, theirs), (machines, peer) = fastest(
        lambda: train_rbm(
            stacked, hidden, False, epochs * batches, torch.Generator().manual_seed(0)
        ),
        lambda: BernoulliRBM(
            hidden, learning_rate=1.0, batch_size=BATCH, n_iter=epochs, random_state=0
        ).fit(data),
    )
    our_error = float(
        ((machines.visible_means(machines.hidden_means(stacked)) - stacked) ** 2).mean()
    )
    their_error = (
        (expit(peer.transform(data) @ peer.components_ + peer.intercept_visible_) - data) ** 2
    ).mean()
    detail = f"{models} models of 12 × {hidden} units; "
    detail += f"reconstruction error {our_error:.3f}, peer {their_error:.3f}"
    ratio = f"{theirs * models / ours:.1f} times faster"
    return [_row("The thesis's RBMs, for each model, against scikit-learn", ratio, detail)]


def actor_critic_updates():
    rng, sensors, controls, updates = np.random.default_rng(0), 17, 6, 300
    action_set = ActionSet((Control(-1, 1, False),) * controls)
    start = ActorCritic.untrained(rng.normal(size=(100, sensors)), action_set, 1.0, rng)
    rows = rng.uniform(0, 1, (128, 2 * sensors + controls + 2)).astype(np.float32)
    trainer, twin, tensor = SoftActorCritic(start, 0.99), TorchTwin(start, 1e-3), torch.tensor(rows)
    (ours, theirs), _ = fastest(
        lambda: [trainer.update(rows, 1e-3, 1e-3, rng) for _ in range(updates)],
        lambda: [twin.update(tensor, rng) for _ in range(updates)],
    )
    detail = f"{sensors} sensors, {controls} controls; {updates / ours:.0f} updates a second"
    ratio = f"{theirs / ours:.1f} times faster"
    return [_row("A soft actor-critic update in NumPy, against torch", ratio, detail)]


def family_sampling():
    rng, env_count, steps = np.random.default_rng(0), 256, 200
    makers = [partial(gym.make, "CartPole-v1", disable_env_checker=True)] * env_count
    vector = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    vector.reset(seed=0)
    with open_envs(resolve("distrl/CartPoleBalance-v0")[0].build, env_count, rng) as world:
        (ours, theirs), _ = fastest(
            lambda: collect(world, uniform(world.action_set, rng), steps),
            lambda: [vector.step(rng.integers(2, size=env_count)) for _ in range(steps)],
        )
    ratio, detail = f"{theirs / ours:.1f} times faster", f"{env_count} cart-poles"
    return [_row("Stepping a shipped family, against SyncVectorEnv", ratio, detail)]


def start_up():
    seconds = {word: min(timed(word)[0] for _ in range(_TURNS)) for word in ("--help", "list")}
    return [_row(f"`distrl {word}`", f"{taken:.2f} s", "") for word, taken in seconds.items()]


TABLES = {"speed": lambda results: results("speed").drop(columns="table").assign(turns=_TURNS)}
