"""Speed and scale. Run it on a machine that is doing nothing else."""

from functools import partial

import pandas as pd

from benchmarks import commands, kernels, screen
from benchmarks.cache import run_all, versioned


def measure(quick, processes):
    works = {
        work.__name__: work
        for work in (
            kernels.rbm_training,
            kernels.lspi_iterations,
            kernels.actor_critic_updates,
            kernels.family_sampling,
            kernels.user_sampling,
        )
    }
    if not quick:
        screen.build_library(processes)
        for work in (
            commands.two_workers,
            commands.large_library,
            commands.ten_times,
            commands.first_steps,
        ):
            works[work.__name__] = partial(commands.in_scratch, work)
    jobs = [(versioned("speed"), name, work) for name, work in works.items()]
    return pd.DataFrame({"table": "speed"} | row for row in run_all("Timing", jobs, 1))
