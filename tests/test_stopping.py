"""A real driver is stopped in mid-run."""

import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import distrl
from tests.conftest import ENVS, QUICK, answer, command_line, invoke, wait_until

RUN = [
    "transfer", f"{ENVS}:Counting", "--set", "tally=tally", "--budget", 700, "--out", "run",
    "--settings", "quick.yaml", "--source", "car",
]  # fmt: skip


def stop_at(step, signal_number, *options):
    """Stop the driver while the environment is taking that step, and wait for all its processes."""
    Path("hold").write_text(str(step))
    driver = subprocess.Popen(
        command_line(*RUN, *options), stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    )
    try:
        wait_until(lambda: Path("tally").exists() and Path("tally").stat().st_size == step)
        children = psutil.Process(driver.pid).children(recursive=True)
        Path("command-lines").write_text(" ".join(map(line_of, children)))
        assert "still working" in invoke(*RUN, "--inline", "--resume").stderr
        driver.send_signal(signal_number)
        message = driver.communicate(timeout=120)[1]
    finally:
        driver.kill()
    wait_until(lambda: not any(map(alive, children)), 60)
    Path("hold").unlink()
    return driver.returncode, message, children


def heed_ctrl_c():
    """A shell starts background jobs, such as a test run, with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def line_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("step", [50, 555, 700])
def test_after_kill_9_resume_stays_within_the_budget(library, step, no_pages):
    stop_at(step, signal.SIGKILL, "--inline")
    (run,) = answer(*RUN, "--inline", "--resume")["runs"]
    assert run["finished"]
    assert run["target_steps"] == Path("tally").stat().st_size == 700
    assert answer(*RUN, "--inline", "--resume")["runs"] == [run]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_best_policy_and_leaves_no_process(library, signal_number):
    code, message, children = stop_at(555, signal_number)
    assert (code, "--resume" in message, "Traceback" in message) == (
        128 + signal_number,
        True,
        False,
    )
    assert len(children) > 2
    run = distrl.load_run("run")
    assert (run.summary["finished"], run.target_steps) == (False, 555)
    assert distrl.load_policy("run")([-0.5, 0.0]) in (0, 1, 2)


def test_after_kill_9_nothing_of_a_private_ray_stays(library):
    assert len(stop_at(50, signal.SIGKILL)[2]) > 2
    (folder,) = set(re.findall(r"(/tmp/ray\w+)/ray/", Path("command-lines").read_text()))
    wait_until(lambda: not Path(folder).exists(), 60)


def test_resuming_something_else_is_refused_by_name(library):
    stop_at(50, signal.SIGKILL, "--inline")
    Path("other.yaml").write_text(str(QUICK | {"discount": 0.9}))
    for change, named in [
        (["--budget", 900], "budget was 700, and is now 900"),
        (["--learner", "lspi"], "learner was auto"),
        (["--settings", "other.yaml"], "discount was 0.99, and is now 0.9"),
        (["--set", "tally=other"], "kwargs was"),
    ]:
        assert named in invoke(*RUN, "--inline", "--resume", *change).stderr
    library.add("distrl/MountainCar-v0", name="car", replace=True, settings=QUICK, seed=1)
    assert "the source 'car' has changed" in invoke(*RUN, "--inline", "--resume").stderr
    assert Path("tally").stat().st_size == 50
