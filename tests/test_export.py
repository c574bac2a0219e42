import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete

import distrl
from distrl.core.affine import Affine
from distrl.core.memory import Memory
from distrl.envs.baseline import Baseline
from distrl.envs.spaces import Spaces
from distrl.exports.c_file import c_file
from distrl.exports.labels import Labels
from distrl.exports.onnx_file import onnx_file
from distrl.exports.python_file import python_file
from distrl.logs.reading import read_log
from distrl.policies.actors import ContinuousActor, DiscreteActor, LinearActor
from distrl.policies.network import Network
from distrl.policies.program import program_of
from tests.conftest import QUICK, ROOT, answer, invoke, mean_return
from tests.exported import Compiled, Session

ALONE = "import sys; sys.modules.update(dict.fromkeys({})); {}"


def random_actor(kind, memory, rng):
    action_set, outputs = memory.action_set, memory.controls
    scale = Affine(np.eye(outputs) * 3.5, np.full(outputs, 298.5))
    centre = np.r_[np.zeros(3), np.tile([0, 0, 0, *memory.middle_action, 0], memory.length)]
    matrix = 0.3 * rng.normal(size=(memory.size, outputs if kind == "linear" else 5))
    scaling = Affine(matrix, -np.r_[centre, [298.5] * outputs * memory.with_baseline] @ matrix)
    if kind == "linear":
        return LinearActor.of(scaling, scale, action_set, memory.with_baseline)
    sizes = (5, 8), (8, outputs if kind == "continuous" else len(action_set))
    weights = tuple(rng.normal(size=size).astype(np.float32) / 2 for size in sizes)
    network = Network(scaling, weights, tuple(w[0] / 9 for w in weights), kind == "radial")
    if kind == "continuous":
        return ContinuousActor(network, scale, *action_set.bounds)
    return DiscreteActor(network, action_set.menu)


@pytest.mark.parametrize(
    ("kind", "length", "limit", "with_baseline"),
    [
        ("menu", 0, None, False),
        ("radial", 2, None, False),
        ("continuous", 0, None, False),
        ("continuous", 0, 0.1, False),
        ("continuous", 3, 0.2, False),
        ("linear", 0, None, True),
        ("linear", 2, 0.1, True),
    ],
)
def test_every_export_takes_the_policys_actions_over_whole_episodes(
    kind, length, limit, with_baseline, rng
):
    discrete = kind in ("menu", "radial")
    spaces = Spaces(Box(-9, 9, (3,)), Discrete(4, start=1) if discrete else Box(295, 302, (2,)))
    memory = Memory(3, spaces.action_set, length, with_baseline)
    actor, existing = random_actor(kind, memory, rng), lambda seen: 298 + 3 * seen[:2]
    baseline, program = existing if with_baseline else None, program_of(actor, spaces, limit)
    names = ["a */ b", "c ??/", "d\n#error é"]
    Path("law.c").write_text(c_file(program, "law", Labels(names)))
    Path("law.onnx").write_bytes(onnx_file(program, Labels(names)))
    Path("law.py").write_text(python_file(program, Labels()))
    (plain := runpy.run_path("law.py")["policy"]).baseline = baseline
    compiled = Compiled("law.c", baseline, memory.controls)
    policy = distrl.Policy(actor, spaces, limit, baseline and Baseline(baseline))
    for seen in rng.normal(size=(3, 60, 3)).astype(np.float32):
        actions = []
        for each in (policy, plain, compiled, Session("law.onnx", baseline)):
            each.reset()
            actions.append(np.reshape([each(observation) for observation in seen], (60, -1)))
            np.testing.assert_allclose(actions[-1], actions[0], rtol=0, atol=1e-5)
        assert len(np.unique(actions[0])) > 1
        assert not limit or 6 * limit < np.abs(np.diff(actions[0], axis=0)).max() <= 7 * limit
    assert compiled(np.float32([0, np.nan, 0])) is None


