"""Naming tasks, and what happens when the name or the task is wrong."""

import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import distrl
from distrl.cli.options import constructor_arguments
from distrl.cluster.actors import ray_workers
from distrl.operations.resolve import resolve
from tests.conftest import ENVS, QUICK, ROOT, answer, invoke, snapshot

LAUGHS = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)
FILES = {
    "typo.yaml": "env: Pendulum-v1\nkwarg: {g: 1}",
    "twice.yaml": "env: Pendulum-v1\nenv: Acrobot-v1",
    "deep.yaml": "[" * 5000,
    "laughs.yaml": LAUGHS,
    "grid.yaml": "env: Pendulum-v1\ngrid:"
    + "".join(f"\n {key}: {[*range(10)]}" for key in "abcde"),
    "small.yaml": "{env: Pendulum-v1, grid: {g: [2, 5]}}",
    "broken.py": "def (",
    "impatient.yaml": "step_timeout: 0.3",
    "unpaid.csv": "obs,action\n" + "0.5,1\n" * 60,
    "wrong.yaml": "discont: 0.9",
}
FAULTY = f"{ENVS}:Faulty"


MISTAKES = [
    (["add", "CartPol-v1"], "Did you mean 'CartPole-v1'"),
    (["add", "absent.py:Env"], "absent.py cannot be read"),
    (["add", "absent.csv"], "absent.csv cannot be read"),
    (["add", "broken.py:Env"], "invalid syntax"),
    (["add", f"{ENVS}:Pointles"], "Did you mean 'Pointless'"),
    (["add", "Pendulum-v1", "--set", "gravity=3"], "'gravity'"),
    (["add", "Pendulum-v1", "--set", "g"], "KEY=VALUE"),
    (["add", "Pendulum-v1", "--name", "car"], "--replace"),
    (["add", "Pendulum-v1", "--name", "../up"], "cannot name an entry"),
    (["add", "Pendulum-v1", "--settings", "wrong.yaml"], "Did you mean 'discount'"),
    (["add", "Pendulum-v1", "--policy", "absent.zip"], "absent.zip"),
    (["add", f"{ENVS}:Wordy"], "is not supported"),
    (["add", f"{ENVS}:Camera"], "encoder"),
    (["add", f"{ENVS}:Wide"], "limit is 1 to 512"),
    (["add", f"{ENVS}:OldStyle"], "GymV21Compatibility"),
    (
        ["add", FAULTY, "--set", "fault=nan", "--set", "after=1"],
        "step 1 of an episode: sensor 1 is nan",
    ),
    (["add", FAULTY, "--set", "fault=reward"], "the reward is inf"),
    (["add", FAULTY, "--set", "fault=shape"], "3 values, but its space declares 2"),
    (["add", FAULTY, "--set", "fault=raise"], "the belt snapped"),
    (["add", FAULTY, "--set", "fault=hang", "--settings", "impatient.yaml"], "hung"),
    (["transfer", FAULTY, "--set", "fault=hang", "--settings", "impatient.yaml"], "hung"),
    (["add", "typo.yaml"], "Did you mean 'kwargs'"),
    (["add", "twice.yaml"], "given twice"),
    (["add", "deep.yaml"], "32 levels"),
    (["add", "laughs.yaml"], "100,000 values"),
    (["add", "grid.yaml"], "100,000 tasks"),
    (["rank", "Pendulum-v1", "--library", "elsewhere"], "is empty"),
    (["rank", "Pendulum-v1", "--source", "cra"], "Did you mean 'car'"),
    (["rank"], "--all"),
    (["rank", "pol"], "Did you mean 'pole'"),
    (["add", "small.yaml", "--set", "g=9"], "axis of the grid"),
    (["add", "Pendulum-v1", "--set", "g=!!bool maybe"], "not valid YAML"),
    (["transfer", "Pendulum-v1", "--out", "x" * 300], "too long"),
    (["transfer", "Pendulum-v1", "--budget", "0"], "from 100 to"),
    (["transfer", "Pendulum-v1", "--out", "distrl-library"], "not an empty folder"),
    (["transfer", "Pendulum-v1", "--resume"], "needs --out"),
    (["add", FAULTY, "--set", "fault=cancel"], "CancelledError"),
    (["transfer", FAULTY, "--set", "fault=cancel"], "CancelledError"),
    (["add", FAULTY, "--set", "fault=huge"], "at most 1e+30"),
    (["rank", FAULTY, "--set", "fault=huge"], "at most 1e+30"),
    (["add", FAULTY, "--set", "fault=escape"], "RuntimeError: \\x1b[2J"),
    (["add", f"{ENVS}:normalised"], "wrapper NormalizeObservation"),
    (["transfer", f"{ENVS}:normalised"], "wrapper NormalizeObservation"),
    (["add", "Pendulum-v1", "--library", "a", "--library=b"], "was given twice"),
    (["add", "unpaid.csv"], "no column for the reward"),
    (["transfer", "unpaid.csv"], "no column for the reward"),
    (["transfer", "CartPole-v1", "--data", "unpaid.csv"], "no column for the reward"),
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("arguments", "message"), MISTAKES)
def test_a_mistake_gets_one_message_and_changes_nothing(library, arguments, message):
    assert_refused(library, [*arguments, "--inline"], message)


def test_each_mistake_reads_the_same_on_ray(library):
    with ray_workers(None, None):
        for arguments, message in MISTAKES:
            assert_refused(library, arguments, message)


