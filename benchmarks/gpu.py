"""256 FTrRBMs as one batch, on a GPU and on two CPU cores: python -m benchmarks.gpu

It needs torch and NumPy alone.
"""

import json
import time

import numpy as np
import torch

from distrl.rbm.factored import FactoredRBM

MODELS, ROWS, UPDATES = 256, 2000, 500
SIZES, FACTORS = (13, 6, 32), 48


def train_on(device, source, target):
    """Seconds, and the share of held-out variance that each machine explains."""
    source, target = (torch.tensor(x, dtype=torch.float32, device=device) for x in (source, target))
    # The first pass warms the device up.
    for updates in (5, UPDATES):
        generator = torch.Generator(device).manual_seed(0)
        machines = FactoredRBM.untrained(MODELS, SIZES, FACTORS, generator)
        started = time.perf_counter()
        machines.train(source[:, :-200], target[:, :-200], updates, generator)
        answers = machines.translate(source[:, -200:]).cpu()
        seconds = time.perf_counter() - started
    truth = target[:, -200:].cpu()
    return {"seconds": seconds, "explained": float(1 - (answers - truth).var() / truth.var())}


def main():
    rng = np.random.default_rng(0)
    source = rng.normal(size=(MODELS, ROWS, SIZES[0]))
    target = np.tanh(source @ rng.normal(size=(MODELS, *SIZES[:2])) / 4) / 0.3
    torch.set_num_threads(2)
    result = {"cpu": train_on("cpu", source, target)}
    if torch.cuda.is_available():
        result[torch.cuda.get_device_name()] = gpu = train_on("cuda", source, target)
        result["ratio"] = result["cpu"]["seconds"] / gpu["seconds"]
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
