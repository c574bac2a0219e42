"""The manual's path for a team: one user fills a bucket, and another has only curl."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pandas as pd

from tests.buckets import s3_server
from tests.conftest import ROOT, invoke

DISTRL = Path(sys.executable).with_name("distrl")


def write_log(file):
    env, rows = gym.make("MountainCar-v0"), []
    seen = env.reset(seed=0)[0]
    for step in range(200):
        following, reward, *ended, _ = env.step(action := step // 17 % 3)
        rows.append([*seen, action, reward, *ended])
        seen = following
    names = ["obs_0", "obs_1", "action", "reward", "terminated", "truncated"]
    pd.DataFrame(rows, columns=names).to_csv(file, index=False)


def test_a_colleague_ranks_a_log_and_downloads_a_policy_from_a_bucket(tmp_path, no_pages):
    page = (ROOT / "docs" / "team.md").read_text()
    (export, *commands, serve), (rank, download) = (
        block.splitlines() for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL)[:2]
    )
    write_log("log.csv")
    with s3_server(tmp_path / "server") as bucket:
        os.environ.update([export.removeprefix("export ").split("=")])
        for command in commands:
            _, verb, *rest = shlex.split(command.replace("--budget 1000", "--budget 100"))
            quick = ("--settings", "quick.yaml", "--inline") * (verb in ("add", "transfer"))
            result = invoke(verb, *rest, *quick)
            assert result.exit_code == 0, result.stderr
        assert Path("policy.py").exists() and len(list(Path("boards").iterdir())) == 2
        line = [DISTRL, *shlex.split(serve)[1:], "--port", "0"]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as service:
            try:
                token, address = (service.stderr.readline().split()[-1] for _ in range(2))

                def curl(line):
                    line = line.replace("http://127.0.0.1:8300", address)
                    own = {"PATH": os.defpath, "DISTRL_TOKEN": token}
                    return subprocess.run(line, shell=True, env=own, capture_output=True, text=True)

                assert [row["source"] for row in json.loads(curl(rank).stdout)] == ["car"]
                assert curl(download).returncode == 0
                subprocess.run(["gcc", "-c", "policy.c"], check=True)
                bucket.kill()
                refused = curl(rank)
                assert ("503" in refused.stderr, "connection" in refused.stdout) == (True, True)
            finally:
                service.terminate()
