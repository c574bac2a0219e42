"""Secrets in messages and tracebacks. Nothing here trains."""

import json
import shutil
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest

import distrl
from tests.conftest import ROOT, answer, invoke
from tests.rigs import files_holding, write_rig

BROKEN = """
class Refused(Exception):
    def __init__(self, given):
        self.given = given
    def __str__(self):
        return f"the server refused {self.given}"

class Rig(Base):
    def __init__(self, **arguments):
        try:
            raise OSError(13, "denied", str(list(arguments.values())))
        except OSError as error:
            raise Refused(list(arguments.values())) from error
"""


@dataclass
class Login:
    user: str
    password: str


class Link:
    def __init__(self, word):
        self.word = word

    def __repr__(self):
        return f"Link({self.word})"


SECRETS = [
    *({key: "zq{}x"} for key in ["password", "DB_PASSWD", "apiKey", "x-api-key", "pwd", "pass"]),
    *({key: "zq{}x"} for key in ["access_token", "clientSecret", "key", "auth", "passphrase"]),
    {"db": {"hosts": [{"name": "a", "Password": "zq{}x"}]}},
    {"url": "postgres://bob:zq{}x@db:5432/plant"},
    {"url": "opc.tcp://bob:a@b/zq{}x@db"},
    {"url": "https://zq{}x@example.org/plant"},
    {"url": "https://example.org/plant?rate=5&access_token=zq{}x"},
    {"link": "bob:zq{}x@db/plant"},
    {"link": "Server=db;Uid=bob;Pwd=zq{}x;"},
    {"link": "host=db password='a zq{}x'"},
    {"headers": {"Authorization": "Bearer zq{}x"}},
    {"headers": [["X-Auth-Token", "zq{}x"]]},
    {"headers": ["Authorization: Basic zq{}x"]},
    {"command": ["driver", "--password", "zq{}x"]},
]


@pytest.mark.parametrize("case", range(len(SECRETS)))
def test_no_message_or_traceback_shows_a_secret(empty, case):
    arguments = json.loads(json.dumps(SECRETS[case]).replace("zq{}x", secret := f"zq{case}x"))
    with pytest.raises(distrl.InputError, match="the server refused") as raised:
        empty.add(distrl.Task(write_rig(BROKEN), arguments))
    assert secret not in "".join(traceback.format_exception(raised.value))


def test_numbers_and_objects_hold_secrets_too():
    arguments = {"pin": 482913, "a": Login("bob", "zqlogin"), "b": Link("zqlink")}
    shown = repr(distrl.Task("rig", arguments))
    assert ("bob" in shown, "482913" in shown, "zq" in shown) == (True, False, False)


def test_ordinary_arguments_are_shown():
    arguments = {
        "key_frame": "home", "bypass": "valve", "max_tokens": 5, "low_pass": 20, "gpio_pin": 17,
        "use_auth": True, "compass": "north", "pin_radius": 0.1, "obs_key": "state",
        "author": "bob", "url": "http://example.org:8080/a?rate=5", "keys": [1, 2],
        "twin": "secret-drag=0.2",
    }  # fmt: skip
    assert repr(arguments) in repr(distrl.Task("rig", arguments))


@pytest.mark.parametrize("where", [["--inline"], []], ids=["inline", "ray"])
def test_an_error_in_a_step_does_not_repeat_the_password(where):
    task = write_rig(
        "class Rig(Base):\n"
        "    def __init__(self, password): self.word = password\n"
        "    def step(self, action): raise RuntimeError(f'bad login {self.word}')"
    )
    result = invoke("add", task, "--set", f"password=zqstep{len(where)}", "--debug", *where)
    assert "Traceback" in result.stderr
    assert "bad login ***" in result.stderr
    assert "zqstep" not in result.output


@pytest.mark.parametrize("value", ['"zqyaml', "*zqyaml", "!zqyaml", "zqyaml: [", "[a^ zqyaml"])
def test_a_yaml_error_does_not_quote_its_line(value):
    Path("task.yaml").write_text(f"env: Pendulum-v1\nkwargs:\n  password: {value}\n")
    for arguments in (["task.yaml"], ["Pendulum-v1", "--set", f"db={{password: {value}"]):
        result = invoke("add", *arguments, "--inline", "--debug")
        assert "not valid YAML" in result.stderr
        assert "zqyaml" not in result.output


def test_an_old_entry_and_an_old_run_no_longer_show_their_secret():
    shutil.copytree(ROOT / "tests" / "format-1" / "controls", ".", dirs_exist_ok=True)
    for file in (Path("library/one/manifest.json"), Path("runs/one/request.json")):
        manifest = json.loads(file.read_text())
        manifest["task"]["kwargs"] |= {"password": "zqold", "url": "ftp://bob:zqold2@db"}
        file.write_text(json.dumps(manifest))
    for arguments in (["list", "--json"], ["show", "one"], ["evaluate", "one"]):
        assert "zqold" not in invoke(*arguments, "--library", "library").output
    assert answer("show", "one", "--library", "library")["kwargs"]["url"] == "ftp://bob:***@db"
    assert "--set password=... --set url=..." in invoke("evaluate", "runs/one").stderr
    answer("report", "runs/one")
    assert files_holding("zqold", "runs/one") == []
