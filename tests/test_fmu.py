"""An FMU as an environment: its variables, its endings, and what is refused."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml

import distrl
from distrl.core.formula import Formula
from distrl.core.settings import Settings
from distrl.envs.actuators import usual_ranges
from distrl.envs.fmu import archive
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import resolve
from distrl.sources.discovery import find_parameters
from distrl.store.tasks import stored_fmu, task_hash
from tests.conftest import invoke, wait_until
from tests.fmus import write_motor, write_task


@pytest.fixture(params=[2, 3], ids=["FMI 2", "FMI 3"])
def version(request):
    write_motor(version=request.param)
    return request.param


def recipe(kwargs=None, top=None, **changes):
    return resolve(write_task(top=top, **changes), kwargs)[0]


def played(task, actions, seed=0):
    with task.build() as env:
        first = env.reset(seed)
        return first, [env.step(np.array(action, float, ndmin=1)) for action in actions]


def test_steps_follow_the_fmus_equations(version):
    task = recipe({"resistance": 2}, reward="-abs(speed - goal) - voltage**2 / 100 + der(speed)")
    (speed, current, goal), steps = played(task, [6, -3, 12])
    assert (speed, current) == (0, 0.5) and 5 < goal < 20
    for voltage, (seen, reward, terminated, _) in zip([6, -3, 12], steps, strict=True):
        speed += 0.02 * 1.8 * (voltage + 1 - 0.5 * speed) / 2
        current = (voltage + 1 - 0.5 * speed) / 2
        np.testing.assert_allclose(seen, [speed, current, goal], rtol=1e-6)
        assert reward == pytest.approx(-abs(speed - goal) - voltage**2 / 100 + 1.8 * current)
        assert not terminated


def test_it_describes_itself(version):
    task = Inspected.of(recipe(), Settings())
    described, spaces = task.described, task.spaces
    assert described.sensor_names == ["speed", "current", "goal"]
    assert (described.control_names, described.set_points) == (["voltage"], {"speed": "goal"})
    assert described.units == {"speed": "rad/s", "current": "A", "goal": "rad/s", "voltage": "V"}
    assert (described.step_seconds, task.time_limit, described.ending) == (0.02, 50, "failure")
    assert spaces.observation_space.high.tolist() == [50, np.inf, 20]
    assert spaces.action_bounds.tolist() == [[-12], [12]]


def test_set_points_and_starts_are_drawn_for_each_episode_from_the_seed(version):
    with recipe(starts={"speed": [1, 2]}).build() as env:
        starts = np.array([env.reset(seed) for seed in (0, None, None, 1, 0)])
    assert starts[0].tolist() == starts[-1].tolist()
    assert len(set(starts[:, 0])) == len(set(starts[:, 2])) == 4
    assert ((starts[:, 0] > 1) & (starts[:, 0] < 2)).all()
    fixed = played(recipe({"goal": 7, "speed": 3}, starts={"speed": [1, 2]}), [])[0]
    assert fixed[[0, 2]].tolist() == [3, 7]


def test_a_variable_with_a_set_points_name_is_told_it(version):
    task = recipe(set_points={"voltage": [2, 3]}, actions={"gear": None}, reward="-current")
    _, current, goal = played(task, [])[0]
    assert current == pytest.approx(goal + 1)


def test_integers_booleans_and_the_elements_of_arrays(version):
    actions = {"gear": None, "brake": None, "load[2]": [-1, 1]}
    kwargs = {"weights[2]": 10, "load[1]": 0.5, "speed": 5.05, "voltage": 2, "actuator.k": 1}
    task = recipe(kwargs, actions=actions, observations=["der(speed)", "fast"], reward="load[1]")
    _, steps = played(task, [[3, 0, 0], [1, 1, 0.5]])
    (geared, fast, _), (braked, slow, _) = (step[0] for step in steps)
    assert geared == pytest.approx(0.9 * 3 * (3 - 0.5 * 5.06565) - 0.5)
    assert (braked, fast, slow, steps[1][1]) == (-5.5, 1, 0, 0.5)


def test_a_whole_array_stands_for_its_elements():
    write_motor(version=3)
    task = recipe({"weights": [3, 5]}, actions={"load": [0, 1]}, observations=["weights", "speed"])
    assert Inspected.of(task, Settings()).described.control_names == ["load[1]", "load[2]"]
    np.testing.assert_allclose(played(task, [[1, 0.5]])[1][0][0][:3], [3, 5, 0.02 * (1.8 - 5.5)])
    with pytest.raises(distrl.InputError, match="3 values for 'weights', which has 2"):
        recipe({"weights": [1, 2, 3]}).build()


def test_an_episode_ends_when_it_fails_or_the_fmu_stops(version):
    def endings(task):
        return [step[2] for step in played(task, [1, 1, 12])[1]]

    assert endings(recipe()) == [False, False, False]
    assert endings(recipe(fails="abs(current) > 11 or speed < 0")) == [False, False, True]
    assert endings(recipe({"stop_at": 0.05})) == [False, False, True]
    with recipe({"stop_at": 0.01}, {"ending": "goal"}, fails="current > 11").build() as env:
        for voltage, success in ((1.0, True), (12.0, False)):
            env.reset(0)
            assert env.step(np.array([voltage]))[2] and env.success is success


def test_a_solvers_failure_comes_with_the_fmus_own_message(version):
    cause = r"step 3 .* motor\.fmu stopped: fmi.DoStep .* No convergence after 50 iterations"
    with pytest.raises(distrl.InputError, match=cause):
        played(recipe({"fault_at": 0.03}), [1, 1, 1])
    with pytest.raises(distrl.InputError, match="gave inf for 'current'"):
        played(recipe({"resistance": 0}), [])


@pytest.mark.parametrize("once", [False, True])
def test_copies_do_not_share_a_state(version, once):
    write_motor(version=version, once=once)
    with recipe().build() as first, recipe().build() as second:
        first.reset(0), second.reset(0)
        speeds = [env.step(np.array([11.0]))[0][0] for env in (first, first, second)]
    assert speeds[0] == speeds[2] < speeds[1]


def test_a_delay_holds_back_commands_and_noise_spares_the_set_point(version):
    def currents(kwargs):
        return [step[0][1] for step in played(recipe(kwargs | {"actuator.k": 0}), [2, 4, 6, 8])[1]]

    assert currents({"actuator.delay": 2, "voltage": -3}) == [-2, -2, 3, 5]
    assert currents({"actuator.delay": 1.5}) == [1, 2, 4, 6]
    assert currents({"actuator.delay": 2, "actuator.gain": 0.5, "voltage": -3}) == [-2, -2, 2, 3]
    drawn, late = played(recipe({"actuator.delay": 1, "actuator.k": 0, "voltage": [-8, 8]}), [2])
    assert drawn[1] == late[0][0][1] != 1
    noisy = recipe({"sensor.noise": 0.1, "sensor.noise.current": 2})
    clean, first, again = (played(task, [1] * 400, 3)[1] for task in (recipe(), noisy, noisy))
    errors = np.array([ours[0] - true[0] for ours, true in zip(first, clean, strict=True)])
    np.testing.assert_allclose(errors.std(0), [0.1, 2, 0], rtol=0.15)
    assert [step[1] for step in first] == [step[1] for step in clean]
    assert first[-1][0].tolist() == again[-1][0].tolist()


def test_any_environment_may_label_itself_and_be_given_noise():
    def pendulum():
        env = gym.make("Pendulum-v1")
        env.unwrapped.sensor_names, env.unwrapped.control_names = ("x", "y", "goal"), ["torque"]
        env.unwrapped.units = {"torque": "N.m", "absent": "s"}
        env.unwrapped.set_points = {"x": "goal", "y": "absent"}
        return env

    clean, noisy = resolve(pendulum)[0], resolve(pendulum, {"sensor.noise": 0.1})[0]
    described = Inspected.of(noisy, Settings()).described
    assert (described.control_names, described.units) == (["torque"], {"torque": "N.m"})
    assert described.set_points == {"x": "goal"}
    assert (played(clean, [])[0] == played(noisy, [])[0]).tolist() == [False, False, True]


def test_a_grid_gives_a_task_for_each_value_of_a_parameter():
    write_motor()
    tasks = resolve(write_task(top={"grid": {"resistance": [0.5, 4]}}))
    currents = {task.name: played(task, [])[0][1] for task in tasks}
    assert currents == {"motor-resistance=0.5": 2, "motor-resistance=4": 0.25}


def test_its_parameters_are_found_within_their_declared_bounds(version):
    found = find_parameters(recipe(starts={"load[1]": 1}), ["actuator.lag"], Settings())
    own = {"weights[1]": 1, "resistance": 1, "efficiency": 0.9, "ambient": 300, "fmu.actuator.k": 2}
    own |= {"actuator.gain": 1, "actuator.delay": 0}
    assert found.ranges.values(found.nominal) == pytest.approx(own)
    assert found.ranges.bounds["efficiency"] == (0.225, 1)
    assert found.ranges.bounds["ambient"] == pytest.approx((300 / 1.1, 330))
    members = [found.ranges.values(c) for c in found.codes(500, np.random.default_rng(0))]
    assert np.median([member["efficiency"] for member in members]) == pytest.approx(0.9, abs=0.03)


def redescribed(old, new):
    text = zipfile.Path("motor.fmu", "modelDescription.xml").read_text()
    assert text.count(old) == 1
    write_motor(version=3, more={"modelDescription.xml": text.replace(old, new)})


def test_a_start_value_that_the_fmu_overwrites_is_refused():
    write_motor(version=3)
    redescribed('name="current"', 'name="current" initial="approx" start="0"')
    with pytest.raises(distrl.InputError, match="given 7 for 'current', and began with 1,"):
        played(recipe(starts={"current": 7}), [])


def test_a_parameter_and_its_alias_are_one_parameter():
    write_motor(version=3)
    redescribed('unit="Ohm" min="0">', 'unit="Ohm" min="0"><Alias name="R"/>')
    with recipe({"R": 2}).build() as env:
        found = env.env.unwrapped.wiring.parameters()
    assert found["resistance"][0] == 2 and "R" not in found


def test_no_gain_is_varied_on_a_control_whose_range_does_not_hold_zero():
    def varied(actions):
        with recipe(actions=actions).build() as env:
            return list(usual_ranges(env.spaces.action_set))

    write_motor()
    assert varied({"voltage": [8, 12]}) == ["actuator.lag"]
    assert varied({"voltage": [8, 12], "load[1]": [0, 1]}) == ["actuator.gain_1", "actuator.lag"]


def test_actions_in_another_order_are_another_task():
    write_motor()
    names = ["load[1]", "load[2]"]
    first, second = (
        Inspected.of(recipe(actions={name: [0, 1] for name in order}), Settings()).stored
        for order in (names, names[::-1])
    )
    assert task_hash(first) != task_hash(second) and first.fmu != second.fmu
    assert list(stored_fmu(second, Path(), None).spec.actions) == names[::-1]


def test_adding_a_bare_fmu_prints_a_task_file_that_works(version):
    printed = invoke("add", "motor.fmu")
    assert printed.exit_code == 0 and not Path("distrl-library").exists()
    block = yaml.safe_load(printed.stdout)["fmu"]
    assert (block["step"], block["max_episode_steps"]) == (0.02, 100)
    assert block["observations"] == ["speed", "current", "fast"]
    assert (block["actions"]["voltage"], block["actions"]["gear"]) == ([-12, 12], [1, 3])
    assert "- speed  # rad/s, min -50, max 50" in printed.stdout
    Path("motor.yaml").write_text(printed.stdout)
    with pytest.raises(distrl.InputError, match=r"The action 'load\[1\]' needs a range"):
        resolve("motor.yaml")
    whole = printed.stdout.replace("null, null", "0, 1").split("fmu:")[1]
    for start in ("# kwargs", "# starts", "# fails", "#   "):
        whole = whole.replace(start, start[2:])
    Path("motor.yaml").write_text(f"fmu:{whole}")
    assert (task := resolve("motor.yaml")[0]).kwargs["fmu.actuator.k"] == 2
    assert played(task, [[12, 1, 0, 0, 0]])[1][0][0][0] == pytest.approx(0.02 * 1.8 * 13)


@pytest.mark.parametrize("verb", ["rank", "transfer"])
def test_other_commands_point_to_that(verb):
    write_motor()
    result = invoke(verb, "motor.fmu", "--inline")
    assert result.exit_code == 2 and "`distrl add motor.fmu`" in result.stderr


@pytest.mark.parametrize(
    ("changes", "kwargs", "cause"),
    [
        ({"observations": ["sped"]}, {}, "`observations` names 'sped'.* Did you mean 'speed'"),
        ({"reward": "-abs(speed - gaol)"}, {}, "`reward` names 'gaol'.* Did you mean 'goal'"),
        ({"fails": "der(sped) > 1"}, {}, r"Did you mean 'der\(speed\)'"),
        ({"fails": "exit(1)"}, {}, "not arithmetic"),
        ({"actions": {"speed": [0, 1]}}, {}, "neither an input nor a tunable parameter"),
        ({"actions": {"voltage": [-20, 20]}}, {}, "declares a min of -12"),
        ({"actions": {"voltage": [1, -1]}}, {}, r"A range is \[lowest, highest\]"),
        ({"set_points": {"goal": "high"}}, {}, "is a number, or a range"),
        ({"set_points": {"fast": 1}, "reward": 0}, {}, "cannot hold it"),
        ({"set_points": {"speed": 1}, "observations": ["current"]}, {}, "cannot hold it"),
        ({"observations": ["speed", "goal"]}, {}, "observed anyway"),
        ({"rewrd": 1}, {}, "Did you mean 'reward'"),
        ({"step": 0}, {}, "step: Input should be greater than 0"),
        ({"max_episode_steps": 0}, {}, "max_episode_steps"),
        ({"max_episode_steps": True}, {}, "at max_episode_steps: Input should be a valid integer"),
        ({"path": "gone.fmu"}, {}, "gone.fmu cannot be read"),
        ({}, {"resistence": 1}, "Did you mean 'resistance'"),
        ({}, {"efficiency": 1.5}, "declares a max of 1"),
        ({}, {"resistance": "low"}, "takes a finite number"),
        ({"starts": {"speed": 10**400}}, {}, "takes a finite number"),
        ({}, {"gear": 1.5}, "takes a whole number"),
        ({}, {"current": 1}, "does not let be set"),
        ({}, {"sensor.noise.sped": 1}, "Did you mean 'sensor.noise.speed'"),
        ({}, {"sensor.noise": -1}, "standard deviation"),
    ],
)
def test_a_mistake_in_the_task_is_named(changes, kwargs, cause):
    write_motor()
    with pytest.raises(distrl.InputError, match=cause):
        recipe(kwargs, **changes).build()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"kind": "ModelExchange"}, "model exchange only.* Export it again for co-simulation"),
        ({"platform": "win64"}, "no binary for this platform.* It has binaries for win64"),
        ({"binary": b"not a library" * 9}, "cannot be loaded on this machine: .*invalid ELF"),
        ({"more": {"../outside": "text"}}, "leads out of the archive"),
        ({"more": {"..\\outside": "text"}}, "leads out of the archive"),
        ({"more": {"modelDescription.xml": "<open"}}, "modelDescription.xml of motor.fmu cannot"),
    ],
)
def test_an_fmu_that_cannot_run_here_is_refused(version, changes, cause):
    write_motor(version=version, **changes)
    folder = Path.cwd()
    with pytest.raises(distrl.InputError, match=cause):
        recipe().build()
    assert Path.cwd() == folder


def test_what_is_no_fmu_or_too_large_is_refused(monkeypatch):
    def refusal():
        result = invoke("add", "motor.fmu")
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr

    Path("motor.fmu").write_text("model Motor end Motor;")
    assert "not an FMU, which is a zip file" in refusal()
    with zipfile.ZipFile("motor.fmu", "w") as zipped:
        zipped.writestr("motor/modelDescription.xml", "")
    assert "no modelDescription.xml at its top level" in refusal()
    os.truncate("motor.fmu", archive.MAX_BYTES + 1)
    assert "limit of 256 MiB" in refusal()
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 10**6)
    write_motor(more={"resources/zeros": bytes(10**6)})
    assert "past an FMU's limits" in refusal()


def test_a_killed_process_leaves_no_unpacked_files(tmp_path):
    write_motor()
    (scratch := tmp_path / "scratch").mkdir()
    script = """if True:
        from pathlib import Path
        from distrl.envs.fmu.archive import Archive, unpacked
        print(unpacked(Archive.read(Path("motor.fmu"))), flush=True), input()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen([sys.executable, "-c", script], env=env, **pipes) as process:
        assert Path(process.stdout.readline().strip(), "modelDescription.xml").is_file()
        process.kill()
    wait_until(lambda: not any(scratch.iterdir()))


@pytest.mark.parametrize(
    "text", ["0 < x <= 2", "x > 1 and not y == 3 or x != x", "-(x > y) - (y > x) * 2", "not x"]
)
def test_a_formula_compares_as_python_does(text):
    for x, y in np.ndindex(4, 4):
        assert Formula(text).at({"x": x, "y": y}) == eval(text)
