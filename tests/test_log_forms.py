"""The forms that a log's names, times and files take. Nothing here trains."""

import json
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import distrl
from distrl.operations.resolve import resolve
from tests.carriage import Carriage, recorded, saved

LOG = recorded()
USUAL = LOG.set_axis(["time", "obs_0", "obs_1", "action"], axis=1)


def read(table=None, **block):
    return resolve(saved(table, **block))[0]


def assert_clean(log, table=LOG, atol=1e-9):
    seen = table[["position", "speed"]].to_numpy()
    assert log.step_length == pytest.approx(0.05, rel=1e-4)
    np.testing.assert_allclose(log.steps.observations, seen[:-1], atol=atol)
    np.testing.assert_allclose(log.steps.next_observations, seen[1:], atol=atol)
    np.testing.assert_allclose(log.steps.actions[:, 0], table.force[:-1], atol=atol)
    assert log.steps.first_rows.sum() == 1


def refused(library, task, cause, **options):
    with pytest.raises(distrl.InputError, match=cause):
        library.transfer(task, no_transfer=True, **options)


@pytest.mark.parametrize("start", ["2025-03-24 12:59:55", "2025-03-04 23:59:55"])
@pytest.mark.parametrize(
    "form",
    [
        "%d.%m.%Y %H:%M:%S.%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d/%m/%y %H:%M:%S,%f",
        "%d-%b-%Y %H:%M:%S.%f",
        "%Y/%m/%d %H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S.%f+01:00",
    ],
)
def test_dates_in_any_order(form, start):
    clock = pd.Timestamp(start) + pd.to_timedelta(LOG.time, unit="s")
    assert_clean(read(LOG.assign(time=clock.dt.strftime(form))))


@pytest.mark.parametrize(
    ("name", "scale", "start", "block"),
    [
        ("time_ms", 1e3, 0, {}),
        ("Time (µs)", 1e6, 0, {}),
        ("timestamp", 1e9, 1_740_000_000 * 10**9, {}),
        ("time", 1e3, 0, {"time_unit": "ms"}),
    ],
)
def test_time_in_other_units(name, scale, start, block):
    stamps = (LOG.time * scale).round().astype(int) + start
    assert_clean(read(LOG.drop(columns="time").assign(**{name: stamps}), **block))


def test_a_spreadsheets_days_are_not_taken_for_seconds(empty):
    table = LOG.assign(time=45740 + LOG.time / 86400)
    refused(empty, saved(table), "seconds, or days")
    assert_clean(read(table, time_unit="days"))


def test_a_row_of_units_gives_the_times_unit():
    text = LOG.assign(time=LOG.time * 1000).to_csv(index=False)
    Path("log.csv").write_text(text.replace("\n", "\n[ms],m,m/s,N\n", 1))
    assert_clean(read())


@pytest.mark.parametrize("marks", [",.", ".,", "'.", " ,"])
def test_thousands_separators(marks):
    table = LOG.assign(position=(LOG.position * 1e6).round(2))
    written = table.map(lambda value: f"{value:,f}".translate(str.maketrans(",.", marks)))
    written.to_csv("log.csv", index=False, sep=";" if marks[1] == "," else ",")
    assert_clean(read(), table)


@pytest.mark.parametrize("order", ["by time", "by topic"])
@pytest.mark.parametrize("latency", [0.001, 0, -0.001])
def test_topics_are_aligned_by_time(latency, order):
    commands = LOG[LOG.force.diff() != 0][["time", "force"]]
    topics = [
        LOG[["time", "position"]],
        LOG[["time", "speed"]].assign(time=LOG.time + 0.0004),
        commands.assign(time=commands.time + latency),
    ]
    table = pd.concat(topics, ignore_index=True)
    table = table.sort_values("time") if order == "by time" else table
    assert_clean(read(table))
    table.to_parquet("log.parquet")
    assert_clean(read(path="log.parquet"))


def test_a_sensor_that_stops_is_not_held_for_ever():
    assert len(read(LOG.assign(speed=LOG.speed[:100])).steps) < 111


