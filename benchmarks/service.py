"""A served ranking against the whole command, and the service under many clients at once."""

import os
import re
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import httpx

from benchmarks.commands import clocked, line, peak_gigabytes
from benchmarks.library import DISTINCT, small_log, timing

PACKAGES = "operations store service"
_CLIENTS, _REPEATS = 32, 3


def jobs():
    return [timing(served)]


@contextmanager
def _server():
    """Its process's id, and a client of it."""
    token, command = secrets.token_hex(16), line("serve", "--library", DISTINCT, "--port", 0)
    variables = os.environ | {"DISTRL_TOKEN": token}
    with (
        subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as server,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            said = ""
            while not (address := re.search(r"Serving .* at (http://\S+)\n", said)):
                if not (more := server.stderr.readline()):
                    raise RuntimeError(f"distrl serve failed: {said}")
                said += more
            reader.submit(server.stderr.read)
            options = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False}
            with httpx.Client(base_url=address[1], timeout=None, **options) as client:
                yield server.pid, client
        finally:
            server.terminate()


def served():
    log = Path(small_log())
    rank = partial(subprocess.check_output, line("rank", log, "--library", DISTINCT, "--json"))
    with _server() as (pid, client), ThreadPoolExecutor(_CLIENTS) as clients:

        def post(_=None):
            return client.post("/rank", content=log.read_bytes())

        post()
        # In turn, so that a change in the machine's load falls on both.
        pairs = [(*clocked(rank), *clocked(post)) for _ in range(_REPEATS)]
        commands, outputs, requests, answers = zip(*pairs, strict=True)
        row = {"table": "service", "command": median(commands), "served": median(requests)}
        row |= {
            "equal": all(each.content == outputs[0] for each in answers),
            "warm": peak_gigabytes(pid),
        }
        replies = list(clients.map(post, range(_CLIENTS)))
        row["peak"] = peak_gigabytes(pid)
    row["right"] = sum(reply.content == outputs[0] for reply in replies)
    row["refused"] = sum(
        r.status_code in (429, 503) and "Retry-After" in r.headers for r in replies
    )
    return [row | {"wrong": _CLIENTS - row["right"] - row["refused"]}]


def _faster(results):
    row = results.one("service")
    ratio = row["command"] / row["served"]
    text = f"{ratio:.1f}, in {row['served']:.1f} s" + ", but another answer" * (not row["equal"])
    return text, _REPEATS, ratio >= 5 and row["equal"]


def _crowd(results):
    row = results.one("service")
    text = "{right} right, {refused} refused, {wrong} wrong; {peak:.2f} GB, from {warm:.2f}"
    return text.format(**row), 1, not row["wrong"] and row["peak"] < 2 * row["warm"]


TABLES = {}
GOALS = {
    ("Times faster that a served ranking is than the command", "5"): _faster,
    ("32 clients at once", "None wrong, in under twice the memory of one"): _crowd,
}
