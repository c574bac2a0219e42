"""`distrl serve`, as a process of its own, and in a thread where a test needs other limits."""

import gzip
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path

import gymnasium as gym
import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

import distrl
from distrl.logs.log import LogSpec
from distrl.service import answers
from distrl.service.app import make_app
from distrl.service.connections import http_server
from distrl.service.limits import Limits
from distrl.service.loaded import Loaded
from distrl.service.parameters import LogOptions
from distrl.store.disk import Disk
from distrl.store.shelf import Shelf
from distrl.store.storage import UnreachableError
from tests.conftest import QUICK, command_line, invoke, wait_until

TOKEN = "only-for-these-tests"
# It needs no map, and a log without rewards needs no forecast, so it takes a moment.
FAST = {"same_sensors": "true", "source": "mass"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    library = distrl.Library(tmp_path_factory.mktemp("service") / "library", inline=True)
    library.add("distrl/SingleMass-v0", name="mass", tag="lab", settings=QUICK)
    library.add("distrl/PendulumBalance-v0", name="pole", settings=QUICK)
    return library


@pytest.fixture(scope="module")
def steps():
    env, rows = gym.make("distrl/SingleMass-v0"), []
    observation = env.reset(seed=0)[0]
    for action in np.random.default_rng(0).integers(3, size=150):
        following, reward, *ended, _ = env.step(action)
        rows.append([*observation, action, reward, *ended])
        observation = env.reset()[0] if any(ended) else following
    names = ["obs_0", "obs_1", "action", "reward", "terminated", "truncated"]
    return pd.DataFrame(rows, columns=names)


@pytest.fixture
def log(steps):
    steps.to_csv("log.csv", index=False)
    return Path("log.csv").read_bytes()


@dataclass
class Served:
    process: subprocess.Popen
    client: httpx.Client
    token: str
    home: Path

    def curl(self, path, *options):
        """Its status and its body."""
        line = ["curl", "-sS", "--noproxy", "*", "-H", f"Authorization: Bearer {self.token}"]
        line += ["-w", "%{stderr}%{http_code}", *options, f"{self.client.base_url}{path}"]
        done = subprocess.run(line, capture_output=True)
        return int(done.stderr[-3:]), done.stdout


@contextmanager
def process_serving(library, home, token):
    for folder in ("work", "temporary"):
        (home / folder).mkdir()
    line, said = command_line("serve", "--library", library, "--port", 0), home / "said"
    variables = os.environ | {"DISTRL_TOKEN": token, "TMPDIR": str(home / "temporary")}
    with (
        said.open("w") as output,
        subprocess.Popen(line, cwd=home / "work", env=variables, stderr=output) as process,
    ):
        try:
            wait_until(lambda: "http://" in said.read_text() or process.poll() is not None)
            address = re.search(r"http://\S+", said.read_text())
            assert address, said.read_text()
            token = token or re.search(r"the token is (\S+)", said.read_text())[1]
            with client_of(address[0], token) as client:
                yield Served(process, client, token, home)
        finally:
            process.kill()


def client_of(address, token):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=address, headers=headers, timeout=300, trust_env=False)


@pytest.fixture(scope="module")
def served(tiny, tmp_path_factory):
    with process_serving(tiny.path, tmp_path_factory.mktemp("served"), TOKEN) as running:
        yield running


@contextmanager
def thread_serving(library, **limits):
    app = make_app(Shelf(library.path), TOKEN, Limits(**limits), print)
    server = http_server(app, Limits(**limits))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with client_of(address, TOKEN) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def begun(client, length, body=b"", token=TOKEN, more=""):
    """A connection that has sent a request's headers, and perhaps not all of its body."""
    connection = socket.create_connection((client.base_url.host, client.base_url.port), 120)
    head = f"POST /rank HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {token}\r\n{more}"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + body)
    return connection


def status_on(connection):
    with connection.makefile("rb") as file:
        return int(file.readline().split()[1])


def printed(library, *arguments):
    result = invoke(*arguments, "--library", library.path, "--json")
    assert result.exit_code == 0, result.stderr
    return result.stdout.encode()


