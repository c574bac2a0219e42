from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distrl
from distrl.core.transitions import Transitions
from distrl.logs.reading import read_log
from distrl.operations.resolve import resolve
from distrl.transfer.recorded_steps import log_history
from tests.conftest import QUICK, answer, invoke, mean_return

D4RL = {"obs": "observations", "action": "actions", "reward": "rewards", "terminated": "terminals"}


def recorded(rows, seed=0, limit=25):
    env, table = gym.make("CartPole-v1", max_episode_steps=limit), []
    env.action_space.seed(seed)
    seen, _ = env.reset(seed=seed)
    for _ in range(rows):
        action = env.action_space.sample()
        following, *result, _ = env.step(action)
        table.append([*seen.tolist(), action, *result, *following.tolist()])
        seen = env.reset()[0] if any(result[1:]) else following
    sensors = [f"obs_{i}" for i in range(4)]
    names = [
        *sensors,
        "action",
        "reward",
        "terminated",
        "truncated",
        *(f"next_{s}" for s in sensors),
    ]
    return pd.DataFrame(table, columns=names)


def assert_holds(path, table):
    steps = resolve(path)[0].steps
    np.testing.assert_array_equal(steps.observations, table.filter(regex="^obs"))
    np.testing.assert_array_equal(steps.next_observations, table.filter(regex="^next"))
    np.testing.assert_array_equal(steps.actions[:, 0], table.action)
    np.testing.assert_array_equal(steps.rewards, table.reward)
    np.testing.assert_array_equal(steps.terminated, table.terminated)
    np.testing.assert_array_equal(steps.truncated[:-1], (table.truncated & ~table.terminated)[:-1])


@given(
    marks=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    case=st.sampled_from([str.upper, str.lower, str.title]),
    index=st.booleans(),
    title=st.sampled_from([[], ["Rig 4, observations and rewards", ""]]),
    gaps=st.booleans(),
    flags=st.sampled_from([bool, int]),
    seed=st.integers(0, 99),
)
def test_a_csv_as_people_save_it_gives_the_clean_steps(
    marks, encoding, newline, case, index, title, gaps, flags, seed
):
    table = recorded(60, seed)
    saved = table.astype({"terminated": flags, "truncated": flags}).sample(
        frac=1, axis=1, random_state=seed
    )
    lines = case(saved.to_csv(sep=marks[0], decimal=marks[1], index=index)).splitlines()
    if gaps:
        lines[9:9] = ["", marks[0] * lines[0].count(marks[0])]
    Path("log.csv").write_bytes(newline.join([*title, *lines, ""]).encode(encoding))
    assert_holds("log.csv", table)


def test_parquet_and_npz_with_the_usual_synonyms():
    table = recorded(80)
    table.to_parquet("flat.parquet")
    arrays = {new: table.filter(regex=f"^{old}").to_numpy().squeeze() for old, new in D4RL.items()}
    arrays |= {
        "timeouts": table.truncated,
        "next_observations": table.filter(regex="^next").to_numpy(),
    }
    np.savez("log.npz", **arrays)
    pd.DataFrame({name: list(values) for name, values in arrays.items()}).to_parquet(
        "lists.parquet"
    )
    for path in ("flat.parquet", "log.npz", "lists.parquet"):
        assert_holds(path, table)


@given(st.integers(0, 99), st.integers(2, 30))
def test_next_observations_from_the_following_row_never_cross_an_episodes_end(seed, limit):
    table = recorded(90, seed, limit)
    table.drop(columns=table.filter(regex="^next").columns).to_parquet("log.parquet")
    steps = read_log(Path("log.parquet")).steps
    goes_on = ~(table.terminated | table.truncated) & (table.index < 89)
    np.testing.assert_array_equal(
        steps.next_observations[~steps.terminated], table[goes_on].filter(regex="^next")
    )
    assert steps.terminated.sum() == table.terminated.sum()


def test_a_lone_done_column_is_read_by_episode_length_and_says_so(library):
    table = recorded(400, limit=15)
    lone = table.assign(done=table.terminated | table.truncated)
    lone.drop(columns=["terminated", "truncated"]).to_csv("log.csv")
    steps = read_log(Path("log.csv")).steps
    np.testing.assert_array_equal(steps.terminated, table.terminated & ~table.truncated)
    assert (
        "lone `done` column was read as truncated" in invoke("rank", "log.csv", "--inline").stderr
    )


