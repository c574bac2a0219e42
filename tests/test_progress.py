"""Each round's figures, TensorBoard, MLflow, and what a long command shows."""

import io
import json
import re
import runpy
import struct
import sys
import threading
from contextlib import closing
from functools import partialmethod
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console
from tensorboardX.proto.event_pb2 import Event

import distrl
from distrl.cli.board import Board
from distrl.cli.work import Work
from distrl.core.progress import announce, under_way
from distrl.operations.tracking import Listeners
from distrl.sources import study
from distrl.transfer.loop import Loop
from distrl.transfer.schedule import stages
from distrl.transfer.time_left import TimeLeft
from tests.conftest import QUICK, ROOT, invoke, snapshot, wait_until
from tests.rigs import ALONE, ALONE_FLAGS, TINY, write_rig

pytestmark = pytest.mark.usefixtures("no_pages")


def result(run):
    files = snapshot(run.path)
    return [files[run.path / name] for name in ("journal.jsonl", "policy.safetensors")]


def events(folder):
    """Those that TensorBoard shows: a new session hides the older ones from its step on."""
    shown = []
    for file in sorted(folder.iterdir()):
        stream = io.BytesIO(file.read_bytes())
        while header := stream.read(12):
            event = Event.FromString(stream.read(struct.unpack("Q", header[:8])[0] + 4)[:-4])
            if event.HasField("session_log"):
                shown = [each for each in shown if each.step < event.step]
            shown.append(event)
    return shown


def curve(folder, tag):
    return [
        (e.step, v.simple_value) for e in events(folder) for v in e.summary.value if v.tag == tag
    ]


def test_each_round_is_told_at_rest_and_changes_nothing(empty, caplog):
    rounds, happened = [], []

    def move(action):
        happened.append("moved")
        return action

    def listen(figures):
        rounds.append((dict(figures), happened[-1], distrl.load_run(figures["path"]).summary))
        figures.clear()
        raise ConnectionError("the server is down")

    options = ALONE | {"action_filter": move, "rest": lambda: happened.append("rested")}
    run = empty.transfer(task := write_rig(), on_round=listen, **options)
    assert [(told["round"], told["finished"]) for told, *_ in rounds] == [(1, False), (2, True)]
    for told, plant, stored in rounds:
        assert plant == "rested" and told == json.loads(json.dumps(told, allow_nan=False))
        assert told["leader"] == stored["chosen"]
        for key in told.keys() & stored.keys():
            assert told[key] == stored[key]
        assert told["seconds"] > 0 and told["machine_error"] >= 0 and told["estimated_return"] < 0
    assert rounds[-1][2] == run.summary
    assert caplog.text.count("goes on. ConnectionError: the server is down") == 2
    unheard = empty.transfer(task, **options)
    assert result(run) == result(unheard)
    assert len({(each.path / "request.json").read_bytes() for each in (run, unheard)}) == 1


def test_an_experiment_tells_its_rounds(empty):
    write_rig()
    rig, told = runpy.run_path("rig.py")["Rig"](), []
    spaces = rig.observation_space, rig.action_space, 10
    with empty.experiment(*spaces, on_round=told.append, tensorboard="boards", **ALONE) as trial:
        for episode in trial:
            seen, _ = rig.reset(seed=len(told))
            while not episode.over:
                seen, reward, *_ = rig.step(episode.ask(seen))
                episode.tell(seen, reward)
    assert [each["finished"] for each in told] == [False, True]
    assert curve(*Path("boards").iterdir(), "round") == [(told[0]["target_steps"], 1), (100, 2)]


def test_each_run_has_its_own_rounds_and_a_control_has_none(empty):
    told, task = [], write_rig()
    empty.add(task, settings=TINY)
    options = {"budget": 100, "settings": QUICK | {"rounds": 1}, "out": "runs"}
    runs = empty.transfer_many(
        [task], seeds=2, compare=True, on_round=told.append, tensorboard="runs/boards", **options
    )
    assert [(each["path"], each["seed"], each["finished"]) for each in told] == [
        (str(run.path), seed, True) for seed, run in enumerate(runs)
    ]
    assert all(run.summary["comparison"] for run in runs)
    boards = sorted(Path("runs/boards").iterdir())
    assert [board.name[:-7] for board in boards] == ["runs-Rig-seed-0", "runs-Rig-seed-1"]
    assert list(empty.runs("runs").seed) == [0, 1]


def test_runs_side_by_side_call_one_at_a_time():
    meeting, met = threading.Barrier(2), []

    def listen(figures):
        try:
            met.append(meeting.wait(0.3))
        except threading.BrokenBarrierError:
            met.append(None)

    listeners = Listeners({"on_round": listen})
    threads = [threading.Thread(target=listeners, args=[{}]) for _ in range(2)]
    for act in ("start", "join"):
        for thread in threads:
            getattr(thread, act)()
    assert met == [None, None]


def test_curves_are_on_disk_each_round_and_go_on_after_a_resume(empty):
    told, task = [], write_rig()

    def interrupt(figures):
        told.append((figures, curve(*Path("boards").iterdir(), "estimated_return")))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        empty.transfer(task, out="run", tensorboard="boards", on_round=interrupt, **ALONE)
    ((first, flushed),) = told
    assert flushed == [(first["target_steps"], pytest.approx(first["estimated_return"]))]
    flags = *ALONE_FLAGS, "--inline", "--out", "run", "--tensorboard", "boards"
    assert invoke("transfer", task, *flags, "--resume").exit_code == 0
    (board,) = Path("boards").iterdir()
    assert curve(board, "round") == [(first["target_steps"], 1), (100, 2)]

    Path("run").rename("earlier")
    once = ALONE | {"settings": QUICK | {"rounds": 1}}
    empty.transfer(task, out="run", tensorboard="boards", **once)
    assert curve(board, "round") == [(100, 1)]


