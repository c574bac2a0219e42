"""A user's commands on a head and workers that have their own addresses, and share no disk."""

import json
import subprocess
from pathlib import Path

import psutil
import pytest

import distrl
from tests.conftest import QUICK, command_line, wait_until
from tests.fmus import write_motor, write_task
from tests.nodes import Network, refusal

BUDGET = 800
RIG = """
import gymnasium as gym
import physics


class Rig(gym.Wrapper):
    def __init__(self, tally=None):
        super().__init__(gym.make("Pendulum-v1", g=physics.GRAVITY, max_episode_steps=100))
        self.tally = tally

    def step(self, action):
        if self.tally:
            with open(self.tally, "a") as file:
                file.write(".")
        return self.env.step(action)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The user's folder, with a source that the cluster has solved."""
    if reason := refusal():
        pytest.skip(f"this machine does not allow namespaces: {reason}")
    folder = tmp_path_factory.mktemp("site")
    (folder / "physics.py").write_text("GRAVITY = 8.0")
    (folder / "rig.py").write_text(RIG)
    (folder / "quick.yaml").write_text(json.dumps(QUICK | {"rounds": 3, "practices": 1}))
    network = Network(folder)
    try:
        network.start()
        network.folder, network.workers = folder, [network.add_worker(), network.add_worker()]
        finished(distrl_on(network, "add", "rig.py:Rig"))
        yield network
    finally:
        network.close()


def distrl_on(site, *arguments, inline=False):
    where = ["--inline"] if inline else ["--address", site.address]
    line = command_line(*arguments, "--settings", "quick.yaml", "--json", *where)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return site.head.start(*line, folder=site.folder, **pipes)


def finished(process):
    output, messages = process.communicate()
    assert process.returncode == 0, messages
    return json.loads(output), messages


def transfer(site, name, *more, **options):
    """The process, and a function that says how many steps the plant has taken."""
    (tally := site.folder / f"{name}.tally").touch()
    given = "--set", f"tally={tally}", "--budget", BUDGET, "--same-sensors", "--out", name
    process = distrl_on(site, "transfer", "rig.py:Rig", *given, *more, **options)
    return process, lambda: tally.stat().st_size


def in_mid_round(node, process, steps, after):
    def busy():
        assert process.poll() is None, process.communicate()
        return steps() > after and node.busy_worker()

    wait_until(busy)


def test_workers_rank_a_task_whose_files_they_cannot_see(site):
    assert not any(worker.shell(f"ls {site.folder}") for worker in site.workers)
    (row,), _ = finished(distrl_on(site, "rank", "rig.py:Rig"))
    (inline,), _ = finished(distrl_on(site, "rank", "rig.py:Rig", inline=True))
    assert (row["source"], row["distance"]) == ("Rig", inline["distance"])


def test_workers_solve_an_fmu_that_they_cannot_see(site):
    write_motor(site.folder / "motor.fmu", once=True)
    write_task(site.folder / "motor.yaml")
    (row,), _ = finished(distrl_on(site, "add", "motor.yaml", "--library", "motors"))
    assert row["mean_return"] > row["random_return"]
    assert "resistance" in distrl.Library(site.folder / "motors").show("motor")["parameters"]


def test_a_killed_driver_resumes_with_an_exact_count_of_steps(site):
    process, steps = transfer(site, "resumed", "--resume")
    in_mid_round(site.workers[0], process, steps, 200)
    psutil.Process(process.pid).children()[0].kill()
    process.communicate()
    assert steps() < BUDGET
    finished(transfer(site, "resumed", "--resume")[0])
    assert distrl.load_run(site.folder / "resumed").target_steps == steps() == BUDGET


def test_a_run_outlives_a_dead_node_and_a_cut_link_on_a_late_node_and_matches_inline(site):
    (process, steps), (first, second) = transfer(site, "faults"), site.workers
    in_mid_round(first, process, steps, 0)
    first.kill()
    in_mid_round(second, process, steps, steps())
    second.cut_link()
    in_mid_round(site.add_worker(), process, steps, 0)
    assert "A Ray worker was lost" in finished(process)[1]
    assert distrl.load_run(site.folder / "faults").target_steps == steps() == BUDGET

    finished(transfer(site, "inline", inline=True)[0])
    for file in ("policy.safetensors", "journal.jsonl"):
        ours, inline = (Path(site.folder, run, file).read_bytes() for run in ("faults", "inline"))
        assert ours == inline