def assert_refused(library, arguments, message):
    for name, text in FILES.items():
        Path(name).write_text(text)
    before = snapshot(library.path)
    result = invoke(*arguments, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert snapshot(library.path) == before


def test_debug_shows_the_traceback():
    assert (
        "user_envs.py"
        in invoke("add", FAULTY, "--set", "fault=raise", "--inline", "--debug").stderr
    )


def test_one_bad_task_does_not_cost_the_others(empty):
    failing = distrl.Task(FAULTY, {"fault": "raise"})
    with pytest.raises(distrl.InputError, match=r"(?s)Nope.*belt.*Added: Pointless"):
        empty.add("Nope-v0", failing, f"{ENVS}:Pointless", settings=QUICK)
    assert answer("list")[0]["solved"] is False
    assert "did not beat random" in invoke("list").stdout
    assert "did not beat random" in invoke("rank", "Pointless", "--inline").stdout


def test_a_grid_names_each_point_and_reads_exponents():
    text = "\ufeffenv: MountainCar-v0\r\nkwargs: {force: 1e-3}\r\ngrid: {goal: [0.4, 0.5]}"
    Path("cars.yaml").write_bytes(text.encode())
    assert [(task.name, task.kwargs) for task in resolve("cars.yaml")] == [
        (f"cars-goal={goal}", {"force": 0.001, "goal": goal}) for goal in (0.4, 0.5)
    ]


def test_two_files_each_import_their_own_neighbour():
    for gravity in (3, 9):
        (folder := Path(f"rig{gravity}")).mkdir()
        (folder / "physics.py").write_text(f"G = {gravity}")
        (folder / "env.py").write_text(
            "import gymnasium as gym, physics\nmake = lambda: gym.make('Pendulum-v1', g=physics.G)"
        )
    recipes = [resolve(f"rig{gravity}/env.py:make")[0] for gravity in (3, 9)]
    assert [recipe.build().env.unwrapped.g for recipe in recipes] == [3, 9]


def test_using_a_source_never_runs_its_code(empty, no_pages):
    Path("env.py").write_text(ENVS.read_text() + "\nPath('ran').touch()")
    empty.add("env.py:Pointless", settings=QUICK)
    Path("ran").unlink()
    script = "import distrl; distrl.Library(inline=True).rank('Pointless')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert not Path("ran").exists()


def test_a_quirky_environment_runs_and_is_rebuilt_faithfully_or_not_at_all(empty, no_pages):
    Path("rig").mkdir()
    Path("rig/limit.txt").write_text("5")
    Path("rig/env.py").write_text(
        ENVS.read_text()
        + """
class Quirky(Pointless):
    sensor_names = None
    def __init__(self, max_episode_steps=3, table=None):
        self.limit = max_episode_steps + int(Path(__file__).with_name("limit.txt").read_text())
    def step(self, action):
        return super().step(action)[0], 1.0, False, self.age >= self.limit, {}
    def close(self):
        raise OSError("port busy")
"""
    )
    settings = distrl.Settings(**QUICK | {"rounds": np.int64(1)})
    quick = {"budget": 100, "no_transfer": True, "settings": settings}
    run = empty.transfer("rig/env.py:Quirky", set={"max_episode_steps": 20}, **quick)
    assert empty.evaluate(run, episodes=1)["mean_return"] == 20
    run = empty.transfer("rig/env.py:Quirky", set={"table": {0: 1}}, **quick)
    with pytest.raises(distrl.InputError, match="--task"):
        empty.evaluate(run)


def test_values_are_read_as_people_mean_them():
    texts = ["010", "-09", "1:30", "1:30.5", "0x10", "1e-3", "[010, 2]", "1_000"]
    read = constructor_arguments([f"k{n}={text}" for n, text in enumerate(texts)])
    assert list(read.values()) == [10, -9, "1:30", "1:30.5", 16, 0.001, [10, 2], 1000]


def test_a_flag_given_twice_is_pointed_out():
    assert "--seed was given more than once" in invoke("rank", "--seed", 1, "--seed", 2).stderr
    assert invoke("list", "--library", "a", "--library", "a").exit_code == 0


def test_the_example_adapts_an_old_environment(empty):
    class Old:
        observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

        def reset(self):
            self.age = 0
            return [0.0]

        def step(self, action):
            self.age += 1
            return [self.age], 1.0, self.age == 5, {"TimeLimit.truncated": True}

    env = runpy.run_path(ROOT / "examples" / "old_gym.py")["FromOldGym"](Old())
    with resolve(env)[0].build() as checked:
        checked.reset(0)
        assert [checked.step(np.zeros(1))[2:] for _ in range(5)][-2:] == [(0, 0), (0, 1)]


def test_an_error_without_text_says_where_it_arose(empty):
    Path("plant.py").write_text("def make(gear=3):\n    assert gear < 3\n")
    with pytest.raises(distrl.InputError, match=r"AssertionError in plant\.py, line 2"):
        empty.add("plant.py:make")


def test_mujoco_warns_once_and_leaves_no_file(capfd, caplog):
    pytest.importorskip("mujoco").set_mju_user_warning(None)
    (recipe,) = resolve("HalfCheetah-v5")
    for _ in range(3):
        recipe.build().close()
    assert (capfd.readouterr().out + caplog.text).count("deprecated") <= 1
    assert not Path("MUJOCO_LOG.TXT").exists()
