"""Logs as rigs and other tools write them."""

import math
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import distrl
from distrl.core.formula import Formula
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces
from distrl.logs import csv_table
from distrl.logs.minari_data import write_minari
from distrl.operations.resolve import resolve
from tests.conftest import answer, invoke
from tests.test_logs import assert_holds, recorded

RIG = {"path": "rig.csv", "observations": ["angle", "speed"], "actions": "torque", "time": "time"}


def rig_table(rows=3000):
    """A swinging pendulum at 200 Hz, under a torque that changes every 10 rows."""
    rng, state, table = np.random.default_rng(0), np.array([0.3, 0.0]), []
    for row, torque in enumerate(rng.uniform(-2, 2, rows // 10).repeat(10)):
        table.append([row / 200 + rng.normal(0, 1e-5), *state, torque, 21.5])
        state = state + np.array([state[1], 4 * torque - 20 * np.sin(state[0]) - state[1]]) / 200
    return pd.DataFrame(table, columns=["time", "angle", "speed", "torque", "room"])


def read(**block):
    Path("log.yaml").write_text(yaml.safe_dump({"log": block}))
    return resolve("log.yaml")[0]


def test_a_log_without_rewards_is_ranked_by_its_dynamics_and_says_how_it_was_read(library):
    rig_table().to_csv("rig.csv", index=False)
    read(**RIG, every=10)
    result = invoke("rank", "log.yaml", "--inline", "--out", "ranking")
    for said in ("observations from angle, speed", "left out room", "a step lasts 0.05"):
        assert said in result.stderr
    assert "goals were not compared" in result.stdout
    assert "goals were not compared" in Path("ranking/report.html").read_text()
    rows = answer("rank", "log.yaml", "--inline")
    assert [(row["goal_gap"], row["rehearsal_gap"]) for row in rows] == [(None, None)] * 3
    assert rows[0]["score"] < rows[-1]["score"]
    assert rows[-1]["source"] == "pole"


def test_every_thins_and_a_gap_or_a_step_back_in_time_starts_an_episode():
    table = rig_table(300).assign(pay=1.0)
    table.loc[105:, "time"] += 0.005
    table.loc[200:, "time"] -= 9
    dated = table.assign(time=pd.Timestamp("2024-03-31") + pd.to_timedelta(table.time, unit="s"))
    for saved in (table, dated):
        saved.to_csv("rig.csv")
        log = read(**RIG, every=10, reward="pay")
        assert [first for first, _ in log.steps.episodes()] == [0, 10, 19]
        np.testing.assert_allclose(log.steps.observations[:10, 0], table.angle[:100:10])
        np.testing.assert_allclose(log.steps.next_observations[:10, 0], table.angle[10:101:10])
        assert log.steps.actions[10, 0] == pytest.approx(table.torque[105:115].mean())
        assert (set(log.steps.rewards), log.step_length) == ({10}, pytest.approx(0.05, 0.01))


def test_a_reward_is_a_formula_or_a_function():
    (table := rig_table(100)).rename(columns={"room": "room [°C]"}).to_csv("rig.csv")
    Path("pay.py").write_text(
        "two = lambda seen, action: -seen[0] ** 2 - abs(action[0]) + 21.5\n"
        "three = lambda seen, action, then: two(seen, action)\n"
        "one = lambda row: two([row['angle']], [row['torque']])\n"
        "bad = lambda seen, action: float('nan')"
    )
    expected = (-(table.angle**2) - table.torque.abs() + 21.5)[:-1]
    for reward in (
        "-angle**2 - abs(torque) + `room [°C]`",
        "pay.py:one",
        "pay.py:two",
        "pay.py:three",
    ):
        np.testing.assert_allclose(read(**RIG, reward=reward).steps.rewards, expected)
    np.testing.assert_allclose(read(**RIG, reward="-angle").steps.rewards, -table.angle[:-1])
    for reward, cause in [
        ("-angel", "Did you mean 'angle'"),
        ("log(-angle)", "line 2: the reward's formula gives nan"),
        ("9**9**9**9", "gives inf"),
        ("pay.py:bad", "it gave nan"),
    ]:
        with pytest.raises(distrl.InputError, match=cause):
            read(**RIG, reward=reward)


LEAVES = st.sampled_from(["x", "y", "pi", "2", "0.5", "1e-1"])
FORMULAS = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(inner, st.sampled_from("+-*"), inner).map(" ".join)
        | st.tuples(st.sampled_from(["-", "", "abs", "cos", "tanh"]), inner).map("%s(%s)".__mod__)
        | st.tuples(inner, inner).map("max(%s, %s) / 3 ** 2".__mod__)
    ),
    max_leaves=10,
)
INTRUDERS = st.sampled_from(
    [
        "__import__('os').mkdir('made')", "open(`made`, `w`)", "x.real", "x[0]", "(lambda: 1)()",
        "[x for x in y]", "(z := 1)", "x if y else 2", "x is y", "x ^ 2", "True", "None", "1j",
        "*x", "cos(x, y)", "max(x, out=y)", "exec(`x`)", "f'{x}'", "x; y", "x # y", "\0",
        "(" * 300,
    ]
)  # fmt: skip


