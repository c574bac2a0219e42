"""Improve on a PI loop whose plant is in another process, and export the result as C.

Kill it at any moment, and start it again: it goes on where it was.
"""

import json
import subprocess
import sys
from pathlib import Path

from heater import PI, Heater

import distrl

library, steps_before = distrl.Library(inline=True), Path("run/journal.jsonl")
seed = steps_before.stat().st_size if steps_before.exists() else 0
command = [sys.executable, Path(__file__).with_name("heater.py"), str(seed)]
options = {"baseline": PI, "memory": "auto", "max_failures": 1, "max_action_change": 0.5}

with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as plant:

    def send(message):
        print(json.dumps(message), file=plant.stdin, flush=True)
        return json.loads(plant.stdout.readline())

    with library.experiment(
        Heater.observation_space,
        Heater.action_space,
        max_episode_steps=40,
        sensor_names=Heater.sensor_names,
        name="heater",
        budget=1000,
        out="run",
        resume=True,
        no_transfer=library.list().empty,
        **options,
    ) as experiment:
        for episode in experiment:
            observation, _ = send("start")
            while not episode.over:
                observation, reward, blown = send(episode.ask(observation).tolist())
                episode.tell(observation, reward, blown)
            send("stop")  # the heater is off while distrl learns

print(experiment.run.summary["verdict"])
if experiment.run.summary["chosen_kind"] != "baseline" and not Path("heater.c").exists():
    library.export("run", "heater.c")
