"""Reach a drone that is far from its simulator by way of one in between.

Both routes get the same few steps on the far drone. The one in between has steps of its own.
"""

import sys

import distrl

SETTINGS = {"source_steps": 45_000, "rounds": 2, "practices": 2, "learner_updates": 1200}
BETWEEN = {"mass": 0.6, "worn": 0.3, "drag": 0.7, "wind": 4}
FAR = {"mass": 0.4, "worn": 0.55, "drag": 1.0, "wind": 7}


def main(seeds):
    with distrl.Library("chain-library", inline=True) as library:
        if library.list("between").empty:
            library.add("distrl/Drone-v0", name="simulator", replace=True, settings=SETTINGS)
            library.transfer(
                "distrl/Drone-v0", set=BETWEEN, budget=3000, add_as="between", settings=SETTINGS
            )
        for seed in seeds:
            for source in ("simulator", "between"):
                options = {"budget": 800, "source": source, "seed": seed, "settings": SETTINGS}
                run = library.transfer("distrl/Drone-v0", set=FAR, **options)
                print(seed, source, library.evaluate(run)["mean_return"], flush=True)


if __name__ == "__main__":
    main(map(int, sys.argv[1:] or [0]))