def test_curl_and_a_csv_get_the_commands_ranking(served, tiny, log):
    expected = printed(tiny, "rank", "log.csv", "--inline")
    for _ in ("read", "kept loaded"):
        assert served.curl("/rank", "--data-binary", "@log.csv") == (200, expected)
    assert {row["source"] for row in json.loads(expected)} == {"mass", "pole"}
    assert not psutil.Process(served.process.pid).children()
    assert not any((served.home / "work").iterdir())
    assert not any((served.home / "temporary").glob("distrl*"))


def test_curl_gets_the_commands_calibration(served, tiny, log):
    shutil.copy("log.csv", "rig.csv")
    expected = printed(tiny, "calibrate", "mass", "rig.csv", "--inline", "--seed", 3)
    got = served.curl("/calibrate/mass?name=rig&seed=3", "--data-binary", "@rig.csv")
    assert got == (200, expected)
    assert json.loads(expected)["parameters"]


def test_curl_gets_the_entries_and_their_policies(served, tiny):
    assert served.curl("/entries") == (200, printed(tiny, "list"))
    assert served.curl("/entries?tag=lab") == (200, printed(tiny, "list", "--tag", "lab"))
    assert [row["name"] for row in served.client.get("/entries?glob=p*").json()] == ["pole"]
    assert served.curl("/entries/mass") == (200, printed(tiny, "show", "mass"))
    for file in ("policy.c", "policy.onnx"):
        tiny.export("pole", file)
        assert served.curl(f"/entries/pole/{file}") == (200, Path(file).read_bytes())


def test_the_log_blocks_keys_and_the_options_mean_what_they_mean_to_the_command(
    served, tiny, steps
):
    rig = steps.set_axis(["x", "v", "push", "cost", "trip", "limit"], axis=1).assign(time=0)
    rig.to_csv("rig.csv", index=False)
    block = {"observations": {"position": "x", "velocity": 1}, "actions": "push", "time": False}
    block |= {"reward": "-abs(x) + 1", "terminated": 4, "every": 1, "discrete_actions": True}
    Path("rig.yaml").write_text(json.dumps({"log": block | {"path": "rig.csv"}}))
    flags = (
        "--same-sensors --top 1 --exclude pole --seed 2 --ending goal --measure dynamics --inline"
    )
    expected = printed(tiny, "rank", "rig.yaml", *flags.split())
    query = block | {"observations": "{position: x, velocity: 1}", "same_sensors": True}
    query |= {"top": 1, "exclude": "pole", "seed": 2, "ending": "goal", "name": "rig"}
    query["measure"] = "dynamics"
    reply = served.client.post("/rank", params=query, content=Path("rig.csv").read_bytes())
    assert reply.content == expected
    notes = reply.headers.get_list("Distrl-Note")
    assert notes[0].startswith("rig.csv: distrl read the observations from x, v;")


def test_every_key_of_the_log_block_but_its_path_is_a_parameter():
    assert {key.name for key in fields(LogSpec)} - LogOptions.model_fields.keys() == {"path"}
    for given in (["a,2"], ["a", "2"], ["[a, 2]"]):
        assert LogOptions(observations=given).spec().observations == ["a", 2]


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def test_parquet_npz_and_a_chunked_body_give_the_csvs_answer(served, steps):
    log = (steps := steps.drop(columns="reward")).to_csv(index=False).encode()
    expected = served.client.post("/rank", params=FAST, content=log)
    assert expected.status_code == 200
    arrays = {name: column.to_numpy() for name, column in steps.items()}
    parquet = steps.assign(operator="Kim").to_parquet()
    for body in (parquet, npz(**arrays), iter([log[:3], log[3:]])):
        assert served.client.post("/rank", params=FAST, content=body).text == expected.text


