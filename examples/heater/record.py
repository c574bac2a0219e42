"""Write logs of an old heater and a new one, in place of those that your own plants have kept."""

import numpy as np
import pandas as pd
from heater import PI, Heater

HEATERS = {"old": Heater(noise=0.1), "new": Heater(power=7.0, loss=0.08, noise=0.1)}


def record(heater, episodes):
    """The PI runs, and an operator trims its output now and then, which shows what power does."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        observation, controller, trim = heater.reset(seed=episode)[0], PI(), 0.0
        for second in range(40):
            trim = rng.uniform(-0.3, 0.5) if rng.random() < 0.3 else trim
            power = float(np.clip(controller(observation)[0] + trim, 0, 1))
            rows.append([second, *observation, power])
            observation = heater.step([power])[0]
    return pd.DataFrame(rows, columns=["time", "temperature", "setpoint", "power"])


if __name__ == "__main__":
    record(HEATERS["old"], 100).to_csv("old.csv", index=False)
    record(HEATERS["new"], 15).to_csv("new.csv", index=False)
