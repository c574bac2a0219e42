"""The networks that trainers fit, on a GPU and on two CPU cores: python -m benchmarks.gpu

Each has the product's own code and its size for HalfCheetah, on made-up steps and for fewer
updates. It needs torch and NumPy alone.
"""

import json
import time

import numpy as np
import torch

from distrl.core.actions import ActionSet, Control
from distrl.core.transitions import Transitions
from distrl.dynamics import devices
from distrl.dynamics.machine import Machine
from distrl.dynamics.training import fine_tune, train_family

SENSORS, ACTIONS = 17, ActionSet((Control(-1.0, 1.0, False),) * 6)
MEMBERS, STEPS_PER_MEMBER, PARAMETERS, UPDATES = 4800, 50, 36, 1000


def made_up_steps(count, rng):
    seen, actions = rng.normal(size=(count, SENSORS)), ACTIONS.random(count, rng)
    changes = np.tanh(np.hstack([seen, actions]) @ rng.normal(size=(SENSORS + 6, SENSORS)) / 4)
    never, last = np.zeros(count, bool), np.arange(count) % 100 == 99
    return Transitions(seen, actions, changes[:, 0], seen + changes, never, last)


def trainings(rng):
    """Each takes a number of updates."""
    steps = made_up_steps(MEMBERS * STEPS_PER_MEMBER, rng)
    codes = rng.uniform(-1, 1, (MEMBERS, PARAMETERS)).repeat(STEPS_PER_MEMBER, axis=0)
    start = Machine.untrained(steps, ACTIONS, PARAMETERS, rng)
    return {
        "a family's machine": lambda updates: train_family(start, steps, codes, updates, rng),
        "fine-tuning": lambda updates: fine_tune(start, steps[:2000], updates, rng, near=True),
    }


def seconds(training, on_gpu, updates):
    devices.use_gpu.set(on_gpu)
    # The first pass warms the device up. Results come back as arrays, which waits for the GPU.
    training(5)
    started = time.perf_counter()
    training(updates)
    return time.perf_counter() - started


def measure(updates=UPDATES):
    result = {}
    for name, training in trainings(np.random.default_rng(0)).items():
        result[name] = row = {"cpu": seconds(training, False, updates)}
        if devices.gpu_fault() is None:
            row[torch.cuda.get_device_name()] = on_gpu = seconds(training, True, updates)
            row["ratio"] = row["cpu"] / on_gpu
    return result


if __name__ == "__main__":
    torch.set_num_threads(2)
    print(json.dumps(measure(), indent=1))
