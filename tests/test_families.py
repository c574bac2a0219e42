import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from distrl.core.sampling import collect
from distrl.envs.families import FAMILIES
from distrl.envs.parallel import FamilyEnvs, GymEnvs, open_envs
from distrl.operations.resolve import resolve, standard_tasks
from distrl.policies.exploration import Explorer
from tests.conftest import ENVS


@pytest.mark.parametrize("name", FAMILIES)
def test_passes_gymnasiums_checker(name):
    check_env(gym.make(f"distrl/{name}-v0").unwrapped)


@pytest.mark.parametrize("name", FAMILIES)
def test_batched_and_single_steps_agree(name, rng):
    envs = [gym.make(f"distrl/{name}-v0").unwrapped for _ in range(5)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    family = envs[0]
    states = np.vstack(
        [family.initial_states(1, gym.utils.seeding.np_random(s)[0]) for s in range(5)]
    )
    for actions in rng.integers(family.action_space.n, size=(60, 5)):
        states, rewards, terminated = family.advance(states, family.forces[actions])
        singles = list(
            zip(*(env.step(a) for env, a in zip(envs, actions, strict=True)), strict=True)
        )
        for batched, single in zip(
            (family.observe(states), rewards, terminated), singles, strict=False
        ):
            np.testing.assert_allclose(batched, single, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("MountainCar", "MountainCar-v0"), ("CartPoleBalance", "CartPole-v1")]
)
def test_dynamics_match_gymnasiums_own(ours, theirs, rng):
    family, reference = gym.make(f"distrl/{ours}-v0").unwrapped, gym.make(theirs).unwrapped
    reference.kinematics_integrator = "semi-implicit"
    states = reference.reset(seed=0)[0][None].astype(float)
    for action in rng.integers(2, size=8):
        states, _, _ = family.advance(states, family.forces[[action]])
        np.testing.assert_allclose(states[0], reference.step(action)[0], atol=1e-5)


def test_every_standard_task_builds():
    recipes = [recipe for path in standard_tasks() for recipe in resolve(path)]
    assert len({recipe.name for recipe in recipes}) >= 12
    assert "Acrobot-v1" in {recipe.env for recipe in recipes}
    for recipe in recipes:
        with recipe.build() as env:
            assert len(env.reset(0)) == env.spaces.sensors


def test_only_an_untouched_family_is_stepped_as_a_batch(rng):
    for task, kwargs, kind in [
        ("distrl/MountainCar-v0", {}, FamilyEnvs),
        (f"{ENVS}:Counting", {"tally": "unused"}, GymEnvs),
        (lambda: gym.wrappers.ClipReward(gym.make("distrl/MountainCar-v0"), 0, 1), {}, GymEnvs),
    ]:
        with open_envs(resolve(task, kwargs)[0].build, 2, rng) as envs:
            assert isinstance(envs._inner, kind)


@pytest.mark.parametrize("task", ["CartPole-v1", "distrl/CartPoleBalance-v0"])
def test_collected_rows_join_within_episodes_and_never_across(task, rng):
    with open_envs(resolve(task)[0].build, 3, rng) as envs:
        steps = collect(envs, Explorer(envs.action_set, rng), 100)
    joins = (steps.observations[1:] == steps.next_observations[:-1]).all(1)
    assert steps.terminated.sum() > 5
    np.testing.assert_array_equal(joins, ~steps.first_rows[1:])
