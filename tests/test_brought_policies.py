import base64
import json
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import ARS, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import distrl
from distrl.operations.teachers import Teacher, load_teacher
from tests.conftest import QUICK, invoke
from tests.user_envs import Carriage


def test_a_function_is_distilled_and_the_loss_is_shown(empty):
    Path("mine.py").write_text("def pump(observation):\n    return 2 if observation[1] > 0 else 0")
    Path("short.yaml").write_text("{source_steps: 8000, dbn_updates: 50}")
    result = invoke(
        "add", "MountainCar-v0", "--policy", "mine.py:pump", "--inline", "--settings", "short.yaml"
    )
    assert "Return lost" in result.stdout
    entry = empty.show("MountainCar-v0")
    assert -160 < entry["policy_return"] < -100
    assert abs(entry["return_lost"]) < 15


def test_a_policy_that_leaves_the_action_space_is_refused(empty):
    with pytest.raises(distrl.InputError, match="not in the action space"):
        empty.add("MountainCar-v0", policy=lambda observation: 3, settings=QUICK)


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [(PPO, "MountainCar-v0"), (DQN, "MountainCar-v0"), (SAC, "Pendulum-v1")],
)
def test_a_model_acts_through_its_statistics_from_memory_or_from_files(algorithm, env_id):
    env = VecNormalize(make_vec_env(env_id, seed=0))
    options = {"n_steps": 64} if algorithm is PPO else {"buffer_size": 100}
    model = algorithm("MlpPolicy", env, seed=0, **options).learn(64)
    model.save("model.zip")
    with pytest.raises(distrl.InputError, match="--vecnormalize"):
        load_teacher("model.zip", None)
    env.save("vec_normalize.pkl")

    space = gym.make(env_id).observation_space
    rng = np.random.default_rng(0)
    seen = rng.normal(env.obs_rms.mean, env.obs_rms.var**0.5, (50, *space.shape))
    expected = model.predict(env.normalize_obs(seen), deterministic=True)[0]
    assert not np.allclose(expected, model.predict(seen, deterministic=True)[0])
    for given in (model, "model.zip"):
        teacher = load_teacher(given, None)
        np.testing.assert_allclose([teacher(row) for row in seen], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [(DQN, "CartPole-v1"), (SAC, "Pendulum-v1"), (TD3, "Pendulum-v1"), (ARS, "Pendulum-v1")],
)
def test_a_model_without_statistics_acts_as_it_does_beside_a_neighbours(algorithm, env_id):
    neighbour = VecNormalize(make_vec_env(env_id, seed=1))
    PPO("MlpPolicy", neighbour, n_steps=64).learn(64)
    options = {"n_delta": 1, "zero_policy": False} if algorithm is ARS else {"buffer_size": 100}
    algorithm("MlpPolicy", env_id, seed=0, **options).learn(64).save("model.zip")
    seen = np.random.default_rng(0).normal(size=(50, *neighbour.observation_space.shape))
    expected = algorithm.load("model.zip").predict(seen, deterministic=True)[0]
    for _ in ("alone", "beside"):
        teacher = load_teacher("model.zip", None)
        np.testing.assert_allclose([teacher(row) for row in seen], expected, atol=1e-5)
        neighbour.save("vec_normalize.pkl")


def test_a_model_of_other_spaces_or_with_a_memory_is_refused_before_any_step(empty):
    class Untouched(Carriage):
        def step(self, action):
            raise AssertionError

    for wrapped, cause in [
        (gym.wrappers.RescaleAction(Carriage(), np.float32(-1), np.float32(1)), "RescaleAction"),
        (gym.wrappers.FrameStackObservation(Carriage(), 3), "a stack of frames"),
    ]:
        with pytest.raises(distrl.InputError, match=cause):
            empty.add(Untouched, policy=PPO("MlpPolicy", wrapped))
    (recurrent := RecurrentPPO("MlpLstmPolicy", Carriage())).save("recurrent.zip")
    for given in (recurrent, "recurrent.zip"):
        with pytest.raises(distrl.InputError, match="RecurrentPPO"):
            empty.add(Untouched, policy=given)


def test_a_model_that_does_far_worse_than_in_training_is_pointed_out(caplog):
    teacher, random = Teacher(abs, trained_return=-150.0), np.array([-1100.0, -1300.0])
    teacher.compare_with_training(np.array([-300.0]), random)
    assert not caplog.text
    teacher.compare_with_training(np.array([-1000.0]), random)
    assert "returns -1000 here, but returned -150" in caplog.text


def test_a_model_that_may_lack_its_statistics_and_does_far_worse_is_refused(empty):
    model = SAC("MlpPolicy", "Pendulum-v1", seed=0, buffer_size=100).learn(8)
    model.ep_info_buffer.append({"r": 0.0, "l": 20})
    model.save("model.zip")
    with pytest.raises(distrl.InputError, match="cannot show whether it was trained under VecN"):
        empty.add("Pendulum-v1", policy="model.zip", settings=QUICK)
    assert empty.list().empty


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_every_model_of_an_rl_zoo_folder_acts_through_its_statistics(algorithm):
    env, run = VecNormalize(make_vec_env("CartPole-v1", seed=0)), Path("logs/CartPole-v1_1")
    options = {"n_steps": 64} if algorithm is PPO else {"buffer_size": 100}
    model = algorithm("MlpPolicy", env, seed=0, **options).learn(64)
    (run / "CartPole-v1").mkdir(parents=True)
    names = ["CartPole-v1.zip", "best_model.zip", "rl_model_64_steps.zip"]
    for name in names:
        model.save(run / name)
    # The statistics go on changing after the best model has been saved.
    env.obs_rms.mean += 0.5 * env.obs_rms.var**0.5
    env.save(run / "CartPole-v1" / "vecnormalize.pkl")
    for name in ("", "CartPole-v1", *names):
        found = load_teacher(run / name, None).statistics
        np.testing.assert_array_equal(found.obs_rms.mean, env.obs_rms.mean)


def test_a_model_whose_schedules_only_another_python_can_load_acts_as_it_did():
    (model := PPO("MlpPolicy", "Pendulum-v1", seed=0)).save("here.zip")
    with zipfile.ZipFile("here.zip") as here, zipfile.ZipFile("there.zip", "w") as there:
        data = json.loads(here.read("data"))
        foreign = base64.b64encode(b"cmodule_of_another_python\nschedule\n.").decode()
        data |= {key: {":serialized:": foreign} for key in ("lr_schedule", "clip_range")}
        for name in here.namelist():
            there.writestr(name, json.dumps(data) if name == "data" else here.read(name))
    seen = np.float32([0.6, 0.8, -2])
    assert load_teacher("there.zip", None)(seen) == model.predict(seen, deterministic=True)[0]
