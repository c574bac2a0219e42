"""The inner loops against their peers, on one core. Each returns rows of the speed table."""

import time
from functools import partial

import gymnasium as gym
import numpy as np

from distrl.agents.soft_actor_critic import SoftActorCritic
from distrl.core.actions import ActionSet, Control
from distrl.core.lanes import collect
from distrl.core.samples import Experience
from distrl.core.settings import Settings
from distrl.envs.lanes import open_lanes
from distrl.operations.resolve import resolve
from distrl.policies.actor_critic import ActorCritic
from distrl.policies.exploration import uniform
from distrl.thesis.learners.features import radial_features
from distrl.thesis.learners.linear import Batch
from distrl.thesis.learners.lspi import lspi


def fastest(*works, repeats=5):
    """Each work's least processor time, taking turns, and its last result."""
    seconds, results = np.full(len(works), np.inf), [None] * len(works)
    for _ in range(repeats):
        for index, work in enumerate(works):
            started = time.process_time()
            results[index] = work()
            seconds[index] = min(seconds[index], time.process_time() - started)
    return seconds.tolist(), results


def row(work, goal, ratio, detail):
    return {"work": work, "goal": goal, "ratio": ratio, "detail": detail}


def rbm_training():
    import torch
    from scipy.special import expit
    from sklearn.neural_network import BernoulliRBM

    from distrl.thesis.rbm.restricted import train_rbm
    from distrl.thesis.rbm.training import BATCH

    torch.set_num_threads(1)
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
    return [
        row("RBM training per model, against scikit-learn", "≥ 5", theirs * models / ours, detail)
    ]


def lspi_iterations():
    from mushroom_rl.algorithms.value import LSPI
    from mushroom_rl.core import MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.spaces import Box, Discrete

    rng, iterations, settings = np.random.default_rng(0), 8, Settings(discount=0.95)
    # A task with no terminal steps, which the peer treats differently.
    with open_lanes(resolve("distrl/PendulumSwingUp-v0")[0].build, 100, rng) as lanes:
        steps = collect(lanes, uniform(lanes.action_set, rng), 200)
    batch, _ = Batch.of(
        Experience(steps, lanes.action_set, 200), None, radial_features, settings, rng
    )
    size, never = batch.before.shape[1], [False] * len(steps)
    dataset = list(
        zip(
            batch.before,
            batch.choices[:, None],
            batch.rewards,
            batch.after,
            never,
            never,
            strict=True,
        )
    )

    def peer():
        task = MDPInfo(Box(0, 1, (size,)), Discrete(3), settings.discount, 200)
        shape = {"input_shape": (size,), "output_shape": (3,), "n_actions": 3}
        agent = LSPI(task, EpsGreedy(0.0), approximator_params=shape)
        # Its loop has no cap, so the tolerance ends it after as many iterations as ours has.
        agent._epsilon = partial(next, iter([0.0] * iterations + [np.inf]))
        agent.fit(dataset)
        return agent.approximator.predict(batch.before).argmax(1)

    (ours, theirs), (weights, chosen) = fastest(lambda: lspi(batch, iterations), peer, repeats=3)
    same = np.mean((batch.before @ weights).argmax(1) == chosen)
    detail = f"{len(steps):,} samples, {size} features, 3 actions; "
    detail += f"the same action in {same:.0%} of states"
    return [row("LSPI, against MushroomRL", "≥ 10", theirs / ours, detail)]


def actor_critic_updates():
    import torch

    from benchmarks.torch_twin import TorchTwin

    torch.set_num_threads(1)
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
    return [row("An actor-critic update, against the same in torch", "> 1", theirs / ours, detail)]


def family_sampling():
    rng, lanes, steps = np.random.default_rng(0), 256, 200
    makers = [partial(gym.make, "CartPole-v1", disable_env_checker=True)] * lanes
    vector = gym.vector.SyncVectorEnv(makers, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    vector.reset(seed=0)
    with open_lanes(resolve("distrl/CartPoleBalance-v0")[0].build, lanes, rng) as world:
        (ours, theirs), _ = fastest(
            lambda: collect(world, uniform(world.action_set, rng), steps),
            lambda: [vector.step(rng.integers(2, size=lanes)) for _ in range(steps)],
            repeats=3,
        )
    return [
        row(
            "Sampling a shipped family, against SyncVectorEnv",
            "≥ 20",
            theirs / ours,
            f"cart-pole, {lanes} lanes",
        )
    ]


def user_sampling():
    rng, lanes, steps, ratios = np.random.default_rng(0), 8, 500, {}
    for env_id in ("CartPole-v1", "MountainCar-v0", "Pendulum-v1", "Acrobot-v1"):
        (recipe,) = resolve(env_id)
        with open_lanes(recipe.build, lanes, rng) as world, recipe.build() as env:
            vectors = world.action_set.random(steps * lanes, rng)
            actions = [env.spaces.action(vector) for vector in vectors]

            def bare(env=env.env, actions=actions):
                env.reset(seed=0)
                for action in actions:
                    _, _, terminated, truncated, _ = env.step(action)
                    if terminated or truncated:
                        env.reset()

            def sampled(world=world, vectors=vectors):
                rows = iter(vectors.reshape(steps, lanes, -1))
                collect(world, lambda _: next(rows), steps)

            (ours, theirs), _ = fastest(sampled, bare, repeats=9)
            ratios[env_id] = theirs / ours
    detail = ", ".join(f"{env_id} {ratio:.2f}" for env_id, ratio in ratios.items())
    mean = float(np.exp(np.log(list(ratios.values())).mean()))
    return [row("Sampling a user's environment, against a bare `step` loop", "≥ 0.8", mean, detail)]