@pytest.mark.parametrize("delay", [0, 0.0002])
@pytest.mark.parametrize("label", [{"joint": "xy"}, {"id": (1, 2)}, {}], ids=str)
def test_a_row_for_each_joint_is_refused(empty, label, delay):
    joints = [
        LOG.assign(time=LOG.time + n * delay, **{key: names[n] for key, names in label.items()})
        for n in range(2)
    ]
    refused(empty, saved(pd.concat(joints).sort_values("time", kind="stable")), "(?i)pivot")


def test_labview_matlab_and_json():
    header = "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n\nChannels\t3\n"
    rows = LOG.to_csv(sep="\t", index=False, header=False, decimal=",")
    Path("a.lvm").write_text(f"{header}X_Value\tposition\tspeed\tforce\tComment\n{rows}")
    columns = {name: column.to_numpy() for name, column in LOG.items()}
    savemat("a.mat", columns | {"gain": 3.0, "rig": "carriage"})
    savemat("struct.mat", {"run": columns, "gains": [1, 2]})
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        file.update({name: column[None] for name, column in columns.items()})
    with Path("new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    Path("a.json").write_text(json.dumps({"gains": [1, 2], "entries": LOG.to_dict("records")}))
    Path("lists.json").write_text(json.dumps(LOG.to_dict("list")))
    LOG.to_json("pandas.json")
    LOG.to_json("a.jsonl", orient="records", lines=True)
    files = "a.lvm a.mat struct.mat new.mat a.json lists.json pandas.json a.jsonl"
    for path in files.split():
        assert_clean(read(path=path))


@pytest.mark.parametrize("name", ["a.mat", "a.json", "a.lvm"])
@pytest.mark.parametrize("content", [b"", b"[1, 2", b"\xff" * 300, b"[" * 9000])
def test_a_damaged_file_is_an_input_error(empty, name, content):
    Path(name).write_bytes(content)
    refused(empty, name, name)


@pytest.mark.parametrize("fast", [0.025, 0.04])
def test_a_change_of_rate_is_resampled(empty, fast):
    table = pd.concat([LOG[:100], recorded(fast).query("time >= 5")])
    log = read(table)
    assert_clean(log, LOG[: len(log.steps) + 1], atol=0.004)
    assert len(log.steps) == 199
    paid = saved(table.assign(pay=1), reward="pay")
    refused(empty, paid, f"changes its step from 0.05 s to {fast} s")


def test_a_usual_name_may_carry_a_unit_and_time_needs_no_task_file(empty):
    table = USUAL.assign(time=USUAL.time + 9 * (USUAL.index >= 80))
    table.rename(columns={"obs_0": "obs_0 (m)", "action": "action [N]"}).to_csv("a.csv")
    steps = resolve("a.csv")[0].steps
    assert [first for first, _ in steps.episodes()] == [0, 79]
    np.testing.assert_array_equal(steps.observations[:79, 0], LOG.position[:79])
    table.rename(columns={"obs_0": "obs_0_raw"}).to_csv("a.csv")
    refused(empty, "a.csv", "'obs_0_raw' looks like one of the observations")


def test_every_trip_and_its_penalty_survive_thinning():
    runs = [LOG[: 25 + n].assign(trip=lambda t: (t.index == len(t) - 1) * 1) for n in range(12)]
    block = {"every": 12, "reward": "-100 * trip"}
    steps = read(pd.concat(runs), terminated="trip", **block).steps
    assert steps.rewards[steps.terminated].tolist() == [-100] * 12
    alarms = LOG.assign(trip=(LOG.index % 25 == 3) * 1)
    assert read(alarms, **block).steps.rewards.sum() == -100 * alarms.trip.sum()


def test_a_flag_that_stays_up_is_one_ending():
    steps = read(LOG.assign(terminated=(LOG.index % 50 >= 45)), done_means="terminated").steps
    assert [len(rows) for _, rows in steps.episodes()] == [46] * 4
    assert steps.terminated.sum() == 4


def test_lerobot_is_read_by_its_episodes_fps_and_names():
    for folder in ("robot/meta", "robot/data/chunk-000"):
        Path(folder).mkdir(parents=True)
    state = {"shape": [2], "names": {"motors": ["position", "speed"]}}
    info = {"fps": 20, "features": {"observation.state": state}}
    Path("robot/meta/info.json").write_text(json.dumps(info))
    table = {
        "observation.state": list(LOG[["position", "speed"]].to_numpy()),
        "action": list(LOG[["force"]].to_numpy()),
        "episode_index": LOG.index // 50,
        "next.done": LOG.index % 50 >= 48,
        "contacts": [[[1.0], [1.0] * (2 + row % 3)] for row in LOG.index],
    }
    pd.DataFrame(table).to_parquet("robot/data/chunk-000/file-000.parquet")
    (log,) = resolve("robot")
    assert [len(rows) for _, rows in log.steps.episodes()] == [49] * 4
    assert (log.step_length, log.sensor_names) == (0.05, ["position", "speed"])


def test_files_and_next_observations_are_matched_by_name(empty):
    LOG.to_csv("a.csv", index=False)
    LOG[["time", "speed", "position", "force"]].to_csv("b.csv", index=False)
    seen = read(path=["a.csv", "b.csv"], observations=[1, 2]).steps.observations
    np.testing.assert_array_equal(seen[199:], seen[:199])
    LOG[["time", "force", "position", "speed"]].to_csv("b.csv", index=False)
    refused(empty, saved(None, path=["a.csv", "b.csv"], observations=[1, 2]), "b.csv has force")
    table = LOG.assign(next_speed=LOG.speed.shift(-1), next_position=LOG.position.shift(-1))[:-1]
    assert_clean(read(table, next_observations=["next_speed", "next_position"]))
    table = table.rename(columns={"next_speed": "next_obs_0", "next_position": "next_obs_1"})
    refused(empty, saved(table), "in another order")


@pytest.mark.parametrize(
    ("table", "block", "cause"),
    [
        (recorded(0.1), {}, r"lasts 0.1 s, and one of 'Carriage' lasts 0.05 s"),
        (LOG.assign(time=LOG.time * 1000), {}, "lasts 50 s.*time_unit"),
        (recorded(0.025).assign(pay=1), {"reward": "pay"}, "0.025 s.*0.05 s.*summed or averaged"),
        (LOG, {"observations": {"x": "position", "v": "speed"}}, "unclear which is which"),
    ],
)
def test_data_that_cannot_be_matched_is_refused(empty, table, block, cause):
    refused(empty, Carriage, cause, data=saved(table, **block))


def test_a_sensor_in_another_unit_is_refused(empty):
    task = distrl.Task(Carriage, {"names": ("position_m", "speed")})
    data = saved(LOG.rename(columns={"position": "position (mm)"}))
    refused(empty, task, "the same unit", data=data)


def test_notes_hold_no_folder():
    Path("pay.py").write_text("pay = lambda seen, action: 1")
    log = read(LOG, path=str(Path.cwd() / "log.csv"), reward=f"{Path.cwd()}/pay.py:pay")
    assert "reward from pay.py:pay" in log.notes[0]
    assert str(Path.cwd()) not in " ".join([log.name, *log.notes])


class _Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_reading_a_log_runs_no_code(empty, monkeypatch):
    np.savez("a.npz", obs=np.array([_Touches()] * 60), action=np.zeros(60), joint=[_Touches()])
    refused(empty, "a.npz", "cannot be read")
    Path("trap.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(".")
    Path("set/data").mkdir(parents=True)
    spec = gym.envs.registration.EnvSpec("Trap-v0", "trap:Env").to_json()
    Path("set/data/metadata.json").write_text(json.dumps({"env_spec": spec, "data_format": "hdf5"}))
    refused(empty, "set", "has no observation_space")
    assert not Path("ran").exists()


def test_shipped_tasks_state_their_step():
    assert gym.make("distrl/SingleMass-v0", time_step=0.01).unwrapped.dt == 0.01
