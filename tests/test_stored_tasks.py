"""What an entry or a run keeps of its task, and how the task is built again."""

import json
import runpy
import shutil
import signal
from pathlib import Path

import gymnasium as gym
import pytest

import distrl
from distrl.cluster.actors import ray_workers
from tests.conftest import QUICK, answer, invoke
from tests.rigs import ALONE, ALONE_FLAGS, TINY, files_holding, write_rig

pytestmark = pytest.mark.usefixtures("no_pages")

LOCKED = """
class Rig(Base):
    def __init__(self, password=None, key_frame=0):
        assert len(password) == 7
"""
DRIVER = """
import multiprocessing, signal
from parts import used

def helper():
    pass

class Rig(Base):
    def __init__(self, hardware=False):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        signal.raise_signal(signal.SIGUSR1)
        if hardware:
            import credentials
        if not hasattr(Rig, "spawned"):
            Rig.spawned = multiprocessing.get_context("spawn").Process(target=helper)
            Rig.spawned.start()
            Rig.spawned.join()
        assert Rig.spawned.exitcode == 0

    def step(self, action):
        import late
        return super().step(action)
"""
READER = "class Rig(Base):\n    cost = float((Path(__file__).parent / 'cost.txt').read_text())\n"


def test_a_secret_is_never_stored_and_is_asked_for_again(empty):
    task, secret = write_rig(LOCKED), ["--set", "password=hunter2"]
    Path("grid.yaml").write_text(f"env: {task}\ngrid: {{password: [hunter2]}}")
    empty.add("grid.yaml", set={"key_frame": 3}, settings=TINY)
    assert empty.show("grid-password-1")["kwargs"] == {"password": "***", "key_frame": 3}
    run = ["transfer", "grid-password-1", *ALONE_FLAGS, "--inline", "--out", "run"]
    resumed = ["transfer", task, "--set", "key_frame=3", *run[2:], "--resume"]
    for command in (run, ["evaluate", "run"], ["evaluate", "grid-password-1"], resumed):
        assert "--set password=..." in invoke(*command).stderr
        assert "hunter2" not in json.dumps(answer(*command, *secret))
    assert files_holding("hunter2", "run", empty.path) == []


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "ray"])
def test_a_driver_runs_and_only_the_files_that_it_imported_are_stored(inline):
    Path("lab/parts").mkdir(parents=True)
    unused = {"credentials": "WORD = 'hunter2'", "parts/other": "hunter2 ("}
    task = write_rig(DRIVER, "lab", late="", **{"parts/__init__": "", "parts/used": ""}, **unused)
    library, before = distrl.Library(inline=inline), signal.getsignal(signal.SIGUSR1)
    with library:
        library.add(task, settings=TINY)
        run = library.transfer(task, **ALONE)
    signal.signal(signal.SIGUSR1, before)
    stored = ["late.py", "parts/__init__.py", "parts/used.py", "rig.py"]
    assert sorted(library.show("Rig")["stored_files"]) == stored
    assert files_holding("hunter2", library.path, run.path) == []
    shutil.rmtree("lab")
    assert [library.evaluate(each, episodes=2)["episodes"] for each in ("Rig", run)] == [2, 2]


def test_a_class_that_was_sent_to_ray_by_value_can_spawn():
    write_rig(DRIVER.replace("from parts import used", "").replace("import late", ""))

    def build(rig=runpy.run_path("rig.py")["Rig"]):  # noqa: B008
        return rig().spawned.exitcode

    with ray_workers(None, None) as workers:
        assert workers.submit(build).result() == 0


def test_a_drivers_handler_runs_and_the_command_still_stops_cleanly():
    task = write_rig(
        "import os, signal, time\n"
        "class Rig(Base):\n"
        "    def __init__(self): signal.signal(signal.SIGTERM, lambda *_: Path('safe').touch())\n"
        "    def step(self, action):\n"
        "        os.kill(os.getpid(), signal.SIGTERM)\n"
        "        while True: time.sleep(0.01)"
    )
    result = invoke("transfer", task, *ALONE_FLAGS, "--inline")
    assert (result.exit_code, Path("safe").exists()) == (128 + signal.SIGTERM, True)


