"""Continuous control at real size: solving sources, transferring to changed bodies, and peers.

Commands run as users run them. Hopper's `add` and each target's last seed run on Ray. The rest have
`--inline`, and so one core each.
"""

import json
import shutil
from functools import partial

import pandas as pd

import distrl
from benchmarks import real_size_peers
from benchmarks.cache import CACHE, run_all, versioned
from benchmarks.commands import in_scratch, timed

FOLDER, _SAC = versioned("real-size"), CACHE / "sac.zip"
LIBRARY = FOLDER / "library"
SOURCES = {
    "Hopper-v5": 2500,
    "HalfCheetah-v5": 5000,
    "Walker2d-v5": 2500,
    "Reacher-v5": -5,
    "Ant-v5": None,
}
# Each target's source, physics, budget and goal. Constants were tuned on other physics.
TARGETS = {
    "heavy hopper": ("Hopper-v5", {"mass": 1.4, "friction": 0.7}, 10_000, 2200),
    "heavy cheetah": ("HalfCheetah-v5", {"mass": 1.7, "damping": 0.7, "friction": 0.7}, 5000, 4400),
}
SEEDS, CONTROL_SEEDS = range(111, 116), range(102, 104)
ARMS = {"transfer": [], "no transfer": ["--no-transfer"]}
_ANT_STEPS = 200_000
_STEP_LADDER = (40_000, 60_000, 90_000, 135_000, 200_000)


def measure(quick, processes):
    sources = ["HalfCheetah-v5"] if quick else list(SOURCES)
    rows = run_all("Sources", [source_job(env_id) for env_id in sources], processes)
    jobs = (
        [run_job("heavy cheetah", "transfer", SEEDS[0])] if quick else [*run_jobs(), *peer_jobs()]
    )
    rows += run_all("Runs and peers", jobs, processes)
    return pd.DataFrame(rows if quick else rows + run_all("A brought agent", [brought_job()], 1))


def source_job(env_id):
    return FOLDER, f"add-{env_id}", partial(add, env_id)


def run_job(target, arm, seed):
    return FOLDER, f"{target}-{arm}-{seed}", partial(run, target, arm, seed)


def run_jobs():
    seeds = {"transfer": SEEDS, "no transfer": CONTROL_SEEDS}
    return [run_job(target, arm, seed) for target in TARGETS for arm in ARMS for seed in seeds[arm]]


def peer_jobs():
    crossq = [
        (
            "real-size",
            f"CrossQ-{target}-{seed}",
            partial(real_size_peers.crossq, target, *TARGETS[target][:3], seed),
        )
        for target in TARGETS
        for seed in CONTROL_SEEDS
    ]
    sac = partial(real_size_peers.sac_to_threshold, _SAC)
    return [
        ("real-size", "SAC", sac),
        (FOLDER, "add-to-threshold", partial(in_scratch, add_to_threshold)),
        *crossq,
    ]


def brought_job():
    return FOLDER, "brought", partial(in_scratch, brought)


def add(env_id):
    """Ant has a library of its own and fewer steps, since it only shows that its size runs."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    library = LIBRARY if SOURCES[env_id] else FOLDER / "unranked"
    options = ["--library", library, "--replace", "--json", *["--inline"] * (env_id != "Hopper-v5")]
    if not SOURCES[env_id]:
        (FOLDER / "short.yaml").write_text(f"source_steps: {_ANT_STEPS}")
        options += ["--settings", "short.yaml"]
    seconds, gigabytes, output = timed(FOLDER, "add", env_id, *options)
    (entry,) = json.loads(output)
    row = {"table": "sources", "task": env_id, "return": entry["mean_return"], "seconds": seconds}
    steps = distrl.Library(library).show(env_id)["source_steps"]
    return [row | {"gigabytes": gigabytes, "steps": steps, "kind": entry["policy_kind"]}]


def add_to_threshold(folder):
    """The whole command, at the first limit on its steps whose stored policy passes."""
    for steps in _STEP_LADDER:
        (folder / "settings.yaml").write_text(f"source_steps: {steps}")
        options = ["--settings", "settings.yaml", "--replace", "--inline", "--json"]
        seconds, _, output = timed(folder, "add", "HalfCheetah-v5", *options)
        if (reached := json.loads(output)[0]["mean_return"]) >= real_size_peers.THRESHOLD:
            break
    return [
        {
            "table": "threshold",
            "arm": "distrl add",
            "steps": steps,
            "seconds": seconds,
            "return": reached,
        }
    ]


def brought(folder):
    options = ["--policy", _SAC, "--inline", "--json"]
    (entry,) = json.loads(timed(folder, "add", "HalfCheetah-v5", *options)[2])
    return [{"table": "brought", "return": entry["mean_return"], "before": entry["policy_return"]}]


def run(target, arm, seed):
    """No source or map is given: the library holds four bodies."""
    env_id, physics, budget, _ = TARGETS[target]
    out = FOLDER / "runs" / f"{target}-{arm}-{seed}"
    shutil.rmtree(out, ignore_errors=True)
    assignments = [f"--set={key}={value}" for key, value in (physics | {"env_id": env_id}).items()]
    options = ["--budget", budget, "--seed", seed, "--library", LIBRARY, "--out", out]
    options += ["--inline"] * (seed != SEEDS[-1])
    task = f"{CACHE.parent / 'bodies.py'}:changed"
    seconds, _, _ = timed(FOLDER, "transfer", task, *assignments, *options, *ARMS[arm])
    summary = distrl.load_run(out).summary
    row = {"table": "runs", "task": target, "arm": arm, "seed": seed, "seconds": seconds}
    fresh = distrl.Library().evaluate(out, seed=seed)["mean_return"]
    return [row | {"return": fresh, "steps": summary["target_steps"], "chosen": summary["chosen"]}]