def test_a_bad_log_gets_the_commands_own_message(served, tiny, log):
    rows = log.splitlines()
    broken = b"\n".join([*rows[:9], b"1,oops,0,0,False,False", *rows[9:]])
    for body in (broken, b"\n".join(rows[:20]), b"a,b\n1,2\n", b"", b"\xff\xfe\x00"):
        Path("log.csv").write_bytes(body)
        said = invoke("rank", "log.csv", "--library", tiny.path, "--inline").stderr
        reply = served.client.post("/rank", content=body)
        assert reply.status_code == 422
        said = said.rpartition("Error: ")[2].strip()
        assert reply.json()["detail"] == said.replace("under `log:` in a task file", "in the query")


def test_every_request_needs_the_token_before_its_body_is_read(served):
    with httpx.Client(base_url=served.client.base_url, trust_env=False) as stranger:
        for path in ("/entries", "/entries/mass/policy.c", "/openapi.json", "/docs", "/nowhere"):
            for given in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
                reply = stranger.get(path, headers={"Authorization": given.encode()})
                assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        browsed = stranger.get("/entries", headers={"Accept": "text/html"})
    assert (browsed.status_code, browsed.text) == (401, served.client.get("/docs").text)
    with begun(served.client, 1000, token="wrong", more="Expect: 100-continue\r\n") as connection:
        assert status_on(connection) == 401
    assert TOKEN not in (served.home / "said").read_text()


def test_the_page_describes_every_route_and_needs_no_other_host(served):
    schema, page = served.client.get("/openapi.json"), served.client.get("/").text
    assert len(paths := schema.json()["paths"]) == 6
    assert all(path in page for path in paths)
    assert all(f"<code>{key}</code>" in page for key in LogOptions.model_fields)
    assert paths["/rank"]["post"]["security"]
    assert not re.search(r"//|<script|src=|url\(", page)
    assert "pole" not in page + schema.text


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"path": "log.csv"}, "no parameter 'path'"),
        ({"simulate": "true"}, "no parameter 'simulate'"),
        ({"settings": "quick.yaml"}, "no parameter 'settings'"),
        ({"out": "run"}, "no parameter 'out'"),
        ({"measure": "mine:Measure"}, "only the built-in measures"),
        ({"reward": "mine.py:reward"}, "runs no code"),
        ({"reward": "open(obs_0)"}, "not arithmetic"),
        ({"reward": "9**9**9**9"}, "gives inf"),
        ({"reward": "1+" * 300 + "1"}, "500 characters"),
        ({"observations": "[unclosed"}, "not valid YAML"),
        ({"top": "0"}, "'top' is wrong"),
        ({"source": "mas"}, "Did you mean 'mass'?"),
    ],
)
def test_a_query_names_no_file_and_no_code(served, log, query, message):
    (planted := served.home / "work" / "mine.py").write_text("open('ran', 'w')")
    try:
        reply = served.client.post("/rank", params=query, content=log)
        assert not (served.home / "work" / "ran").exists()
    finally:
        planted.unlink()
    assert reply.status_code == 422
    assert message in reply.json()["detail"]


def test_a_name_is_only_an_entrys(served, tiny, log):
    # To the command, this would be an entry's folder.
    shutil.copytree(tiny.path / "mass", folder := served.home / "work" / "beside")
    try:
        for name in ("mas", "beside", "entry:mass", "CartPole-v1", "%2E%2E", "..%2Flibrary%2Fmass"):
            replies = [served.client.get(f"/entries/{name}{end}") for end in ("", "/policy.c")]
            for reply in [*replies, served.client.post(f"/calibrate/{name}", content=log)]:
                assert reply.status_code == 404
                assert str(tiny.path.parent) not in reply.text
    finally:
        shutil.rmtree(folder)
    detail = served.client.get("/entries/mas").json()["detail"]
    assert detail == "The library has no entry 'mas'. Did you mean 'mass'?"
    assert served.client.get("/entries/mass?json=1").status_code == 422


def test_a_refusal_gives_advice_that_a_client_can_follow(served):
    assert "`GET /entries` shows" in served.client.get("/entries/zzz").json()["detail"]
    detail = served.client.post("/rank", content="speed,volts\n" + "1,2\n" * 60).json()["detail"]
    assert "`actions: [NAME, ...]` in the query." in detail


