"""The commands on an FMU, from the manual's path to what is stored of it."""

import hashlib
import json
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import distrl
from distrl.cluster.shipping import pack
from distrl.operations.data import brought_steps
from distrl.operations.inspection import Inspected
from distrl.operations.resolve import resolve
from examples.tank.build import build
from tests.conftest import QUICK, ROOT, answer, invoke
from tests.fmus import write_motor, write_task

QUICKLY = "--inline", "--settings", "quick.yaml"
SMALL = QUICK | {"source_steps": 1500, "rounds": 1, "practices": 1}


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_the_manuals_path_from_an_fmu_to_compiled_c():
    page, example = (ROOT / "docs" / "fmu.md").read_text(), ROOT / "examples" / "tank"
    build()
    Path("tank.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert Path("tank.yaml").read_text() == (example / "tank.yaml").read_text()
    shutil.copy(example / "main.c", ".")
    block = re.search(r"```console\n(distrl add tank.yaml.*?)```", page, re.DOTALL)[1]
    *commands, compiling = map(shlex.split, block.replace("\\\n", "").splitlines())
    assert [line[1] for line in commands] == ["add", "transfer", "evaluate", "export"]
    for _, verb, *rest in commands:
        result = invoke(verb, *rest, *QUICKLY * (verb in ("add", "transfer")))
        assert result.exit_code == 0, result.stderr
    subprocess.run(compiling, check=True)

    readings = np.random.default_rng(0).uniform(0.05, 0.2, (20, 3))
    lines = "\n".join(" ".join(map(str, row)) for row in readings)
    ran = subprocess.run("./controller", input=lines, capture_output=True, text=True, check=True)
    policy, digest = distrl.load_policy("run"), sha256("run/policy.safetensors")
    expected = [policy(row)[0] for row in readings]
    np.testing.assert_allclose(list(map(float, ran.stdout.split())), expected, atol=1e-5)
    assert np.ptp(expected) > 1 and digest in ran.stderr
    source = Path("policy.c").read_text()
    assert 'observation[0] is "lower.level", in "m", at least 0, at most 0.5\n' in source
    assert 'observation[2] is "goal", the set point of "lower.level", in "m"' in source
    assert 'action[0] is "pump", in "V", at least 0, at most 10\n' in source

    labels = {
        "sensor_names": ["lower.level", "upper.level", "goal"],
        "sensor_bounds": [[0, 0.5], [0, 0.5], [0.05, 0.2]],
        "control_names": ["pump"],
        "control_bounds": [[0, 10]],
        "units": {"lower.level": "m", "upper.level": "m", "goal": "m", "pump": "V"},
        "set_points": {"lower.level": "goal"},
        "step_seconds": 3,
        "policy_hash": digest,
    }
    invoke("export", "run", "policy.onnx"), invoke("export", "run", "policy.py")
    assert {p.key: json.loads(p.value) for p in onnx.load("policy.onnx").metadata_props} == labels
    module = runpy.run_path("policy.py")
    assert {key: module[key.upper()] for key in labels} == labels


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("motor")
    write_motor(folder / "motor.fmu", version=3)
    task = write_task(folder / "motor.yaml")
    library = distrl.Library(folder / "distrl-library", inline=True)
    library.add(task, fix=["ambient", "fmu.actuator.k"], settings=SMALL)
    (folder / "quick.yaml").write_text(json.dumps(SMALL))
    return folder


@pytest.fixture
def motor(made, tmp_path, no_pages):
    """The FMU, its task file and a library that holds it, in the working folder."""
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)


def test_an_entry_keeps_its_very_fmu_wherever_it_is_copied(motor):
    shown = answer("show", "motor")
    assert (shown["fmu_hash"], shown["stored_files"]) == (sha256("motor.fmu"), ["motor.fmu"])
    found = [name for name in shown["parameters"] if not name.startswith("actuator.")]
    assert found == ["resistance", "efficiency"]
    before = answer("evaluate", "motor", "--episodes", 2)
    assert "keeps its solution" in invoke("add", "motor.yaml", "--replace", *QUICKLY).stderr
    answer("copy", "motor", "--to", "other")
    Path("motor.fmu").unlink(), shutil.rmtree("distrl-library")
    answer("add", "motor", "--replace", "--library", "other", *QUICKLY)
    after = answer("evaluate", "motor", "--episodes", 2, "--library", "other")
    assert after["returns"] == before["returns"]


