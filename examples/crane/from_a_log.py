"""From a simulator and a log of the plant to the plant's parameters and a policy for it.

The plant is played here by a crane with other parameters, which distrl is not told.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from crane import Crane

import distrl

PLANT = {"mass": 1.8, "rope": 0.5, "drag": 1.1, "damping": 0.4}


def record(plant, file, episodes=5):
    """A log without rewards, of an operator who moves the lever now and then."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        observation, over, lever = plant.reset(seed=episode)[0], False, 0.0
        while not over:
            lever = rng.uniform(-1, 1) if rng.random() < 0.3 else lever
            sensors = {f"obs_{index}": value for index, value in enumerate(observation)}
            rows.append(sensors | {"action": lever, "episode": episode})
            observation, _, _, over, _ = plant.step([lever])
    pd.DataFrame(rows).to_csv(file, index=False)


def main(settings=None, inline=False):
    record(Crane(**PLANT), "plant.csv")
    with distrl.Library("crane-library", inline=inline) as library:
        library.add(Path(__file__).parent / "cranes.yaml", settings=settings)
        fit = library.calibrate("cranes", "plant.csv", out="crane-fit", settings=settings)
        print(pd.DataFrame(fit["parameters"]), *fit["warnings"], sep="\n")
        run = library.transfer(
            Crane(**PLANT), budget=300, same_sensors=True, simulate=True, settings=settings
        )
    print(run.summary["verdict"])
    return fit, run


if __name__ == "__main__":
    main()