def test_an_oversized_body_is_refused_before_it_is_read(served):
    with begun(served.client, Limits().body_bytes + 1) as connection:
        assert status_on(connection) == 413
    Path("large.csv").write_bytes(b"0" * (Limits().body_bytes + 1))
    chunked = "-H", "Transfer-Encoding: chunked", "--data-binary", "@large.csv"
    assert served.curl("/rank", *chunked)[0] == 413


def test_a_small_file_that_unpacks_to_much_is_refused(tiny, steps, log):
    zeros, header = np.zeros(100_000), b"obs_0,action" + b",other" * 200
    with thread_serving(tiny, log_values=50_000) as client:
        for body in (
            npz(obs=zeros, action=zeros),
            pd.DataFrame({"obs": zeros, "action": zeros}).to_parquet(),
            pd.DataFrame({"obs": [zeros], "action": [0]}).to_parquet(),
            steps.assign(episode="long" * 10_000).to_parquet(),
            header + b"\r1,1" * 1000,
        ):
            assert len(body) < 100_000
            assert client.post("/rank", content=body).status_code == 413
        for body in (log, steps.to_parquet()):
            repeated = client.post("/rank", params={"observations": [0] * 400}, content=body)
            assert repeated.status_code == 413


def test_other_kinds_of_file_are_refused_by_name(served, steps, log):
    for kind, body in {"gzip": gzip.compress(log), "JSON": steps.to_json()}.items():
        reply = served.client.post("/rank", content=body)
        assert (reply.status_code, kind in reply.text) == (415, True)
    assert served.curl("/rank", "-F", "log=@log.csv")[0] == 415
    pickled = npz(obs=np.array([{}] * 60), action=np.zeros(60))
    for body in (pickled, b"PAR1 cut short", b"PK\x03\x04 cut short"):
        assert served.client.post("/rank", content=body).status_code == 422


def test_new_replaced_and_removed_entries_are_seen(tiny, steps, monkeypatch):
    log = steps.drop(columns="reward").to_csv(index=False)
    library = distrl.Library(shutil.copytree(tiny.path, Path("own").absolute()), inline=True)
    query = {"source": "new"}
    with thread_serving(library) as client:
        assert client.post("/rank", params=query, content=log).status_code == 422
        for name in ("mass", "pole"):
            library.copy(name, name="new", replace=True)
            [row] = client.post("/rank", params=query, content=log).json()
            assert row["content_hash"] == library.show(name)["content_hash"]
        with monkeypatch.context() as patch:
            patch.setattr(Disk, "file", lambda *_: pytest.fail("The entry was read again."))
            again = client.post("/rank", params={"exclude": ["mass", "pole"]}, content=log)
        assert again.json() == [row]
        library.remove("new")
        assert client.get("/entries/new").status_code == 404
        assert client.post("/rank", params=query, content=log).status_code == 422
        (library.path / "pole" / "manifest.json").write_text("{")
        assert client.get("/entries/pole").json()["detail"].startswith("pole/manifest.json is dam")


def test_the_entries_used_last_stay_loaded():
    loaded = Loaded(2)
    loaded["a", "1"], loaded["b", "1"] = "A", "B"
    assert loaded.get(("a", "1")) == "A"
    loaded["c", "1"] = "C"
    assert dict(loaded) == {("a", "1"): "A", ("c", "1"): "C"}


def test_32_clients_at_once_each_get_their_own_answer(served, steps):
    def post(number):
        body = steps[: 100 + 50 * (number % 2)].drop(columns="reward").to_csv(index=False)
        return served.client.post("/rank", params=FAST | {"name": f"rig{number}"}, content=body)

    alone = [post(number).text for number in (0, 1)]
    assert alone[0] != alone[1]
    with ThreadPoolExecutor(32) as clients:
        for number, reply in enumerate(clients.map(post, range(32))):
            assert (reply.status_code, reply.text) == (200, alone[number % 2])
            assert set(re.findall(r"rig(\d+)", reply.headers["Distrl-Note"])) == {str(number)}


