"""Filters, statuses and names of loaded and exported policies. Nothing here trains."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import distrl
from tests.conftest import ROOT, invoke
from tests.exported import Compiled, Session

RUN = "runs/baseline"


@pytest.fixture(autouse=True)
def stored(isolated):
    shutil.copytree(ROOT / "tests" / "format-2", ".", dirs_exist_ok=True)
    return distrl.Library("library", inline=True)


def sluggish(observation):
    return [-0.05 * observation[0]]


def edit(file, change):
    change(data := json.loads(Path(file).read_text()))
    Path(file).write_text(json.dumps(data))


def every_form(library, name, baseline=None):
    """The loaded policy, and its Python, C and ONNX exports."""
    for suffix in ("py", "c", "onnx"):
        library.export(name, f"law.{suffix}")
    (module := runpy.run_path("law.py")["policy"]).baseline = baseline
    loaded = distrl.load_policy(name, baseline, library="library")
    forms = [loaded, module, Compiled("law.c", baseline), Session("law.onnx", baseline)]
    for form in forms:
        form.reset()
    return forms


def rewritten(position, ignored=False):
    """Make the unfinished run one whose first sensor read `position` of its real values."""
    run = Path("runs/unfinished")
    steps, tensors = pd.read_parquet(run / "steps.parquet"), load_file(run / "policy.safetensors")
    steps[["obs_0", "next_obs_0"]] = position(steps[["obs_0", "next_obs_0"]].astype(float))
    steps.to_parquet(run / "steps.parquet")
    matrix, offset = (tensors[f"network.frame.{part}"] for part in ("matrix", "offset"))
    matrix[0] *= not ignored
    offset -= position(0.0) * matrix[0]
    save_file(tensors, run / "policy.safetensors")
    return str(run), steps[["obs_0", "obs_1"]].to_numpy()


@pytest.mark.parametrize("name", ["runs/filtered", "sleds"])
def test_a_policy_that_was_learned_behind_a_filter_needs_it_back(stored, name):
    edit("library/sleds/manifest.json", lambda manifest: manifest.update(action_filter=True))
    for use in (lambda: distrl.load_policy(name, library="library"), lambda: stored.evaluate(name)):
        with pytest.raises(distrl.InputError, match="action_filter"):
            use()
    for file in ("law.c", "law.onnx"):
        assert "cannot hold" in invoke("export", name, file, "--library", "library").stderr
        assert not Path(file).exists()
    stored.export(name, "law.py")
    with pytest.raises(ValueError, match=r"Set policy\.action_filter"):
        runpy.run_path("law.py")["policy"]([0.5, 0.5])


@pytest.mark.parametrize("quarter", [lambda action: [0.25], lambda seen, action: [seen[0] / 2]])
def test_the_filtered_action_is_returned_and_remembered(stored, quarter):
    stored.export(RUN, "law.py")
    vars(module := runpy.run_path("law.py")["policy"]).update(
        baseline=sluggish, action_filter=quarter
    )
    for policy in (module, distrl.load_policy(RUN, sluggish, action_filter=quarter)):
        action, state = policy.predict([0.5, -1.0])
        assert (action.tolist(), state.tolist()) == ([0.25], [[0.5, -1.0, 0.25, 1.0]])
        policy.action_filter = lambda action: [np.nan]
        with pytest.raises((ValueError, distrl.InputError), match="action_filter"):
            policy([0.5, -1.0])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("where", ["observation", "baseline_action"])
def test_onnx_gives_no_action_and_keeps_its_state_for_a_row_that_is_not_finite(stored, where, bad):
    stored.export(RUN, "law.onnx")
    rows = {"observation": [0.5, 0.1], "state": [0.4, 0.2, -0.3, 1], "baseline_action": [0.1]}
    feed = {name: np.float32([row, row]) for name, row in rows.items()}
    feed[where][0, 0] = bad
    session = onnxruntime.InferenceSession("law.onnx")
    action, state, status = session.run(["action", "next_state", "status"], feed)
    assert status.tolist() == [[1], [0]]
    assert np.isnan(action[:, 0]).tolist() == [True, False]
    np.testing.assert_array_equal(state, np.float32([rows["state"], [0.5, 0.1, action[1, 0], 1]]))


@pytest.mark.parametrize(("shift", "dtype"), [(0.1, np.float32), (1e7, np.float64)])
def test_onnx_has_64_bits_only_where_32_would_change_the_actions(stored, shift, dtype):
    run, seen = rewritten(lambda position: position + shift)
    loaded, *exports = every_form(stored, run)
    actions = [loaded(row) for row in seen]
    for form in exports:
        np.testing.assert_allclose([form(row) for row in seen], actions, atol=1e-5)
    assert exports[-1].dtype == dtype


@pytest.mark.parametrize(("name", "baseline"), [(RUN, sluggish), ("sleds", None)])
def test_only_an_input_far_outside_the_steps_has_status_2(stored, name, baseline):
    env = runpy.run_path("plants.py")["Sled"](gain=1.3)
    for form in every_form(stored, name, baseline):
        for seed in range(20):
            seen, over = env.reset(seed=seed)[0], form.reset()
            while not over:
                seen, _, _, over, _ = env.step(form(seen))
                assert form.status == 0
        statuses = []
        for row in ([0, -40.0], [0, 0.0], [0, 0.0], [1e3, 0.0]):
            form(row)
            statuses.append(form.status)
        # The run's policy remembers one step.
        assert statuses == [2, 2 if baseline else 0, 0, 2]


def test_a_batch_has_a_status_for_each_row():
    (policy := distrl.load_policy("sleds", library="library")).predict([[0, 0], [0, 99]])
    assert policy.status.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("position", "ignored", "statuses"),
    [
        pytest.param(lambda x: x + 1e7, False, {1e7 + 2: 0, 1e7 + 99: 2, 0: 2}, id="offset"),
        pytest.param(lambda x: x + 50, True, {1e9: 0}, id="clock"),
        pytest.param(lambda x: 0 * x + 300, True, {300: 0, 301: 0, 0: 2}, id="set point"),
        pytest.param(lambda x: 0 * x, True, {0: 0, 1: 0, 1e3: 2}, id="flag never raised"),
    ],
)
def test_the_range_suits_each_kind_of_sensor(stored, position, ignored, statuses):
    for form in every_form(stored, rewritten(position, ignored)[0]):
        for value, status in statuses.items():
            form.reset()
            form([value, 0.0])
            assert form.status == status, value


def test_every_state_of_a_discrete_task_is_in_range():
    policy = distrl.load_policy(ROOT / "tests" / "format-1" / "library" / "lake")
    policy.predict(np.arange(16))
    assert policy.status.tolist() == [0] * 16


@pytest.mark.parametrize("name", ["runs/named", "locked"])
def test_a_dicts_inputs_are_labelled_in_their_flattened_order(stored, name):
    loaded, _, compiled, _ = every_form(stored, name)
    labels = re.findall(r'observation\[\d\] is "(.*)"', Path("law.c").read_text())
    metadata = {each.key: json.loads(each.value) for each in onnx.load("law.onnx").metadata_props}
    assert labels == metadata["sensor_names"] == runpy.run_path("law.py")["SENSOR_NAMES"]
    assert labels == ["position", "speed"]
    for position, speed in np.random.default_rng(0).uniform(-1, 1, (20, 2)):
        assert compiled([position, speed]) == loaded({"position": [position], "speed": [speed]})


def test_samples_and_exports_keep_the_names_and_the_time_step(stored):
    edit("runs/named/request.json", lambda request: request["task"].update(step_seconds=0.02))
    for file in ("samples.parquet", "dataset", "law.c"):
        stored.export("runs/named", file)
    labels = {"sensor_names": ["position", "speed"], "step_seconds": 0.02}
    table = pd.read_parquet("samples.parquet")
    assert table.attrs == labels
    np.testing.assert_allclose(table.time[:3], [0, 0.02, 0.04])
    assert json.loads(Path("dataset/data/metadata.json").read_text()).items() >= labels.items()
    assert "#define LAW_STEP_SECONDS 0.02\n" in Path("law.c").read_text()