def test_a_short_runs_fresh_episodes_are_in_range_and_its_samples_read_back(empty, no_pages):
    run = empty.transfer("Pendulum-v1", budget=200, no_transfer=True, settings=QUICK)
    policy, env, statuses = distrl.load_policy(run), gym.make("Pendulum-v1"), set()
    for seed in range(10):
        seen = env.reset(seed=seed)[0]
        for _ in range(200):
            seen = env.step(policy(seen))[0]
            statuses.add(policy.status)
    assert statuses == {0}
    empty.export(run, "samples.parquet")
    log = read_log(Path("samples.parquet"))
    assert (len(log.steps), log.step_length) == (200, pytest.approx(0.05))


def test_a_new_run_hands_its_names_and_its_filter_to_its_entry(empty, no_pages):
    plants = runpy.run_path(str(file := ROOT / "tests" / "format-2" / "plants.py"))
    options = {"budget": 200, "no_transfer": True, "settings": QUICK}
    run = empty.transfer(f"{file}:Named", action_filter=plants["gentle"], add_as="new", **options)
    for name in (run, "new"):
        with pytest.raises(distrl.InputError, match="action_filter"):
            distrl.load_policy(name)
    empty.export("new", "law.py")
    assert runpy.run_path("law.py")["SENSOR_NAMES"] == ["position", "speed"]


def test_an_entrys_policy_is_evaluated_loaded_and_exported(library):
    result = answer("evaluate", "mass", "--episodes", 10)
    shown = library.show("mass")
    assert result["mean_return"] > (shown["mean_return"] + shown["random_return"]) / 2
    for suffix in ("c", "onnx"):
        answer("export", "mass", f"mass.{suffix}")
    policies = [distrl.load_policy(name) for name in ("mass", library.path / "mass")]
    policies += [
        distrl.load_policy("mass", library=library.path),
        Compiled("mass.c"),
        Session("mass.onnx"),
    ]
    for policy in policies:
        policy.reset()
        assert policy([0.5, -0.25]) == pytest.approx(policies[0]([0.5, -0.25]), abs=1e-5)
    assert "only the policy" in invoke("export", "mass", "mass.parquet").stderr
    assert "Did you mean" in invoke("evaluate", "mas").stderr


def test_the_exported_policy_needs_numpy_alone(car_run):
    answer("export", car_run.path, "policy.py")
    code = ALONE.format(["distrl", "gymnasium", "torch"], "import policy; policy.predict([[0, 0]])")
    subprocess.run([sys.executable, "-c", code], check=True)
    policies = runpy.run_path("policy.py")["policy"], distrl.load_policy(car_run.path)
    assert len({mean_return(policy, "MountainCar-v0", 3) for policy in policies}) == 1


def test_loading_a_policy_needs_neither_ray_nor_torch(car_run):
    load = f"import distrl; assert distrl.load_policy('{car_run.path}')([-0.5, 0]) in (0, 1, 2)"
    assert (
        subprocess.run([sys.executable, "-c", ALONE.format(["ray", "torch"], load)]).returncode == 0
    )


def test_samples_are_marked_and_only_real_ones_read_back_as_a_log(car_run, empty, tmp_path):
    empty.export(car_run, "samples.parquet")
    empty.export(car_run, "dataset")
    table = pd.read_parquet("samples.parquet")
    real = table[~table.transferred]
    assert len(real) == car_run.target_steps
    assert {"car"} <= set(table[table.transferred].source) <= set(car_run.ranking.source)
    episodes = list(minari.MinariDataset("dataset/data").iterate_episodes())
    assert sum(len(e) for e in episodes if e.infos["transferred"].all()) == table.transferred.sum()
    for name in ("samples.parquet", "dataset"):
        steps = read_log(tmp_path / name).steps
        np.testing.assert_array_equal(steps.next_observations, real.filter(regex="^next"))
        np.testing.assert_array_equal(steps.terminated, real.terminated)


@pytest.mark.parametrize(("file", "cause"), [("policy.pt", "End it in .py"), ("mine.py", "exists")])
def test_an_export_overwrites_nothing(car_run, tmp_path, file, cause):
    (tmp_path / "mine.py").write_text("mine")
    assert cause in invoke("export", car_run.path, file).stderr
    assert (tmp_path / "mine.py").read_text() == "mine"


def test_the_replay_buffer_example(car_run, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", str(car_run.path)])
    example = runpy.run_path(str(ROOT / "examples" / "seed_replay_buffer.py"))
    assert example["model"].replay_buffer.size() == len(example["samples"]) + 200
