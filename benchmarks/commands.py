"""The time and the memory of whole commands, as users run them."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil


def line(*arguments):
    return [sys.executable, "-m", "distrl", *map(str, arguments)]


def clocked(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def timed(*arguments):
    """A command's wall seconds, the peak gigabytes of all its processes, and its output."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line(*arguments), **pipes) as process, ThreadPoolExecutor(1) as watcher:
        peak = watcher.submit(_peak_bytes, process)
        seconds, (output, errors) = clocked(process.communicate)
    if process.returncode:
        raise RuntimeError(f"distrl {arguments[0]} failed: {errors.decode()[-2000:]}")
    return seconds, peak.result() / 1e9, output


def _peak_bytes(process):
    """Sampled twice a second. Memory that processes share counts once."""
    peak = 0
    while process.returncode is None:
        with suppress(psutil.Error):
            driver = psutil.Process(process.pid)
            family = [driver, *driver.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.5)
    return peak


def peak_gigabytes(pid="self"):
    """Of one process, by the kernel's own record, which misses no moment."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9
