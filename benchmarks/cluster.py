"""What more actors gain for one `add` and one `transfer`, and how often the demo shows a gain.

Run it on a machine that is doing nothing else.
"""

import json
import time
from functools import partial

import pandas as pd

import distrl
from benchmarks.cache import run_all, versioned
from benchmarks.commands import in_scratch, private_ray, timed
from distrl.store.shelf import digest

FOLDER = versioned("cluster")
DEMO_SEEDS = range(101, 111)
_SOURCE_STEPS = 100_000
_SLOW = """
import time
import gymnasium as gym

def slow():
    env = gym.make("CartPole-v1")
    return gym.wrappers.TransformReward(env, lambda reward: time.sleep(0.005) or reward)
"""
_PLANT = distrl.Task("distrl/Drone-v0", {"mass": 1.25, "worn": 0.2})


def measure(quick, processes):
    jobs = [job(sampled, count) for count in (1, 8)] + [job(transferred, cpus) for cpus in (1, 2)]
    jobs += [job(demo, seed) for seed in DEMO_SEEDS[: 1 if quick else None]]
    return pd.DataFrame(run_all("Timing", jobs[-1:] if quick else jobs, 1))


def job(work, argument):
    return FOLDER, f"{work.__name__}-{argument}", partial(in_scratch, partial(work, argument))


def sampled(samplers, folder):
    """The whole command. One sampler is the worker itself, and is spared Ray's start."""
    (folder / "settings.yaml").write_text(f"source_steps: {_SOURCE_STEPS}")
    (folder / "slow.py").write_text(_SLOW)
    options = ["--settings", "settings.yaml", "--json"]
    options += ["--samplers", samplers] if samplers > 1 else ["--inline"]
    seconds, _, _ = timed(folder, "add", "slow.py:slow", *options)
    entry = distrl.Library(folder / "distrl-library").show("slow")
    row = {"table": "add", "actors": samplers, "seconds": seconds, "result": entry["content_hash"]}
    return [row | {"steps": entry["source_steps"] + entry["evaluation_steps"]}]


def transferred(workers, folder):
    """In two rounds of the usual three practices, and without Ray's start."""
    if not len((library := distrl.Library(FOLDER / "library", inline=True)).list()):
        library.add("distrl/Drone-v0", settings={"source_steps": 45_000})
    with private_ray(workers):
        started = time.perf_counter()
        run = distrl.Library(library.path).transfer(
            _PLANT, budget=3000, settings={"rounds": 2}, out=folder / "run"
        )
        seconds = time.perf_counter() - started
    result = digest((run.path / "policy.safetensors").read_bytes())
    return [{"table": "transfer", "actors": workers, "seconds": seconds, "result": result}]


def demo(seed, folder):
    """The first seed runs on Ray. The others are the same runs inline, on one core."""
    inline = ["--inline"] * (seed != DEMO_SEEDS[0])
    seconds, _, output = timed(folder, "demo", "--seed", seed, "--out", "demo", "--json", *inline)
    (run,) = json.loads(output)["runs"]
    row = {"table": "demo", "seed": seed, "seconds": seconds, "return": run["mean_return"]}
    return [row | {key: run["comparison"][key] for key in ("effect", "no_transfer_return")}]