@pytest.fixture
def held(monkeypatch):
    """Rankings that go on until nobody wants them. It lists those that have begun."""
    postings = []

    def rank(self, options, posted):
        postings.append(posted)
        posted.unwanted.wait(120)
        return []

    monkeypatch.setattr(answers.Answers, "rank", rank)
    return postings


def test_overload_is_refused_and_a_client_that_leaves_frees_its_place(tiny, held):
    with thread_serving(tiny, logs=1) as client:
        with begun(client, 1, b"0"):
            wait_until(lambda: held)
            reply = client.post("/rank", content=b"0")
            assert (reply.status_code, reply.headers["Retry-After"]) == (429, "5")
            assert len(client.get("/entries").json()) == 2
            assert client.get("/entries/mass/policy.c").status_code == 200
        wait_until(held[0].unwanted.is_set)
        assert client.post("/calibrate/mass", content=b"").status_code == 422
        assert not held[0].file.parent.exists()


def test_a_ranking_that_nobody_wants_stops(tiny, log):
    (unwanted := threading.Event()).set()
    posted = answers.Posted(Path("log.csv"), LogSpec(), unwanted)
    with pytest.raises(distrl.DistrlError, match="Nobody waits"):
        answers.Answers(Shelf(tiny.path), Limits()).rank(answers.RankOptions(), posted)


def test_an_answer_that_takes_too_long_is_given_up(tiny, held):
    with thread_serving(tiny, answer_seconds=0.2) as client:
        reply = client.post("/rank", content=b"0")
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")


@pytest.mark.parametrize("limit", ["silence_seconds", "sending_seconds"])
def test_a_slow_client_loses_its_place(tiny, limit):
    with thread_serving(tiny, logs=1, **{limit: 1}) as client:
        with begun(client, 100, b"obs_0") as connection:
            assert status_on(connection) == 408
        assert client.post("/rank", content=b"").status_code == 422


def test_a_connection_that_asks_nothing_is_closed(tiny):
    with thread_serving(tiny, sending_seconds=0.2) as client:
        address = client.base_url.host, client.base_url.port
        with socket.create_connection(address, 120) as connection:
            assert connection.recv(1) == b""


def test_a_library_that_cannot_be_reached_gets_503(tiny, log, monkeypatch):
    def lost(*_):
        raise UnreachableError("The connection was lost.")

    def failing(*_):
        raise RuntimeError(f"A fault in {tiny.path}.")

    with thread_serving(tiny) as client:
        # Past the shortlist's size, entries are read only in the ranking's own thread.
        monkeypatch.setattr(answers.Catalogue, "shortlist", lost)
        replies = [client.post("/rank", content=log)]
        monkeypatch.setattr(Disk, "versions", lost)
        for reply in [*replies, client.get("/entries"), client.post("/rank", content=log)]:
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
        monkeypatch.setattr(Disk, "versions", failing)
        reply = client.get("/entries")
        assert (reply.status_code, str(tiny.path) in reply.text) == (500, False)


def test_without_a_token_it_prints_one_and_a_signal_stops_it_cleanly(tmp_path):
    with process_serving(tmp_path / "none", tmp_path, "") as running:
        assert running.client.base_url.host == "127.0.0.1"
        assert len(running.token) >= 32
        assert running.curl("/entries") == (200, b"[]\n")
        assert running.client.get("/entries", headers={"Authorization": "Bearer"}).is_client_error
        with begun(running.client, 100, b"obs_0", running.token) as connection:
            wait_until(lambda: any((tmp_path / "temporary").glob("distrl*")))
            running.process.terminate()
            assert status_on(connection) == 503
        assert running.process.wait(120) == 143
    assert not any((tmp_path / "temporary").glob("distrl*"))
    assert "Traceback" not in (tmp_path / "said").read_text()


def test_a_port_in_use_and_a_missing_extra_get_clear_errors(served, monkeypatch):
    result = invoke("serve", "--port", served.client.base_url.port)
    assert (result.exit_code, "is in use" in result.stderr) == (2, True)
    monkeypatch.setitem(sys.modules, "fastapi", None)
    result = invoke("serve")
    assert (result.exit_code, "`serve` extra" in result.stderr) == (2, True)