def test_a_log_block_names_the_users_own_columns():
    table = recorded(80)
    own = {
        "obs_0": "x [m]",
        "obs_1": "v",
        "obs_2": "θ",
        "obs_3": "ω",
        "action": "push",
        "reward": "pay",
    }
    table.rename(columns=own).to_csv("rig.csv")
    block = 'log: {path: rig.csv, observations: ["x [m]", v, θ, ω], actions: push, reward: pay'
    Path("rig.yaml").write_text(block + ", discrete_actions: false}")
    assert_holds("rig.yaml", table)
    (log,) = resolve("rig.yaml")
    assert log.sensor_names[0] == "x [m]"
    assert isinstance(log.spaces.action_space, gym.spaces.Box)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,0", "line 3, is ragged"),
        ("1,0,1,7,7", "ragged"),
        ("nan,0,1", "line 3: 'obs' is nan"),
        ("1,left,1", "'left', not a number"),
        ('"1,5",0,1', "decimal mark is unclear"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    Path("log.csv").write_text(f"obs,action,reward\n0.5,1,1\n{row}\n")
    with pytest.raises(distrl.InputError, match=cause):
        read_log(Path("log.csv"))


def test_bad_arrays_are_named():
    for arrays, cause in [
        (dict(obs=np.zeros((5, 2)), actions=np.zeros(4), rewards=np.zeros(5)), "actions has 4"),
        (dict(obs=np.zeros((5, 64, 64)), actions=np.zeros(5), rewards=np.zeros(5)), "encoder"),
        (dict(obs=np.zeros((5, 2)), rewards=np.zeros(5)), "no column for the actions"),
        (dict(obs=np.array([{}] * 5), actions=np.zeros(5), rewards=np.zeros(5)), "cannot be read"),
    ]:
        np.savez("log.npz", **arrays)
        with pytest.raises(distrl.InputError, match=cause):
            read_log(Path("log.npz"))


@given(st.integers(1, 400), st.integers(20, 900))
def test_thinning_keeps_runs_of_steps_whole(length, count):
    rows = np.arange(1000.0)[:, None]
    ends = rows[:, 0] % length == length - 1
    thin = Transitions(rows, rows, rows[:, 0], rows + 1, ends, ends * False).thinned(count)
    assert 0.6 * count <= len(thin) <= count
    assert (np.diff(thin.rewards)[~thin.first_rows[1:]] == 1).all()


def test_a_log_is_a_source_that_was_never_evaluated_and_a_target_with_no_return(library, no_pages):
    recorded(2000, limit=500).to_parquet("poles.parquet")
    (row,) = answer("add", "poles.parquet", "--inline")
    assert (row["evaluated"], row["mean_return"]) == (False, None)
    assert "not known to beat random" in invoke("list").stdout
    assert library.rank("CartPole-v1").source[0] == "poles"

    run = library.transfer("poles.parquet", source="pole", settings={"rounds": 1})
    assert (run.mean_return, run.target_steps, run.summary["data_steps"]) == (None, 0, 2000)
    assert mean_return(distrl.load_policy(run), "CartPole-v1", 5) > 100


def test_a_log_is_reused_as_the_probe_and_another_tasks_is_refused(solved, no_pages):
    recorded(300).to_csv("log.csv")
    run = solved.transfer(
        "CartPole-v1", budget=100, data="log.csv", no_transfer=True, settings=QUICK
    )
    assert (run.summary["data_steps"], run.episodes.steps.sum()) == (300, 100)
    assert "probe" not in set(run.episodes.purpose)
    with pytest.raises(distrl.InputError, match="4 sensors"):
        solved.transfer("MountainCar-v0", data="log.csv")


def test_an_index_of_episodes_and_flags_as_text_are_read():
    table = recorded(100, limit=5)
    bare = table.filter(regex="^obs|action|reward").assign(
        episode=table.index // 5, terminals="False"
    )
    bare.set_index("episode").to_parquet("log.parquet")
    assert len(read_log(Path("log.parquet")).steps) == 80


def test_a_controllers_log_is_no_probe_even_if_no_line_describes_it(rng):
    states = rng.normal(size=(2000, 2))
    for actions, purpose in ((states.prod(1) > 0, "log"), (rng.random(2000) > 0.5, "probe")):
        np.savez("log.npz", obs=states, actions=actions, rewards=states[:, 0])
        assert log_history(read_log(Path("log.npz"))).episodes[0].purpose == purpose


def test_data_is_read_in_the_targets_own_spaces(empty, rng, no_pages):
    quick = {"budget": 100, "no_transfer": True, "settings": QUICK | {"rounds": 1}}
    for name in "ab":
        np.savez(
            name, state=[0, 4] * 30, action=[1, 2] * 30, reward=[0] * 60, terminals=[0, 1] * 30
        )
    run = empty.transfer("FrozenLake-v1", data=["a.npz", "b.npz", "./a.npz"], **quick)
    assert run.summary["data_steps"] == 120
    np.savez("strong", obs=rng.normal(size=(60, 3)), action=[50.0] * 60, reward=[0] * 60)
    with pytest.raises(distrl.InputError, match="outside the action space"):
        empty.transfer("Pendulum-v1", data="strong.npz", **quick)


def test_a_header_that_savetxt_wrote_as_a_comment_keeps_its_first_sensor(rng):
    rows = rng.normal(size=(60, 4))
    np.savetxt("log.csv", rows, delimiter=",", header="obs_0,obs_1,action,reward")
    np.testing.assert_array_equal(read_log(Path("log.csv")).steps.observations, rows[:-1, :2])
