"""A private Ray, a head from `ray start`, and the cluster's configuration."""

import json
import os
import runpy
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

import distrl
from distrl.cluster.session import loopback_only
from tests.conftest import ENVS, ROOT, command, invoke, wait_until

RAY = Path(sys.executable).with_name("ray")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_a_private_ray_stays_on_loopback_and_runs_the_rig_example(library, no_pages):
    with distrl.Library() as held:
        held.rank("car", source="car")
        addresses = set()
        for process in psutil.Process().children(recursive=True):
            # A spare worker may end while it is being looked at.
            with suppress(psutil.NoSuchProcess):
                assert "dashboard.py" not in " ".join(process.cmdline())
                ends = [end for c in process.net_connections() for end in (c.laddr, c.raddr) if end]
                addresses |= {end.ip.removeprefix("::ffff:") for end in ends}
        assert addresses == {"127.0.0.1"}
        run = runpy.run_path(ROOT / "examples" / "live_rig.py")["run"]
    assert (run.target_steps, run.summary["data_steps"]) == (400, 300)


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """A head with one CPU. The file in its HOME stops it asking cloud metadata addresses."""
    home, port, dashboard = tmp_path_factory.mktemp("home"), free_port(), free_port()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    options = {
        "port": port,
        "dashboard-host": "127.0.0.1",
        "dashboard-port": dashboard,
        "dashboard-agent-listen-port": free_port(),
        "ray-client-server-port": free_port(),
        "num-cpus": 1,
        "resources": '{"TPU": 0}',
    }
    with loopback_only(), (home / "log").open("w") as log:
        env = os.environ | {"HOME": str(home), "PATH": f"{RAY.parent}:{os.environ['PATH']}"}
        flags = [f"--{name}={value}" for name, value in options.items()]
        line = [RAY, "start", "--head", "--block", "--disable-usage-stats", *flags]
        process = subprocess.Popen(
            line, env=env | {"PYTHONUNBUFFERED": "1"}, stdout=log, stderr=log
        )
        try:
            wait_until(lambda: "--block" in (home / "log").read_text() or process.poll())
            assert process.poll() is None, (home / "log").read_text()
            yield {
                "env": env,
                "address": f"127.0.0.1:{port}",
                "jobs": f"http://127.0.0.1:{dashboard}",
            }
        finally:
            started = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
            process.terminate()
            for leftover in psutil.wait_procs(started, 10)[1]:
                leftover.kill()


def test_ray_job_submit_adds_ranks_and_transfers_on_one_cpu(head, tmp_path):
    common = f"--library {tmp_path}/library --settings {tmp_path}/quick.yaml"
    script = (
        f"distrl add distrl/PendulumBalance-v0 {common} && distrl rank CartPole-v1 {common} && "
        f"distrl transfer CartPole-v1 MountainCar-v0 --seeds 2 --budget 100 "
        f"--out {tmp_path}/runs {common}"
    )
    line = [RAY, "job", "submit", "--address", head["jobs"], "--", "sh", "-c", script]
    job = subprocess.run(line, env=head["env"], capture_output=True, text=True, timeout=400)
    assert job.returncode == 0, job.stdout + job.stderr
    assert "Lower is better" in job.stdout
    assert [distrl.load_run(path).target_steps for path in Path("runs").iterdir()] == [100] * 4


def test_address_joins_a_running_cluster_and_leaves_it_running(head, library):
    joined = command(
        "rank", "car", "--source", "car", "--address", head["address"], "--json", env=head["env"]
    )
    assert json.loads(joined.stdout)[0]["source"] == "car"
    socket.create_connection(head["address"].split(":")).close()


def test_an_address_where_nothing_listens_is_refused(library):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(distrl.InputError, match="No Ray cluster answers"):
            distrl.Library(address=f"127.0.0.1:{unused.getsockname()[1]}").rank("car")


def test_cluster_yaml_is_valid_pinned_and_closed():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    nodes, text = config["available_node_types"], json.dumps(config)
    assert (nodes["gpu"]["min_workers"], nodes["gpu"]["resources"]["GPU"]) == (0, 1)
    assert not nodes["head"]["node_config"]["BlockDeviceMappings"][0]["Ebs"]["DeleteOnTermination"]
    assert all(node["node_config"]["SecurityGroupIds"] for node in nodes.values())
    assert not any(default in text for default in ("0.0.0.0", "ray-wheels/latest"))
    assert "--constraint" in " ".join(config["worker_setup_commands"])


def test_an_error_inside_a_worker_reads_as_it_does_inline():
    line = ["add", f"{ENVS}:Faulty", "--set", "fault=raise"]
    inline, on_ray = invoke(*line, "--inline"), command(*line)
    assert (on_ray.returncode, inline.exit_code) == (2, 2)
    assert "the belt snapped" in inline.stderr
    assert inline.stderr.strip().splitlines()[-1] in on_ray.stderr
