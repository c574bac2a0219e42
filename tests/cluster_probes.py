"""Methods and a task that note where they run, and can die there."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import psutil
import ray

from distrl.alignment.seeding import FTrRBM
from distrl.envs.families.pendulum import PendulumBalance
from distrl.thesis.learners.lspi import LSPI


def check_in(folder, role):
    """A file `kill-ROLE` ends this process, once; `stall-ROLE` makes it wait to be ended."""
    node = ray.get_runtime_context().get_node_id()
    Path(folder, f"{role}-{node}").touch()
    for fate in ("kill", "stall"):
        try:
            met = Path(folder, f"{fate}-{role}").rename(Path(folder, f"{fate}ed-{node}-{role}"))
        except FileNotFoundError:
            continue
        met.write_text(str(os.getpid()))
        time.sleep(600 if fate == "stall" else 0)
        os.kill(os.getpid(), 9)


def meet(folder, count, stalling=None):
    """Wait until jobs have run on so many nodes, and for ever on the `stalling` one."""
    Path(folder, f"met-{(node := ray.get_runtime_context().get_node_id())}").touch()
    while len(list(Path(folder).glob("met-*"))) < count or node == stalling:
        time.sleep(0.05)
    return node


def gather(folder, count):
    """Wait until so many jobs run at once."""
    Path(folder, f"gathered-{os.getpid()}").touch()
    while len(list(Path(folder).glob("gathered-*"))) < count:
        time.sleep(0.05)
    return os.getpid()


class Sampled(PendulumBalance):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def initial_states(self, count, rng):
        check_in(self.folder, "sampler")
        return super().initial_states(count, rng)


@dataclass
class Learner:
    folder: str

    def learn(self, *arguments):
        check_in(self.folder, "learner")
        return LSPI().learn(*arguments)


@dataclass
class Mapping:
    folder: str

    def translate(self, *arguments):
        check_in(self.folder, "trainer")
        return FTrRBM().translate(*arguments)


class Waiting(gym.Wrapper):
    """A simulator that is slow enough to be shared among samplers."""

    def __init__(self, folder):
        super().__init__(gym.make("CartPole-v1", max_episode_steps=20))
        self.folder = folder

    def step(self, action):
        time.sleep(0.0015)
        return self.env.step(action)

    def reset(self, **options):
        if ray.is_initialized() and "Sampler" in psutil.Process().cmdline()[0]:
            check_in(self.folder, "stepper")
        return self.env.reset(**options)
