"""The fine-tuned peer starts from the source's own networks, so that it is a fair rival."""

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

from benchmarks import peers
from distrl.envs.checked import CheckedEnv
from distrl.policies.actor_critic import WIDTH, ActorCritic, squashed


def test_sac_is_given_the_same_actor_and_critics_and_goes_on_to_train_them():
    env, rng = gym.make("Pendulum-v1"), np.random.default_rng(0)
    states = rng.standard_normal((32, 3), np.float32)
    action_set = CheckedEnv(env, "pendulum").spaces.action_set
    start = ActorCritic.untrained(states, action_set, 1.0, rng)
    model = SAC("MlpPolicy", env, learning_starts=0, policy_kwargs={"net_arch": [WIDTH, WIDTH]})
    peers._copy_networks(start, model)
    actions, _, noise, _ = squashed(start.actor(states)[0], np.random.default_rng(1))
    normal = np.random.default_rng(1).standard_normal(noise.shape, np.float32)

    @torch.no_grad()
    def copies():
        means, spreads, _ = model.actor.get_action_dist_params(torch.tensor(states))
        pair = torch.tensor(states), torch.tensor(actions)
        drawn = np.tanh(means.numpy() + spreads.exp().numpy() * normal)
        return [
            drawn,
            *(torch.stack(c(*pair)).numpy() for c in (model.critic, model.critic_target)),
        ]

    values = start.critics(np.hstack([states, actions]))
    for copy, own in zip(before := copies(), (actions, values, values), strict=True):
        np.testing.assert_allclose(copy, own, atol=1e-5)
    model.learn(3)
    assert not any(map(np.array_equal, before, copies()))


def test_the_fused_normalisation_is_crossqs_own():
    torch.manual_seed(0)
    own, fused = (peers.BatchRenorm(3, warmup_steps=1) for _ in range(2))
    for training in (True, False, True, True, False):
        batch, weights = 2 * torch.randn(8, 3, requires_grad=True) + 1, torch.randn(8, 3)
        outputs = own.train(training)(batch), peers.fused_renorm(fused.train(training), batch)
        slopes = [torch.autograd.grad((each * weights).sum(), batch)[0] for each in outputs]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*slopes)
        torch.testing.assert_close(own.state_dict(), fused.state_dict())