def test_mistakes_are_refused_before_any_step(empty, monkeypatch):
    async def later(figures): ...

    def refused(cause, **options):
        with pytest.raises(distrl.InputError, match=cause):
            empty.transfer(write_rig(), out="run", **ALONE, **options)
        assert not Path("run").exists()

    refused("on_round takes a function", on_round="print")
    refused("cannot be async", on_round=later)
    refused("not a writable folder", tensorboard="quick.yaml/boards")
    refused("is a URL", tensorboard="gs://team/boards")
    monkeypatch.setitem(sys.modules, "tensorboardX.summary", None)
    refused("`tensorboard` extra", tensorboard="boards")


def test_the_manuals_mlflow_runs(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    library = distrl.Library
    monkeypatch.setattr(library, "__init__", partialmethod(library.__init__, inline=True))
    monkeypatch.setattr(library, "transfer", partialmethod(library.transfer, settings=QUICK))
    page = (ROOT / "docs" / "team.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(code.replace("budget=1000", "budget=200"), names := {})
    client, tracked = names["mlflow"].MlflowClient(), names["tracked"].info
    assert len(client.search_runs([tracked.experiment_id])) == 1
    logged = client.get_metric_history(tracked.run_id, "failures")
    assert len(logged) == 2
    assert (logged[-1].step, logged[-1].value) == (200, names["run"].summary["failures"])


def test_a_pipe_hears_of_stages_that_report_nothing(monkeypatch):
    lines = []

    def held_until(text, function):
        def held(*arguments):
            wait_until(lambda: any(re.search(text, line) for line in lines))
            return function(*arguments)

        return held

    monkeypatch.setattr("distrl.cli.board._SECONDS_BETWEEN_LINES", 0.05)
    tell = distrl.cli.console.tell
    monkeypatch.setattr("distrl.cli.console.tell", lambda line: (lines.append(line), tell(line)))
    training = "Training the dynamics model of Rig: .* so far, time left unknown"
    monkeypatch.setattr(study, "_family", held_until(training, study._family))
    learning = r"target steps, no transfer \| learning: \d+ of 100"
    monkeypatch.setattr(Loop, "_learn", held_until(learning, Loop._learn))
    Path("tiny.yaml").write_text(json.dumps(TINY))
    for arguments, expected in (
        (["add", write_rig(), "--settings", "tiny.yaml", "--inline"], training),
        (["transfer", "rig.py:Rig", *ALONE_FLAGS, "--inline", "--out", "run"], learning),
        (["evaluate", "run"], "Evaluating: 0 of 20"),
    ):
        done = invoke(*arguments, "--json")
        assert json.loads(done.stdout) and re.search(expected, done.stderr)
        assert "\x1b" not in done.stderr


@pytest.mark.parametrize("width", [80, 140])
def test_a_terminal_shows_the_stage_and_the_time_left(width):
    screen, lines = io.StringIO(), []
    console = Console(file=screen, force_terminal=True, force_interactive=True, width=width)
    with closing(Board(lines.append, console)) as board:
        with under_way(board, label := "[red]rig password=hunter22"):
            board(label, 900, 1500)
            announce(board, label, "learning", 5400)
            wait_until(lambda: re.search(r"learning .*900 of 1,500.* about 1:", screen.getvalue()))
        with under_way(board, "Training"):
            wait_until(lambda: re.search("Training .* time left unknown", screen.getvalue()))
    assert "[red]rig password=***" in screen.getvalue() and not lines


def test_a_counts_time_left_includes_its_pauses_and_not_an_earlier_try():
    work = Work("Sampling", 0)
    work.count(400, 1000, 0)
    assert work.time_left(1) == "time left unknown"
    for done, now in ((500, 59), (600, 60)):
        work.count(done, 1000, now)
    assert work.line(70) == "Sampling: 600 of 1,000, 0:01:10 so far, about 0:01:50 left"
    assert work.time_left(200) == "time left unknown"
    work.count(1000, 1000, 210)
    assert (work.time_left(300), work.elapsed(300)) == ("", "0:03:30")


@pytest.mark.parametrize(("learning", "step"), [(60, 0.0001), (1, 0.5), (30, 0.1)])
def test_a_runs_time_left_holds_whether_learning_or_the_plant_is_slow(learning, step):
    now, ends = 0.0, []

    def play(until):
        nonlocal now
        seconds, ledger.spent = step * (until - ledger.spent), until
        now, ledger.plant_seconds = now + seconds, ledger.plant_seconds + seconds

    history = SimpleNamespace(episodes=[SimpleNamespace(steps=50)])
    ledger = SimpleNamespace(
        label="run", spent=0, budget=3000, plant_seconds=0.0, large=False, history=history
    )
    display = Board(print)
    display.stage = lambda label, stage, left: ends.append(left and now + left)
    time_left, planned = TimeLeft(ledger, display, lambda: now), stages(500, 3000, 50, 4, 2)
    play(500)
    for stage in planned:
        time_left.learning(planned)
        now += learning
        time_left.playing(planned)
        play(stage.until)
    assert ends == [None, *[pytest.approx(now)] * 15]