def test_an_id_or_a_file_means_itself(empty):
    empty.add(
        write_rig("class Rig(Base):\n    def __init__(self): Path('ran').touch()"), settings=TINY
    )
    Path("ran").unlink()
    Path("other.py").write_text("import gymnasium\nPlant = lambda: gymnasium.make('CartPole-v1')")
    for name in ("CartPole-v1", "other.py:Plant", "absent.yaml", "log.csv", "pkg:Id", "Hop-v9"):
        shutil.copytree(empty.path / "Rig", empty.path / name)
        # The limit on changes is refused only once the task has been built.
        invoke("transfer", name, "--inline", "--no-transfer", "--max-action-change", 0.5)
        assert f"entry:{name}" in invoke("evaluate", name).stderr
        assert not Path("ran").exists()
    assert empty.transfer("entry:CartPole-v1", **ALONE).summary["target"] == "CartPole-v1"
    assert Path("ran").exists()


def test_a_run_moves_with_its_task_and_says_which_version_it_played(tmp_path, empty):
    task = write_rig(READER, tmp_path / "one" / "lab")
    Path("one/lab/cost.txt").write_text("1")
    empty.transfer(task, out=tmp_path / "one" / "run", **ALONE)
    assert files_holding(str(tmp_path), "one/run") == []
    Path("one").rename("two")
    first = answer("evaluate", "two/run")
    assert (first["code_played"], first["changed_code"], first["changed_data"]) == (
        "stored",
        [],
        [],
    )
    write_rig(READER + "    cost = 0\n", "two/lab")
    Path("two/lab/cost.txt").write_text("2")
    result = invoke("evaluate", "two/run", "--json")
    second = json.loads(result.stdout)
    assert (second["changed_code"], second["changed_data"]) == (["rig.py"], ["cost.txt"])
    assert second["mean_return"] == pytest.approx(2 * first["mean_return"])
    assert "The stored version was played" in result.stderr
    shutil.rmtree("two/lab")
    assert "Data files are not stored" in invoke("evaluate", "two/run").stderr


def test_identical_episodes_count_as_one_and_a_pipe_sees_progress():
    task = write_rig("class Rig(Base):\n    def reset(self, **_): return super().reset(seed=1)")
    result = invoke("transfer", task, *ALONE_FLAGS, "--inline", "--out", "run")
    assert " of 100\n" in result.stderr
    played = answer("evaluate", "run")
    assert (played["episodes"], played["episodes_played"], len(played["returns"])) == (1, 20, 1)


def test_a_longer_time_limit_is_obeyed_or_refused(empty):
    def factory():
        return gym.make("MountainCar-v0", max_episode_steps=10)

    run = empty.transfer(factory, set={"max_episode_steps": 30}, **ALONE)
    assert run.episodes["steps"].max() == 30
    with pytest.raises(distrl.InputError, match="cuts every episode at 10 steps"):
        empty.transfer(write_rig(), set={"max_episode_steps": 30}, **ALONE)


def test_a_run_goes_on_without_the_entries_that_it_never_used(empty):
    empty.add(task := write_rig(), settings=TINY)
    shutil.copytree(empty.path / "Rig", empty.path / "spare")
    options = {"budget": 100, "settings": QUICK | {"shortlist": 1}, "out": "run"}
    options["source"] = ["Rig", "spare"]
    used = [source["name"] for source in empty.transfer(task, **options).summary["sources"]]
    for name in {"Rig", "spare"}.difference(used):
        empty.remove(name)
    assert empty.transfer(task, extend=40, **options).target_steps == 140


@pytest.mark.parametrize("fault", ["in a step", "after the last step"])
def test_an_extension_that_failed_is_finished_and_not_repeated(empty, monkeypatch, fault):
    task = write_rig(
        "class Rig(Base):\n"
        "    def step(self, action):\n"
        "        assert not (self.age == 5 and Path('in a step').exists())\n"
        "        return super().step(action)"
    )

    def write_report(folder):
        if Path("after the last step").exists():
            raise distrl.InputError("The disk is full.")

    monkeypatch.setattr("distrl.report.pages.write_report", write_report)
    empty.transfer(task, out="run", **ALONE)
    Path(fault).touch()
    with pytest.raises(distrl.InputError):
        empty.transfer(task, out="run", extend=40, **ALONE)
    Path(fault).unlink()
    steps = [empty.transfer(task, out="run", extend=40, **ALONE).target_steps for _ in range(2)]
    assert steps == [140, 180]
