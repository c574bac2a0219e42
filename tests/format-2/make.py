"""Wrote this folder, with the release of format 2. No later release can write it again."""

import json
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np

import distrl

PLANTS = runpy.run_path("plants.py")
COMMON = {"settings": "settings.yaml"}
SLED, NAMED = "plants.py:Sled", "plants.py:Named"
NEEDS = {
    "runs/baseline": {"baseline": PLANTS["sluggish"]},
    "runs/filtered": {"action_filter": PLANTS["gentle"]},
}

library = distrl.Library("library", inline=True)
library.add(SLED, name="sleds", vary={"gain": (0.5, 2.0)}, tag="rail", note="A family.", **COMMON)
library.add(NAMED, name="locked", set={"password": "made-up-hunter2"}, **COMMON)
common = {"set": {"gain": 1.3}, **COMMON}
library.transfer(NAMED, source="locked", budget=200, out="runs/named", **common)
for out, options in (
    ("runs/baseline", {"budget": 600, "memory": 1, "max_action_change": 0.4, "seed": 2}),
    ("runs/filtered", {"budget": 200, "memory": 1}),
):
    library.transfer(SLED, no_transfer=True, out=out, **options, **NEEDS[out], **common)


def stop(*_):
    if Path("runs/unfinished/run.json").exists():
        raise KeyboardInterrupt


with suppress(KeyboardInterrupt):
    distrl.Library("library", inline=True, progress=stop).transfer(
        SLED, source="sleds", budget=400, out="runs/unfinished", **common
    )

expected = {}
rows = np.random.default_rng(0).uniform(-1, 1, (12, 2)).round(3).tolist()
for name in ("sleds", "locked", *(f"runs/{run.name}" for run in sorted(Path("runs").iterdir()))):
    needs, seen = NEEDS.get(name, {}), rows
    if name in ("locked", "runs/named"):
        seen = [{"position": row[:1], "speed": row[1:]} for row in rows]
    policy = distrl.load_policy(name, needs.get("baseline"), library="library")
    expected[name] = {
        "observations": seen,
        "actions": [policy(each).tolist() for each in seen],
        "returns": library.evaluate(name, episodes=2, **needs)["returns"],
    }
Path("expected.json").write_text(json.dumps(expected) + "\n")
