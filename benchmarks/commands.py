"""Whole commands, timed as users run them. Each returns rows of the speed table."""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import distrl
from benchmarks import screen
from benchmarks.kernels import row
from benchmarks.peer import THRESHOLDS
from distrl.cluster.session import loopback_only
from distrl.store.shelf import Shelf


def timed(folder, *arguments):
    """A command's wall seconds, the peak gigabytes of all its processes, and its output."""
    line, started = [sys.executable, "-m", "distrl", *map(str, arguments)], time.perf_counter()
    with (
        subprocess.Popen(
            line, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process,
        ThreadPoolExecutor(1) as watcher,
    ):
        peak = watcher.submit(peak_bytes, process)
        output = process.communicate()[0]
        seconds = time.perf_counter() - started
    if process.returncode:
        raise RuntimeError(f"distrl {' '.join(line[3:])} failed.")
    return seconds, peak.result() / 1e9, output


def peak_bytes(process):
    """Sampled twice a second. Memory that processes share counts once."""
    peak = 0
    while process.returncode is None:
        with suppress(psutil.Error):
            driver = psutil.Process(process.pid)
            family = [driver, *driver.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.5)
    return peak


def in_scratch(measure):
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder))


@contextmanager
def private_ray(cpus):
    with loopback_only():
        import ray

        plain = {"include_dashboard": False, "resources": {"TPU": 0}, "log_to_driver": False}
        ray.init("local", num_cpus=cpus, **plain)
        try:
            yield
        finally:
            ray.shutdown()


def first_steps(folder):
    def fact(what, goal, detail):
        return {"table": "basics", "work": what, "goal": goal, "detail": detail}

    rows = []
    for command in (["--help"], ["list"]):
        seconds = min(timed(folder, *command)[0] for _ in range(3))
        rows.append(fact(f"`distrl {command[0]}`", "1 s", f"{seconds:.2f} s"))
    for env_id, threshold in THRESHOLDS.items():
        seconds, _, output = timed(folder, "add", env_id, "--json", "--inline")
        detail = f"{json.loads(output)[0]['mean_return']:.0f} in {seconds:.0f} s"
        rows.append(fact(f"`distrl add {env_id}`", f"{threshold}, about 60 s", detail))
    sources = ["--source", "MountainCar-v0", "--source", "CartPole-v1"]
    output = timed(
        folder, "transfer", "Acrobot-v1", *sources, "--seeds", 5, "--seed", 101, "--json"
    )[2]
    runs = json.loads(output)["runs"]
    returns = [distrl.Library().evaluate(folder / run["path"])["mean_return"] for run in runs]
    detail = ", ".join(
        f"{r:.0f} ({run['chosen_kind']})" for r, run in zip(returns, runs, strict=True)
    )
    return [
        *rows,
        fact("Acrobot-v1 from MountainCar-v0 and CartPole-v1", "-110 on 4 of 5 seeds", detail),
    ]


def two_workers(folder):
    tasks = [
        distrl.Task("distrl/PendulumSwingUp-v0", {"mass": 1 + n / 20}, f"task-{n}")
        for n in range(8)
    ]
    seconds = {}
    for cpus in (1, 2):
        with private_ray(cpus):
            started = time.perf_counter()
            distrl.Library(folder / str(cpus)).add(*tasks)
            seconds[cpus] = time.perf_counter() - started
    same = (
        len({str(list(distrl.Library(folder / str(cpus)).list().content_hash)) for cpus in seconds})
        == 1
    )
    detail = f"8 tasks: {seconds[1]:.0f} s and {seconds[2]:.0f} s; "
    detail += "identical entries" if same else "different entries"
    return [row("`add`, two workers against one", "≥ 1.7", seconds[1] / seconds[2], detail)]


def large_library(folder):
    distinct = Shelf(screen.library().path)
    names = np.random.default_rng(0).permutation(distinct.names())
    results = []
    for size in (12, 1000):
        shelf = Shelf(folder / str(size))
        for number in range(size):
            manifest, files = distinct.read(names[number % len(names)])
            shelf.write(manifest.model_copy(update={"name": f"source-{number}"}), files, False)
        results.append(timed(folder, "rank", "CartPole-v1", "--library", shelf.path, "--inline"))
    (small, _, _), (large, memory, _) = results
    detail = f"{small:.1f} s and {large:.1f} s; {memory:.2f} GB"
    return [row("`rank` over 1,000 sources, against 12", "≤ 3, under 2 GB", large / small, detail)]


def ten_times(folder):
    def add(scale):
        sizes = {"source_steps": 11_200 * scale, "source_samples": 8000 * scale}
        (folder / "sizes.yaml").write_text(json.dumps(sizes))
        return ["add", "distrl/CartPoleSwingUp-v0", "--settings", "sizes.yaml", "--replace"]

    def transfer(scale):
        (folder / "sizes.yaml").write_text(json.dumps({"transferred_samples": 2500 * scale}))
        return [
            "transfer",
            "distrl/CartPoleSwingUp-v0",
            "--budget",
            3000 * scale,
            "--settings",
            "sizes.yaml",
        ]

    def log(scale):
        rng, rows = np.random.default_rng(0), 50_000 * scale
        table = pd.DataFrame(np.sin(rng.normal(size=(rows, 4)).cumsum(0) / 10)).add_prefix("obs_")
        ends = table.index % 200 == 199
        table.assign(action=rng.integers(2, size=rows), reward=table.obs_0, terminated=ends).to_csv(
            folder / "log.csv"
        )
        return ["rank", "log.csv"]

    rows = []
    for work, command in {
        "`add`: 11,200 steps and 8,000 samples": add,
        "`transfer`: 3,000 steps and 2,500 samples": transfer,
        "`rank` of a CSV log: 50,000 rows": log,
    }.items():
        (seconds, memory, _), (longer, more, _) = (
            timed(folder, *command(scale), "--inline") for scale in (1, 10)
        )
        detail = f"{seconds:.0f} s to {longer:.0f} s; memory × {more / memory:.1f}"
        rows.append(row(f"Ten times {work}", "≤ 12", longer / seconds, detail))
    return rows