def test_an_edited_fmu_is_noticed_as_edited_code_is(motor):
    line = "transfer", "motor.yaml", "--set", "resistance=1.5", "--budget", 200, "--out", "run"
    answer(*line, "--simulate", *QUICKLY)
    answer(*line, "--simulate", "--resume", *QUICKLY)
    before = answer("evaluate", "run", "--episodes", 2)
    assert before["changed_code"] == []
    write_motor(version=3, binary=b"another model")
    after = answer("evaluate", "run", "--episodes", 2)
    assert (after["changed_code"], after["code_played"]) == (["motor.fmu"], "stored")
    assert after["returns"] == before["returns"]

    write_motor(version=3, more={"documentation/index.html": "edited"})
    assert "the FMU has changed" in invoke(*line, "--simulate", "--resume", *QUICKLY).stderr
    Path("run/task.fmu").unlink()
    assert "has lost its copy of motor.fmu" in invoke("evaluate", "run").stderr
    assert "keeps its solution" not in invoke("add", "motor.yaml", "--replace", *QUICKLY).stderr
    assert answer("show", "motor")["fmu_hash"] == sha256("motor.fmu")


def test_using_an_entry_as_a_source_loads_none_of_its_native_code(motor, monkeypatch):
    monkeypatch.setattr("distrl.envs.fmu.env.Instance", None)
    assert answer("rank", "Pendulum-v1", *QUICKLY)[0]["source"] == "motor"
    answer("transfer", "Pendulum-v1", "--budget", 200, "--out", "run", *QUICKLY)
    answer("list"), answer("show", "motor"), answer("copy", "motor", "--to", "other")
    assert invoke("export", "motor", "motor.c").exit_code == 0
    assert sha256(*Path("distrl-library").glob("*/*/policy.*")) in Path("motor.c").read_text()
    assert invoke("evaluate", "motor").exit_code == 2


def test_a_job_only_points_to_its_fmu(rng):
    def first_current(recipe):
        with recipe.build() as env:
            return env.reset(0)[1]

    write_motor(more={"resources/table": rng.bytes(10**6)})
    (recipe,) = resolve(write_task(), {"resistance": 4})
    with distrl.Library() as library, library._context.workers() as workers:
        assert workers.submit(first_current, recipe).result() == 0.25
        assert len(pack(recipe)) < 10**4


def test_calibration_finds_a_declared_familys_parameter_by_name(motor):
    write_task(top={"vary": {"resistance": [0.5, 2]}})
    Path("quick.yaml").write_text(json.dumps(SMALL | {"family_updates": 800}))
    answer("add", "motor.yaml", "--name", "family", *QUICKLY)
    found = answer("calibrate", "family", "motor.yaml", "--set", "resistance=1.6", *QUICKLY)
    (parameter,) = found["parameters"]
    assert (parameter["name"], parameter["value"]) == ("resistance", pytest.approx(1.6, rel=0.1))
    refused = invoke("add", "motor.yaml", "--vary", "efficiency=0.5:2", "--name", "odd", *QUICKLY)
    assert "declares a max of 1" in refused.stderr


def test_controls_in_another_order_are_never_swapped(motor):
    actions = {"load[1]": [0, 1], "load[2]": [0, 1]}
    write_task("first.yaml", actions=actions)
    write_task("second.yaml", actions=dict(reversed(actions.items())))
    answer("add", "first.yaml", *QUICKLY)
    answer("rank", "first.yaml", "--source", "first", "--probe", 100, "--out", "ranked", *QUICKLY)
    for command in (
        ("evaluate", "first", "--task", "second.yaml"),
        ("transfer", "second.yaml", "--source", "first", "--same-sensors", *QUICKLY),
        ("transfer", "second.yaml", "--data", "ranked", *QUICKLY),
        ("calibrate", "first", "second.yaml", *QUICKLY),
        ("add", "first.yaml", "second.yaml", "--family", "both", *QUICKLY),
    ):
        assert "The controls are in two orders" in invoke(*command).stderr, command


@pytest.mark.parametrize("columns", [["load[2]", "load[1]"], ["load[1]", "load[2]"], ["b", "a"]])
def test_a_logs_actions_meet_the_controls_of_their_names(columns, rng):
    write_motor()
    (task,) = resolve(write_task(actions={"load[1]": [0, 1], "load[2]": [0, 1]}))
    table = pd.DataFrame(rng.random((200, 5)), columns=["speed", "current", "goal", *columns])
    table.to_csv("log.csv", index=False)
    block = {"path": "log.csv", "observations": list(table)[:3], "actions": columns}
    Path("log.yaml").write_text(json.dumps({"log": block}))
    history, _ = brought_steps(Inspected.of(task, distrl.Settings()), ["log.yaml"], rewarded=False)
    first = "load[1]" if "load[1]" in columns else "b"
    assert history.steps.actions[:, 0] == pytest.approx(table[first][:-1].to_numpy())
