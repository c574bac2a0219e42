"""The benchmark's parts, and the order of their jobs."""

from dataclasses import replace
from importlib import import_module

_FIRST = """transfer held_out rankings adding control fmu engines demo small maps calibration
robustness cluster library service speed"""
# These cost the most for what they tell, so they wait for every seed of the others.
_LAST = "population screen published"
PARTS = {name: import_module(f"benchmarks.{name}") for name in f"{_FIRST} {_LAST}".split()}


def all_jobs(quick=False):
    """The most telling first."""
    found = [
        replace(job, part="quick/" * quick + name, packages=getattr(part, "PACKAGES", ""))
        for name, part in PARTS.items()
        for job in (getattr(part, "quick_jobs", list) if quick else part.jobs)()
    ]
    return sorted(found, key=lambda job: (job.part in _LAST.split(), job.turn, job.alone))
