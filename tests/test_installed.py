"""What must work wherever distrl is installed. `make test-lowest` runs this on a wheel."""

import json

import distrl
from distrl.cli import demo
from distrl.operations.resolve import standard_tasks
from tests.conftest import QUICK, command, invoke


def test_the_shipped_tasks_are_there():
    shipped = standard_tasks()
    assert len(shipped) == 13
    assert (shipped[0].parent / "mujoco" / "hoppers.yaml").exists()


def test_the_demo_tells_its_story(monkeypatch):
    monkeypatch.setattr(demo, "_SETTINGS", QUICK)
    monkeypatch.setattr(demo, "_BUDGET", 300)
    told = invoke("demo", "--inline", "--out", "demo").stdout
    parts = "drone-simulator", "predicted return", "yaw_rate", "inferred", "Effect of transfer"
    assert all(part in told for part in parts)
    run = distrl.load_run("demo/run")
    assert (run.target_steps, len(run.ranking), len(run.metrics)) == (300, 3, 5)
    assert "drone-simulator" in (run.path / "report.html").read_text()


def test_a_command_runs_on_ray():
    result = command("add", "CartPole-v1", "--settings", "quick.yaml", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)[0]["solved"] is not None