@settings(max_examples=200)
@given(FORMULAS, INTRUDERS, st.floats(-9, 9), st.floats(-9, 9))
def test_a_formula_does_pythons_arithmetic_and_nothing_else(text, intruder, x, y):
    values = {"x": np.array([x]), "y": np.array([y])}
    expected = eval(text, vars(math) | {"x": x, "y": y})
    assert Formula(text)(values, 1) == pytest.approx([expected], abs=1e-9)
    with pytest.raises(distrl.InputError):
        Formula(f"{text} + ({intruder})")
    assert not Path("made").exists()


@settings(max_examples=300)
@given(st.text("xy`'\"()[].,+-*/%01e_ \n\\#:=lambd", max_size=12))
def test_any_text_is_a_formula_or_an_input_error(text):
    try:
        formula = Formula(text)
    except distrl.InputError:
        return
    assert formula(dict.fromkeys(formula.columns, np.ones(3)), 3).shape == (3,)


def test_text_tables_with_comments_spaces_or_no_header():
    table = recorded(60)
    np.savetxt("spaces.txt", table, header=" ".join(table.columns))
    Path("remarks.csv").write_text("# a remark, of words\n" * 80 + table.to_csv() + "# the end\n")
    for path in ("spaces.txt", "remarks.csv"):
        assert_holds(path, table)
    np.savetxt("bare.dat", table)
    pd.DataFrame(table.to_numpy(float)).to_csv("counted.csv", index=False)
    for path in ("bare.dat", "counted.csv"):
        with pytest.raises(distrl.InputError, match="A number there counts columns from 0"):
            resolve(path)
        numbers = {"observations": [0, 1, 2, 3], "actions": 4, "reward": 5, "terminated": 6}
        read(path=path, **numbers, truncated=7, next_observations=[8, 9, 10, 11])
        assert_holds("log.yaml", table)


def test_what_is_ambiguous_is_announced_or_refused():
    Path("log.csv").write_text("obs;action;reward\n998;1;0\n999;1;0\n1,000;2;0\n1,001;2;0")
    with pytest.raises(distrl.InputError, match="line 4, the mark in '1,000'"):
        resolve("log.csv")
    Path("log.csv").write_text(
        "episode,obs,action,reward\na,1,1,0\n,2,2,0\n,3,1,0\nb,4,1,0\n,5,2,0"
    )
    (log,) = resolve("log.csv")
    assert log.steps.observations[:, 0].tolist() == [1, 2, 4]
    assert any("read as discrete" in note for note in log.notes)


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ("{path: log.csv, actions: {drive: [-12, 12]}}", "at log.actions: Input should be"),
        ("{path: log.csv, observations: [a, 1.5]}", "at log.observations.1: Input should be"),
        ("{path: log.csv, evry: 2}", "unknown key 'log.evry'"),
    ],
)
def test_a_wrong_value_is_placed_by_the_files_own_keys(block, said):
    Path("task.yaml").write_text(f"log: {block}")
    with pytest.raises(distrl.InputError, match=said):
        resolve("task.yaml")


def test_the_range_of_a_logs_controls_is_announced():
    Path("log.csv").write_text("obs,action,reward\n1,-12,0\n2,0.5,0\n3,11.25,0\n4,0,0")
    (log,) = resolve("log.csv")
    assert any(note.endswith("its actions: action from -12 to 11.25.") for note in log.notes)


def test_too_many_rows_are_refused_before_they_are_parsed(monkeypatch):
    Path("log.csv").write_text("obs,action,reward\n" + "1,1,1\n" * 5_000_001)
    monkeypatch.delattr(csv_table.pd, "read_csv")
    with pytest.raises(distrl.InputError, match="5,000,000 rows"):
        resolve("log.csv")


def test_several_files_are_several_episodes():
    table = recorded(120, limit=10).query("index < 110")
    episodes = (table.terminated | table.truncated).shift(fill_value=False).cumsum()
    Path("runs [a]").mkdir()
    Path("runs [a]/notes.txt").write_text("the belt was new")
    for number, rows in table.groupby(episodes):
        rows.drop(columns="truncated").to_csv(f"runs [a]/run-{number}.csv")
    read(path=[f"runs [a]/run-{number}.csv" for number in episodes.unique()])
    for path in ("runs [a]", "runs [a]/*.csv", "log.yaml"):
        assert_holds(path, table)
    table.drop(columns=["obs_3", "next_obs_3"]).to_csv("runs [a]/run-99.csv")
    with pytest.raises(distrl.InputError, match=r"run-99.csv has 3 columns for the observations"):
        resolve("runs [a]")


