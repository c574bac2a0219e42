"""What a large library and a bucket cost."""

import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pandas as pd

import distrl
from benchmarks.cache import CACHE
from benchmarks.commands import timed
from benchmarks.jobs import Job, Stock
from benchmarks.results import by
from distrl.store.manifests import encode_manifest
from distrl.store.s3 import Objects
from distrl.store.shelf import Shelf
from tests.buckets import s3_server

PACKAGES = "operations store"
DISTINCT, _SIZES = CACHE / "small-sources", (100, 10_000)
_SMALL = {"source_steps": 12_000, "family_members": 40, "family_updates": 500}
_NAMES = "PendulumBalance", "SingleMass", "MountainCar"


def add(name):
    distrl.Library(DISTINCT, inline=True).add(f"distrl/{name}-v0", name=name, settings=_SMALL)


def timing(work):
    return Job(work, needs=_NAMES, stock=Stock(DISTINCT, add), alone=True)


def jobs():
    return [timing(sizes), timing(bucket)]


def _copies(size):
    """The distinct sources under so many names. Their files are links, to spare the disk."""
    manifests, folder = list(map(Shelf(DISTINCT).manifest, _NAMES)), Path(str(size)).absolute()
    for number in range(size):
        manifest = manifests[number % len(manifests)]
        (home := folder / f"source-{number}").mkdir(parents=True)
        (home / manifest.content_hash).symlink_to(DISTINCT / manifest.name / manifest.content_hash)
        tagged = manifest.model_copy(update={"tags": [f"group-{number // 10}"]})
        (home / "manifest.json").write_bytes(encode_manifest(tagged))
    return folder


def small_log():
    env, rows = gym.make("MountainCar-v0", max_episode_steps=100), []
    env.action_space.seed(0)
    for episode in range(5):
        (seen, _), cut = env.reset(seed=episode), False
        while not cut:
            following, reward, _, cut, _ = env.step(action := env.action_space.sample())
            rows.append((*seen, action, reward, cut))
            seen = following
    columns = ["obs_0", "obs_1", "action", "reward", "truncated"]
    pd.DataFrame(rows, columns=columns).to_csv("log.csv", index=False)
    return "log.csv"


def sizes():
    rows, log = [], small_log()
    for size in _SIZES:
        where = "--library", (folder := _copies(size))
        tagged, rank = ("list", "--tag", "group-3", *where), ("rank", log, "--inline", *where)
        works = {"the first `list --tag`": tagged, "`list --tag`": tagged}
        works |= {"`list --json`": ("list", "--json", *where), "warming": rank, "`rank`": rank}
        for work, line in works.items():
            seconds, gigabytes, _ = timed(*line)
            row = {"table": "sizes", "work": work, "size": size}
            rows += [row | {"seconds": seconds, "gigabytes": gigabytes}] * (work != "warming")
    opened = []
    sys.addaudithook(lambda event, given: event == "open" and opened.append(str(given[0])))
    distrl.Library(folder).list(tag="group-3")
    return [*rows, {"table": "listing", "files": sum("/source-" in name for name in opened)}]


def bucket():
    """The requests are counted with half of the entries too, to see whether they grow."""
    disk, log, url, requests = _copies(_SIZES[0]), small_log(), "s3://team/library", []
    counted = mock.patch.object(
        Objects, "_explained", autospec=True, side_effect=Objects._explained
    )
    with s3_server(Path("server").absolute()):
        for half in (0, 1):
            distrl.Library(disk).copy(*Shelf(disk).names()[half::2], to=url)
            distrl.Library(url, inline=True).rank(log)
            with counted as asked:
                distrl.Library(url, inline=True).rank(log)
            requests.append(asked.call_count)
        turns = [
            [timed("rank", log, "--inline", "--library", place)[0] for place in (disk, url)]
            for _ in range(2)
        ]
    row = {"table": "bucket", "disk": min(each[0] for each in turns), "bucket": turns[1][1]}
    return [row | {"half_requests": requests[0], "requests": requests[1]}]


def _cells(own):
    few, many = own.to_dict("records")
    cells = {f"{row['size']:,} entries": f"{row['seconds']:.1f} s" for row in (few, many)}
    cells["ratio"] = f"{many['seconds'] / few['seconds']:.2f}"
    return cells | {"peak memory": f"{many['gigabytes']:.2f} GB", "runs": 1}


def _rank(results):
    few, many = results("sizes", work="`rank`").to_dict("records")
    ratio, memory = many["seconds"] / few["seconds"], many["gigabytes"]
    return f"{ratio:.2f}; {memory:.2f} GB", 1, ratio <= 3 and memory < 1


def _files(results):
    files = results.one("listing")["files"]
    return str(files), 1, not files


def _bucket(results):
    row = results.one("bucket")
    ratio, before, after = row["bucket"] / row["disk"], row["half_requests"], row["requests"]
    text = f"{ratio:.2f}, in {row['bucket']:.1f} s; {before} requests, then {after}"
    return text, 1, ratio <= 1.5 and after <= before


TABLES = {"sizes": lambda results: by(results("sizes"), ["work"], _cells)}
GOALS = {
    ("`rank` of 10,000 entries ÷ that of 100", "At most 3, under 1 GB"): _rank,
    ("Entries' files that a warm `list --tag` reads", "0"): _files,
    (
        "A warm `rank` from a bucket ÷ from a disk",
        "At most 1.5; no more requests for twice the entries",
    ): _bucket,
}