def test_lerobot_d4rl_and_d3rlpy():
    table = recorded(200, limit=20)
    ended, seen = table.terminated | table.truncated, table.filter(regex="^obs").to_numpy()
    episodes = ended.shift(fill_value=False).cumsum()
    arrays = {"observations": seen, "actions": table[["action"]], "rewards": table.reward}
    flags = {"terminals": table.terminated, "timeouts": table.truncated}
    np.savez("clean.npz", **arrays, **flags)
    first = {"terminals": table.terminated, "episode_terminals": ended, "discrete_action": True}
    second = {"columns": [*arrays, "terminated"], "num_episodes": episodes.nunique()}
    for number, rows in table.groupby(episodes):
        second |= {f"{key}_{number}": np.array(all_)[rows.index] for key, all_ in arrays.items()}
        second[f"terminated_{number}"] = rows.terminated.any()
    files = {
        "d4rl.hdf5": arrays | flags | {"infos/qpos": seen},
        "v1.h5": arrays | first,
        "v2.h5": second,
    }
    for name, datasets in files.items():
        with h5py.File(name, "w") as file:
            file.update(datasets)
    for folder in ("robot/meta", "robot/data/chunk-000"):
        Path(folder).mkdir(parents=True)
    pd.DataFrame({"task": ["balance"]}).to_parquet("robot/meta/tasks.parquet")
    robot = {"observation.state": list(seen), "action": list(table[["action"]].to_numpy())}
    robot |= {"next.reward": table.reward, "next.done": table.terminated, "episode_index": episodes}
    robot["observation.image"] = [{"bytes": b"png"}] * len(table)
    pd.DataFrame(robot).to_parquet("robot/data/chunk-000/file-000.parquet")
    clean = resolve("clean.npz")[0].steps
    for path in (*files, "robot"):
        for ours, wanted in zip(resolve(path)[0].steps.columns(), clean.columns(), strict=True):
            np.testing.assert_array_equal(ours, wanted)


def test_minari_keeps_the_order_of_a_dicts_keys(rng):
    box = gym.spaces.Box(-9, 9, (1,), np.float64)
    spaces, seen = Spaces(gym.spaces.Dict(speed=box, angle=box), box), rng.normal(size=(6, 2))
    last = np.arange(5) == 4
    steps = Transitions(seen[:-1], seen[1:, :1], seen[1:, 0], seen[1:], last, last * False)
    Path("set").mkdir()
    write_minari(Path("set"), "bench 4", spaces, steps, 0)
    np.testing.assert_array_equal(resolve("set")[0].steps.observations, steps.observations)
    assert "distrl/bench-4-v0" in Path("set/data/metadata.json").read_text()


def heater_episode(policy, rng):
    temperatures, rows = rng.uniform(24, 30, 2), []
    for step in range(120):
        if step % 60 == 0:
            goals = rng.uniform(30, 60, 2)
        power = np.array(policy(np.r_[temperatures, goals]), float)
        rows.append(
            [*temperatures, *goals, *power, -np.linalg.norm(temperatures - goals), step == 119]
        )
        flow = (
            0.012 * power + 0.02 * (23 - temperatures) + 0.004 * (temperatures[::-1] - temperatures)
        )
        temperatures = temperatures + flow + rng.normal(0, 0.1, 2)
    names = [*(f"obs_{n}" for n in range(4)), "action_0", "action_1", "reward", "terminals"]
    return pd.DataFrame(rows, columns=names)


def test_a_policy_from_a_controllers_log_is_about_as_good_as_it(empty, rng, no_pages):
    def thermostat(seen):
        return np.clip(40 + 25 * (seen[2:] - seen[:2]) + rng.normal(0, 25, 2), 0, 100)

    log = pd.concat(heater_episode(thermostat, rng) for _ in range(20))
    log.to_csv("heater.csv")
    (read_as,) = resolve("heater.csv")
    assert not read_as.steps.terminated.any()
    assert "suggests a time limit" in read_as.notes[-1]
    run = empty.transfer("heater.csv", no_transfer=True, settings={"learner_updates": 600})

    def error(policy):
        same = np.random.default_rng(1)
        return -np.mean([heater_episode(policy, same).reward for _ in range(20)])

    assert error(distrl.load_policy(run)) < 1.1 * error(thermostat)
    assert 0 < run.summary["departure"] < 0.2
    assert any("from the logged actions" in warning for warning in run.summary["warnings"])
